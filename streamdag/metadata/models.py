"""The parsed connections, dataflows and schema hints, which are independent of the provider."""

from dataclasses import field
from typing import Any, NamedTuple

from streamdag.metadata.records import MetadataError, Record
from streamdag.model.record import frozen_record

CONNECTION_TYPES = ("file", "lakehouse", "database")
FILE_FORMATS = ("csv", "parquet", "json", "jsonl", "excel")
LAKE_FORMATS = ("delta", "iceberg")
LOAD_TYPES = ("full_load", "overwrite", "append", "merge_upsert", "merge_overwrite", "scd2")


@frozen_record(kw_only=True)
class _ParsedRecord:
    record: Record = field(compare=False, repr=False)  # provides the source locations in errors


@frozen_record
class Connection(_ParsedRecord):
    connection_id: str
    name: str
    connection_type: str | None
    format: str | None
    catalog: str | None
    database: str | None
    configure: dict[str, Any] = field(repr=False)  # may contain a password
    secrets_ref: dict[str, Any]
    is_active: bool


@frozen_record
class SchemaHint(_ParsedRecord):
    column_name: str
    data_type: str
    format: str | None
    precision: int | None
    scale: int | None


class ComputedColumn(NamedTuple):
    column: str
    expression: str | None  # optional for a partition column


@frozen_record
class Source:
    connection: Connection
    schema_name: str | None
    table: str | None
    query: str | None
    watermark_columns: list[str]
    configure: dict[str, Any]


@frozen_record
class Destination:
    connection: Connection
    schema_name: str | None
    table: str
    load_type: str
    merge_keys: list[str]
    partition_columns: list[ComputedColumn]
    configure: dict[str, Any]


@frozen_record
class Transform:
    schema_hints: list[SchemaHint]
    deduplicate_columns: list[str]
    latest_data_columns: list[str]
    additional_columns: list[ComputedColumn]
    filter_expression: str | None
    select_columns: list[str]
    drop_columns: list[str]
    rename_columns: dict[str, str]


@frozen_record
class DataFlowHeader(_ParsedRecord):
    """The settings that identify, select and order a dataflow. An invalid dataflow has them too."""

    dataflow_id: str
    name: str
    stage: str | None
    group_number: int | None
    execution_order: int | None
    is_active: bool


@frozen_record
class DataFlow(DataFlowHeader):
    description: str | None
    processing_mode: str
    source: Source
    destination: Destination
    transform: Transform
    configure: dict[str, Any]


@frozen_record
class InvalidDataFlow(DataFlowHeader):
    error: MetadataError
