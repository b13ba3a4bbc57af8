"""Generation of the steps of a dataflow's pipeline."""

import glob
import posixpath
import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from streamdag.errors import format_value
from streamdag.metadata.compiler.endpoints import Endpoint, parse_compression, parse_read_settings
from streamdag.metadata.compiler.field_types import build_set_types_parameters
from streamdag.metadata.models import FILE_FORMATS, LAKE_FORMATS, ComputedColumn, DataFlow, Destination, Source
from streamdag.metadata.records import SettingError, SettingsReader, parse_text
from streamdag.model.config.diagnostics import KeyPath
from streamdag.model.descriptor import find_duplicates
from streamdag.model.identifiers import build_case_insensitive_pattern, join_qualified_name, quote_identifier
from streamdag.model.write_modes import WriteMode
from streamdag.storage.addresses import is_http_url, is_remote_file

_SUFFIXES_BY_FORMAT = {
    "csv": ["csv", "tsv"],
    "parquet": ["parquet", "pq"],
    "json": ["json"],
    "jsonl": ["jsonl", "ndjson"],
    "excel": ["xlsx", "xlsm", "xlsb", "xls", "ods"],
}
_FILE_FIELDS = {attribute: f"__file_{attribute}" for attribute in ("name", "path", "modification_time")}
_EFFECTIVE_COLUMN_KEY = "scd2_effective_column"
DOLLAR_VARIABLE = "literal_dollar"  # expands to $, so that text such as ${instance} can be escaped


class _EscapedAddress(str):
    """An address that `escape_variables` skips: its connection's part may use variables, and the rest is escaped."""


class DataflowStep(NamedTuple):
    run: str
    parameters: dict[str, Any]
    key_path: KeyPath  # of the dataflow's setting that produced the step


