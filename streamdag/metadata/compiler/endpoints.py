"""Resolution of a connection to its format, its address and its default options."""

import re
from collections.abc import Callable, Mapping
from typing import Any
from urllib.parse import quote, unquote

from streamdag.errors import format_value
from streamdag.metadata.models import FILE_FORMATS, LAKE_FORMATS, Connection
from streamdag.metadata.records import (
    SettingError,
    SettingsReader,
    build_choice_parser,
    normalize_key,
    parse_boolean,
    parse_integer,
    parse_list,
    parse_names,
    parse_non_negative_number,
    parse_text,
)
from streamdag.model.database_schemes import SCHEMES_BY_NAME
from streamdag.model.record import frozen_record
from streamdag.storage.addresses import VARIABLE_PREFIX, is_database_url, is_remote_file, redact_address

_FORMATS_BY_CONNECTION_TYPE = {"file": (*FILE_FORMATS, *LAKE_FORMATS), "lakehouse": LAKE_FORMATS, "database": ("sql",)}
_FORMAT_ALIASES = {"jdbc": "sql", "xlsx": "excel", "ndjson": "jsonl"}
_URL_SCHEMES = {name: scheme.name for name, scheme in SCHEMES_BY_NAME.items()} | {"sqlserver": "mssql"}
# The formats that accept each key. A Delta table is identified by its path, so it ignores `catalog` and `database`.
_FORMATS_BY_KEY = {"catalog": LAKE_FORMATS, "database": (*LAKE_FORMATS, "sql"), "secrets_ref": ("sql",)}
_COMPRESSIONS = ("snappy", "zstd", "gzip", "lz4", "brotli", "none", "uncompressed")
_SECRET_FIELDS = ("url", "username", "password")
_READ_OPTION_PARSERS: dict[str, Callable[[Any], Any]] = {
    **dict.fromkeys(("encoding", "quotechar", "escapechar", "property"), parse_text),
    **dict.fromkeys(("strip", "fill_merged_cells"), parse_boolean),
    "delimiter": str,
    "headers": lambda value: value if isinstance(value, list) else parse_integer(value),
    "skip_rows": lambda value: value if isinstance(value, int) else parse_list(value),
    "sheet": lambda value: value if type(value) is int else parse_text(value),
}
# The blank values that are settings. Any other blank value means that the key is not set.
_SIGNIFICANT_BLANKS = {"delimiter": " ", "quotechar": "", "headers": None}
_READ_OPTIONS_BY_FORMAT = {
    "csv": ("encoding", "delimiter", "quotechar", "escapechar", "headers", "skip_rows", "strip"),
    "excel": ("sheet", "fill_merged_cells", "headers", "skip_rows", "strip"),
    "json": ("encoding", "property", "headers", "skip_rows", "strip"),
    "jsonl": ("encoding", "headers", "skip_rows", "strip"),
    "parquet": ("strip",),
}


@frozen_record
class ReadSettings:
    """The settings of a source, or a connection's defaults for them."""

    look_back_seconds: float | None
    late_rows: str | None
    load_parameters: Mapping[str, Any]


@frozen_record
class Endpoint:
    format: str
    address: str  # a directory or a database URL, which may contain variables
    read_defaults: ReadSettings
    compression: str | None


def build_endpoint(connection: Connection) -> Endpoint:
    with connection.record.locate_errors():
        if not connection.is_active:
            message = f"The connection {connection.name!r} cannot be used, as its `is_active` is false."
            raise SettingError(("is_active",), message, "inactive-connection")
        table_format = _resolve_format(connection)
        settings = SettingsReader(connection.configure, ("configure",))
        for key, formats in _FORMATS_BY_KEY.items():
            if getattr(connection, key) and table_format not in formats:
                message = f"{key!r} is not supported with the format {table_format}. Remove it."
                raise SettingError((key,), message, "unsupported")
        address = _build_database_url(connection, settings) if table_format == "sql" else _parse_base_path(settings)
        settings.get("use_schema_hint", parse_boolean)
        read_defaults = parse_read_settings(settings, table_format)
        compression = parse_compression(settings, table_format)
        settings.reject_unknown_keys()
    return Endpoint(table_format, address, read_defaults, compression)


