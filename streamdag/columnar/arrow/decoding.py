"""Converts external Arrow data, such as a Parquet file or a query's result, to fields and batches."""

import base64
from datetime import date, datetime, time, timedelta
from itertools import islice
from typing import Any

import polars as pl
import pyarrow as pa

from streamdag.columnar.batch import Batch
from streamdag.columnar.column import Column, from_arrow
from streamdag.columnar.durations import create_duration, format_duration
from streamdag.columnar.json_columns import parse_json_column
from streamdag.errors import DataError, format_value
from streamdag.model.descriptor import Descriptor, find_duplicates
from streamdag.model.storage_types import STORAGE_TYPE, format_array_type

# The item types of the hint `array<ITEM>` that Parquet, Delta and Iceberg all have.
LIST_ITEM_TYPES = {
    "int32": pa.int32(),
    "int64": pa.int64(),
    "float32": pa.float32(),
    "float64": pa.float64(),
    "boolean": pa.bool_(),
    "text": pa.string(),
}
_FIRST_DAY, _LAST_DAY = ((day - date(1970, 1, 1)).days for day in (date.min, date.max))
_UNITS_PER_SECOND = {"ms": 10**3, "us": 10**6, "ns": 10**9}
_MICROSECOND_DIGITS = 6
_PREDICATES_BY_FIELD_TYPE = {
    "boolean": (pa.types.is_boolean,),
    "integer": (pa.types.is_integer,),
    "number": (pa.types.is_floating, pa.types.is_decimal),
    "date": (pa.types.is_date,),
    "datetime": (pa.types.is_timestamp,),
    "time": (pa.types.is_time,),
    "duration": (pa.types.is_duration, pa.types.is_interval),
    "object": (pa.types.is_struct, pa.types.is_map),
    "array": (pa.types.is_nested,),
}


def describe_arrow_field(column: pa.Field) -> Descriptor:
    arrow_type = _get_value_type(column.type)
    if isinstance(arrow_type, pa.JsonType):
        return {"name": column.name, "type": "any", "format": "default", STORAGE_TYPE: "json"}
    field_type = next(
        (
            name
            for name, predicates in _PREDICATES_BY_FIELD_TYPE.items()
            if any(predicate(arrow_type) for predicate in predicates)
        ),
        "string",
    )
    return {"name": column.name, "type": field_type, "format": "binary" if is_binary(arrow_type) else "default"}


def describe_stored_column(column: pa.Field) -> Descriptor:
    """Return the field for a `column` of a Parquet file or a lake table, with its storage type."""
    arrow_type = _get_value_type(column.type)
    storage_type = None
    if isinstance(arrow_type, pa.UuidType):
        storage_type = "uuid"
    elif pa.types.is_floating(arrow_type):
        storage_type = "float64" if arrow_type == pa.float64() else "float32"
    elif is_list(arrow_type):
        item_type = _get_value_type(arrow_type.value_type)
        item_type = pa.string() if item_type in (pa.large_string(), pa.string_view()) else item_type
        names = [name for name, candidate in LIST_ITEM_TYPES.items() if candidate == item_type]
        storage_type = format_array_type(names[0]) if names else None
    return describe_arrow_field(column) | ({STORAGE_TYPE: storage_type} if storage_type else {})


def is_binary(arrow_type: pa.DataType) -> bool:
    is_variable = arrow_type in (pa.binary(), pa.large_binary(), pa.binary_view())
    return is_variable or pa.types.is_fixed_size_binary(arrow_type)


def is_list(arrow_type: pa.DataType) -> bool:
    return isinstance(
        arrow_type, pa.ListType | pa.LargeListType | pa.FixedSizeListType | pa.ListViewType | pa.LargeListViewType
    ) and not pa.types.is_map(arrow_type)


def _get_value_type(arrow_type: pa.DataType) -> pa.DataType:
    """Return `arrow_type` without dictionary encoding, and without extensions that have no field type."""
    if pa.types.is_dictionary(arrow_type):
        return _get_value_type(arrow_type.value_type)
    if isinstance(arrow_type, pa.BaseExtensionType) and not isinstance(arrow_type, pa.JsonType | pa.UuidType):
        return _get_value_type(arrow_type.storage_type)
    return arrow_type


def decode_record_batch(records: pa.RecordBatch) -> Batch:
    columns = {}
    for name, array in zip(records.schema.names, records.columns, strict=True):
        try:
            columns[name] = _convert_column(_decode_array(array))
        except OverflowError:
            message = f"Column {name!r} has a date or a time that is out of range."
            raise DataError(message, code="value-out-of-range") from None
        except ValueError as error:
            raise DataError(f"Column {name!r} cannot be read: {error}", code="invalid-value") from None
    return Batch(columns, records.num_rows)


def _decode_array(array: pa.Array) -> pa.Array:
    while array.type != _get_value_type(array.type):
        array = array.dictionary_decode() if pa.types.is_dictionary(array.type) else array.storage
    return array


def _convert_column(array: pa.Array) -> Column:
    arrow_type = array.type
    if isinstance(arrow_type, pa.JsonType):
        return parse_json_column(array.storage.to_pylist())
    if isinstance(arrow_type, pa.UuidType):
        digits = from_arrow(array.storage).bin.encode("hex")
        return Column(digits.str.replace(r"(.{8})(.{4})(.{4})(.{4})", "${1}-${2}-${3}-${4}-"))
    if pa.types.is_nested(arrow_type):
        return Column.from_python(_convert_values(array))
    if pa.types.is_interval(arrow_type) or pa.types.is_duration(arrow_type):
        return Column.from_python(_convert_durations(array))
    if pa.types.is_decimal256(arrow_type):
        return Column.from_python(array.to_pylist())
    if pa.types.is_float16(arrow_type):
        return Column(from_arrow(array.cast(pa.float32())))
    if pa.types.is_timestamp(arrow_type):
        return Column(_format_timestamps(array), "datetime")
    series = _convert_series(array)
    if isinstance(series.dtype, pl.Decimal):
        return Column(series.cast(pl.String), "number")
    if series.dtype == pl.Time:
        return Column(series.dt.strftime("%H:%M:%S%.f"), "time")
    return Column(series.bin.encode("base64")) if series.dtype == pl.Binary else Column.from_polars(series)


