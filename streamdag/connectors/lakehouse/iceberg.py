"""Apache Iceberg, through pyiceberg."""

import json
import logging
import os
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any
from uuid import uuid4

import pyarrow as pa
from pyiceberg.catalog import Catalog, load_catalog
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.conversions import from_bytes
from pyiceberg.exceptions import NoSuchTableError, ValidationException
from pyiceberg.expressions import AlwaysTrue
from pyiceberg.io.pyarrow import ArrowScan, _dataframe_to_data_files, _pyarrow_to_schema_without_ids
from pyiceberg.manifest import FileFormat
from pyiceberg.table import TableProperties, Transaction
from pyiceberg.table.refs import SnapshotRefType
from pyiceberg.table.snapshots import ancestors_of
from pyiceberg.types import DateType, IntegerType, LongType, StringType, TimestampType, TimestamptzType

from streamdag.columnar.arrow.encoding import cast_array
from streamdag.connectors.lakehouse.layout import (
    ICEBERG_CATALOG_FILE,
    INSTANCE_PROPERTY,
    MARKS_PROPERTY,
    RUN_PROPERTY,
    parse_iceberg_identifier,
)
from streamdag.connectors.lakehouse.marks import parse_iceberg_state
from streamdag.connectors.lakehouse.pending_writes import clean_up_pending_write, record_pending_write
from streamdag.connectors.lakehouse.table import READ_BYTES, GetMetadata, LakeTable, TableChange
from streamdag.errors import ConflictError, format_count
from streamdag.formats.parquet.batch_reader import ParquetBatchReader
from streamdag.model.load_marks import TableState, Writer
from streamdag.storage.input_tracker import InputTracker

_CATALOG_NAME = "default"
# pyiceberg holds a data file in memory to write it.
_MAX_DATA_FILE_BYTES = 96 << 20
_RANGE_TYPES = (IntegerType, LongType, StringType, DateType, TimestampType, TimestamptzType)
_MAX_WRITABLE_FORMAT_VERSION = 2

logging.getLogger("pyiceberg").setLevel(logging.ERROR)  # it logs its choice of FileIO, and each retry of a commit


