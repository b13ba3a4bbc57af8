"""SQL databases as a destination. Each database commits all the tables of a run in one transaction."""

import os
import sqlite3
from collections import defaultdict
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from streamdag.connectors.destination import (
    LocalStorage,
    StagingContext,
    TableDestination,
    TableSchema,
    Transaction,
    TransactionContext,
)
from streamdag.connectors.logical_types import get_field_types
from streamdag.connectors.sql.connection import (
    create_engine,
    is_in_memory,
    resolve_database_url,
    translate_database_errors,
)
from streamdag.connectors.sql.sqlite_state import open_snapshot
from streamdag.errors import ConflictError
from streamdag.model.database_schemes import SCHEMES_BY_NAME
from streamdag.model.load_marks import UNKNOWN_STATE, TableState
from streamdag.model.table_loads import TableLoad, TableTarget, TableWrite
from streamdag.storage.addresses import get_sqlite_path, redact_address
from streamdag.storage.dataset_ids import identify_dataset
lazy from streamdag.columnar.batch import Batch
lazy from streamdag.columnar.field import Field
lazy from streamdag.connectors.sql.batches import format_sqlite_temporals, read_key_batches, read_table_batches
lazy from streamdag.connectors.sql.database import Database
lazy from streamdag.connectors.sql.postgresql import PostgresqlDatabase
lazy from streamdag.connectors.sql.reflection import get_logical_types
lazy from streamdag.connectors.sql.sqlite import SqliteDatabase
lazy from streamdag.connectors.staging import stage_rows
lazy from streamdag.connectors.table_backup import stage_native_backup

ALSO = tuple(SCHEMES_BY_NAME)


class Destination(TableDestination):
    enforces_keys = True

    def resolve_location(self, location: str, base_directory: str) -> str:
        return resolve_database_url(location, base_directory)

    def validate_access(self, target: TableTarget) -> None:
        _validate_access(target, ())

    def check_connection(self, location: str, context: StagingContext) -> None:
        if not get_sqlite_path(location):
            with _open_for_staging(location, context):
                pass

    def stage_batches(
        self, target: TableTarget, fields: Sequence[Field], batches: Iterable[Batch], context: StagingContext
    ) -> Generator[Batch, None, TableLoad]:
        if not (is_sqlite := target.location.startswith("sqlite")):
            _validate_access(target, [field.name for field in fields])
        format_temporal = format_sqlite_temporals if is_sqlite else None
        load = yield from stage_rows(target.write, fields, batches, context.run_directory, format_temporal)
        for name, logical_type in load.columns.items():
            if is_sqlite and logical_type == "number" and load.get_profile(name).non_float_value:
                context.log_notice(
                    f"Field {name!r} has numbers that a float would change, so SQLite stores them as text."
                )
        if not _is_missing_file(target.location):
            with _open_for_staging(target.location, context) as database:
                if differences := database.compare_schema(load):
                    context.log_notice("\n  ".join([f"The rows differ from table {load.table!r}:", *differences]))
        return load

    def get_schema(self, target: TableTarget) -> TableSchema | None:
        if _is_missing_file(target.location):
            return None
        with _open_for_reading(target) as database:
            if (table := database.find_table(target.write)) is None:
                return None
        primary_key = tuple(column.name for column in table.primary_key)
        return TableSchema(get_field_types(get_logical_types(table)), primary_key)

    def read_table(self, target: TableTarget, temporary_directory: Path, batch_bytes: int) -> Iterator[Batch]:
        if schema := self.get_schema(target):
            yield from read_table_batches(target, schema.field_types, temporary_directory, batch_bytes)

    def read_keys(
        self, target: TableTarget, key_fields: Mapping[str, Field], context: StagingContext
    ) -> Iterator[Batch]:
        if not _is_missing_file(target.location):
            with _open_for_staging(target.location, context) as database:
                table = database.find_table(target.write)
                if table is not None and all(name in table.columns for name in key_fields):
                    yield from read_key_batches(database.connection, table, key_fields)

    def count_rows(self, target: TableTarget) -> int:
        with _open_for_reading(target) as database:
            return database.count_rows(target.write)

    def read_table_state(self, target: TableTarget) -> TableState | None:
        url, write = target
        if is_in_memory(url):
            return UNKNOWN_STATE  # the table would not outlive a rerun either
        if _is_missing_file(url):
            return None
        error_prefix = f"{write.address} could not be read"
        if path := get_sqlite_path(url):
            with open_snapshot(path, error_prefix) as snapshot:
                return snapshot.read_state(write.table)
        with open_database(url, error_prefix) as database:
            return database.read_state(write)

    @contextmanager
    def open_transactions(
        self, staged: Sequence[TableTarget[TableLoad]], context: TransactionContext
    ) -> Iterator[list[Transaction]]:
        loads_by_url = defaultdict(list)
        for url, load in staged:
            loads_by_url[url].append(load)
        with ExitStack() as stack:
            transactions: list[Transaction] = []
            # An order that is independent of credentials prevents deadlocks between runs.
            for url, loads in sorted(loads_by_url.items(), key=lambda item: str(identify_dataset(item[0]))):
                if path := get_sqlite_path(url):
                    os.makedirs(os.path.dirname(path), exist_ok=True)
                table_names = ", ".join(repr(load.table) for load in loads)
                error_prefix = f"Cannot write {table_names} in {redact_address(loads[0].address)}"
                database = stack.enter_context(open_database(url, error_prefix, context.check_cancelled))
                database.begin(loads)
                transactions.append(_SqlTransaction(database, loads, context))
            yield transactions

    def back_up_table(self, target: TableTarget, context: StagingContext) -> TableLoad:
        url, write = target
        with open_database(
            url, f"Cannot copy {write.table!r} in {redact_address(write.address)}, to keep it"
        ) as database:
            if database.supports_backups:
                return stage_native_backup(write, context.run_directory, partial(database.write_backup, write))
        return super().back_up_table(target, context)

    def get_quarantine_prefix(self, first_write: TableWrite, resource_name: str) -> str:
        return resource_name

    def get_local_storage(self, target: TableTarget) -> LocalStorage:
        path = get_sqlite_path(target.location)
        return LocalStorage(data_file=path and os.path.realpath(path))

    def get_cleanup_path(self, target: TableTarget) -> Path | None:
        return Path(path) if (path := get_sqlite_path(target.location)) else None

    def clean_up(self, path: Path, wait: Callable[[float], None]) -> bool:
        """Roll back a hot journal. SQLite retains it until the next write, and may reject read-only clients."""
        if not (os.path.exists(f"{path}-journal") and path.exists()):
            return True
        try:
            with closing(sqlite3.connect(path, timeout=0, isolation_level=None)) as connection:
                connection.executescript("begin immediate; pragma user_version = 0; rollback")
        except sqlite3.Error as error:
            return error.sqlite_errorcode == sqlite3.SQLITE_BUSY  # the journal now belongs to another writer
        return True


