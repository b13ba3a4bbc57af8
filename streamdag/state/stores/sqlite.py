"""State in a SQLite file, with file locks."""

import json
import os
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from streamdag.errors import ConnectionFailedError, SpecError
from streamdag.process.locks import FileLock, Lock
from streamdag.state.store import FORMAT_VERSION, RecordChange, Store, validate_format_version
from streamdag.storage.input_tracker import digest_value

_URL_PREFIX = "sqlite:///"
_CREATE_TABLE = """
create table if not exists records (
    project text, instance text, kind text, key blob, value text, primary key (project, instance, kind, key)
)"""


def open_store(url: str, root: Path, project: str, instance: str) -> Store:
    if not url.startswith(_URL_PREFIX):
        raise SpecError(f"A SQLite state URL must be {_URL_PREFIX}PATH.", code="invalid-state-url")
    return SqliteStore(root / url.removeprefix(_URL_PREFIX), project, instance)


class SqliteStore(Store):
    """All projects and instances in the file share its format version, which is 0 until the first write."""

    def __init__(self, path: Path, project: str, instance: str) -> None:
        self._path = path
        self._project = project
        self._instance = instance

    def get_all(self, record_type: str) -> dict[str, Any]:
        query = "select key, value from records where (project, instance, kind) = (?, ?, ?)"
        rows = self._select(query, self._project, self._instance, record_type)
        values = json.loads(f"[{','.join(value for _, value in rows)}]")  # one call is faster than one for each record
        return {os.fsdecode(key): value for (key, _), value in zip(rows, values, strict=True)}

    def get(self, record_type: str, key: str) -> Any:
        query = "select value from records where (project, instance, kind, key) = (?, ?, ?, ?)"
        rows = self._select(query, *self._build_primary_key(record_type, key))
        return json.loads(rows[0][0]) if rows else None

    def write(self, changes: Iterable[RecordChange], held_locks: Sequence[Lock] = ()) -> None:
        """Apply `changes` atomically. `held_locks` needs no check, because a process cannot lose a file lock."""
        self._path.parent.mkdir(parents=True, exist_ok=True)
        with self._connect() as database, database:
            database.execute("begin immediate")
            version = self._read_format_version(database)
            if version == 0:
                database.execute(_CREATE_TABLE)
            if version < FORMAT_VERSION:
                database.execute(f"pragma user_version = {FORMAT_VERSION}")
            for record_type, key, value in changes:
                primary_key = self._build_primary_key(record_type, key)
                if value is None:
                    statement = "delete from records where (project, instance, kind, key) = (?, ?, ?, ?)"
                    database.execute(statement, primary_key)
                else:
                    database.execute("replace into records values (?, ?, ?, ?, ?)", (*primary_key, json.dumps(value)))

    def list_projects(self, record_type: str) -> list[str]:
        query = "select distinct project from records where instance = ? and kind = ? order by 1"
        return [project for (project,) in self._select(query, self._instance, record_type)]

    def create_lock(self, name: str) -> Lock:
        directory = self._path.with_name(f"{self._path.name}-locks")
        directory.mkdir(parents=True, exist_ok=True)
        return FileLock(directory / digest_value((self._project, self._instance, name)), create=True)

    def _build_primary_key(self, record_type: str, key: str) -> tuple[str, str, str, bytes]:
        """Return a record's primary key. `key` is encoded, because it may be a file name that is not valid UTF-8."""
        return self._project, self._instance, record_type, os.fsencode(key)

    def _select(self, query: str, *parameters: object) -> list[Any]:
        if not self._path.exists():
            return []
        with self._connect() as database:
            return database.execute(query, parameters).fetchall() if self._read_format_version(database) else []

    def _read_format_version(self, database: sqlite3.Connection) -> int:
        [(version,)] = database.execute("pragma user_version")
        validate_format_version(version, str(self._path))
        return int(version)

    @contextmanager
    def _connect(self) -> Iterator[sqlite3.Connection]:
        """Yield a connection for one operation, because a connection must not be open across a fork."""
        try:
            with closing(sqlite3.connect(self._path, timeout=60, isolation_level=None)) as database:
                yield database
        except sqlite3.Error as error:
            raise ConnectionFailedError(
                f"Cannot use the state in {self._path}: {error}.", code="state-unavailable"
            ) from None