def escape_variables(value: Any) -> Any:
    """Return a copy of `value` in which variable expansion leaves each `${…}` unchanged."""
    if isinstance(value, dict):
        return {escape_variables(key): escape_variables(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(escape_variables, value))
    if isinstance(value, _EscapedAddress):
        return str(value)
    return value.replace("${", f"${{var.{DOLLAR_VARIABLE}}}{{") if isinstance(value, str) else value


class StepBuilder:
    """Builds the steps of `flow`. Settings that conflict, or that no step can implement, raise SettingError."""

    def __init__(self, flow: DataFlow, source: Endpoint, destination: Endpoint, configure: SettingsReader) -> None:
        self._flow = flow
        self._source = source
        self._destination = destination
        self._resource_name = re.sub(r"[^-\w.]+", "_", flow.destination.table.lower()).strip(".") or "data"
        load_type = flow.destination.load_type
        self._mode = WriteMode.OVERWRITE if load_type == "full_load" else WriteMode(load_type)
        settings = SettingsReader(flow.destination.configure, ("destination", "configure"))
        effective_column = settings.get(_EFFECTIVE_COLUMN_KEY, parse_text)
        self._effective_column = effective_column or configure.get(_EFFECTIVE_COLUMN_KEY, parse_text)
        self._compression = parse_compression(settings, destination.format) or destination.compression
        settings.reject_unknown_keys()
        self._computed_partitions = [column for column in flow.destination.partition_columns if column.expression]

    def build_steps(self) -> list[DataflowStep]:
        transform = self._flow.transform
        self._validate_load_type()
        steps = [DataflowStep("load", self._build_load_parameters(), ("source",))]
        if transform.schema_hints and self._flow.source.connection.configure.get("use_schema_hint", True):
            parameters = build_set_types_parameters(transform.schema_hints)
            steps.append(DataflowStep("set_types", parameters, ("transform", "schema_hints")))
        deduplicate_step = self._build_deduplicate_step()
        row_steps = [deduplicate_step, self._build_sql_step()]
        if deduplicate_step and self._compares_computed_column(deduplicate_step):
            row_steps.reverse()
        return [*steps, *filter(None, row_steps), *self._build_column_steps(), self._build_dump_step()]

    def _validate_load_type(self) -> None:
        destination = self._flow.destination
        key_path = ("destination", "load_type")
        if self._destination.format in FILE_FORMATS and self._mode != WriteMode.OVERWRITE:
            message = f"Files can only be overwritten. For {self._mode}, write to delta, iceberg or sql."
            raise SettingError(key_path, message, "unsupported")
        if self._mode == WriteMode.OVERWRITE and self._flow.source.watermark_columns:
            message = (
                f"{destination.load_type} would replace all rows with only the new ones. "
                "Remove 'watermark_columns', or load a table with append, merge_upsert, merge_overwrite or scd2."
            )
            raise SettingError(key_path, message, "conflicting-settings")
        if self._mode.is_keyed and not destination.merge_keys:
            raise SettingError(("destination", "merge_keys"), f"{self._mode} requires 'merge_keys'.", "missing-key")
        if (self._mode == WriteMode.SCD2) != bool(self._effective_column):
            message = f"`load_type: scd2` and `configure.{_EFFECTIVE_COLUMN_KEY}` must be set together."
            raise SettingError(key_path, message, "conflicting-settings")
        if destination.partition_columns and self._destination.format not in LAKE_FORMATS:
            message = "'partition_columns' applies only to delta and iceberg tables."
            raise SettingError(("destination", "partition_columns"), message, "unsupported")

    def _build_load_parameters(self) -> dict[str, Any]:
        source = self._flow.source
        settings = SettingsReader(source.configure, ("source", "configure"))
        defaults = self._source.read_defaults
        overrides = parse_read_settings(settings, self._source.format)
        settings.reject_unknown_keys()
        parameters = {
            **self._build_address_parameters(),
            "name": self._resource_name,
            **defaults.load_parameters,
            **overrides.load_parameters,
        }
        if self._source.format in FILE_FORMATS and (file_fields := self._find_file_fields()):
            parameters["file_fields"] = file_fields
            if parameters.get("force_strings") and (name := file_fields.get("modification_time")):
                parameters["override_fields"] = {name: {"type": "datetime"}}
        if source.watermark_columns:
            parameters["watermark"] = list(source.watermark_columns)
            seconds = defaults.look_back_seconds if overrides.look_back_seconds is None else overrides.look_back_seconds
            if seconds:
                parameters["look_back"] = f"{seconds:.0f}s"
            if late_rows := overrides.late_rows or defaults.late_rows:
                parameters["late_rows"] = late_rows
        elif overrides.look_back_seconds or overrides.late_rows:
            message = "'backward_days', 'backward_hours' and 'late_rows' require 'watermark_columns'."
            raise SettingError(("source", "configure"), message, "missing-key")
        return parameters

    def _find_file_fields(self) -> dict[str, str]:
        """Return only the file columns that the dataflow refers to, so that other tables do not gain columns."""
        flow = self._flow
        transform = flow.transform
        computed_columns = [*transform.additional_columns, *flow.destination.partition_columns]
        references = [
            *flow.source.watermark_columns,
            *flow.destination.merge_keys,
            *transform.deduplicate_columns,
            *transform.latest_data_columns,
            *transform.select_columns,
            *transform.drop_columns,
            *transform.rename_columns,
            *(column.expression or column.column for column in computed_columns),
            transform.filter_expression or "",
            self._effective_column or "",
        ]
        identifiers = set(re.findall(r"\w+", " ".join(references).casefold()))
        return {attribute: name for attribute, name in _FILE_FIELDS.items() if name in identifiers}

    def _build_address_parameters(self) -> dict[str, Any]:
        """Return the parameters of `load` that identify the source table."""
        source = self._flow.source
        table_format = self._source.format
        base = _EscapedAddress(self._source.address)
        if table_format == "sql":
            if source.query:  # then `table` only selects the schema hints
                return {"from": base, "query": source.query}
            return {"from": base, "table": join_qualified_name(source.schema_name, source.table)}
        if source.query:
            message = "'query' applies only to a database. Use 'filter_expression'."
            raise SettingError(("source", "query"), message, "unsupported")
        if table_format in LAKE_FORMATS:
            _validate_local_address(self._source, "source")
        if table_format == "iceberg":
            options = {"options": {"catalog": source.connection.catalog}} if source.connection.catalog else {}
            return {"from": base, "format": table_format, "table": _build_iceberg_name(source, "source"), **options}
        path = _build_relative_path(source, "source")
        suffixes = _SUFFIXES_BY_FORMAT.get(table_format, [])
        if not is_remote_file(base):
            parameters = {"from": _join_address(base, path), "format": table_format}
            return {**parameters, "suffixes": suffixes} if suffixes else parameters
        if not is_http_url(base):  # in an object store, a path without the format's suffix is a directory
            is_file = re.search(rf"(?i)\.({'|'.join(suffixes)})(\.\w+)?$", path)
            path = glob.escape(path) if is_file else f"{glob.escape(path)}/**/*.{suffixes[0]}"
        return {"from": _join_address(base, path), "format": table_format}

    def _build_deduplicate_step(self) -> DataflowStep | None:
        flow = self._flow
        transform = flow.transform
        order_columns = transform.latest_data_columns or flow.source.watermark_columns
        # scd2 keeps a version of a key for each effective time, and a key of merge_overwrite may identify many rows.
        default_keys = self._to_source_names(filter(None, [*flow.destination.merge_keys, self._effective_column]))
        keeps_ties = self._mode == WriteMode.MERGE_OVERWRITE and not transform.deduplicate_columns
        keys = transform.deduplicate_columns or default_keys
        if keys and (order_columns or not keeps_ties):
            parameters: dict[str, Any] = {"keys": list(keys), "latest_by": list(order_columns)}
            if keeps_ties:
                parameters["keep_ties"] = True
            return DataflowStep("deduplicate", parameters, ("transform", "deduplicate_columns"))
        if transform.latest_data_columns:
            message = "'latest_data_columns' requires 'deduplicate_columns' or 'merge_keys'."
            raise SettingError(("transform", "latest_data_columns"), message, "missing-key")
        return None

    def _compares_computed_column(self, deduplicate_step: DataflowStep) -> bool:
        computed_columns = (*self._flow.transform.additional_columns, *self._computed_partitions)
        computed_names = {column.column.casefold() for column in computed_columns}
        compared_names = (*deduplicate_step.parameters["keys"], *deduplicate_step.parameters["latest_by"])
        return any(name.casefold() in computed_names for name in compared_names)

    def _build_sql_step(self) -> DataflowStep | None:
        transform = self._flow.transform
        if not (transform.additional_columns or transform.filter_expression or self._computed_partitions):
            return None
        query = f"select * from {quote_identifier(self._resource_name)}"
        for column in transform.additional_columns:
            query = _add_column(query, column)
        if transform.filter_expression:
            query = f"select * from ({query}) where {_parenthesize(transform.filter_expression)}"
        for column in self._computed_partitions:
            query = _add_column(query, column)
        return DataflowStep("sql", {"name": self._resource_name, "query": query}, ("transform",))

    def _build_column_steps(self) -> Iterator[DataflowStep]:
        """Yield the steps that drop, select and rename columns.

        `drop_columns` applies first, so that an unselected column in it is distinguishable from a misspelled one.
        """
        transform = self._flow.transform
        if transform.drop_columns:
            patterns = list(map(build_case_insensitive_pattern, transform.drop_columns))
            yield DataflowStep("delete_fields", {"fields": patterns, "required": True}, ("transform", "drop_columns"))
        dropped_names = set(map(str.casefold, transform.drop_columns))
        if selected_names := [name for name in transform.select_columns if name.casefold() not in dropped_names]:
            patterns = list(map(build_case_insensitive_pattern, selected_names))
            yield DataflowStep("select_fields", {"fields": patterns}, ("transform", "select_columns"))
        elif transform.select_columns:
            message = "'drop_columns' removes every column of 'select_columns'."
            raise SettingError(("transform", "drop_columns"), message, "conflicting-settings")
        if duplicates := find_duplicates(map(str.casefold, transform.rename_columns)):
            message = f"The column {duplicates[0]!r} is renamed more than once."
            raise SettingError(("transform", "rename_columns"), message, "duplicate-key")
        if transform.rename_columns:
            replacements = {
                build_case_insensitive_pattern(old_name): new_name.replace("\\", r"\\")
                for old_name, new_name in transform.rename_columns.items()
            }
            yield DataflowStep("rename_fields", {"fields": replacements}, ("transform", "rename_columns"))

    def _build_dump_step(self) -> DataflowStep:
        destination = self._flow.destination
        table_format = self._destination.format
        base = _EscapedAddress(self._destination.address)
        parameters: dict[str, Any]
        if table_format == "sql":
            table = {"resource-name": self._resource_name, **self._build_table_options()}
            return DataflowStep("dump_to_sql", {"engine": base, "tables": {destination.table: table}}, ("destination",))
        _validate_local_address(self._destination, "destination")
        if table_format == "iceberg":
            parameters = {"path": base, "table": _build_iceberg_name(destination, "destination")}
        else:
            parameters = {"path": _join_address(base, _build_relative_path(destination, "destination"))}
        if table_format in LAKE_FORMATS:
            parameters = {"resource": self._resource_name, **parameters, **self._build_table_options()}
            return DataflowStep(f"dump_to_{table_format}", parameters, ("destination",))
        parameters = {"out-path": parameters["path"], "format": _SUFFIXES_BY_FORMAT[table_format][0]}
        if self._compression:
            parameters["compression"] = self._compression
        return DataflowStep("dump_to_path", parameters, ("destination",))

    def _build_table_options(self) -> dict[str, Any]:
        destination = self._flow.destination
        options = {
            "mode": self._mode.value,
            "keys": self._to_destination_names(destination.merge_keys) if self._mode.is_keyed else None,
            "effective_column": self._effective_column and self._to_destination_names([self._effective_column])[0],
            "partition_by": self._to_destination_names(column.column for column in destination.partition_columns),
            "schema": destination.schema_name if self._destination.format == "sql" else None,
            "catalog": destination.connection.catalog if self._destination.format == "iceberg" else None,
            "compression": self._compression,
        }
        return {key: value for key, value in options.items() if value}

    def _to_source_names(self, columns: Iterable[str]) -> list[str]:
        """Return the name of each of `columns` before `rename_columns` applies. Each may be the old or the new name."""
        old_names = {new.casefold(): old for old, new in self._flow.transform.rename_columns.items()}
        return [old_names.get(name.casefold(), name) for name in columns]

    def _to_destination_names(self, columns: Iterable[str]) -> list[str]:
        """Return the name of each of `columns` after `rename_columns` applies. Each may be the old or the new name."""
        new_names = {old.casefold(): new for old, new in self._flow.transform.rename_columns.items()}
        return [new_names.get(name.casefold(), name) for name in self._to_source_names(columns)]


def _add_column(query: str, column: ComputedColumn) -> str:
    """Return a query that appends `column` to the result of `query`, and drops any column of the same name."""
    name = column.column.replace("'", "''")
    other_columns = f"columns(lambda name: lower(name) <> lower('{name}'))"
    expression = _parenthesize(column.expression or "")
    return f"select {other_columns}, {expression} as {quote_identifier(column.column)} from ({query})"


def _parenthesize(expression: str) -> str:
    """Enclose `expression` in parentheses, with a line break to end any SQL comment before the closing one."""
    return f"({expression}\n)" if "--" in expression else f"({expression})"


def _build_iceberg_name(reference: Source | Destination, section: str) -> str:
    name = join_qualified_name(reference.connection.database, reference.schema_name, reference.table)
    if "/" in name or not all(name.split(".")):
        raise SettingError((section, "table"), f"{format_value(name)} is not a valid Iceberg table name.")
    return name


def _build_relative_path(reference: Source | Destination, section: str) -> str:
    path = "/".join(filter(None, (reference.schema_name, reference.table))).removesuffix("/")
    if {"", ".", ".."}.intersection(path.split("/")):
        message = f"{format_value(path)} must be a path inside the connection's 'base_path'."
        raise SettingError((section, "table"), message, "unsafe-path")
    return path


def _join_address(base: str, path: str) -> _EscapedAddress:
    return _EscapedAddress(posixpath.join(base, escape_variables(path)))


def _validate_local_address(endpoint: Endpoint, section: str) -> None:
    if "://" in endpoint.address:
        message = f"A {endpoint.format} {section} must be in a local directory. Change the connection's 'base_path'."
        raise SettingError((section, "connection_name"), message, "unsupported")
