"""The marks and row counts of a SQLite file, read without SQLAlchemy, and without a scan while they are valid.

Every commit increments the change counter in the file's header. A load stores the value that its own commit will give
it, and an epoch, which identifies the last commit of another program. A row count is valid in the epoch of its load.
"""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import cached_property
from typing import Any, BinaryIO

from streamdag.connectors.sql.connection import LOCK_TIMEOUT_SECONDS
from streamdag.connectors.sql.mark_rows import MAX_COUNTED_ROWS, TABLE_NAME, MarkRow, decode_mark, parse_details
from streamdag.errors import ConnectionFailedError
from streamdag.model.identifiers import quote_identifier
from streamdag.model.load_marks import TableState
from streamdag.storage.input_tracker import digest_value

_HEADER_BYTES = 28
_DIGEST_CHUNK_ROWS = 100
_WAL_FORMAT = b"\2"  # in which SQLite does not maintain the counter
_TRIGGER_QUERY = "select 1 from sqlite_master where type = 'trigger'"


class SqliteSnapshot:
    """A database as of the start of the connection's transaction."""

    def __init__(self, connection: sqlite3.Connection, file: BinaryIO | None) -> None:
        """`file` is the database's. It must outlive `connection`, because closing it releases the process's locks."""
        self._connection = connection
        self.mark_rows = self._read_mark_rows()  # this takes the read lock
        self._counter = None
        if file and (header := os.pread(file.fileno(), _HEADER_BYTES, 0))[18:19] != _WAL_FORMAT:
            self._counter = int.from_bytes(header[24:])
            self._new_epoch = f"{self._counter}:{os.fstat(file.fileno()).st_mtime_ns}"

    @cached_property
    def epoch(self) -> str | None:
        """A value that changes with each commit other than a load. It is None if a load may change other tables."""
        if self._counter is None or self._connection.execute(_TRIGGER_QUERY).fetchone():
            return None
        return str(self._last_load_details["epoch"]) if self._last_load_details else self._new_epoch

    @property
    def is_last_commit_a_load(self) -> bool:
        return self.epoch is not None and self._last_load_details is not None

    @cached_property
    def _last_load_details(self) -> dict[str, Any] | None:
        return next((item for item in map(parse_details, self.mark_rows) if item.get("counter") == self._counter), None)

    def get_commit_details(self) -> dict[str, Any]:
        """Return what a load adds to the marks that it commits."""
        return (
            {} if self._counter is None or self.epoch is None else {"epoch": self.epoch, "counter": self._counter + 1}
        )

    def get_object_type(self, name: str) -> str | None:
        query = "select type from sqlite_master where type in ('table', 'view') and name = ? collate nocase"
        row = self._connection.execute(query, (name,)).fetchone()
        return row[0] if row else None

    def read_state(self, table: str, *, counts_rows: bool = True) -> TableState | None:
        if not self.get_object_type(table):
            return None
        rows = [row for row in self.mark_rows if is_same_table(row["name"], table)]
        marks = tuple(map(decode_mark, rows))
        if not counts_rows:
            return TableState(marks, None)
        is_valid = (
            rows and self.epoch is not None and all(parse_details(row).get("epoch") == self.epoch for row in rows)
        )
        if is_valid and (marks[0].row_count or 0) > MAX_COUNTED_ROWS:
            return TableState(marks, marks[0].row_count)
        [row_count] = self._connection.execute(f"select count(*) from {quote_identifier(table)}").fetchone()
        return TableState(marks, row_count)

    def digest_rows(self, table: str) -> str:
        self._connection.text_factory = bytes  # the text may not be valid UTF-8
        cursor = self._connection.execute(f"select * from {quote_identifier(table)}")
        digest = digest_value(cursor.description)
        while rows := cursor.fetchmany(_DIGEST_CHUNK_ROWS):
            digest = digest_value((digest, rows))
        self._connection.text_factory = str
        return digest

    def _read_mark_rows(self) -> list[MarkRow]:
        if not self.get_object_type(TABLE_NAME):
            return []
        cursor = self._connection.execute(f"select * from {TABLE_NAME}")
        names = [column[0] for column in cursor.description]
        return [dict(zip(names, row, strict=True)) for row in cursor]


def is_same_table(stored_name: str, table: str) -> bool:
    return stored_name.encode().lower().removeprefix(b"main.") == table.encode().lower()


@contextmanager
def open_snapshot(path: str, error_prefix: str) -> Iterator[SqliteSnapshot]:
    try:
        with open(path, "rb") as file, closing(sqlite3.connect(path, timeout=LOCK_TIMEOUT_SECONDS)) as connection:
            connection.execute("begin")
            yield SqliteSnapshot(connection, file)
    except (sqlite3.Error, OSError) as error:
        raise ConnectionFailedError(f"{error_prefix}: {error}", code="database-error") from None