class IcebergTable(LakeTable):
    supports_time = supports_uuid = True

    def __init__(self, warehouse: Path, directory: Path, table: str, catalog: str | None) -> None:
        self.directory = directory
        self.name = f"the Iceberg table {table}"
        self._warehouse = warehouse
        self._identifier = parse_iceberg_identifier(table)
        self._catalog_name = catalog
        self._new_files: list[Any] = []
        if catalog or (warehouse / ICEBERG_CATALOG_FILE).exists():
            with suppress(NoSuchTableError):
                self._table = self._open_catalog().load_table(self._identifier)
                self.schema = pa.schema(column.remove_metadata() for column in self._table.schema().as_arrow())
                self.version = self._table.metadata_location

    def _open_catalog(self) -> Catalog:
        if self._catalog_name:
            return load_catalog(self._catalog_name)
        uri = f"sqlite:///{self._warehouse / ICEBERG_CATALOG_FILE}"
        return SqlCatalog(_CATALOG_NAME, uri=uri, warehouse=str(self._warehouse))

    @property
    def partition_by(self) -> list[str]:
        return [self._table.schema().find_field(field.source_id).name for field in self._table.spec().fields]

    @property
    def instance(self) -> str | None:
        return self._table.properties.get(INSTANCE_PROPERTY)

    def has_committed(self, run_id: str, writer: Writer) -> bool:
        return self.schema is not None and self._table.properties.get(f"{RUN_PROPERTY}.{writer.id}") == run_id

    def read_state(self) -> TableState | None:
        return None if self.schema is None else parse_iceberg_state(json.loads(self._table.metadata.model_dump_json()))

    def count_file_rows(self, file: Any) -> int:
        return int(file.file.record_count)

    def track_inputs(self, input_tracker: InputTracker) -> None:
        """Track the table's numbered metadata files. The catalog also changes with every other table."""
        directory, name = os.path.split(self._table.metadata_location.removeprefix("file://"))
        if "://" in directory or not (number := name.partition("-")[0]).isdigit():
            input_tracker.unchecked.add(f"read {self.name}")
            return
        input_tracker.track_file(os.path.join(directory, name))
        input_tracker.listings[directory, f"{int(number) + 1:05}-*.metadata.json"] = []

    def scan_rows(self) -> Iterator[pa.RecordBatch]:
        for file in self.list_data_files():
            yield from self.read_data_file(file, [field.name for field in self._table.schema().fields])

    def list_data_files(self) -> list[Any]:
        return list(self._table.scan().plan_files())[::-1]

    def get_column_range(self, file: Any, name: str) -> tuple[Any, Any]:
        field = next((field for field in self._table.schema().fields if field.name == name), None)
        if self.schema is None or field is None or not isinstance(field.field_type, _RANGE_TYPES):
            return None, None
        bounds = ((values or {}).get(field.field_id) for values in (file.file.lower_bounds, file.file.upper_bounds))
        values = [None if bound is None else from_bytes(field.field_type, bound) for bound in bounds]
        return tuple(pa.array(values, self.schema.field(name).type).to_pylist())

    def validate_writable(self) -> None:
        if (version := self._table.format_version) > _MAX_WRITABLE_FORMAT_VERSION:
            message = f"streamdag can read {self.name} but not write it, as it has the format version {version}."
            raise ConflictError(message, code="unsupported")

    def read_data_file(self, file: Any, names: Sequence[str]) -> Iterator[pa.RecordBatch]:
        table_columns = [column.name for column in self._table.schema().fields]
        selected_columns = [name for name in names if name in table_columns]
        # A scan of no columns would return no rows.
        schema = self._table.schema().select(*(selected_columns or table_columns[:1]))
        expected = schema.as_arrow()
        with self._table.io.new_input(file.file.file_path).open() as source:
            if not file.delete_files and file.file.file_format == FileFormat.PARQUET:
                reader = ParquetBatchReader(source)
                partition_ids = {field.source_id for field in self._table.specs()[file.file.spec_id].fields}
                implied_ids = partition_ids | {
                    field.field_id for field in schema.fields if field.initial_default is not None
                }
                stored_names = _match_columns(expected, reader.schema, implied_ids)
                if stored_names is not None:
                    for batch in reader.read_batches(READ_BYTES, list(filter(None, stored_names))):
                        yield _project_batch(batch, stored_names, expected).select(selected_columns)
                    return
        # pyiceberg applies deletes and defaults, but decodes the whole file at once.
        for batch in ArrowScan(self._table.metadata, self._table.io, schema, AlwaysTrue()).to_record_batches([file]):
            yield batch.select(selected_columns)

    def prepare(self, change: TableChange, rows: Iterable[pa.Table], writer: Writer, get_metadata: GetMetadata) -> None:
        self._transaction = transaction = (
            self._begin_create(change) if self.schema is None else self._begin_alter(change)
        )
        if change.compression:
            codec = "uncompressed" if change.compression == "none" else change.compression
            transaction.set_properties({TableProperties.PARQUET_COMPRESSION: codec})
        self._io = transaction._table.io
        write_id = uuid4()
        file_numbers = count()
        if not self._catalog_name:
            record_pending_write(self.directory, self._warehouse, ".".join(self._identifier), str(write_id))
        for chunk in _group_by_size(rows):
            self._new_files += _dataframe_to_data_files(
                transaction.table_metadata, chunk, self._io, write_id, file_numbers
            )
        metadata = dict(get_metadata())
        # Unlike a snapshot's summary, table properties survive its expiry.
        properties = {name: metadata[name] for name in (INSTANCE_PROPERTY, MARKS_PROPERTY)}
        transaction.set_properties({f"{RUN_PROPERTY}.{writer.id}": metadata[RUN_PROPERTY], **properties})
        update = transaction.update_snapshot(metadata)
        with update.overwrite() if change.removed_files else update.fast_append() as snapshot:
            snapshot.commit_uuid = write_id
            # pyiceberg would retry on a newer snapshot, whose rows neither the merge nor the key check has read.
            snapshot._validate_concurrency = _reject_concurrent_commit  # type: ignore[method-assign]
            for task in change.removed_files:
                snapshot.delete_data_file(task.file)
            for file in self._new_files:
                snapshot.append_data_file(file)

    def _begin_create(self, change: TableChange) -> Transaction:
        catalog = self._open_catalog()
        catalog.create_namespace_if_not_exists(self._identifier[:-1])
        transaction = catalog.create_table_transaction(self._identifier, change.schema, str(self.directory))
        with transaction.update_spec() as spec:
            for name in change.partition_by:
                spec.add_identity(name)
        return transaction

    def _begin_replace(self, change: TableChange) -> Transaction:
        """Begin a transaction that gives the table the columns and the partitioning of `change`."""
        assert self.schema is not None
        transaction = self._table.transaction()
        new_types = {column.name: column.type for column in change.schema}
        dropped_names = [column.name for column in self.schema if new_types.get(column.name) != column.type]
        if partition_names := set(dropped_names).intersection(self.partition_by):
            raise ConflictError(
                f"pyiceberg cannot drop or retype the partition column {min(partition_names)!r} of {self.name}. "
                "Drop the table first.",
                code="schema-mismatch",
            )
        with transaction.update_schema() as columns:
            for name in dropped_names:
                columns.delete_column((name,))
            for column in change.schema:
                if column.name in dropped_names or column.name not in self.schema.names:
                    columns.add_column(
                        (column.name,), _pyarrow_to_schema_without_ids(pa.schema([column])).fields[0].field_type
                    )
        with transaction.update_schema() as columns:
            for name in reversed(change.schema.names):
                columns.move_first(name)
        if change.partition_by != self.partition_by:
            with transaction.update_spec() as spec:
                for field, name in zip(self._table.spec().fields, self.partition_by, strict=True):
                    if name not in change.partition_by:
                        spec.remove_field(field.name)
                for name in change.partition_by:
                    if name not in self.partition_by:
                        spec.add_identity(name)
        return transaction

    def _begin_alter(self, change: TableChange) -> Transaction:
        if change.replaces_schema:
            return self._begin_replace(change)
        transaction = self._table.transaction()
        if change.retyped_columns:
            with transaction.update_schema() as columns:
                for name in change.retyped_columns:
                    columns.delete_column((name,))
        if change.schema != self.schema:
            with transaction.update_schema() as columns:
                columns.union_by_name(change.schema)
        for name in change.retyped_columns:  # restore its position
            with transaction.update_schema() as columns:
                if index := change.schema.names.index(name):
                    columns.move_after(name, change.schema.names[index - 1])
                else:
                    columns.move_first(name)
        return transaction

    def commit(self) -> None:
        self._transaction.commit_transaction()
        with suppress(OSError):  # the run's cleanup tries again
            clean_up_pending_write(self.directory)

    def discard(self) -> None:
        for file in self._new_files:
            self._io.delete(file.file_path)

    def maintain(self, retention_hours: int) -> Iterator[str]:
        if expired_ids := self._list_expired_snapshots(retention_hours):
            self._table.maintenance.expire_snapshots().by_ids(expired_ids).commit()
        yield f"expired {format_count(len(expired_ids), 'snapshot')}"
        file_count = format_count(len(self.list_data_files()), "file")
        yield f"could not compact its {file_count} or remove unused ones, as pyiceberg cannot"

    def _list_expired_snapshots(self, retention_hours: int) -> list[int]:
        """Return the IDs of the snapshots that neither `retention_hours`, the table nor a branch or a tag retains."""
        metadata = self._table.metadata
        if metadata.properties.get("gc.enabled", "").lower() == "false":
            return []
        now_ms = time.time_ns() // 10**6
        max_age_ms = max(
            retention_hours * 3_600_000, int(metadata.properties.get(TableProperties.MAX_SNAPSHOT_AGE_MS, 0))
        )
        min_count = int(metadata.properties.get(TableProperties.MIN_SNAPSHOTS_TO_KEEP, 1))
        retained_ids = {ref.snapshot_id for ref in metadata.refs.values()}
        for ref in metadata.refs.values():
            if ref.snapshot_ref_type is SnapshotRefType.BRANCH:
                retained_ids.update(
                    snapshot.snapshot_id
                    for index, snapshot in enumerate(ancestors_of(metadata.snapshot_by_id(ref.snapshot_id), metadata))
                    if index < (ref.min_snapshots_to_keep or min_count)
                    or now_ms - snapshot.timestamp_ms < (ref.max_snapshot_age_ms or 0)
                )
        old_snapshots = (snapshot for snapshot in metadata.snapshots if now_ms - snapshot.timestamp_ms >= max_age_ms)
        return [snapshot.snapshot_id for snapshot in old_snapshots if snapshot.snapshot_id not in retained_ids]


