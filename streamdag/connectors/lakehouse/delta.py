"""Delta Lake, through deltalake."""

import os
import shutil
import time
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq
from deltalake import (
    CommitProperties,
    DeltaTable,
    PostCommitHookProperties,
    Transaction,
    WriterProperties,
    write_deltalake,
)
from deltalake.transaction import AddAction, RemoveAction, create_table_with_add_actions

from streamdag.connectors.lakehouse.delta_retention import (
    LOG_RETENTION,
    get_file_retention_hours,
    is_log_retention_misread,
)
from streamdag.connectors.lakehouse.layout import (
    DELTA_LOG,
    INSTANCE_PROPERTY,
    RUN_PROPERTY,
    STAGING_TABLE_DIRECTORY,
    get_delta_commit_path,
    read_delta_actions,
    read_delta_commit_metadata,
)
from streamdag.connectors.lakehouse.marks import read_delta_state
from streamdag.connectors.lakehouse.table import READ_BYTES, GetMetadata, LakeTable, TableChange
from streamdag.errors import ConflictError, DataError, format_count, format_list
from streamdag.formats.parquet.batch_reader import ParquetBatchReader
from streamdag.model.load_marks import TableState, Writer
from streamdag.storage.input_tracker import InputTracker, digest_value

# The features under which a table consists only of its Parquet files.
_SUPPORTED_WRITER_FEATURES = {"timestampNtz", "appendOnly", "invariants"}
_MAX_SCAN_ROWS = 8192
_MAX_ROW_GROUP_BYTES = 64 << 20
_MAX_DICTIONARY_BYTES = 128 << 10  # a larger dictionary takes much time, and saves little space
_SINGLE_PARTITION_CONFIG = {"datafusion.execution.target_partitions": "1"}
_NO_LOG_CLEANUP: dict[str, Any] = {"post_commithook_properties": PostCommitHookProperties(cleanup_expired_logs=False)}


