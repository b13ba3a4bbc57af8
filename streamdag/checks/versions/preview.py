"""The schema and the first rows of a table."""

from typing import Any

from streamdag.checks.versions.table import VersionTable
from streamdag.columnar.batch import limit_batches
from streamdag.columnar.casting import to_canonical_text
from streamdag.errors import StreamdagError
from streamdag.model.record import frozen_record


@frozen_record
class TablePreview:
    """The dashboard's API returns these fields."""

    name: str
    schema: dict[str, Any]
    row_count: int | None  # None if counting requires reading the rows
    rows: list[tuple[str | None, ...]]  # as canonical text
    error: str  # set if reading failed before the last of `rows`


def preview_table(name: str, table: VersionTable, max_rows: int) -> TablePreview:
    declared = table.descriptor["schema"]
    foreign_keys = [*(declared.get("foreignKeys") or ()), *table.external_foreign_keys]
    schema = {"fields": declared["fields"], "primaryKey": table.primary_key, "foreignKeys": foreign_keys}
    row_count = None
    rows: list[tuple[str | None, ...]] = []
    try:
        row_count = table.get_known_row_count()
        for batch in limit_batches(table.read_batches(), max_rows):
            columns = (to_canonical_text(batch.get_cast_column(field), batch.fields[field]) for field in table.fields)
            rows += zip(*columns, strict=True)
    except (StreamdagError, OSError) as error:
        return TablePreview(name, schema, row_count, rows, str(error))
    return TablePreview(name, schema, row_count, rows, "")
