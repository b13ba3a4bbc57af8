"""A PostgreSQL query's result, typed by the OIDs that the server reports."""

import re
from base64 import b64encode
from collections.abc import Callable, Sequence
from contextlib import closing
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any, NamedTuple

import psycopg
from psycopg.adapt import Transformer
from psycopg.types import TypeInfo
from psycopg.types.array import register_array
from psycopg.types.hstore import HstoreLoader
from psycopg.types.string import TextLoader

from streamdag.columnar.durations import create_duration, format_duration
from streamdag.columnar.json_columns import parse_json_value
from streamdag.connectors.sql.results import FETCH_ROW_COUNT, ColumnReader, QueryResult
from streamdag.errors import format_value
from streamdag.formats.table import ReadRequest
from streamdag.model.descriptor import Descriptor
from streamdag.model.storage_types import STORAGE_TYPE, format_array_type

# These fix the text output that the parsers below expect, overriding the server's defaults.
_SETTINGS = {
    "timezone": "UTC",
    "datestyle": "ISO",
    "intervalstyle": "postgres",
    "extra_float_digits": "3",
    "bytea_output": "hex",
}
# The driver loads these; every other type arrives as text, whose size is known and whose errors can name a column.
_NATIVE_TYPES = ("int2", "int4", "int8", "oid", "float4", "float8", "bool", "bytea")
_INTERVAL = re.compile(
    r"(?:([+-]?\d+) years? ?)?(?:([+-]?\d+) mons? ?)?(?:([+-]?\d+) days? ?)?(?:([+-]?)(\d+):(\d+):([\d.]+))?"
)
_TYPES_QUERY = """
    select column_type.oid, column_type.typname, item.oid, coalesce(base.typname, item.typname), item.typdelim
    from pg_type column_type
    left join pg_type item on item.typarray = column_type.oid
    left join pg_type base on base.oid = item.typbasetype
    where column_type.oid = any(%s::oid[])
"""


def _create_temporal_parser(python_type: type[date | time]) -> Callable[[str], Any]:
    def parse(text: str) -> Any:
        try:
            if text.startswith("24:"):  # Python reads that as 00:00
                raise ValueError(text)
            return python_type.fromisoformat(text)
        except ValueError:
            raise ValueError(
                f"{format_value(text)} is outside the range of a {python_type.__name__} field. "
                "Use a `query` that casts the column to text, or replaces that value."
            ) from None

    return parse


def _parse_interval(text: str) -> Any:
    match = _INTERVAL.fullmatch(text)
    if not match:
        raise ValueError(f"{format_value(text)} is not a finite interval. Use a `query` that casts the column to text.")
    years, months, days, sign, hours, minutes, seconds = match.groups("0")
    time_part = timedelta(hours=int(hours), minutes=int(minutes), microseconds=int(Decimal(seconds) * 10**6))
    return create_duration(
        12 * int(years) + int(months), timedelta(int(days)) + (-time_part if sign == "-" else time_part)
    )


def _encode_bytes(value: bytes) -> str:
    return b64encode(value).decode()


class _ColumnType(NamedTuple):
    field_type: str
    storage_type: str  # used for an array's items
    parse: Callable[[Any], Any] | None = None


_TEXT_TYPE = _ColumnType("string", "text")
_COLUMN_TYPES = {
    "int2": _ColumnType("integer", "int16"),
    "int4": _ColumnType("integer", "int32"),
    "int8": _ColumnType("integer", "int64"),
    "oid": _ColumnType("integer", "int64"),
    "float4": _ColumnType("number", "float32"),
    "float8": _ColumnType("number", "float64"),
    "numeric": _ColumnType("number", "decimal", Decimal),
    "bool": _ColumnType("boolean", "boolean"),
    "varchar": _ColumnType("string", "varchar"),
    "uuid": _ColumnType("string", "uuid"),
    "bytea": _ColumnType("string", "binary", _encode_bytes),
    "date": _ColumnType("date", "date", _create_temporal_parser(date)),
    "time": _ColumnType("time", "time", _create_temporal_parser(time)),
    "timetz": _ColumnType("time", "text", _create_temporal_parser(time)),
    "timestamp": _ColumnType("datetime", "timestamp", _create_temporal_parser(datetime)),
    "timestamptz": _ColumnType("datetime", "timestamptz", _create_temporal_parser(datetime)),
    "interval": _ColumnType("duration", "interval", _parse_interval),
    "json": _ColumnType("any", "json", parse_json_value),
    "jsonb": _ColumnType("any", "json", parse_json_value),
    "hstore": _ColumnType("object", "json", lambda text: HstoreLoader(0).load(text.encode())),
}