class DeltaLakeTable(LakeTable):
    """New rows are written to a staging table inside the table's directory. The commit moves its files out."""

    supports_time = supports_uuid = False

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.name = f"the Delta table {os.path.relpath(directory)}"
        self._staging_directory = directory / STAGING_TABLE_DIRECTORY
        self._moved_paths: list[Path] = []  # out of the staging table, for a commit that has not succeeded
        if any((directory / DELTA_LOG).glob("*.json")):
            self._table = DeltaTable(directory)
            self.schema = pa.schema(self._table.schema().to_arrow())
            self.version = self._table.version()

    @property
    def partition_by(self) -> list[str]:
        return self._table.metadata().partition_columns

    @property
    def instance(self) -> str | None:
        commits = read_delta_commit_metadata(self.directory)
        return next((metadata[INSTANCE_PROPERTY] for metadata in commits if INSTANCE_PROPERTY in metadata), None)

    def has_committed(self, run_id: str, writer: Writer) -> bool:
        transaction = _create_app_transaction(run_id, writer)
        return self.schema is not None and self._table.transaction_version(transaction.app_id) == transaction.version

    def read_state(self) -> TableState | None:
        state = read_delta_state(self.directory)
        if state and state.row_count is None:
            return state._replace(row_count=sum(map(self.count_file_rows, self.list_data_files())))
        return state

    def count_file_rows(self, file: Any) -> int:
        if file["num_records"] is None:
            return int(pq.read_metadata(self.directory / unquote(file["path"])).num_rows)
        return int(file["num_records"])

    def track_inputs(self, input_tracker: InputTracker) -> None:
        input_tracker.track_file(get_delta_commit_path(self.directory, version := self._table.version()))
        input_tracker.files[str(get_delta_commit_path(self.directory, version + 1))] = None

    def scan_rows(self) -> Iterator[pa.RecordBatch]:
        yield from _scan_table(self._table, self.directory)

    def validate_writable(self) -> None:
        protocol = self._table.protocol()
        features = set(protocol.writer_features or ()) - _SUPPORTED_WRITER_FEATURES
        if 2 < protocol.min_writer_version < 7:
            features.add(f"writer version {protocol.min_writer_version}")
        if any("delta.invariants" in field.metadata for field in self._table.schema().fields):
            features.add("invariants")
        if features:
            message = f"streamdag can read {self.name} but not write it, as it uses {format_list(features)}."
            raise ConflictError(message, code="unsupported")

    def list_data_files(self) -> list[Any]:
        actions = _read_add_actions(self._table)
        selected_columns = [
            name
            for name in actions.column_names
            if name in ("path", "size_bytes", "num_records") or name.startswith(("partition.", "min.", "max."))
        ]
        return actions.select(selected_columns).to_pylist()[::-1]  # type: ignore[no-any-return]

    def get_column_range(self, file: Any, name: str) -> tuple[Any, Any]:
        partition_value = file.get(f"partition.{name}")
        return file.get(f"min.{name}", partition_value), file.get(f"max.{name}", partition_value)

    def read_data_file(self, file: Any, names: Sequence[str]) -> Iterator[pa.RecordBatch]:
        assert self.schema is not None
        partition_columns = [name for name in self.partition_by if name in names]
        with (self.directory / unquote(file["path"])).open("rb") as source:
            reader = ParquetBatchReader(source)
            stored_columns = [name for name in names if name in reader.schema.names and name not in partition_columns]
            for batch in reader.read_batches(READ_BYTES, stored_columns):
                for name in partition_columns:
                    value = pa.scalar(file[f"partition.{name}"], self.schema.field(name).type)
                    batch = batch.append_column(name, pa.repeat(value, batch.num_rows))
                yield batch

    def must_rewrite_all(self, change: TableChange) -> bool:
        # deltalake changes columns only in an append or an overwrite.
        changes_columns = change.schema != self.schema and bool(change.removed_files or change.retyped_columns)
        return changes_columns or change.replaces_schema

    def prepare(self, change: TableChange, rows: Iterable[pa.Table], writer: Writer, get_metadata: GetMetadata) -> None:
        if change.removed_files and self._table.metadata().configuration.get("delta.appendOnly") == "true":
            message = f"The load would remove rows from {self.name}, which is append-only."
            raise ConflictError(message, code="append-only-table")
        self.discard()  # a killed run may have left a staging table
        self._change = change
        errors = []

        def iterate_batches() -> Iterator[pa.RecordBatch]:
            try:
                for table in rows:
                    _validate_partition_values(table, change.partition_by)
                    yield from table.to_batches()
            except Exception as error:  # deltalake would wrap it in a message with a traceback
                errors.append(error)

        data = pa.RecordBatchReader.from_batches(change.schema, iterate_batches())
        write_deltalake(
            self._staging_directory,
            data,
            partition_by=change.partition_by or None,
            **_create_write_options(change),
        )
        if errors:
            raise errors[0]
        metadata = dict(get_metadata())
        self._properties = CommitProperties(
            metadata, max_commit_retries=0, app_transactions=[_create_app_transaction(metadata[RUN_PROPERTY], writer)]
        )

    def commit(self) -> None:
        change = self._change
        staging_table = DeltaTable(self._staging_directory)
        options: Any = {"partition_by": change.partition_by or None, "commit_properties": self._properties}
        if self.schema is not None and is_log_retention_misread(self._table.metadata().configuration):
            options |= _NO_LOG_CLEANUP
        if self.schema is None:
            create_table_with_add_actions(
                str(self.directory), staging_table.schema(), self._move_staged_files(), **options
            )
        elif change.schema == self.schema and not change.replaces_schema:
            now_ms = time.time_ns() // 10**6
            remove_actions = [
                RemoveAction(unquote(file["path"]), True, now_ms, file["size_bytes"]) for file in change.removed_files
            ]
            self._table.create_write_transaction(
                [*self._move_staged_files(), *remove_actions], "append", self._table.schema(), **options
            )
        else:
            replaces_all = self.must_rewrite_all(change)
            options |= {
                "mode": "overwrite" if replaces_all else "append",
                "schema_mode": "overwrite" if replaces_all else "merge",
            }
            rows = _scan_table(staging_table, self._staging_directory).cast(change.schema)
            write_deltalake(self._table, rows, **_create_write_options(change), **options)
        self._moved_paths = []
        self.discard()

    def _move_staged_files(self) -> list[AddAction]:
        add_actions = []
        for action in read_delta_actions(get_delta_commit_path(self._staging_directory, 0), "add"):
            path = unquote(action["path"])
            with (self._staging_directory / path).open("rb") as file:
                os.fsync(file.fileno())
            (self.directory / path).parent.mkdir(parents=True, exist_ok=True)
            self._moved_paths.append((self._staging_directory / path).replace(self.directory / path))
            add_actions.append(
                AddAction(
                    path, action["size"], action["partitionValues"], action["modificationTime"], True, action["stats"]
                )
            )
        return add_actions

    def discard(self) -> None:
        for path in self._moved_paths:
            path.unlink(missing_ok=True)
        shutil.rmtree(self._staging_directory, ignore_errors=True)

    def maintain(self, retention_hours: int) -> Iterator[str]:
        configuration = self._table.metadata().configuration
        hours = max(retention_hours, get_file_retention_hours(configuration))
        options = _NO_LOG_CLEANUP if is_log_retention_misread(configuration) else {}
        self.discard()
        if options:  # deltalake's compaction ignores them
            yield f"could not compact it, as its {LOG_RETENTION} does not have the form 'interval 90 days'"
        else:
            metrics = self._table.optimize.compact()
            yield f"compacted {format_count(metrics['numFilesRemoved'], 'file')} into {metrics['numFilesAdded']:,}"
        removed = self._table.vacuum(hours, dry_run=False, enforce_retention_duration=False, full=True, **options)
        yield f"removed {format_count(len(removed), 'unused file')}"
        if hours > retention_hours:
            yield f"the table's own retention is {format_count(hours, 'hour')}"


