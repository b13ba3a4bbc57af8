"""Set-based loading through a temporary staging table, for SQLite and PostgreSQL."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import datetime
from typing import Any

from streamdag.connectors.sql.database import Database
from streamdag.model.identifiers import quote_identifier
from streamdag.model.table_loads import TableLoad, TableWrite, WindowMerge
from streamdag.model.write_modes import IS_CURRENT, VALID_FROM, VALID_TO, WINDOW_OWNER, WINDOW_SINCE

_STAGING = "streamdag_staging"
_ROW_NUMBER = "streamdag_row_number"
_NEXT_START = "streamdag_next_start"


def quote_names(names: Iterable[str]) -> str:
    return ", ".join(map(quote_identifier, names))


def quote_table_name(write: TableWrite) -> str:
    return quote_identifier(write.table, write.schema)


def _apply_templates(templates: Mapping[str, str], names: Iterable[str], prefix: str = "") -> str:
    return ", ".join(templates.get(name, "{}").format(prefix + quote_identifier(name)) for name in names)


def _build_window_conditions(write: TableWrite) -> tuple[str, str, str]:
    """Return the conditions that the pipeline of `write` wrote the row `existing` before, in and after its window."""

    def format_time(text: str) -> str:
        # SQLite compares timestamps as text, so a literal must have the stored format.
        return f"'{datetime.fromisoformat(text).isoformat(' ', 'microseconds')}'"

    start = f"existing.{WINDOW_SINCE}"
    is_own = "true"
    if write.window_owner:
        is_inherited = f"existing.{WINDOW_OWNER} is null"
        if write.foreign_window_starts:
            is_inherited += f" and {start} not in ({', '.join(map(format_time, write.foreign_window_starts))})"
        is_own = f"(existing.{WINDOW_OWNER} = '{write.window_owner}' or {is_inherited})"
    since, until = map(format_time, write.window or ())
    return (
        f"{is_own} and {start} < {since}",
        f"{is_own} and {start} >= {since} and {start} < {until}",
        f"{is_own} and {start} >= {until}",
    )


class BulkDatabase(Database, ABC):
    has_transactional_ddl = True
    null_safe_equals: str  # the SQL operator

    @abstractmethod
    def copy_rows(self, load: TableLoad, table: str) -> None:
        """Insert the staged rows of `load` into `table`, a quoted name."""

    @abstractmethod
    def create_staging_table(self, load: TableLoad, table: str, row_number_column: str) -> None:
        """Create the temporary `table` with the staged rows, numbered in `row_number_column`."""

    @abstractmethod
    def get_exact_templates(self, load: TableLoad) -> dict[str, str]:
        """For each column whose collation may equate different texts, return a template that compares `{}` by bytes."""

    @abstractmethod
    def change_column_types(self, load: TableLoad, names: list[str]) -> None:
        """Give the columns `names`, which have only nulls, their types in `load`."""

    def get_instant_templates(self, load: TableLoad) -> dict[str, str]:
        """For each column that stores datetimes with their offsets, return a template for the instant of `{0}`."""
        return {}

    def execute(self, statement: str) -> Any:
        """Execute `statement` in the driver without parameters, so that a % or a : in a name is literal."""
        self.check_cancelled()
        return self.connection.connection.driver_connection.execute(statement)

    def alter_table(self, write: TableWrite, action: str) -> None:
        self.execute(f"alter table {quote_table_name(write)} {action}")

    def evolve_tables(self, loads: Sequence[TableLoad]) -> None:
        """In each existing table that is not overwritten, add the new columns and retype the provisional ones."""
        for load in loads:
            if load.replaces_table or (table := self.find_table(load)) is None:
                continue
            if provisional_columns := self.list_provisional_columns(load, table):
                self.change_column_types(load, provisional_columns)
            for name in load.columns:
                if name not in table.columns:
                    self.alter_table(load, f"add {quote_identifier(name)} {self.format_column_type(load, name)}")

    def format_column_type(self, load: TableLoad, name: str) -> str:
        return str(self.select_column_type(load, name).compile(self.connection.dialect))

    def insert_rows(self, load: TableLoad) -> None:
        self.copy_rows(load, quote_table_name(load))

    def finalize_tables(self, loads: Sequence[TableLoad]) -> None:
        for load in loads:
            self.update_indexes(load)

    def upsert_rows(self, load: TableLoad) -> None:
        table = quote_table_name(load)
        columns = quote_names(load.columns)
        assignments = ", ".join(f"{name} = {_STAGING}.{name}" for name in map(quote_identifier, load.columns))
        assignments += "".join(f", {name} = null" for name in self.list_cleared_columns(load))
        with self.open_staging_table(load):
            exact_keys = self._format_exact_keys(load, load.identity_columns)
            recency = f"row_number() over (partition by {exact_keys} order by {_ROW_NUMBER} desc)"
            ranked = f"select {_ROW_NUMBER}, {recency} as recency from {_STAGING}"
            self._delete_staging_rows(f"select {_ROW_NUMBER} from ({ranked}) ranked where recency > 1")
            for condition in self._build_join_conditions(load, load.identity_columns):
                self.execute(f"update {table} as existing set {assignments} from {_STAGING} where {condition}")
                self._delete_staging_rows(
                    f"select {_ROW_NUMBER} from {table} as existing, {_STAGING} where {condition}"
                )
            self.execute(f"insert into {table} ({columns}) select {columns} from {_STAGING} order by {_ROW_NUMBER}")

    def delete_window_rows(self, load: TableLoad) -> None:
        _, is_current, _ = _build_window_conditions(load)
        self.execute(f"delete from {quote_table_name(load)} as existing where {is_current}")

    def find_window_merge(self, load: TableLoad) -> tuple[WindowMerge, set[int]]:
        table = f"{quote_table_name(load)} as existing"
        is_earlier, is_current, is_later = _build_window_conditions(load)
        exact_keys = self._format_exact_keys(load, load.merge_keys)
        # One staged row represents each key, so that the join of two large groups is not quadratic.
        is_first = f"{_ROW_NUMBER} in (select min({_ROW_NUMBER}) from {_STAGING} group by {exact_keys})"
        first_row = f"min({_ROW_NUMBER}) over (partition by {exact_keys}) as first_row"
        replaced_starts: set[datetime] = set()
        superseded_indexes: set[int] = set()
        with self.open_staging_table(load):
            conditions = self._build_join_conditions(load, load.merge_keys)
            for condition in conditions:
                matches = f"from {table}, {_STAGING} where {condition} and {is_first}"
                starts = self.execute(f"select distinct existing.{WINDOW_SINCE} {matches} and {is_earlier}")
                replaced_starts.update(datetime.fromisoformat(str(start)) for (start,) in starts)
                indexes = self.execute(
                    f"select {_ROW_NUMBER} - 1 from (select {_ROW_NUMBER}, {first_row} from {_STAGING}) as staged "
                    f"where first_row in (select {_ROW_NUMBER} {matches} and {is_later})"
                )
                superseded_indexes.update(index for (index,) in indexes)
            is_removed = " and ".join(f"not exists (select 1 from {_STAGING} where {item})" for item in conditions)
            removed_rows = self.execute(f"select 1 from {table} where {is_current} and {is_removed} limit 1").fetchall()
        return WindowMerge(frozenset(replaced_starts), bool(superseded_indexes), bool(removed_rows)), superseded_indexes

    def delete_matching_rows(self, load: TableLoad) -> None:
        with self.open_staging_table(load):
            for condition in self._build_join_conditions(load, load.merge_keys):
                has_match = f"exists (select 1 from {_STAGING} where {condition})"
                self.execute(f"delete from {quote_table_name(load)} as existing where {has_match}")

    def update_validity(self, load: TableLoad) -> None:
        table = quote_table_name(load)
        exact_keys = self._format_exact_keys(load, load.merge_keys)
        next_start = f"lead({VALID_FROM}) over (partition by {exact_keys} order by {VALID_FROM}) as {_NEXT_START}"
        assignments = f"{VALID_TO} = {_NEXT_START}, {IS_CURRENT} = ({_NEXT_START} is null)"
        versions = f"select {quote_names(load.identity_columns)}, {next_start} from {table} as existing"
        with self.open_staging_table(load):
            for condition in self._build_join_conditions(load, load.merge_keys):
                # The subquery has the staging table's name as its alias, so `condition` serves both joins.
                self.execute(
                    f"update {table} as existing set {assignments} "
                    f"from ({versions} where exists (select 1 from {_STAGING} where {condition})) as {_STAGING} "
                    f"where {condition} and existing.{VALID_FROM} = {_STAGING}.{VALID_FROM}"
                )

    def find_duplicate_key(self, load: TableLoad, key: Sequence[str]) -> Sequence[object] | None:
        """Look up only the staged values of `key`, so that an index on it avoids a scan."""
        columns = self.format_keys(load, key)
        exact_keys = self._format_exact_keys(load, key)
        with self.open_staging_table(replace(load, merge_keys=())):
            duplicates = self.execute(
                f"select {exact_keys} from {quote_table_name(load)} where ({columns}) in "
                f"(select {columns} from {_STAGING}) group by {exact_keys} having count(*) > 1 limit 1"
            ).fetchall()
        return duplicates[0] if duplicates else None

    @contextmanager
    def open_staging_table(self, load: TableLoad) -> Iterator[str]:
        """Yield the name of a temporary table with the staged rows of `load`."""
        self.create_staging_table(load, _STAGING, _ROW_NUMBER)
        yield _STAGING
        self.execute(f"drop table {_STAGING}")

    def _delete_staging_rows(self, row_number_query: str) -> None:
        self.execute(f"delete from {_STAGING} where {_ROW_NUMBER} in ({row_number_query})")

    def format_keys(self, load: TableLoad, names: Sequence[str]) -> str:
        """Return the expressions by which the columns `names` are joined."""
        return _apply_templates(self.get_instant_templates(load), names)

    def _format_exact_keys(self, load: TableLoad, names: Sequence[str]) -> str:
        return _apply_templates(self.get_exact_templates(load) | self.get_instant_templates(load), names)

    def _build_join_conditions(self, load: TableLoad, names: Sequence[str]) -> list[str]:
        """Return disjoint conditions that join `existing` with the staging table. As in dpp, null matches null."""
        instants = self.get_instant_templates(load)
        operands = [
            (_apply_templates(instants, [name], "existing."), _apply_templates(instants, [name], f"{_STAGING}."))
            for name in names
        ]
        has_null = " or ".join(f"{source} is null" for _, source in operands)
        # The comparison by the column's collation is retained, so that its index is used.
        templates = self.get_exact_templates(load)
        operands += [
            (templates[name].format(target), templates[name].format(source))
            for name, (target, source) in zip(names, operands, strict=True)
            if name in templates
        ]
        # Only plain equality allows a hash join, so rows with a null key get a separate pass.
        passes = [("=", "true")]
        if self.execute(f"select 1 from {_STAGING} where {has_null} limit 1").fetchone():
            passes.append((self.null_safe_equals, has_null))
        return [
            " and ".join([f"({row_filter})", *(f"{target} {equals} {source}" for target, source in operands)])
            for equals, row_filter in passes
        ]
