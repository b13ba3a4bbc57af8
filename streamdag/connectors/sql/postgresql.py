"""Loading tables in PostgreSQL, through psycopg's COPY."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import psycopg
import sqlalchemy as sa
from sqlalchemy.dialects.postgresql import JSONB

from streamdag.connectors.exactness import InexactValueError, create_inexact_error, validate_temporal_values
from streamdag.connectors.logical_types import ZONED_DATETIME
from streamdag.connectors.sql import mark_rows
from streamdag.connectors.sql.bulk import BulkDatabase, quote_names, quote_table_name
from streamdag.connectors.sql.connection import LOCK_TIMEOUT_SECONDS
from streamdag.connectors.sql.database import MANAGED_NAME_PREFIX, create_managed_name
from streamdag.connectors.sql.postgresql_access import changes_existing_rows, get_table_status, list_access_problems
from streamdag.connectors.sql.postgresql_freezing import COPY_BLOCK_BYTES, freeze_rows
from streamdag.connectors.sql.postgresql_precision import create_exactness_condition
from streamdag.connectors.sql.postgresql_values import create_converter, get_base_type, get_hinted_type
from streamdag.connectors.staged_rows import NULL_MARKER, convert_staged_rows
from streamdag.connectors.unique_keys import list_keys_to_check
from streamdag.errors import DataError
from streamdag.model.identifiers import quote_identifier
from streamdag.model.table_loads import ForeignKey, TableLoad, TableWrite
from streamdag.storage.input_tracker import digest_value
lazy from streamdag.connectors.sql.postgresql_backup import restore_backups, write_backup

_MAX_IDENTIFIER_BYTES = 63
_CANCELLATION_CHECK_ROWS = 10_000
_INCOMPARABLE_TYPE = re.compile(r"^(?:uuid|bytea|real|double precision|interval)|\[]$")
_VALIDATION_TABLE = "streamdag_unchecked"


class PostgresqlDatabase(BulkDatabase):
    """A table is altered in place and never dropped, which preserves its views and grants."""

    null_safe_equals = "is not distinct from"
    supports_backups = True

    def begin(self, loads: Sequence[TableLoad]) -> None:
        self.connection.begin()
        # Under a higher isolation level, the snapshot would lack the rows of the writer that held a lock.
        self.execute("set transaction isolation level read committed; set local client_encoding = 'UTF8'")
        self.execute(f"set local lock_timeout = '{LOCK_TIMEOUT_SECONDS}s'; set local timezone = 'UTC'")
        inspector = sa.inspect(self.connection)
        # Advisory locks need no privilege and no existing table. Every run takes them in this order.
        for name in sorted((load.schema or inspector.default_schema_name or "", load.table) for load in loads):
            self._take_advisory_lock(name)
        schemas = filter(None, (load.schema for load in loads))
        if not (self._history.is_current() and all(map(inspector.has_schema, schemas))):
            self._take_advisory_lock(mark_rows.TABLE_NAME)
        for load in loads:
            self._exclude_other_writers(load)

    def list_access_problems(self, write: TableWrite, columns: Iterable[str]) -> Iterable[str]:
        reads_keys = bool(self.list_unenforced_keys(write, list_keys_to_check(write)))
        return list_access_problems(self.connection, write, columns, reads_keys=reads_keys)

    def count_readable_rows(self, write: TableWrite) -> int | None:
        status = get_table_status(self.connection, quote_table_name(write))
        return self.count_rows(write) if status and "SELECT" in status.privileges else None

    def track_row_changes(self, load: TableLoad) -> Callable[[], int] | None:
        query = sa.text(
            "select pg_stat_get_xact_tuples_inserted(oid) - pg_stat_get_xact_tuples_deleted(oid) from pg_class "
            "where oid = to_regclass(:table) and relkind = 'r' and not relhassubclass and not relrowsecurity "
            "and current_setting('track_counts') = 'on'"
        )

        def read_change() -> Any:
            return self.connection.execute(query, {"table": quote_table_name(load)}).scalar()

        initial_change = read_change()
        return None if initial_change is None else lambda: read_change() - initial_change

    def get_sql_type(self, logical_type: str, *, is_key: bool) -> Any:
        native_types = {"number": sa.Numeric(), "json": JSONB(), ZONED_DATETIME: sa.DateTime(timezone=True)}
        return native_types.get(logical_type, super().get_sql_type(logical_type, is_key=False))

    def compare_schema(self, load: TableLoad) -> list[str]:
        for name in (load.table, *load.columns):
            if len(name.encode()) > _MAX_IDENTIFIER_BYTES:
                message = f"PostgreSQL would truncate the name {name!r} to {_MAX_IDENTIFIER_BYTES} bytes. Rename it."
                raise DataError(message, code="limit-exceeded")
        return super().compare_schema(load)

    def select_column_type(self, load: TableLoad, name: str, *, is_key: bool = False) -> Any:
        storage_type = load.get_profile(name).storage_type
        return get_hinted_type(storage_type) if storage_type else super().select_column_type(load, name)

    def validate_values(self, load: TableLoad, table: sa.Table) -> None:
        """Raise an error if a column of `table` cannot store a value of `load` exactly.

        The server validates each column of limited precision, on a copy of the rows as text.
        """
        declared_types = self._get_declared_types(load)
        conditions = {}
        for name in load.columns:
            column_type = get_base_type(table.columns[name].type)
            profile = load.get_profile(name)
            if declared_types[name] == "bytea" and profile.non_base64_value:
                advice = "The field's format is `binary`, and that value is not plain base64."
                raise create_inexact_error(name, "bytea", profile.non_base64_value, advice)
            if isinstance(column_type, sa.DateTime | sa.Time):
                validate_temporal_values(name, profile, declared_types[name], has_time_zone=column_type.timezone)
            if name in load.empty_columns:
                continue
            if condition := create_exactness_condition(load, name, column_type, declared_types[name]):
                conditions[name] = condition
        if not conditions:
            return
        columns = ", ".join(f"{quote_identifier(name)} text" for name in load.columns)
        self.execute(f"create temporary table {_VALIDATION_TABLE} ({columns})")
        self.copy_rows(load, _VALIDATION_TABLE)
        for name, condition in conditions.items():
            query = f"select {quote_identifier(name)} from {_VALIDATION_TABLE} where not ({condition}) limit 1"
            try:
                row = self.execute(query).fetchone()
            except psycopg.DataError as error:
                message = f"Column {name!r} is {declared_types[name]}, which cannot hold a value of the rows: {error}"
                raise DataError(message, code=InexactValueError.code) from None
            if row:
                advice = "Change the values, or alter the column."
                raise create_inexact_error(name, declared_types[name], row[0], advice)
        self.execute(f"drop table {_VALIDATION_TABLE}")

    def get_exact_templates(self, load: TableLoad) -> dict[str, str]:
        query = sa.text(
            "select attname from pg_attribute join pg_collation on pg_collation.oid = attcollation "
            "where attrelid = to_regclass(:table) and (not collisdeterministic "
            "or atttypid not in (to_regtype('text'), to_regtype('varchar'), to_regtype('bpchar')))"
        )
        names = self.connection.execute(query, {"table": quote_table_name(load)}).scalars()
        return dict.fromkeys(names, '{}::text collate "C"')

    def prepare_tables(self, loads: Sequence[TableLoad]) -> None:
        self._unfrozen_loads: list[TableLoad] = []  # those whose tables an older snapshot would find empty
        self.evolve_tables(loads)
        tables = [(load, self.find_table(load)) for load in loads]
        overwritten = [(load, table) for load, table in tables if table is not None and load.replaces_table]
        self._loads_of_empty_tables = [load for load, table in tables if table is None or load.replaces_table]
        for load, table in overwritten:
            for key in table.foreign_key_constraints:
                if str(key.name).startswith(MANAGED_NAME_PREFIX):
                    self.alter_table(load, f"drop constraint {quote_identifier(str(key.name))}")
        if overwritten:  # unlike a delete, truncate fails instead of cascading into other tables
            self.execute(f"truncate {', '.join(quote_table_name(load) for load, _ in overwritten)}")
        for load, table in overwritten:
            for action in list(self._plan_alterations(load, table)):
                self.alter_table(load, action)
        for load, existing in tables:
            if existing is None:
                self.create_table(load)
            status = get_table_status(self.connection, quote_table_name(load))
            if status and status.lacks_replica_identity and changes_existing_rows(load):
                self.alter_table(load, "replica identity full")
            if status and load.replaces_table and (status.is_partitioned or load.mode.is_keyed):
                self._unfrozen_loads.append(load)
        self.execute("set constraints all deferred")

    def insert_rows(self, load: TableLoad) -> None:
        can_freeze = load in self._loads_of_empty_tables and load not in self._unfrozen_loads
        self.copy_rows(load, quote_table_name(load), freeze=can_freeze)

    def can_change_type(self, load: TableLoad, name: str) -> bool:
        # An index is rebuilt with its column. A view, a default or a constraint may not be.
        dependants = sa.text(
            "select 1 from pg_depend join pg_attribute on (attrelid, attnum) = (refobjid, refobjsubid) "
            "where attrelid = to_regclass(:table) and attname = :name and classid != to_regclass('pg_class')"
        )
        return not self.connection.execute(dependants, {"table": quote_table_name(load), "name": name}).first()

    def change_column_types(self, load: TableLoad, names: list[str]) -> None:
        # A value that a concurrent writer has inserted is cast or rejected, never discarded.
        sql_types = {quote_identifier(name): self.format_column_type(load, name) for name in names}
        actions = (
            f"alter {column} type {sql_type} using {column}::{sql_type}" for column, sql_type in sql_types.items()
        )
        self.alter_table(load, ", ".join(actions))
        self._unfrozen_loads.append(load)

    def finalize_tables(self, loads: Sequence[TableLoad]) -> None:
        self.execute("set constraints all immediate")  # so that no constraint can fail the commit
        for load in self._unfrozen_loads:
            freeze_rows(self, quote_table_name(load), Path(load.rows_path).parent)
        super().finalize_tables(loads)
        for load in self._loads_of_empty_tables:
            for key in load.foreign_keys:
                if self._has_comparable_types(load, key):
                    self.alter_table(load, f"add {_format_foreign_key(load, key)}")

    def write_backup(self, write: TableWrite, path: Path) -> int:
        return write_backup(self, write, path)

    def restore_backups(self, loads: Sequence[TableLoad]) -> None:
        restore_backups(self, loads)

    def copy_rows(self, load: TableLoad, table: str, *, freeze: bool = False) -> None:
        column_types = {column.name: column.type for column in self.get_table(load).columns}
        for name, declared_type in self._get_declared_types(load).items():
            if declared_type.endswith("[]") and isinstance(column_types[name], sa.types.NullType):
                column_types[name] = sa.ARRAY(sa.Text())  # SQLAlchemy does not know the type of its items.
        converters = [
            create_converter(logical_type, load.get_profile(name).storage_type, column_types[name])
            for name, logical_type in load.columns.items()
        ]
        statement = f"copy {table} ({quote_names(load.columns)}) from stdin (freeze {freeze}"
        cursor = self.connection.connection.driver_connection.cursor()
        if any(converters):
            with cursor.copy(f"{statement})") as sink:
                for index, row in enumerate(convert_staged_rows(load, converters)):
                    if not index % _CANCELLATION_CHECK_ROWS:
                        self.check_cancelled()
                    sink.write_row([None if cell == NULL_MARKER else cell for cell in row])
            return
        statement += f", format csv, null '{NULL_MARKER}')"
        with open(load.rows_path, "rb") as file, cursor.copy(statement) as sink:
            while block := file.read(COPY_BLOCK_BYTES):
                self.check_cancelled()
                sink.write(block)

    def create_staging_table(self, load: TableLoad, table: str, row_number_column: str) -> None:
        empty_query = f"select {quote_names(load.columns)} from {quote_table_name(load)} limit 0"
        self.execute(f"create temporary table {table} as {empty_query}")
        self.execute(f"alter table {table} add {row_number_column} bigint generated always as identity (cache 10000)")
        self.copy_rows(load, table)
        self.execute(f"analyze {table}")

    def _take_advisory_lock(self, name: object) -> None:
        self.execute(f"select pg_advisory_xact_lock({int(digest_value(name)[:15], 16)})")

    def _exclude_other_writers(self, load: TableLoad) -> None:
        """Lock the table against every client's writes, if no constraint stops them from duplicating a key."""
        keys = [*list_keys_to_check(load), *([load.merge_keys] if load.merge_keys else [])]
        if self.list_unenforced_keys(load, keys):
            can_lock = sa.func.has_table_privilege(quote_table_name(load), "update, delete, truncate")
            if self.connection.execute(sa.select(can_lock)).scalar():
                self.execute(f"lock table {quote_table_name(load)} in share row exclusive mode")

    def _get_declared_types(self, load: TableLoad) -> dict[str, str]:
        """Return each column's type with its modifiers. A domain is resolved to its base type."""
        query = sa.text(
            "with recursive types (name, type_id, modifier) as ("
            "select attname, atttypid, atttypmod from pg_attribute where attrelid = to_regclass(:table) union all "
            "select name, typbasetype, typtypmod from types join pg_type on oid = type_id where typtype = 'd') "
            "select name, format_type(type_id, modifier) from types join pg_type on oid = type_id where typtype != 'd'"
        )
        return dict(self.connection.execute(query, {"table": quote_table_name(load)}).all())

    def _has_comparable_types(self, load: TableLoad, key: ForeignKey) -> bool:
        """Return whether PostgreSQL can compare each column of `key` with its parent column.

        Fields of one type may have columns of incomparable types, such as text and uuid.
        """
        child_types = self._get_declared_types(load)
        parent_types = self._get_declared_types(replace(load, table=key.table))
        pairs = zip(key.columns, key.parent_columns, strict=True)
        type_sets = [{child_types[child], parent_types[parent]} for child, parent in pairs]
        return all(len(types) == 1 or not any(map(_INCOMPARABLE_TYPE.search, types)) for types in type_sets)

    def _plan_alterations(self, load: TableLoad, table: sa.Table) -> Iterator[str]:
        """Yield the ALTER TABLE actions that give the truncated `table` the columns and the primary key of `load`."""
        old_key = tuple(column.name for column in table.primary_key)
        if old_key and old_key != load.primary_key:
            yield f"drop constraint {quote_identifier(str(table.primary_key.name))}"
        yield from (f"alter {quote_identifier(name)} drop not null" for name in old_key if name not in load.primary_key)
        for column in table.columns:
            if column.name not in load.columns:
                yield f"drop {quote_identifier(column.name)}"
        for name in self.list_mismatched_columns(load, table):
            yield f"alter {quote_identifier(name)} type {self.format_column_type(load, name)} using null"
        for name in load.columns:
            if name not in table.columns:
                yield f"add {quote_identifier(name)} {self.format_column_type(load, name)}"
        if load.primary_key and old_key != load.primary_key:
            yield f"add primary key ({quote_names(load.primary_key)})"


def _format_foreign_key(load: TableLoad, key: ForeignKey) -> str:
    definition = {"columns": list(key.columns), "table": key.table, "parent_columns": list(key.parent_columns)}
    name = create_managed_name(load, definition)
    parent = f"{quote_identifier(key.table, load.schema)} ({quote_names(key.parent_columns)})"
    return f"constraint {name} foreign key ({quote_names(key.columns)}) references {parent} deferrable"
