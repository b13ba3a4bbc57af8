"""The provider of metadata from a database, through SQLAlchemy."""

import os
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import partial
from typing import Any

# Lazy, so that the import of `database_tables` reports a missing extra.
lazy from sqlalchemy import Connection, Engine, QueuePool, Table
lazy from sqlalchemy import create_engine as create_sqlalchemy_engine
lazy from sqlalchemy.exc import DBAPIError, IntegrityError, OperationalError

from streamdag.connectors.sql.connection import create_engine, translate_database_errors
from streamdag.metadata.base import BaseMetadataProvider
from streamdag.metadata.database_tables import CONNECTIONS, DATAFLOWS, SCHEMA_HINTS, TABLES, WATERMARKS
from streamdag.metadata.records import MetadataError, Record, WatermarkError, convert_errors
from streamdag.metadata.watermarks import to_json_text
from streamdag.model.config.diagnostics import KeyPath
from streamdag.storage.addresses import expand_address, get_sqlite_path

_MAX_WATERMARK_ATTEMPTS = 5
_WATERMARK_RETRY_DELAY_SECONDS = 0.05
_IN_MEMORY_URLS = ("sqlite://", "sqlite:///:memory:")


class DatabaseProvider(BaseMetadataProvider):
    """Reads the rows of `workspace_id` whose `deleted_at` is null. `engine` overrides the URL and the pool settings."""

    def __init__(
        self,
        *,
        connection_string: str | None = None,
        workspace_id: str,
        engine: Engine | None = None,
        enable_cache: bool = True,
        pool_size: int = 10,
        max_overflow: int = 20,
        pool_pre_ping: bool = True,
        pool_timeout: int = 30,
        pool_recycle: int = 1800,
        warm_up_retries: int = 1,
        warm_up_delay: float = 15.0,
        eager_prefetch: bool = False,
    ) -> None:
        if not (engine or connection_string):
            raise MetadataError("DatabaseProvider requires `connection_string` or `engine`.", code="invalid-parameter")
        pool_options = {
            "pool_size": pool_size,
            "max_overflow": max_overflow,
            "pool_pre_ping": pool_pre_ping,
            "pool_timeout": pool_timeout,
            "pool_recycle": pool_recycle,
        }
        url = ""
        if not engine:
            with convert_errors(MetadataError):
                url = expand_address(connection_string or "", os.environ)
                engine = _create_in_memory_engine() if url in _IN_MEMORY_URLS else create_engine(url, pool_options)
        self._engine: Engine = engine
        self._sqlite_path = get_sqlite_path(url)
        self._workspace_id = workspace_id
        self._warm_up_retries = warm_up_retries
        self._warm_up_delay = warm_up_delay
        super().__init__(enable_cache=enable_cache, eager_prefetch=eager_prefetch)

    def create_tables(self) -> None:
        with self._open_connection("create the metadata tables", creates_file=True) as connection, connection.begin():
            TABLES.create_all(connection)

    def drop_tables(self) -> None:
        with self._open_connection("drop the metadata tables") as connection, connection.begin():
            TABLES.drop_all(connection)

    def close(self) -> None:
        super().close()
        self._engine.dispose()

    def _fetch_connections(self) -> list[Record]:
        return self._fetch_records(CONNECTIONS, self._is_in_workspace(CONNECTIONS))

    def _fetch_connection(self, connection_id: str) -> list[Record]:
        has_id = CONNECTIONS.c.connection_id == connection_id
        return self._fetch_records(CONNECTIONS, self._is_in_workspace(CONNECTIONS), has_id)

    def _fetch_dataflows(self) -> list[Record]:
        return self._fetch_records(DATAFLOWS, self._is_in_workspace(DATAFLOWS))

    def _fetch_dataflow(self, dataflow_id: str) -> list[Record]:
        return self._fetch_records(DATAFLOWS, self._is_in_workspace(DATAFLOWS), DATAFLOWS.c.dataflow_id == dataflow_id)

    def _fetch_schema_hints(self) -> list[Record]:
        has_connection = SCHEMA_HINTS.c.connection_id.in_(self._select_ids(CONNECTIONS))
        return self._fetch_records(SCHEMA_HINTS, SCHEMA_HINTS.c.deleted_at.is_(None), has_connection)

    def _is_in_workspace(self, table: Table) -> Any:
        """Return the SQL condition for the rows of `table` that belong to this workspace and are not deleted."""
        return (table.c.workspace_id == self._workspace_id) & table.c.deleted_at.is_(None)

    def _select_ids(self, table: Table) -> Any:
        return table.select().with_only_columns(table.c[0]).where(self._is_in_workspace(table))

    def _fetch_records(self, table: Table, *conditions: Any) -> list[Record]:
        id_column = table.c[0]
        with self._open_connection(f"read {table.name}") as connection:
            rows = connection.execute(table.select().where(*conditions).order_by(id_column)).mappings()
            return [
                Record(dict(row), partial(_format_location, f"{table.name}, {id_column.name} {row[id_column]!r}"))
                for row in rows
            ]

    def get_watermark(self, dataflow_id: str) -> str | None:
        query = WATERMARKS.select().with_only_columns(WATERMARKS.c.current_value)
        query = query.where(
            WATERMARKS.c.dataflow_id == dataflow_id, ~self._select_foreign_dataflow(dataflow_id).exists()
        )
        with self._open_connection(f"read the watermark of {dataflow_id!r}", WatermarkError) as connection:
            return to_json_text(connection.scalar(query))

    def get_watermarks(self) -> dict[str, str]:
        query = WATERMARKS.select().with_only_columns(WATERMARKS.c.dataflow_id, WATERMARKS.c.current_value)
        with self._open_connection("read the watermarks", WatermarkError) as connection:
            rows = connection.execute(query.where(WATERMARKS.c.dataflow_id.in_(self._select_ids(DATAFLOWS))))
            return {str(dataflow_id): text for dataflow_id, value in rows if (text := to_json_text(value))}

    def update_watermark(
        self, dataflow_id: str, watermark_value: str, *, job_id: str | None = None, dataflow_run_id: str | None = None
    ) -> None:
        """Move `current_value` to `previous_value` in the same statement, so that no row lock is needed beforehand."""
        values: dict[str, Any] = {
            "current_value": watermark_value,
            "job_id": job_id,
            "dataflow_run_id": dataflow_run_id,
            "updated_at": datetime.now(UTC),
        }
        update = WATERMARKS.update().where(WATERMARKS.c.dataflow_id == dataflow_id)
        # MySQL assigns from left to right.
        update = update.ordered_values(("previous_value", WATERMARKS.c.current_value), *values.items())
        insert = WATERMARKS.insert().values(watermark_id=str(uuid.uuid4()), dataflow_id=dataflow_id, **values)
        with self._open_connection(f"write the watermark of {dataflow_id!r}", WatermarkError) as connection:
            if connection.scalar(self._select_foreign_dataflow(dataflow_id)):
                message = f"The dataflow {dataflow_id!r} belongs to another workspace."
                raise WatermarkError(message, code="workspace-mismatch")
            for attempt in range(1, _MAX_WATERMARK_ATTEMPTS + 1):
                connection.rollback()
                try:
                    if not connection.execute(update).rowcount:
                        connection.execute(insert)
                    connection.commit()
                    return
                except IntegrityError, OperationalError:  # a concurrent insert, or a deadlock
                    if attempt == _MAX_WATERMARK_ATTEMPTS:
                        raise
                    time.sleep(_WATERMARK_RETRY_DELAY_SECONDS * attempt)

    def _select_foreign_dataflow(self, dataflow_id: str) -> Any:
        """Return the query for `dataflow_id` in other workspaces. The watermarks table has no `workspace_id`."""
        query = DATAFLOWS.select().with_only_columns(DATAFLOWS.c.dataflow_id)
        return query.where(DATAFLOWS.c.dataflow_id == dataflow_id, DATAFLOWS.c.workspace_id != self._workspace_id)

    @contextmanager
    def _open_connection(
        self, operation: str, error_class: type[MetadataError] = MetadataError, *, creates_file: bool = False
    ) -> Iterator[Connection]:
        """Yield a connection. A database error in the block is raised as `error_class`, and names `operation`."""
        # Connecting to a missing SQLite file would create an empty one.
        if self._sqlite_path and not creates_file and not os.path.exists(self._sqlite_path):
            raise error_class(f"Cannot {operation}: there is no file {self._sqlite_path}.", code="not-found")
        with (
            convert_errors(error_class),
            translate_database_errors(self._engine, f"Cannot {operation}"),
            self._connect_with_retries() as connection,
        ):
            yield connection

    def _connect_with_retries(self) -> Connection:
        """Retry only the provider's first connection, which a database that pauses when idle may refuse."""
        retry_count = self._warm_up_retries
        self._warm_up_retries = 0
        for _ in range(retry_count):
            try:
                return self._engine.connect()
            except DBAPIError:
                time.sleep(self._warm_up_delay)
        return self._engine.connect()


def _create_in_memory_engine() -> Engine:
    """Return an engine whose threads share one connection, as each connection would have a separate database."""
    return create_sqlalchemy_engine(
        "sqlite://", poolclass=QueuePool, pool_size=1, max_overflow=0, connect_args={"check_same_thread": False}
    )


def _format_location(row_location: str, key_path: KeyPath) -> str:
    return f"{row_location}, column {key_path[0]}" if key_path else row_location
