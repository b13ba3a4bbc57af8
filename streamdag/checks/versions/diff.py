"""The differences between two versions: in tables, fields, types and rows."""

from collections.abc import Iterator, Mapping
from typing import Any, Literal

from streamdag.checks.versions.row_diff import RowDiff, compare_rows
from streamdag.checks.versions.table import VersionTable, compare_table_schemas
from streamdag.compute.duckdb_engine import DuckDBEngine
from streamdag.model.record import frozen_record

_CONTENT_PROPERTIES = ("hash", "schema", "format", "dialect")


@frozen_record(kw_only=True)
class TableDiff:
    """`diff --json` and the dashboard's API return these fields."""

    name: str
    status: Literal["added", "removed", "changed", "same"]
    old_rows: int | None
    new_rows: int | None
    fields_added: dict[str, str]  # each with its type
    fields_removed: dict[str, str]
    types_changed: dict[str, dict[str, str]]
    key: list[str]
    added: int
    removed: int
    changed: int
    samples: dict[str, list[Any]]


def diff_versions(
    new: Mapping[str, VersionTable], old: Mapping[str, VersionTable], engine: DuckDBEngine, max_samples: int
) -> Iterator[TableDiff]:
    for name in {**new, **old}:
        new_table = new.get(name)
        old_table = old.get(name)
        schema = compare_table_schemas(old=old_table, new=new_table)
        rows = _diff_rows(new_table, old_table, engine, max_samples)
        is_same = schema.is_empty and not (rows.added or rows.removed or rows.changed)
        yield TableDiff(
            name=name,
            status="added" if not old_table else "removed" if not new_table else "same" if is_same else "changed",
            old_rows=rows.old_count,
            new_rows=rows.new_count,
            fields_added=dict(schema.added),
            fields_removed=dict(schema.removed),
            types_changed={field_name: change._asdict() for field_name, change in schema.changed.items()},
            key=list(rows.key),
            added=rows.added,
            removed=rows.removed,
            changed=rows.changed,
            samples={change: list(rows.samples.get(change, ())) for change in ("added", "removed", "changed")},
        )


def _diff_rows(new: VersionTable | None, old: VersionTable | None, engine: DuckDBEngine, max_samples: int) -> RowDiff:
    if not (new and old):
        new_count = new.row_count if new else None
        old_count = old.row_count if old else None
        return RowDiff(old_count, new_count, added=new_count or 0, removed=old_count or 0)
    if "hash" in new.descriptor and all(
        new.descriptor.get(key) == old.descriptor.get(key) for key in _CONTENT_PROPERTIES
    ):
        return RowDiff(new.row_count, new.row_count)
    return compare_rows(new, old, engine, max_samples)
