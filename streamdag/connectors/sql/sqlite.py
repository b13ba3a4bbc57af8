"""Loading tables in SQLite."""

import os
import re
import sqlite3
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from functools import cached_property, partial
from itertools import islice
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from sqlalchemy.ext.compiler import compiles

from streamdag.connectors.logical_types import ZONED_DATETIME
from streamdag.connectors.sql.bulk import BulkDatabase, quote_names, quote_table_name
from streamdag.connectors.sql.database import MANAGED_NAME_PREFIX
from streamdag.connectors.sql.reflection import get_logical_types, reflect_table
from streamdag.connectors.sql.sqlite_foreign_keys import validate_foreign_keys
from streamdag.connectors.sql.sqlite_names import match_column_name
from streamdag.connectors.sql.sqlite_state import SqliteSnapshot
from streamdag.connectors.sql.sqlite_values import DECIMAL_TEXT, Converter, create_converter, get_affinity
from streamdag.connectors.staged_rows import NULL_MARKER, convert_staged_rows
from streamdag.errors import ConflictError, format_list
from streamdag.model.identifiers import quote_identifier
from streamdag.model.load_marks import TableState
from streamdag.model.table_loads import TableLoad, TableWrite
from streamdag.model.write_modes import VALID_FROM, WINDOW_SINCE
lazy from streamdag.connectors.sql.sqlite_backup import restore_backups, write_backup

_CANCELLATION_CHECK_ROWS = 100_000
_BACKUP_TABLE = "streamdag_backup"
# A stored datetime with an offset, in UTC. Its fraction is kept apart, as SQLite would round it to milliseconds.
_INSTANT_TEMPLATE = (
    "coalesce(case when substr({0}, -6, 1) in ('+', '-') "
    "then datetime(substr({0}, 1, 19) || substr({0}, -6)) || substr({0}, 20, length({0}) - 25) || 'Z' end, {0})"
)


class DecimalText(sa.Numeric[Any]):
    def result_processor(self, dialect: Any, coltype: Any) -> None:
        """Disable result conversion: the stored text is exact, and SQLAlchemy would convert it as a float."""


@compiles(DecimalText)
def _compile_decimal_text(*arguments: Any, **options: Any) -> str:
    return DECIMAL_TEXT


