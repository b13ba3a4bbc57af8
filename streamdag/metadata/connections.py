"""Parsing of connection records, and their lookup by id or name."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from streamdag.errors import format_suggestion
from streamdag.metadata.models import Connection
from streamdag.metadata.records import (
    MetadataError,
    Record,
    SettingError,
    SettingsReader,
    normalize_key,
    parse_boolean,
    parse_mapping,
    parse_text,
)


def parse_connection(record: Record) -> Connection:
    with record.locate_errors():
        settings = SettingsReader(record.values)
        name = settings.require("name", parse_text)
        configure = settings.get_section("configure")
        connection_type = settings.get("connection_type", parse_text)
        table_format = settings.get("format", parse_text)
        uses_hints = configure.get("use_schema_hint", parse_boolean)
        connection = Connection(
            connection_id=settings.get("connection_id", parse_text) or name,
            name=name,
            connection_type=connection_type and normalize_key(connection_type),
            format=table_format and normalize_key(table_format),
            catalog=settings.get("catalog", parse_text),
            database=settings.get("database", parse_text),
            configure=configure.get_remaining() | ({} if uses_hints is None else {"use_schema_hint": uses_hints}),
            secrets_ref=settings.get("secrets_ref", parse_mapping) or {},
            is_active=settings.get("is_active", parse_boolean) is not False,
            record=record,
        )
        settings.reject_unknown_keys()
    return connection


class ConnectionIndex:
    """The connections of a workspace. The error of an invalid one is raised only when it is looked up."""

    def __init__(self, records: Iterable[Record]) -> None:
        self.connections: list[Connection] = []
        self.errors: list[MetadataError] = []
        self._entries: dict[tuple[str, str], Connection | MetadataError] = {}  # by key and value
        for record in records:
            self._add_record(record)

    def _add_record(self, record: Record) -> None:
        entry: Connection | MetadataError
        identifiers = _read_identifiers(record)
        try:
            entry = parse_connection(record)
            for key, value in identifiers:
                if (key, value) in self._entries:
                    message = f"{record.format_location((key,))}: Another connection has the `{key}` {value!r}."
                    raise MetadataError(message, code="duplicate-name")
            self.connections.append(entry)
        except MetadataError as error:
            entry = error
            self.errors.append(error)
        self._entries |= dict.fromkeys(identifiers, entry)

    def find_connection(self, key: str, value: str) -> Connection | None:
        """Return the connection whose `key` equals `value`. `key` is `connection_id`, or `name`, which ignores case."""
        entry = self._entries.get((key, value.casefold() if key == "name" else value))
        if isinstance(entry, MetadataError):
            raise entry.copy()
        return entry

    def resolve_reference(self, settings: SettingsReader, record: Record) -> Connection:
        """Return the connection that `settings`, of a source, a destination or a hint, refers to or embeds."""
        embedded = settings.get("connection", _parse_name_or_mapping)
        connection_id = settings.get("connection_id", parse_text)
        name = settings.get("connection_name", parse_text)
        if isinstance(embedded, dict):
            base_path = (*settings.key_path, "connection")
            return parse_connection(Record(embedded, lambda key_path: record.format_location((*base_path, *key_path))))
        if not (reference := connection_id or name or embedded):
            raise settings.build_missing_error("connection_name")
        if connection := self.find_connection("connection_id" if connection_id else "name", reference):
            if name and name.casefold() != connection.name.casefold():
                message = f"The connection with the id {reference!r} is named {connection.name!r}, not {name!r}."
                raise SettingError((*settings.key_path, "connection_name"), message, "conflicting-settings")
            return connection
        candidates = (connection.connection_id if connection_id else connection.name for connection in self.connections)
        key = "connection_id" if connection_id else "connection_name" if name else "connection"
        message = f"There is no connection {reference!r}. {format_suggestion(reference, candidates)}"
        raise SettingError((*settings.key_path, key), message, "unknown-connection")


def _parse_name_or_mapping(value: Any) -> str | dict[Any, Any]:
    return value if isinstance(value, dict) else parse_text(value)


def _read_identifiers(record: Record) -> list[tuple[str, str]]:
    """Return the keys and values under which `record` is indexed, even if its other settings are invalid."""
    with suppress(SettingError):
        settings = SettingsReader(record.values)
        name = settings.require("name", parse_text)
        return [("name", name.casefold()), ("connection_id", settings.get("connection_id", parse_text) or name)]
    return []
