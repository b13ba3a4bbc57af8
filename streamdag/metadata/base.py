"""The base class of providers: the query methods and their cache."""

import threading
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, Self

from streamdag.metadata.connections import ConnectionIndex
from streamdag.metadata.dataflows import DataFlowEntry, attach_hints, parse_dataflows
from streamdag.metadata.hints import HintIndex
from streamdag.metadata.models import LAKE_FORMATS, Connection, DataFlow, InvalidDataFlow, SchemaHint
from streamdag.metadata.records import MetadataError, Record, UnsupportedError

NameFilter = str | Sequence[str] | None  # a string may have several names, separated by commas


class MetadataSnapshot(NamedTuple):
    dataflows: list[DataFlowEntry]  # the active ones, with their hints attached
    errors: list[MetadataError]  # of connections and hints


class BaseMetadataProvider(ABC):
    """A subclass fetches records and stores watermarks. A query for invalid metadata raises MetadataError."""

    def __init__(self, *, enable_cache: bool = True, auto_prefetch: bool = True, eager_prefetch: bool = False) -> None:
        self._enable_cache = enable_cache
        self._auto_prefetch = auto_prefetch
        self._cache: dict[Hashable, Any] = {}
        self._lock = threading.RLock()
        if eager_prefetch:
            try:
                self.prefetch_all()
            except BaseException:
                self.close()
                raise

    @abstractmethod
    def _fetch_connections(self) -> list[Record]:
        """Return the records of all connections, including inactive ones."""

    @abstractmethod
    def _fetch_dataflows(self) -> list[Record]:
        """Return the records of all dataflows, including inactive ones."""

    @abstractmethod
    def _fetch_schema_hints(self) -> list[Record]:
        """Return the records of all schema hints, including inactive ones."""

    def _fetch_connection(self, connection_id: str) -> list[Record] | None:
        """Return zero or one records with `connection_id`, or None if a lookup is no faster than fetching all."""
        return None

    def _fetch_dataflow(self, dataflow_id: str) -> list[Record] | None:
        """Return zero or one records with `dataflow_id`, or None if a lookup is no faster than fetching all."""
        return None

    def _bulk_load(self) -> tuple[list[Record], list[Record], list[Record]]:
        return self._fetch_connections(), self._fetch_dataflows(), self._fetch_schema_hints()

    @abstractmethod
    def get_watermark(self, dataflow_id: str) -> str | None:
        """Return the watermark as JSON text, or None. It is never cached. A failure raises WatermarkError."""

    @abstractmethod
    def update_watermark(
        self, dataflow_id: str, watermark_value: str, *, job_id: str | None = None, dataflow_run_id: str | None = None
    ) -> None:
        """Store the JSON text `watermark_value`. A failure raises WatermarkError."""

    def get_watermarks(self) -> dict[str, str]:
        """Return all watermarks by dataflow id, or an empty dict if each would need a separate request."""
        return {}

    def get_watermark_location(self, dataflow_id: str) -> str | None:
        """Return where the watermark is stored, if another provider could use the same location."""
        return None

    def prefetch_all(self) -> None:
        """Fetch all records once, even if several threads call this. Later queries use only the cache."""
        with self._lock:
            if self._enable_cache and not {ConnectionIndex, DataFlow, HintIndex} <= self._cache.keys():
                connections, entries, hints = self._load_all()
                self._cache = {ConnectionIndex: connections, DataFlow: entries, HintIndex: hints}

    def clear_cache(self) -> None:
        with self._lock:
            self._cache = {}

    def close(self) -> None:
        self.clear_cache()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def get_connections(self, *, active_only: bool = True) -> list[Connection]:
        index = self._get_connection_index()
        _raise_first_error(index.errors)
        return [connection for connection in index.connections if connection.is_active or not active_only]

    def get_connection_by_id(self, connection_id: str) -> Connection | None:
        records = self._fetch_by_id(ConnectionIndex, connection_id, self._fetch_connection)
        index = self._get_connection_index() if records is None else ConnectionIndex(records)
        return index.find_connection("connection_id", connection_id)

    def get_connection_by_name(self, name: str) -> Connection | None:
        return self._get_connection_index().find_connection("name", name)

    def get_dataflows(
        self, *, stage: NameFilter = None, active_only: bool = True, attach_schema_hints: bool = True
    ) -> list[DataFlow]:
        """Return the dataflows of the stages in `stage`, or of all. An unsupported one is skipped with a warning."""
        if self._auto_prefetch:
            self.prefetch_all()
        stages = _parse_name_filter(stage)
        entries = []
        for entry in self._get_dataflow_entries():
            if (stages and (entry.stage or "").casefold() not in stages) or (active_only and not entry.is_active):
                continue
            if isinstance(entry, InvalidDataFlow) and isinstance(entry.error, UnsupportedError):
                warnings.warn(f"Dataflow {entry.name!r} is skipped. {entry.error}", stacklevel=2)
            else:
                entries.append(entry)
        return self._validate_entries(entries, attach_schema_hints)

    def get_dataflow_by_id(self, dataflow_id: str, *, attach_schema_hints: bool = True) -> DataFlow | None:
        records = self._fetch_by_id(DataFlow, dataflow_id, self._fetch_dataflow)
        if records is None:
            entries = self._get_dataflow_entries()
        else:
            entries = parse_dataflows(records, self._get_connection_index())
        matches = [entry for entry in entries if entry.dataflow_id == dataflow_id]
        active_matches = [entry for entry in matches if entry.is_active]
        return next(iter(self._validate_entries(active_matches or matches, attach_schema_hints)), None)

    def get_maintenance_dataflows(
        self, *, connection: NameFilter = None, active_only: bool = True, attach_schema_hints: bool = False
    ) -> list[DataFlow]:
        """Return the dataflows that write a Delta or an Iceberg table. `connection` filters them by id or name."""
        return [
            flow
            for flow in self.get_dataflows(active_only=active_only, attach_schema_hints=attach_schema_hints)
            if flow.destination.connection.format in LAKE_FORMATS and writes_to_connections(flow, connection)
        ]

    def get_schema_hints(self, connection_id: str, table_name: str, schema_name: str | None = None) -> list[SchemaHint]:
        hints = self._get_hint_index()
        _raise_first_error(hints.errors)
        return hints.get_table_hints(connection_id, table_name, schema_name)

    def read_snapshot(self) -> MetadataSnapshot:
        """Read all current metadata without the cache. Invalid records are returned, so that the others are usable."""
        connections, entries, hints = self._load_all()
        distinct_errors = {str(error): error for error in (*connections.errors, *hints.errors)}
        active_entries = [attach_hints(entry, hints) for entry in entries if entry.is_active]
        return MetadataSnapshot(active_entries, list(distinct_errors.values()))

    def _load_all(self) -> tuple[ConnectionIndex, list[DataFlowEntry], HintIndex]:
        connection_records, dataflow_records, hint_records = self._bulk_load()
        connections = ConnectionIndex(connection_records)
        return connections, parse_dataflows(dataflow_records, connections), HintIndex(hint_records, connections)

    def _validate_entries(self, entries: list[DataFlowEntry], attach_schema_hints: bool) -> list[DataFlow]:
        if attach_schema_hints and entries:
            hints = self._get_hint_index()
            _raise_first_error(hints.errors)
            entries = [attach_hints(entry, hints) for entry in entries]
        _raise_first_error([entry.error for entry in entries if isinstance(entry, InvalidDataFlow)])
        return [entry for entry in entries if isinstance(entry, DataFlow)]

    def _get_connection_index(self) -> ConnectionIndex:
        return self._get_cached(ConnectionIndex, lambda: ConnectionIndex(self._fetch_connections()))

    def _get_dataflow_entries(self) -> list[DataFlowEntry]:
        return self._get_cached(
            DataFlow, lambda: parse_dataflows(self._fetch_dataflows(), self._get_connection_index())
        )

    def _get_hint_index(self) -> HintIndex:
        return self._get_cached(HintIndex, lambda: HintIndex(self._fetch_schema_hints(), self._get_connection_index()))

    def _fetch_by_id(
        self, collection_key: type, record_id: str, fetch: Callable[[str], list[Record] | None]
    ) -> list[Record] | None:
        """Return the result of `fetch`, or None if the caller must search the (possibly cached) collection."""
        if collection_key in self._cache:
            return None
        return self._get_cached((collection_key, record_id), lambda: fetch(record_id))

    def _get_cached[Value](self, key: Hashable, fetch: Callable[[], Value]) -> Value:
        if not self._enable_cache:
            return fetch()
        with self._lock:
            if key not in self._cache:
                self._cache[key] = fetch()
            value: Value = self._cache[key]
            return value


def writes_to_connections(flow: DataFlow, connections: NameFilter) -> bool:
    """Return whether `connections` is empty, or has the id or the name of the destination connection of `flow`."""
    connection = flow.destination.connection
    names = _parse_name_filter(connections)
    return not names or connection.connection_id.casefold() in names or connection.name.casefold() in names


def _parse_name_filter(name_filter: NameFilter) -> set[str]:
    names = name_filter.split(",") if isinstance(name_filter, str) else name_filter or ()
    return {name.strip().casefold() for name in names} - {""}


def _raise_first_error(errors: Sequence[MetadataError]) -> None:
    if errors:
        raise errors[0].copy()