def _reject_concurrent_commit() -> None:
    raise ValidationException("Another writer has committed to it.")


def _match_columns(expected: pa.Schema, stored: pa.Schema, implied_ids: set[int]) -> list[str | None] | None:
    """For each `expected` column, return its name in the data file, or None if it was added since.

    The result is None if the file needs pyiceberg's own projection: it has no field IDs, lacks a column whose value
    the metadata implies, or has a nested column that has evolved.
    """
    stored_by_id = {_get_field_id(column): column for column in stored}
    if None in stored_by_id:
        return None
    names: list[str | None] = []
    for column in expected:
        match = stored_by_id.get(_get_field_id(column))
        if match is None and _get_field_id(column) in implied_ids:
            return None
        if match is not None and _list_nested_fields(match.type) != _list_nested_fields(column.type):
            return None
        names.append(None if match is None else match.name)
    return names


def _get_field_id(column: pa.Field) -> int | None:
    field_id = (column.metadata or {}).get(b"PARQUET:field_id")
    return None if field_id is None else int(field_id)


def _list_nested_fields(arrow_type: pa.DataType) -> list[Any]:
    children = [arrow_type.field(index) for index in range(arrow_type.num_fields)]
    if not pa.types.is_struct(arrow_type):
        return [_list_nested_fields(child.type) for child in children]
    return [(_get_field_id(child), child.name, _list_nested_fields(child.type)) for child in children]


def _project_batch(batch: pa.RecordBatch, stored_names: list[str | None], expected: pa.Schema) -> pa.RecordBatch:
    arrays = [
        pa.nulls(batch.num_rows, column.type) if name is None else cast_array(batch.column(name), column.type)
        for name, column in zip(stored_names, expected, strict=True)
    ]
    return pa.RecordBatch.from_arrays(arrays, expected.names)


def _group_by_size(tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    pending = []
    size = 0
    for table in tables:
        pending.append(table)
        if (size := size + table.nbytes) > _MAX_DATA_FILE_BYTES:
            yield pa.concat_tables(pending)
            pending = []
            size = 0
    if pending:
        yield pa.concat_tables(pending)
