"""Checks primary, unique and foreign keys in DuckDB, within a memory limit."""

import glob
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import polars as pl

from streamdag.columnar.batch import format_row_location
from streamdag.columnar.column import arrow_to_frame
from streamdag.compute.duckdb_engine import DuckDBEngine
from streamdag.errors import DataError, format_count, format_value
from streamdag.model.keys import Key
from streamdag.model.record import frozen_record
from streamdag.validation.key_sets import KeySet, KeySets
from streamdag.validation.report import MAX_REPORTED_ROWS, MAX_SAMPLES, RowSample

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

_MAX_ORPHAN_DEPTH = 1000
_MAX_DUPLICATE_ROUNDS = 50


@frozen_record
class KeyViolation:
    key: Key
    reason: str
    count: int
    samples: list[RowSample]

    def __str__(self) -> str:
        lines = [f"The {self.key} is violated: {format_count(self.count, 'row')} with {self.reason}."]
        for sample in self.samples:
            pairs = zip(self.key.fields, sample.values, strict=True)
            cells = ", ".join(f"{name} = {format_value(value)}" for name, value in pairs)
            lines.append(f"  {format_row_location(sample.row, sample.source, sample.line)}: {cells}")
        if self.count > len(self.samples):
            lines.append(f"  and {self.count - len(self.samples):,} more")
        return "\n".join(lines)


def find_key_violations(key_sets: KeySets, engine: DuckDBEngine, *, for_report: bool = False) -> Iterator[KeyViolation]:
    """Yield the violations of the keys in `key_sets`.

    If `for_report` is true, they have more samples, and exclude the first row of each duplicated key. Nulls in a
    primary key are then omitted too, as a validation report has them as violations of `required`.
    """
    if not (keys := key_sets.unverified_keys):
        return
    max_samples = MAX_REPORTED_ROWS if for_report else MAX_SAMPLES
    with engine.connect(preserve_insertion_order=False) as database:
        views = _create_views(database, key_sets)
        for key in sorted(keys, key=lambda key: for_report and bool(key.parent)):
            for reason, clauses in _build_violation_clauses(key, views, for_report).items():
                if violation := views[key.resource].find_violation(key, reason, clauses, max_samples):
                    yield violation


def find_violating_rows(
    key_sets: KeySets, resource: str, engine: DuckDBEngine, *, removes_rows: bool
) -> Iterator[pl.DataFrame]:
    """Yield, in order, each `row` of `resource` that violates a key, with the index of that `key` in `key_sets.keys`.

    All keys must belong to `resource`. If `removes_rows` is true, a violating row counts neither as the first row
    with its key nor as the parent of another row.
    """
    if not (keys := key_sets.unverified_keys):
        return
    with engine.connect(preserve_insertion_order=False) as database:
        views = _create_views(database, key_sets)
        database.execute("create table violations (row bigint, key integer)")
        if removes_rows:
            views[resource].relation = f"(from {views[resource].relation} anti join violations using (row))"

        def build_query(key: Key) -> str:
            [clauses] = _build_violation_clauses(key, views, for_report=True).values()
            return f"select child.row, {key_sets.keys.index(key)} as key{'' if key.parent else ', first'} {clauses}"

        def write_rows(statement: str) -> int:
            return int(database.execute(statement).fetchall()[0][0])

        def record_orphans(foreign_keys: list[Key]) -> int:
            return sum(write_rows(f"insert into violations {build_query(key)}") for key in foreign_keys)

        record_orphans([key for key in keys if key.parent and key.parent != resource])
        duplicates_query = " union all ".join(build_query(key) for key in keys if not key.parent)
        for remaining_rounds in reversed(range(_MAX_DUPLICATE_ROUNDS if duplicates_query else 0)):
            duplicate_count = write_rows(f"create or replace table duplicates as {duplicates_query}")
            # The first row with one key may be removed for another key, so its duplicates wait for the next round.
            condition = "where first not in (select row from duplicates)" if removes_rows and remaining_rounds else ""
            if write_rows(f"insert into violations select row, key from duplicates {condition}") == duplicate_count:
                break
        self_references = [key for key in keys if key.parent == resource]
        for _ in range(_MAX_ORPHAN_DEPTH):  # removing an orphan makes orphans of its children
            if not (record_orphans(self_references) and removes_rows):
                break
        else:
            raise DataError(
                f"In {resource!r}, rejected rows leave a chain of more than {_MAX_ORPHAN_DEPTH:,} orphans.",
                code="limit-exceeded",
            )
        reader: Any = database.sql("from violations order by row, key").to_arrow_reader(1 << 16)
        yield from map(arrow_to_frame, reader)