def _convert_series(array: pa.Array) -> pl.Series:
    series = from_arrow(array.cast(pa.date32()) if pa.types.is_date64(array.type) else array)
    if series.dtype.is_temporal() and (series.null_count() > array.null_count or _has_out_of_range_dates(series)):
        raise OverflowError
    return series


def _format_timestamps(array: pa.Array) -> pl.Series:
    """Format the timestamps in `array` in the column's time zone if that is exact, and otherwise in UTC."""
    zone = array.type.tz
    series = _convert_series(array.view(pa.timestamp(array.type.unit, "UTC" if zone else None)))
    if zone and zone != "UTC" and zone[0] not in "+-":
        local = series.dt.convert_time_zone(zone)
        # Before standard time an offset had seconds, which an ISO 8601 offset cannot hold.
        has_whole_minutes = (local.dt.base_utc_offset().dt.total_seconds() % 60 == 0).all()
        if has_whole_minutes and local.dt.year().is_between(date.min.year, date.max.year).all():
            series = local
    return series.dt.strftime("%Y-%m-%dT%H:%M:%S%.f%:z" if zone else "%Y-%m-%dT%H:%M:%S%.f")


def _has_out_of_range_dates(series: pl.Series) -> bool:
    """Return whether `series` has a date outside the years 1 to 9999, such as SQL's 'infinity'. polars would panic."""
    if isinstance(series.dtype, pl.Datetime):
        days = series.to_physical() // (86_400 * _UNITS_PER_SECOND[series.dtype.time_unit])
    else:
        days = series.to_physical()
    return series.dtype != pl.Time and not days.is_between(_FIRST_DAY, _LAST_DAY).all()


def _convert_durations(array: pa.Array) -> list[Any]:
    if pa.types.is_interval(array.type):
        parts = array.to_pylist()
    elif array.type.unit == "ns":
        parts = [None if count is None else (0, 0, count) for count in array.view(pa.int64()).to_pylist()]
    else:
        return array.to_pylist()  # type: ignore[no-any-return]
    return [None if part is None else _convert_interval(*part) for part in parts]


def _convert_interval(months: int, days: int, nanoseconds: int) -> Any:
    if nanoseconds % 1000:
        raise ValueError(f"the duration of {nanoseconds} nanoseconds is not a whole number of microseconds.")
    return create_duration(months, timedelta(days=days, microseconds=nanoseconds // 1000))


def _convert_values(array: pa.Array) -> list[Any]:
    """Return `array` as JSON-serializable Python values. `to_pylist` would drop nanoseconds and duplicate keys."""
    array = _decode_array(array)
    arrow_type = array.type
    if pa.types.is_struct(arrow_type):
        return _convert_structs(array)
    if pa.types.is_map(arrow_type):
        entries = array.cast(pa.list_(pa.struct([arrow_type.key_field, arrow_type.item_field])))
        return [None if cell is None else _convert_map(cell) for cell in _convert_values(entries)]
    if is_list(arrow_type):
        items = iter(_convert_values(array.flatten()))
        return [None if size is None else list(islice(items, size)) for size in array.value_lengths().to_pylist()]
    if pa.types.is_union(arrow_type):
        return [_convert_values(pa.repeat(cell.value, 1))[0] if cell.is_valid else None for cell in array]
    if pa.types.is_interval(arrow_type) or pa.types.is_duration(arrow_type):
        return [None if cell is None else format_duration(cell) for cell in _convert_durations(array)]
    if is_binary(arrow_type):
        return [None if cell is None else base64.b64encode(cell).decode() for cell in array.to_pylist()]
    column = _convert_column(array)
    if column.encoding in ("datetime", "time"):
        return [None if cell is None else _parse_temporal(cell, column.encoding) for cell in column.data]
    return column.to_python()


def _convert_structs(array: pa.StructArray) -> list[dict[str, Any] | None]:
    names = array.type.names
    if duplicates := find_duplicates(names):
        raise ValueError(f"a struct has more than one field named {format_value(duplicates[0])}.")
    rows = zip(array.is_valid().to_pylist(), *map(_convert_values, array.flatten()), strict=True)
    return [dict(zip(names, values, strict=True)) if is_valid else None for is_valid, *values in rows]


def _convert_map(entries: list[dict[str, Any]]) -> dict[Any, Any]:
    mapping = {}
    for entry in entries:
        key, value = entry.values()
        if isinstance(key, list | dict):
            raise ValueError(f"a map has the key {format_value(key)}, which a JSON object cannot hold.")
        if not isinstance(key, str | int | float):
            key = key.isoformat() if isinstance(key, date | time) else str(key)
        if key in mapping:
            raise ValueError(f"a map has the key {format_value(key)} more than once, which a JSON object cannot hold.")
        mapping[key] = value
    return mapping


def _parse_temporal(text: str, field_type: str) -> datetime | time | str:
    """Parse the canonical `text`. A value with nanoseconds stays text, as Python supports only microseconds."""
    if text.partition(".")[2][_MICROSECOND_DIGITS:][:1].isdigit():
        return text
    return datetime.fromisoformat(text) if field_type == "datetime" else time.fromisoformat(text)