class _ScalarReader(ColumnReader):
    def __init__(self, column_type: _ColumnType) -> None:
        self._type = column_type

    def convert_cells(self, cells: Sequence[Any]) -> Sequence[Any]:
        parse = self._type.parse
        return [None if cell is None else parse(cell) for cell in cells] if parse else cells

    def get_field(self) -> Descriptor:
        field_type, storage_type, _ = self._type
        if storage_type == "binary":
            return {"type": field_type, "format": "binary"}
        if storage_type in ("float32", "float64", "uuid", "interval"):
            return {"type": field_type, STORAGE_TYPE: storage_type}
        return {"type": field_type}


class _JsonReader(_ScalarReader):
    def __init__(self, column_type: _ColumnType) -> None:
        super().__init__(column_type)
        self._python_types: set[type] = set()

    def convert_cells(self, cells: Sequence[Any]) -> Sequence[Any]:
        values = super().convert_cells(cells)
        self._python_types |= set(map(type, values)) - {type(None)}
        return values

    def get_field(self) -> Descriptor:
        field_type = "object" if self._python_types == {dict} else "array" if self._python_types == {list} else "any"
        return {"type": field_type, STORAGE_TYPE: "json"}


class _ArrayReader(ColumnReader):
    def __init__(self, item_type: _ColumnType, load_array: Callable[[bytes], list[Any]], encoding: str) -> None:
        self._item_type = item_type
        self._load_array = load_array
        self._encoding = encoding

    def convert_cells(self, cells: Sequence[Any]) -> Sequence[Any]:
        return [None if cell is None else self._parse_array(cell) for cell in cells]

    def _parse_array(self, text: str) -> Any:
        if text.startswith("["):
            raise ValueError(
                f"the array {format_value(text)} does not start at index 1, which an array field cannot express. "
                "Use a `query` that casts the column to text, or selects the slice `[:]`."
            )
        items = self._load_array(text.encode(self._encoding))
        if self._item_type.storage_type == "json" and any(isinstance(item, list) or item == "null" for item in items):
            raise ValueError(
                f"the array {format_value(text)} has a JSON null or several dimensions, which an array field cannot "
                "distinguish from a SQL null or a JSON array. Use a `query` that casts the column to text[], or "
                "applies to_jsonb."
            )
        return self._parse_item(items) if self._item_type.parse else items

    def _parse_item(self, item: Any) -> Any:
        if isinstance(item, list):
            return list(map(self._parse_item, item))
        if item is None or not self._item_type.parse:
            return item
        value = self._item_type.parse(item)
        return format_duration(value) if self._item_type.field_type == "duration" else value

    def get_field(self) -> Descriptor:
        return {"type": "array", STORAGE_TYPE: format_array_type(self._item_type.storage_type)}


def configure_session(connection: psycopg.Connection[Any]) -> None:
    settings = (f"set local {name} = '{value}'" for name, value in _SETTINGS.items())
    connection.execute("; ".join(["set transaction read only", *settings]))


def read_query(connection: psycopg.Connection[Any], query: str, source_name: str, request: ReadRequest) -> QueryResult:
    # Declaring a cursor describes the result without running the query, also if it has no rows.
    with connection.cursor("streamdag_description") as description_cursor:
        columns = description_cursor.execute(query).description or []
    cursor = connection.cursor()
    oids = [column.type_code for column in columns]
    types = {oid: details for oid, *details in connection.execute(_TYPES_QUERY, [oids])}
    readers = [_create_reader(cursor, oid, *types[oid]) for oid in oids]
    chunk_size = FETCH_ROW_COUNT if psycopg.capabilities.has_stream_chunked() else 1
    with closing(cursor.stream(query, size=chunk_size)) as rows:  # type: ignore[type-var]
        return QueryResult(source_name, [column.name for column in columns], readers, rows, request)


def _create_reader(
    cursor: psycopg.Cursor[Any], oid: int, name: str, item_oid: int | None, item_name: str, delimiter: str
) -> ColumnReader:
    """Return the reader for the type `oid`, and register on `cursor` the loader whose values it converts."""
    if name not in _NATIVE_TYPES:
        cursor.adapters.register_loader(oid, TextLoader)
    if item_oid is None:
        column_type = _COLUMN_TYPES.get(name, _TEXT_TYPE)
        return _JsonReader(column_type) if column_type.storage_type == "json" else _ScalarReader(column_type)
    context = cursor.connection.cursor()
    if item_name in _NATIVE_TYPES:
        item_oid = context.adapters.types[item_name].oid
    else:
        context.adapters.register_loader(item_oid, TextLoader)
    register_array(TypeInfo(item_name, item_oid, oid, delimiter=delimiter), context)
    loader = Transformer(context).get_loader(oid, psycopg.pq.Format.TEXT)
    return _ArrayReader(_COLUMN_TYPES.get(item_name, _TEXT_TYPE), loader.load, cursor.connection.info.encoding)