class SqliteDatabase(BulkDatabase):
    """SQLite cannot alter a column's type, so such a change drops and recreates the table."""

    null_safe_equals = "is"
    supports_backups = True

    def __init__(self, connection: Any, check_cancelled: Callable[[], None] = lambda: None) -> None:
        super().__init__(connection, check_cancelled)
        connection.dialect.ischema_names = {**connection.dialect.ischema_names, DECIMAL_TEXT: DecimalText}
        self._resources = ExitStack()

    def close(self) -> None:
        self._resources.close()

    def read_state(self, write: TableWrite, *, counts_rows: bool = True) -> TableState | None:
        return self._snapshot.read_state(write.table, counts_rows=counts_rows)

    def get_commit_details(self) -> Mapping[str, Any]:
        return self._snapshot.get_commit_details()

    def track_row_changes(self, load: TableLoad) -> Callable[[], int] | None:
        if self._snapshot.get_object_type(load.table) != "table":
            return None
        counter = f"{MANAGED_NAME_PREFIX}{os.urandom(8).hex()}"
        self.execute(f"create temporary table {counter} as select 0 as change")
        for event, change in (("insert", 1), ("delete", -1)):
            self.execute(
                f"create temporary trigger {counter}_{event} after {event} on main.{quote_identifier(load.table)} "
                f"begin update {counter} set change = change + {change}; end"
            )
        return lambda: self.execute(f"select change from {counter}").fetchone()[0]

    @cached_property
    def _snapshot(self) -> SqliteSnapshot:
        path = self.execute("pragma database_list").fetchall()[0][2]
        file = self._resources.enter_context(Path(path).open("rb")) if path else None  # noqa: SIM115
        return SqliteSnapshot(self.connection.connection.driver_connection, file)

    def begin(self, loads: Sequence[TableLoad]) -> None:
        self.connection.begin()
        self.execute("begin exclusive")  # under a weaker lock, a reader could block the commit

    def list_access_problems(self, write: TableWrite, columns: Iterable[str]) -> Iterable[str]:
        self.execute("pragma schema_version").fetchall()  # fails if the file is not a database
        return ()

    def get_table(self, write: TableWrite) -> sa.Table:
        """Return the table, with each column that `write` names spelled as in `write`."""
        return reflect_table(self.connection, write.table, write.schema, partial(match_column_name, write))

    def get_sql_type(self, logical_type: str, *, is_key: bool) -> Any:
        native_types = {"integer": sa.Integer(), "number": sa.Float(), ZONED_DATETIME: sa.DateTime()}
        return native_types.get(logical_type, super().get_sql_type(logical_type, is_key=False))

    def select_column_type(self, load: TableLoad, name: str, *, is_key: bool = False) -> Any:
        if load.get_profile(name).storage_type == "binary":
            return sa.BLOB()
        return DecimalText() if _needs_decimal_text(load, name) else super().select_column_type(load, name)

    def list_mismatched_columns(self, load: TableLoad, table: sa.Table) -> list[str]:
        names = super().list_mismatched_columns(load, table)
        if load.replaces_table:
            names += [
                name
                for name, declared_type in self._get_declared_types(load).items()
                if name not in names and _needs_decimal_text(load, name) and get_affinity(declared_type) == "REAL"
            ]
        return names

    def validate_values(self, load: TableLoad, table: sa.Table) -> None:
        """Do nothing: each value is validated as it is bound.

        Times are text, which preserves any precision and offset.
        """

    def get_exact_templates(self, load: TableLoad) -> dict[str, str]:
        has_collation = "collate" in self._get_table_definition(load).lower()
        return dict.fromkeys(load.columns, "{} collate binary") if has_collation else {}

    def get_instant_templates(self, load: TableLoad) -> dict[str, str]:
        zoned_names = (name for name, logical_type in load.columns.items() if logical_type == ZONED_DATETIME)
        return {name: _INSTANT_TEMPLATE for name in zoned_names if name not in (VALID_FROM, WINDOW_SINCE)}  # in UTC

    def list_unenforced_keys(self, write: TableWrite, keys: Sequence[Sequence[str]]) -> list[Sequence[str]]:
        """An index compares text, so it accepts one instant with two offsets."""
        unenforced_keys = super().list_unenforced_keys(write, keys)
        instants = self.get_instant_templates(write) if isinstance(write, TableLoad) else {}
        return [key for key in keys if key in unenforced_keys or not instants.keys().isdisjoint(key)]

    def prepare_tables(self, loads: Sequence[TableLoad]) -> None:
        valid_views = self._list_valid_views()
        self._restore_statements: list[str] = []
        for load in loads:
            if load.replaces_table and self.compare_schema(load):
                self._restore_statements += [
                    statement
                    for name, statement in self._drop_table(load).items()
                    if not name.startswith(MANAGED_NAME_PREFIX)
                ]
            elif load.replaces_table:
                self._rename_columns(load)
        self.evolve_tables(loads)
        super().prepare_tables(loads)
        if broken_views := valid_views - self._list_valid_views():
            raise ConflictError(
                f"The new columns would break the view {format_list(sorted(broken_views))}. Change or drop it first.",
                code="dependent-view",
            )

    def create_table(self, load: TableLoad) -> None:
        definitions = [f"{quote_identifier(name)} {self.format_column_type(load, name)}" for name in load.columns]
        if load.primary_key:
            definitions.append(f"primary key ({quote_names(load.primary_key)})")
        for key in load.foreign_keys:
            parent = f"{quote_identifier(key.table)} ({quote_names(key.parent_columns)})"
            definitions.append(f"foreign key ({quote_names(key.columns)}) references {parent}")
        self.execute(f"create table {quote_table_name(load)} ({', '.join(definitions)})")

    def can_change_type(self, load: TableLoad, name: str) -> bool:
        return bool(_compile_text_column_pattern(name).search(self._get_table_definition(load)))

    def change_column_types(self, load: TableLoad, names: list[str]) -> None:
        definition = self._get_table_definition(load)
        for name in names:
            replacement = rf"\g<1>{self.format_column_type(load, name)}"
            definition = _compile_text_column_pattern(name).sub(replacement, definition, count=1)
        self.execute(f"create temporary table {_BACKUP_TABLE} as select * from {quote_table_name(load)}")
        dependent_objects = self._drop_table(load)
        self.execute(definition)
        self.execute(f"insert into {quote_table_name(load)} select * from {_BACKUP_TABLE}")
        for statement in (f"drop table {_BACKUP_TABLE}", *dependent_objects.values()):
            self.execute(statement)

    def finalize_tables(self, loads: Sequence[TableLoad]) -> None:
        super().finalize_tables(loads)
        for statement in self._restore_statements:
            self.execute(statement)
        validate_foreign_keys(self, loads)

    def write_backup(self, write: TableWrite, path: Path) -> int:
        return write_backup(self, write, path)

    def restore_backups(self, loads: Sequence[TableLoad]) -> None:
        restore_backups(self, loads)

    def copy_rows(self, load: TableLoad, table: str) -> None:
        placeholders = ", ".join([f"nullif(?, '{NULL_MARKER}')"] * len(load.columns))
        statement = f"insert into {table} ({quote_names(load.columns)}) values ({placeholders})"
        rows = convert_staged_rows(load, self._create_converters(load))
        for _ in range(0, load.row_count, _CANCELLATION_CHECK_ROWS):
            self.check_cancelled()
            self.connection.connection.driver_connection.executemany(statement, islice(rows, _CANCELLATION_CHECK_ROWS))

    def create_staging_table(self, load: TableLoad, table: str, row_number_column: str) -> None:
        # It needs the affinities of the target's columns; otherwise 1 would match '01'.
        declared_types = self._get_declared_types(load)
        columns = ", ".join(f"{quote_identifier(name)} {declared_types[name]}" for name in load.columns)
        self.execute(f"create temporary table {table} ({row_number_column} integer primary key, {columns})")
        self.copy_rows(load, table)
        if load.merge_keys:
            self.execute(f"create index {table}_keys on {table} ({self.format_keys(load, load.merge_keys)})")

    def _can_store_field(self, load: TableLoad, name: str, current_type: str, required_type: str) -> bool:
        if (current_type, required_type) == ("integer", "boolean"):
            return True  # SQLite's booleans are the integers 1 and 0
        return super()._can_store_field(load, name, current_type, required_type)

    def _create_converters(self, load: TableLoad) -> list[Converter | None]:
        logical_types = get_logical_types(self.get_table(load))
        declared_types = self._get_declared_types(load)
        return [create_converter(load, name, declared_types[name], logical_types[name]) for name in load.columns]

    def _get_declared_types(self, load: TableLoad) -> dict[str, str]:
        return {match_column_name(load, name): declared_type for name, declared_type in self._list_columns(load)}

    def _list_columns(self, load: TableLoad) -> list[tuple[str, str]]:
        """Return the stored name and the declared type of each column."""
        return list(self.connection.exec_driver_sql("select name, type from pragma_table_info(?)", (load.table,)))

    def _rename_columns(self, load: TableLoad) -> None:
        """Give each column the letter case of its field."""
        for name, _ in self._list_columns(load):
            if (field_name := match_column_name(load, name)) != name:
                self.alter_table(load, f"rename {quote_identifier(name)} to {quote_identifier(field_name)}")

    def _drop_table(self, load: TableLoad) -> dict[str, str]:
        """Drop the table, and return the statements that recreate its indexes and triggers, by name."""
        query = (
            "select name, sql from sqlite_master where tbl_name = ? collate nocase and type != 'table' and sql != ''"
        )
        statements = dict(self.connection.exec_driver_sql(query, (load.table,)).all())
        self.execute(f"drop table {quote_table_name(load)}")
        return statements

    def _get_table_definition(self, load: TableLoad) -> str:
        query = "select sql from sqlite_master where type = 'table' and name = ? collate nocase"
        return self.connection.exec_driver_sql(query, (load.table,)).scalar() or ""

    def _list_valid_views(self) -> set[str]:
        valid_views = set()
        for (name,) in self.execute("select name from sqlite_master where type = 'view'").fetchall():
            try:
                self.execute(f"select * from {quote_identifier(name)} limit 0").close()
                valid_views.add(name)
            except sqlite3.OperationalError:
                continue
        return valid_views


def _needs_decimal_text(load: TableLoad, name: str) -> bool:
    return load.columns.get(name) == "number" and bool(load.get_profile(name).non_float_value)


def _compile_text_column_pattern(name: str) -> re.Pattern[str]:
    """Return a pattern that matches the text column `name` only as `create_table` defines one."""
    return re.compile(rf"((?:\(|, ){re.escape(quote_identifier(name))} )TEXT(?=[,)])")
