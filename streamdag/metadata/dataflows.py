"""Parsing of dataflow records."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from typing import Any

from streamdag.errors import format_list
from streamdag.metadata.connections import ConnectionIndex
from streamdag.metadata.hints import HintIndex, parse_hints
from streamdag.metadata.models import (
    CONNECTION_TYPES,
    FILE_FORMATS,
    LOAD_TYPES,
    ComputedColumn,
    DataFlow,
    DataFlowHeader,
    Destination,
    InvalidDataFlow,
    Source,
    Transform,
)
from streamdag.metadata.records import (
    MetadataError,
    Record,
    SettingError,
    SettingsReader,
    UnsupportedSettingError,
    build_choice_parser,
    parse_boolean,
    parse_integer,
    parse_mapping,
    parse_names,
    parse_text,
)

DataFlowEntry = DataFlow | InvalidDataFlow
_HEADER_PARSERS: dict[str, Callable[[Any], Any]] = {
    **dict.fromkeys(("dataflow_id", "name", "stage"), parse_text),
    **dict.fromkeys(("group_number", "execution_order"), parse_integer),
    "is_active": parse_boolean,
}


def parse_dataflows(records: Iterable[Record], connections: ConnectionIndex) -> list[DataFlowEntry]:
    entries = []
    active_ids = set()
    for number, record in enumerate(records, 1):
        entry = _parse_entry(record, number, connections)
        if entry.is_active:
            if entry.dataflow_id in active_ids:  # the two would share a watermark
                message = f"{record.format_location()}: Another dataflow has the id {entry.dataflow_id!r}."
                entry = _mark_invalid(entry, MetadataError(message, code="duplicate-name"))
            active_ids.add(entry.dataflow_id)
        entries.append(entry)
    return entries


def attach_hints(entry: DataFlowEntry, hints: HintIndex) -> DataFlowEntry:
    """Return `entry` with the shared hints for its id or its source table, unless it declares hints itself."""
    if not isinstance(entry, DataFlow) or entry.transform.schema_hints:
        return entry
    source = entry.source
    if not source.connection.configure.get("use_schema_hint", True):
        return entry
    try:
        schema_hints = hints.get_dataflow_hints(entry.dataflow_id) or hints.get_table_hints(
            source.connection.connection_id, source.table or "", source.schema_name
        )
    except MetadataError as error:
        return _mark_invalid(entry, error)
    return replace(entry, transform=replace(entry.transform, schema_hints=schema_hints)) if schema_hints else entry


def _mark_invalid(header: DataFlowHeader, error: MetadataError) -> InvalidDataFlow:
    return InvalidDataFlow(**{key: getattr(header, key) for key in _HEADER_PARSERS}, error=error, record=header.record)


def _parse_entry(record: Record, number: int, connections: ConnectionIndex) -> DataFlowEntry:
    try:
        with record.locate_errors():
            return _parse_dataflow(record, connections)
    except MetadataError as error:
        header = dict.fromkeys(_HEADER_PARSERS)
        for key, parse in _HEADER_PARSERS.items():
            with suppress(SettingError):
                header[key] = SettingsReader(record.values).get(key, parse)
        return InvalidDataFlow(**_apply_header_defaults(header, f"dataflow-{number}"), error=error, record=record)


def _apply_header_defaults(header: dict[str, Any], default_name: str) -> dict[str, Any]:
    name = header["name"] or header["dataflow_id"] or default_name
    dataflow_id = header["dataflow_id"] or name
    return {**header, "name": name, "dataflow_id": dataflow_id, "is_active": header["is_active"] is not False}


def _parse_dataflow(record: Record, connections: ConnectionIndex) -> DataFlow:
    settings = SettingsReader(record.values)
    header = {key: settings.get(key, parse) for key, parse in _HEADER_PARSERS.items()}
    source = _parse_source(settings.get_section("source"), record, connections)
    transform_settings = settings.get_section("transform")
    destination = _parse_destination(settings.get_section("destination"), transform_settings, record, connections)
    flow = DataFlow(
        **_apply_header_defaults(header, f"{source.table or 'query'}_to_{destination.table}"),
        description=settings.get("description", parse_text),
        processing_mode=_parse_processing_mode(settings),
        source=source,
        destination=destination,
        transform=_parse_transform(transform_settings, record),
        configure=settings.get_section("configure").get_remaining(),
        record=record,
    )
    settings.reject_unknown_keys()
    return flow


def _parse_processing_mode(settings: SettingsReader) -> str:
    try:
        return settings.get("processing_mode", build_choice_parser(["batch"])) or "batch"
    except SettingError as error:
        raise UnsupportedSettingError(error.key_path, error.message, "unsupported") from None


def _parse_source(settings: SettingsReader, record: Record, connections: ConnectionIndex) -> Source:
    source = Source(
        connection=connections.resolve_reference(settings, record),
        schema_name=_parse_schema_name(settings),
        table=settings.get("table", parse_text),
        query=settings.get("query", parse_text),
        watermark_columns=settings.get("watermark_columns", parse_names) or [],
        configure=settings.get_section("configure").get_remaining(),
    )
    if (connection_type := source.connection.connection_type) not in (None, *CONNECTION_TYPES):
        message = f"The `connection_type` {connection_type!r} is not supported. Use {format_list(CONNECTION_TYPES)}."
        raise UnsupportedSettingError((*settings.key_path, "connection_name"), message, "unsupported")
    if not (source.table or source.query):
        raise settings.build_missing_error("table")
    settings.reject_unknown_keys()
    return source


def _parse_destination(
    settings: SettingsReader, transform_settings: SettingsReader, record: Record, connections: ConnectionIndex
) -> Destination:
    connection = connections.resolve_reference(settings, record)
    configure = settings.get_section("configure")
    # The database provider has no column for `partition_columns`, so two of its JSON columns accept the key too.
    partition_lists = [
        columns
        for section in (settings, configure, transform_settings)
        if (columns := _parse_columns(section, "partition_columns"))
    ]
    if any(columns != partition_lists[0] for columns in partition_lists):
        message = "'partition_columns' is set more than once, with different values."
        raise SettingError((*settings.key_path, "partition_columns"), message, "conflicting-settings")
    default_load_type = "overwrite" if connection.format in FILE_FORMATS else "append"
    destination = Destination(
        connection=connection,
        schema_name=_parse_schema_name(settings),
        table=settings.require("table", parse_text),
        load_type=settings.get("load_type", build_choice_parser(LOAD_TYPES)) or default_load_type,
        merge_keys=settings.get("merge_keys", parse_names) or [],
        partition_columns=partition_lists[0] if partition_lists else [],
        configure=configure.get_remaining(),
    )
    settings.reject_unknown_keys()
    return destination


def _parse_transform(settings: SettingsReader, record: Record) -> Transform:
    transform = Transform(
        schema_hints=list(parse_hints(settings.iterate_sections("schema_hints"), record)),
        deduplicate_columns=settings.get("deduplicate_columns", parse_names) or [],
        latest_data_columns=settings.get("latest_data_columns", parse_names) or [],
        additional_columns=_parse_columns(settings, "additional_columns", requires_expression=True),
        filter_expression=settings.get("filter_expression", _parse_expression),
        select_columns=settings.get("select_columns", parse_names) or [],
        drop_columns=settings.get("drop_columns", parse_names) or [],
        rename_columns=settings.get("rename_columns", _parse_renames) or {},
    )
    settings.get_section("configure").reject_unknown_keys()
    settings.reject_unknown_keys()
    return transform


def _parse_schema_name(settings: SettingsReader) -> str | None:
    return settings.get("schema_name", parse_text) or settings.get("schema", parse_text)


def _parse_columns(settings: SettingsReader, key: str, *, requires_expression: bool = False) -> list[ComputedColumn]:
    columns = []
    for section in settings.iterate_sections(key, shorthand_key="column"):
        name = section.require("column", parse_text)
        get_setting = section.require if requires_expression else section.get
        columns.append(ComputedColumn(name, get_setting("expression", _parse_expression)))
        section.reject_unknown_keys()
    return columns


def _parse_expression(value: Any) -> str:
    return str(value).lower() if isinstance(value, bool) else parse_text(value)


def _parse_renames(value: Any) -> dict[str, str]:
    return {parse_text(old_name): parse_text(new_name) for old_name, new_name in parse_mapping(value).items()}
