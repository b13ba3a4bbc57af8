"""A fingerprint of the tables that a step reads, from their marks, so that the step can be clean."""

import os
from collections.abc import Sequence

from streamdag.connectors.sql.connection import resolve_database_url
from streamdag.connectors.sql.destination import open_database
from streamdag.connectors.sql.mark_rows import MAX_COUNTED_ROWS, decode_mark
from streamdag.connectors.sql.sqlite_state import SqliteSnapshot, open_snapshot
from streamdag.model.load_marks import LoadMark, TableState
from streamdag.model.table_loads import TableWrite
from streamdag.storage.addresses import get_sqlite_path, redact_address
from streamdag.storage.input_tracker import digest_value


def digest_tables(url: str, tables: Sequence[str], writer_id: str | None) -> str | None:
    """Return a digest that changes with the rows of `tables`, or None if there is none. No name means any table.

    `writer_id` is the reader's, if it also writes the database. The file of a SQLite database cannot be its input then.
    """
    error_prefix = f"{redact_address(url)} could not be read"
    if not (path := get_sqlite_path(url)):
        versions = _list_server_versions(url, tables, error_prefix)
    elif os.path.exists(path):
        with open_snapshot(path, error_prefix) as snapshot:
            versions = _list_sqlite_versions(snapshot, [name.removeprefix("main.") for name in tables], writer_id)
    else:
        return None
    return digest_value(versions) if versions and None not in versions else None


def _list_server_versions(url: str, tables: Sequence[str], error_prefix: str) -> list[object]:
    writes = [
        TableWrite(destination="sql", address="", schema=schema or None, table=table, resource="")
        for schema, _, table in (name.rpartition(".") for name in tables)
    ]
    with open_database(resolve_database_url(url, "."), error_prefix) as database:
        if not all((state := database.read_state(write, counts_rows=False)) and state.marks for write in writes):
            return []
        return [_get_table_version(database.read_state(write)) for write in writes]


def _list_sqlite_versions(snapshot: SqliteSnapshot, tables: Sequence[str], writer_id: str | None) -> list[object]:
    states = [snapshot.read_state(table, counts_rows=False) for table in tables]
    is_marked = bool(states) and all(state and state.marks for state in states)
    if not (writer_id or (is_marked and snapshot.is_last_commit_a_load)):
        return []  # the file's digest is more exact
    if snapshot.epoch is None:
        return [_get_content_version(snapshot, table) for table in tables]
    if tables and all(snapshot.get_object_type(table) == "table" for table in tables):
        marks = [mark for state in states if state for mark in state.marks]
    else:  # a view or an unknown query may read any table
        marks = [mark for mark in map(decode_mark, snapshot.mark_rows) if mark.writer_id != writer_id]
    return [snapshot.epoch, _list_mark_versions(marks)]


def _get_content_version(snapshot: SqliteSnapshot, table: str) -> object:
    """Return the marks of a large table that has any, and otherwise a digest of its rows."""
    if not (state := snapshot.read_state(table)):
        return None
    is_large = (state.row_count or 0) > MAX_COUNTED_ROWS
    return _get_table_version(state) if is_large and state.marks else snapshot.digest_rows(table)


def _get_table_version(state: TableState | None) -> object:
    return (_list_mark_versions(state.marks), state.row_count) if state else None


def _list_mark_versions(marks: Sequence[LoadMark]) -> list[str]:
    return sorted(mark.data_version or mark.run_id for mark in marks)
