"""Parsing of schema hint records. A record is one hint, or a table with a list of `hints`."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from contextlib import suppress

from streamdag.metadata.connections import ConnectionIndex
from streamdag.metadata.models import SchemaHint
from streamdag.metadata.records import (
    MetadataError,
    Record,
    SettingError,
    SettingsReader,
    parse_boolean,
    parse_integer,
    parse_text,
)

_ANY_CONNECTION = ""


def parse_hints(sections: Iterable[SettingsReader], record: Record) -> Iterator[SchemaHint]:
    """Yield a hint for each of `sections` that is active."""
    for settings in sections:
        if settings.get("is_active", parse_boolean) is False:
            continue
        settings.get("schema_hint_id", parse_text)
        yield SchemaHint(
            column_name=settings.require("column_name", parse_text),
            data_type=settings.require("data_type", parse_text),
            format=settings.get("format", parse_text),
            precision=settings.get("precision", parse_integer),
            scale=settings.get("scale", parse_integer),
            record=record._replace(base_path=settings.key_path),
        )
        settings.reject_unknown_keys()


class HintIndex:
    """Schema hints by owner: a dataflow id or a table. An invalid hint raises when its owner is looked up."""

    def __init__(self, records: Iterable[Record], connections: ConnectionIndex) -> None:
        self.errors: list[MetadataError] = []  # of the hints whose owner is unknown
        self._hints_by_owner: dict[Hashable, list[SchemaHint]] = defaultdict(list)
        self._errors_by_owner: dict[Hashable, MetadataError] = {}
        for record in records:
            self._add_record(record, connections)

    def get_table_hints(self, connection_id: str, table_name: str, schema_name: str | None) -> list[SchemaHint]:
        """Return the hints for the table in `schema_name`, or else those that name no schema."""
        return (
            self._get_hints(_build_table_key(_ANY_CONNECTION, table_name, None))
            or self._get_hints(_build_table_key(connection_id, table_name, schema_name))
            or self._get_hints(_build_table_key(connection_id, table_name, None))
        )

    def get_dataflow_hints(self, dataflow_id: str) -> list[SchemaHint]:
        return self._get_hints(dataflow_id)

    def _add_record(self, record: Record, connections: ConnectionIndex) -> None:
        owner: Hashable = None
        try:
            with record.locate_errors():
                settings = SettingsReader(record.values)
                if settings.get("is_active", parse_boolean) is False:
                    return
                owner = _parse_owner(settings, record, connections)
                sections = settings.iterate_sections("hints") if "hints" in settings else [settings]
                self._hints_by_owner[owner] += parse_hints(sections, record)
                settings.reject_unknown_keys()
        except MetadataError as error:
            self._errors_by_owner.setdefault(owner or _build_fallback_owner(record), error)
            if not owner:
                self.errors.append(error)

    def _get_hints(self, owner: Hashable) -> list[SchemaHint]:
        if owner in self._errors_by_owner:
            raise self._errors_by_owner[owner].copy()
        return list(self._hints_by_owner.get(owner, ()))


def _parse_owner(settings: SettingsReader, record: Record, connections: ConnectionIndex) -> Hashable:
    connection = connections.resolve_reference(settings, record)
    dataflow_id = settings.get("dataflow_id", parse_text)
    table_name = settings.get("table_name", parse_text) if dataflow_id else settings.require("table_name", parse_text)
    schema_name = settings.get("schema_name", parse_text)
    return dataflow_id or _build_table_key(connection.connection_id, table_name or "", schema_name)


def _build_fallback_owner(record: Record) -> Hashable:
    """Build the owner key for a hint `record` whose connection is unknown, or return None without a `table_name`.

    Such a hint invalidates the tables of its `table_name` in every connection.
    """
    with suppress(SettingError):
        return _build_table_key(_ANY_CONNECTION, SettingsReader(record.values).require("table_name", parse_text), None)
    return None


def _build_table_key(connection_id: str, table_name: str, schema_name: str | None) -> Hashable:
    return connection_id, table_name.casefold(), (schema_name or "").casefold()