def parse_read_settings(settings: SettingsReader, table_format: str) -> ReadSettings:
    days = settings.get("backward_days", parse_non_negative_number)
    hours = settings.get("backward_hours", parse_non_negative_number)
    look_back_seconds = None if days is None and hours is None else 3600 * (24 * (days or 0) + (hours or 0))
    late_rows = settings.get("late_rows", build_choice_parser(("fail", "load", "skip")))
    if table_format not in FILE_FORMATS:
        return ReadSettings(look_back_seconds, late_rows, {})
    options = settings.get_section("read_options")
    parameters = _parse_spark_options(options, table_format)
    for key in _READ_OPTIONS_BY_FORMAT[table_format]:
        if key in _SIGNIFICANT_BLANKS and options.has_value(key, _SIGNIFICANT_BLANKS[key]):
            parameters[key] = _SIGNIFICANT_BLANKS[key]
        elif (value := options.get(key, _READ_OPTION_PARSERS[key])) is not None:
            parameters[key] = value
    options.reject_unknown_keys()
    return ReadSettings(look_back_seconds, late_rows, parameters)


def _parse_spark_options(options: SettingsReader, file_format: str) -> dict[str, Any]:
    """Return the parameters of `load` that correspond to Spark's `header`, `inferSchema` and `multiLine`."""
    parameters: dict[str, Any] = {}
    has_header = options.get("header", parse_boolean)
    infers_schema = options.get("inferschema", parse_boolean)
    is_multiline = options.get("multiline", parse_boolean)  # a CSV cell may always span lines
    if file_format in ("csv", "excel"):
        if has_header is not None:
            parameters["headers"] = "auto" if has_header else None
        if infers_schema is not None:
            parameters["force_strings"] = not infers_schema
    elif file_format == "json" and is_multiline is not None:
        parameters["format"] = "json" if is_multiline else "jsonl"
    return parameters


def parse_compression(settings: SettingsReader, table_format: str) -> str | None:
    """Return the codec in `write_options`, or None if `settings` has none."""
    options = settings.get_section("write_options")
    is_parquet = table_format in ("parquet", *LAKE_FORMATS)
    choices = _COMPRESSIONS if is_parquet else ("none", "uncompressed")
    compression = options.get("compression", build_choice_parser(choices))
    options.reject_unknown_keys()
    if not is_parquet:
        return None
    return "none" if compression == "uncompressed" else compression


def _resolve_format(connection: Connection) -> str:
    table_format = _FORMAT_ALIASES.get(connection.format or "", connection.format)
    if not table_format and connection.connection_type == "database":
        table_format = "sql"
    settings = SettingsReader({"connection_type": connection.connection_type, "format": table_format})
    if connection_type := settings.get("connection_type", build_choice_parser(list(_FORMATS_BY_CONNECTION_TYPE))):
        choices = _FORMATS_BY_CONNECTION_TYPE[connection_type]
    else:
        choices = (*FILE_FORMATS, *LAKE_FORMATS, "sql")
    return settings.require("format", build_choice_parser(choices))


def _parse_base_path(settings: SettingsReader) -> str:
    path = settings.require("base_path", parse_text)
    if path.startswith("file://"):
        path = unquote(path.removeprefix("file://"))
    if "://" in path and not is_remote_file(path):
        message = (
            f"'base_path' must be a directory or its URL; got {format_value(redact_address(path))}. "
            "For a path that varies, use ${var.NAME}."
        )
        raise SettingError(("configure", "base_path"), message)
    return path


