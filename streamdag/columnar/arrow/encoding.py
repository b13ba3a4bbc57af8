"""Converts canonical text to the Arrow arrays that Parquet files and lake tables store."""

import json
from datetime import datetime, timedelta

import polars as pl
import pyarrow as pa

from streamdag.columnar.arrow.decoding import LIST_ITEM_TYPES, is_binary, is_list
from streamdag.columnar.column import from_arrow
from streamdag.columnar.types.base import map_masked_cells
from streamdag.model.storage_types import parse_array_type, parse_decimal_type

_HINTED_TYPES = {
    "binary": pa.binary(),
    "uuid": pa.uuid(),
    "json": pa.json_(),
    "float32": pa.float32(),
    "float64": pa.float64(),
}
_WIDER_ITEM_TYPES = {"int16": "int32", "varchar": "text"}


def get_hinted_type(storage_type: str | None, *, has_nested_arrays: bool) -> pa.DataType | None:
    """Return the Arrow type for `storage_type`, or None if the field type's default Arrow type applies."""
    if digits := parse_decimal_type(storage_type):
        return pa.decimal128(*digits)
    if (item_type := parse_array_type(storage_type)) and not has_nested_arrays:
        arrow_type = LIST_ITEM_TYPES.get(_WIDER_ITEM_TYPES.get(item_type, item_type))
        return None if arrow_type is None else pa.list_(pa.field("element", arrow_type))
    return _HINTED_TYPES.get(storage_type or "")


def _get_physical_type(arrow_type: pa.DataType) -> pa.DataType:
    return arrow_type.storage_type if isinstance(arrow_type, pa.BaseExtensionType) else arrow_type


def get_physical_schema(schema: pa.Schema) -> pa.Schema:
    return pa.schema(column.with_type(_get_physical_type(column.type)) for column in schema)


def cast_array(array: pa.Array | pa.ChunkedArray, arrow_type: pa.DataType) -> pa.Array | pa.ChunkedArray:
    """Cast `array` to `arrow_type`. Arrow casts to an extension type only from that type's storage type."""
    return array if array.type == arrow_type else array.cast(_get_physical_type(arrow_type)).cast(arrow_type)


def parse_column(text: pl.Series, arrow_type: pa.DataType) -> pl.Series:
    """Return the values of `text` in the polars type for `arrow_type`. The caller has checked that they fit."""
    if isinstance(arrow_type, pa.UuidType):
        return text.str.replace_all("-", "", literal=True).str.decode("hex")
    if is_binary(arrow_type):
        return text.str.decode("base64")
    if is_list(arrow_type):
        parse_int = float if pa.types.is_floating(arrow_type.value_type) else int
        cells = [None if cell is None else json.loads(cell, parse_int=parse_int) for cell in text]
        return from_arrow(pa.array(cells, arrow_type))
    if pa.types.is_timestamp(arrow_type):
        return _parse_timestamps(text, arrow_type)
    if pa.types.is_date(arrow_type):
        return text.str.to_date("%Y-%m-%d")
    if pa.types.is_time(arrow_type):
        return text.str.to_time("%H:%M:%S%.f")
    if pa.types.is_boolean(arrow_type):
        return text.is_in(["1", "True", "true", "TRUE"])
    return text.cast(from_arrow(pa.nulls(0, _get_physical_type(arrow_type))).dtype, strict=False)


def _parse_timestamps(text: pl.Series, arrow_type: pa.TimestampType) -> pl.Series:
    text = text.str.replace(" ", "T", literal=True)
    if not arrow_type.tz:
        return text.str.to_datetime("%Y-%m-%dT%H:%M:%S%.f", time_unit=arrow_type.unit)
    text = map_masked_cells(text, text.str.contains(r"[+-]..:..:..$").fill_null(False), _remove_offset_seconds)
    # Loads that an earlier version staged may have naive values for such a column, which it took as UTC.
    text = text.str.replace(r"(T[\d:.]+)Z?$", "${1}+00:00")
    return text.str.to_datetime("%Y-%m-%dT%H:%M:%S%.f%:z", time_unit=arrow_type.unit, time_zone="UTC")


def _remove_offset_seconds(text: str) -> str:
    """Return the instant `text` with an offset of whole minutes, as polars cannot parse seconds in an offset."""
    seconds = int(text[-9] + text[-2:])
    return (datetime.fromisoformat(text[:-3]) - timedelta(seconds=seconds)).isoformat()