def _create_views(database: DuckDBPyConnection, key_sets: KeySets) -> dict[str, _KeySetView]:
    return {
        name: _KeySetView(database, f"t{index}", key_set)
        for index, (name, key_set) in enumerate(key_sets.by_resource.items())
    }


class _KeySetView:
    """A key set as a DuckDB view. Only generated names appear in SQL, never the user's."""

    def __init__(self, database: DuckDBPyConnection, view_name: str, key_set: KeySet) -> None:
        self._database = database
        self._sources_by_path = key_set.files
        self.relation = view_name
        self.columns = key_set.columns
        if key_set.files:
            paths = [glob.escape(path) for path in key_set.files]
            rows = database.read_parquet(paths, union_by_name=True, filename=True)
        else:
            columns = ", ".join(f"null::varchar as {column}" for column in self.columns.values())
            rows = database.sql(f"select 0 as row, '' as filename, 0 as line, {columns} where false")
        rows.create_view(view_name)
        self.types = dict(zip(rows.columns, map(str, rows.types), strict=True))

    def find_violation(self, key: Key, reason: str, clauses: str, max_samples: int) -> KeyViolation | None:
        [(count,)] = self._database.sql(f"select count(*) {clauses}").fetchall()
        if not count:
            return None
        columns = (self.columns[name] for name in key.fields)
        cells = ", ".join(f"child.{name}_text" if f"{name}_text" in self.types else f"child.{name}" for name in columns)
        query = f"select child.row, child.filename, child.line, {cells} {clauses} order by 1 limit {max_samples}"
        samples = [
            RowSample(row_number, self._sources_by_path.get(path), line, tuple(values))
            for row_number, path, line, *values in self._database.sql(query).fetchall()
        ]
        return KeyViolation(key, reason, count, samples)


def _build_violation_clauses(key: Key, views: dict[str, _KeySetView], for_report: bool) -> dict[str, str]:
    """Return the `from` and `where` clauses that select the rows that violate `key`, by the reason for it."""
    child = views[key.resource]
    columns = [child.columns[name] for name in key.fields]
    from_clause = f"from {child.relation} child"
    is_complete = " and ".join(f"child.{column} is not null" for column in columns)
    if key.parent:
        parent = views[key.parent]
        conditions = []
        for column, parent_column in zip(columns, (parent.columns[name] for name in key.parent_fields), strict=True):
            cast = "" if child.types[column] == parent.types[parent_column] else "::varchar"
            conditions.append(f"child.{column}{cast} = parent.{parent_column}{cast}")
        anti_join = f"anti join {parent.relation} parent on {' and '.join(conditions)}"
        return {"no parent": f"{from_clause} {anti_join} where {is_complete}"}
    key_columns = ", ".join(columns)
    duplicated_keys = (
        f"select {key_columns}, min(row) as first {from_clause} where {is_complete} group by all having count(*) > 1"
    )
    condition = " where child.row > first" if for_report else ""
    clauses = {"a duplicate key": f"{from_clause} join ({duplicated_keys}) using ({key_columns}){condition}"}
    if key.key_type == "primary key" and not for_report:
        clauses["a null in the key"] = f"{from_clause} where not ({is_complete})"
    return clauses