class _SqlTransaction(Transaction):
    def __init__(self, database: Database, loads: Sequence[TableLoad], context: TransactionContext) -> None:
        self._database = database
        self._loads = loads
        self._context = context

    def is_committed(self) -> bool:
        return self._database.has_committed(self._context.run_id, self._loads)

    def prepare(self) -> None:
        self._database.apply_loads(self._loads, self._context)

    def commit(self) -> None:
        self._database.connection.commit()


@contextmanager
def open_database(
    url: str, error_prefix: str, check_cancelled: Callable[[], None] = lambda: None
) -> Iterator[Database]:
    """Connect to `url`. On exit, roll back uncommitted changes, and remove a new SQLite file that is still empty."""
    engine = create_engine(url)
    database_class = _get_database_class(engine.dialect)
    new_path = get_sqlite_path(url) if _is_missing_file(url) else None
    try:
        with ExitStack() as stack, translate_database_errors(engine, error_prefix), engine.connect() as connection:
            yield stack.enter_context(closing(database_class(connection, check_cancelled)))
    finally:
        if new_path and os.path.exists(new_path) and not os.path.getsize(new_path):
            os.unlink(new_path)


def _validate_access(target: TableTarget, columns: Sequence[str]) -> None:
    url, write = target
    error_prefix = f"Cannot write {write.table!r} in {redact_address(write.address)}"
    problems = list(_list_file_problems(Path(path))) if (path := get_sqlite_path(url)) else []
    if url.startswith("sqlite") and (write.schema or "main").lower() != "main":
        problems.append(f"SQLite has no schemas. Remove `schema: {write.schema}`.")
    if not problems and not _is_missing_file(url):
        with open_database(url, error_prefix) as database:
            problems += database.list_access_problems(write, columns)
    if problems:
        raise ConflictError("\n  ".join([f"{error_prefix}:", *dict.fromkeys(problems)]), code="unwritable-target")


def _list_file_problems(path: Path) -> Iterator[str]:
    """Yield each reason why SQLite cannot write the file `path`, or create its journal in the same directory."""
    for required_path in (path, next(parent for parent in path.parents if parent.exists())):
        if required_path.exists() and not os.access(required_path, os.W_OK):
            yield f"{required_path} is read-only. Change its permissions, or the `engine`."
        elif required_path != path and not required_path.is_dir():
            yield f"{required_path} is not a directory. Change the `engine`."


def _get_database_class(dialect: Any) -> type[Database]:
    if dialect.name == "sqlite":
        return SqliteDatabase
    return PostgresqlDatabase if dialect.driver == "psycopg" else Database


def _open_for_staging(url: str, context: StagingContext) -> AbstractContextManager[Database]:
    return open_database(url, f"Cannot use {context.display_name}")


def _open_for_reading(target: TableTarget) -> AbstractContextManager[Database]:
    url, write = target
    return open_database(url, f"Cannot read {write.table!r} in {redact_address(write.address)}")


def _is_missing_file(url: str) -> bool:
    """Return whether `url` names a SQLite file that does not exist. Connecting would create it."""
    path = get_sqlite_path(url)
    return path is not None and not os.path.exists(path)