def _build_database_url(connection: Connection, settings: SettingsReader) -> str:
    """Return the URL, with a `{secret.NAME}` placeholder for each secret. The step that connects resolves those."""
    values = {key: settings.get(key, str if key == "password" else parse_text) for key in _SECRET_FIELDS}
    placeholders = _build_secret_placeholders(connection.secrets_ref, values)
    username = placeholders.get("username") or quote(values["username"] or "", safe="")
    password = placeholders.get("password") or quote(values["password"] or "", safe="")
    credentials = f"{username}:{password}" if password else username
    url = placeholders.get("url") or (values["url"] or "").removeprefix("jdbc:")
    if not url:
        return _assemble_database_url(connection, settings, credentials)
    if not (is_database_url(url) or url.startswith(VARIABLE_PREFIX) or "url" in placeholders):
        raise SettingError(("configure", "url"), "'url' must be a database URL, such as postgresql://host/name.")
    scheme, _, remainder = url.partition("://")
    accepts_credentials = is_database_url(url) and "@" not in remainder and not scheme.startswith("sqlite")
    if connection.database or (credentials and not accepts_credentials):
        message = "This 'url' is a complete address. Remove 'database', 'username' and 'password'."
        raise SettingError(("configure", "url"), message, "conflicting-settings")
    settings.get("database_type", parse_text)  # redundant with the URL's scheme
    return f"{scheme}://{credentials}@{remainder}" if credentials else url


def _assemble_database_url(connection: Connection, settings: SettingsReader, credentials: str) -> str:
    scheme = _URL_SCHEMES[settings.require("database_type", build_choice_parser(list(_URL_SCHEMES)))]
    if not (database := connection.database or settings.get("database", parse_text)):
        raise SettingError(("database",), "'database' is missing.", "missing-key")
    if scheme == "sqlite":
        if credentials:
            message = "SQLite does not accept 'username' or 'password'. Remove them."
            raise SettingError(("configure",), message, "conflicting-settings")
        return f"sqlite:///{database}"
    authority = settings.require("host", _parse_host)
    if port := settings.get("port", parse_integer):
        authority = f"{authority}:{port}"
    if credentials:
        authority = f"{credentials}@{authority}"
    if driver := settings.get("driver", _parse_driver):
        scheme = f"{scheme}+{driver}"
    return f"{scheme}://{authority}/{quote(database, safe='${}')}"


def _parse_host(value: Any) -> str:
    if not re.fullmatch(r"(?:[\w.-]|\$\{[\w.-]+\})+|\[[0-9a-fA-F:.]+\]", host := parse_text(value)):
        raise ValueError("must be a host name or an IP address, without a port or a user name.")
    return host


def _parse_driver(value: Any) -> str:
    if not (driver := parse_text(value)).isidentifier():
        raise ValueError("must be the name of a SQLAlchemy driver, such as pymysql.")
    return driver


def _build_secret_placeholders(references: dict[str, Any], values: dict[str, str | None]) -> dict[str, str]:
    """Return the `{secret.NAME}` for each field in `references`.

    A reference is `{field: name}`, or `{env:PREFIX: [field]}`, whose name is PREFIX plus the field's item in `values`.
    """
    secret_names: dict[str, str | None] = {}
    for key, reference in references.items():
        key_path = ("secrets_ref", normalize_key(key))
        store, _, prefix = str(key).partition(":")
        if store != "env" and isinstance(reference, list):
            raise SettingError(key_path, f"{key!r} is not a supported secret store. Use env:PREFIX.", "unsupported")
        try:
            if store == "env":
                for field in map(normalize_key, parse_names(reference)):
                    secret_names[field] = f"{prefix}{values[field]}" if values.get(field) else None
            else:
                secret_names[normalize_key(key)] = parse_text(reference)
        except ValueError as error:
            raise SettingError(key_path, f"{key!r} {error}") from None
    placeholders = {}
    for field, secret_name in secret_names.items():
        if field not in _SECRET_FIELDS:
            message = (
                f"A secret can be the 'url', 'username' or 'password', not {field!r}. "
                "To hide another part of the address, put the complete address in a secret 'url'."
            )
            raise SettingError(("secrets_ref",), message)
        if not secret_name:
            message = f"The secret for {field!r} has no name. Set {field!r} in `configure`."
            raise SettingError(("secrets_ref",), message, "missing-key")
        placeholders[field] = f"{{secret.{_to_variable_name(secret_name)}}}"
    return placeholders


def _to_variable_name(secret_name: str) -> str:
    """Return the environment variable for `secret_name`: `vault/db-pass` is in VAULT_DB_PASS."""
    return secret_name if re.fullmatch(r"\w+", secret_name) else re.sub(r"\W", "_", secret_name).upper()