def _read_add_actions(table: DeltaTable) -> pa.Table:
    # `pa.table` would import pandas, which takes longer than a small load.
    return pa.RecordBatchReader.from_stream(table.get_add_actions(flatten=True)).read_all()


def _validate_partition_values(table: pa.Table, partition_by: list[str]) -> None:
    for name in partition_by:
        if "" in table[name].unique().to_pylist():
            message = f"Delta would convert the empty string in the partition column {name!r} to null."
            raise DataError(message, code="inexact-value")


def _create_write_options(change: TableChange) -> dict[str, Any]:
    """Return the deltalake write options for `change`.

    The session has one partition: with more, deltalake would gather thousands of rows of any size into a batch.
    """
    compression = change.compression or "snappy"
    codec = {"none": "UNCOMPRESSED", "lz4": "LZ4_RAW"}.get(compression, compression.upper())
    properties = WriterProperties(
        compression=codec, max_row_group_bytes=_MAX_ROW_GROUP_BYTES, dictionary_page_size_limit=_MAX_DICTIONARY_BYTES
    )
    return {"writer_properties": properties, "session_config": _SINGLE_PARTITION_CONFIG}


def _scan_table(table: DeltaTable, directory: Path) -> pa.RecordBatchReader:
    """deltalake sizes its batches by rows, so the row count is derived from the row sizes in the data files."""
    schema = pa.schema(table.schema().to_arrow())
    row_count = _MAX_SCAN_ROWS
    for path in _read_add_actions(table)["path"].to_pylist():
        with (directory / unquote(path).removeprefix("file://")).open("rb") as source:
            row_count = ParquetBatchReader(source).limit_row_count(row_count, READ_BYTES)
    config = {**_SINGLE_PARTITION_CONFIG, "datafusion.execution.batch_size": str(row_count)}
    # The size of a view is that of the buffers that it shares, and not that of its own values.
    return pa.RecordBatchReader.from_stream(table.scan(session_config=config)).cast(schema)


def _create_app_transaction(run_id: str, writer: Writer) -> Transaction:
    """Return the record of `run_id`. Unlike a commit's metadata, it survives the truncation of the log."""
    return Transaction(f"streamdag:{writer.instance}:{writer.id}", int(digest_value(run_id)[:15], 16))
