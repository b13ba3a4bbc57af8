"""The parts of the SQL destination that use polars. They run in a step or a check, never in the publisher."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl

from streamdag.columnar.batch import Batch
from streamdag.columnar.casting import to_nullable_text
from streamdag.columnar.column import Column
from streamdag.columnar.field import Field
from streamdag.columnar.json_columns import serialize_column
from streamdag.columnar.spool import Spool
from streamdag.columnar.types.base import map_masked_cells
from streamdag.connectors.sql.generic_reader import convert_driver_values
from streamdag.connectors.sql.reader import read_database
from streamdag.connectors.sql.sqlite_values import format_sqlite_temporal
from streamdag.formats.table import ReadRequest, TableLayout, build_column, chunk_rows
from streamdag.model.table_loads import TableTarget
from streamdag.storage.addresses import redact_address


def format_sqlite_temporals(text: pl.Series) -> pl.Series:
    """Apply `format_sqlite_temporal` to `text`. Values with no fraction and no offset are converted without Python."""
    is_whole_second = text.str.contains(r"^[^.Z+]*:..$") & ~text.str.contains(r"-..:..(?::..)?$")
    padded = map_masked_cells(text, ~is_whole_second.fill_null(True), format_sqlite_temporal)
    return (text + ".000000").zip_with(is_whole_second.fill_null(False), padded).str.replace("T", " ", literal=True)


def read_table_batches(
    target: TableTarget, field_types: Mapping[str, str], temporary_directory: Path, batch_bytes: int
) -> Iterator[Batch]:
    """Yield the rows of `target`. A column whose type in `field_types` is `string` has the text that staging writes."""
    create_spool = partial(Spool, directory=temporary_directory)
    options = {"table": target.write.qualified_name}
    request = ReadRequest("sql", TableLayout(strip=False), options, batch_bytes, create_spool)
    result = read_database(target.location, redact_address(target.location), request)
    names = dict(zip(result.declared_fields, field_types, strict=True))  # SQLite's may differ in letter case
    text_fields = [
        Field({"name": names[name], **descriptor})
        for name, descriptor in result.declared_fields.items()
        if field_types[names[name]] == "string"
    ]
    for stored in result.read_batches():
        batch = Batch({names[name]: column for name, column in stored.columns.items()}, len(stored))
        yield batch.replace_columns({field.name: _serialize_as_staged(batch, field) for field in text_fields})


def read_key_batches(connection: Any, table: Any, key_fields: Mapping[str, Field]) -> Iterator[Batch]:
    """Yield the `key_fields` of the reflected `table`."""
    query = table.select().with_only_columns(*(table.columns[name] for name in key_fields))
    for rows in chunk_rows(connection.execution_options(stream_results=True).execute(query)):
        columns = {
            name: _convert_key_cells(cells, field)
            for (name, field), cells in zip(key_fields.items(), zip(*rows, strict=True), strict=True)
        }
        yield Batch(columns, len(rows), fields=key_fields)


def _serialize_as_staged(batch: Batch, field: Field) -> Column:
    column = batch.columns[field.name]
    if field.type != "any" and not column.is_text:
        column = batch.get_cast_column(field.name, field)
    return Column(serialize_column(column, field))


def _convert_key_cells(cells: Sequence[object], field: Field) -> Column:
    """Convert the driver's `cells` to a column, as text if `field` is a string.

    The database column of a string field may have another type, such as uuid, bytea or bigint.
    """
    column = build_column(convert_driver_values(cells), strip=False)
    return Column(to_nullable_text(column)) if field.type == "string" else column
