"""PostgreSQL's types for the storage hints, and the input syntax of the values that are staged in another form."""

import json
import re
from base64 import b64decode
from collections.abc import Callable
from decimal import Decimal
from functools import partial
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql

from streamdag.connectors.staged_rows import format_boolean, remove_zero_fraction
from streamdag.model.descriptor import to_json
from streamdag.model.storage_types import parse_array_type, parse_decimal_type

Converter = Callable[[str], str]
_COLUMN_TYPES: dict[str, Any] = {
    "int16": sa.SmallInteger(),
    "int32": sa.Integer(),
    "int64": sa.BigInteger(),
    "float32": sa.REAL(),
    "float64": sa.DOUBLE_PRECISION(),
    "decimal": sa.Numeric(),
    "boolean": sa.Boolean(),
    "text": sa.Text(),
    "varchar": sa.String(),
    "uuid": postgresql.UUID(),
    "binary": postgresql.BYTEA(),
    "date": sa.Date(),
    "time": sa.Time(),
    "timestamp": sa.DateTime(),
    "timestamptz": sa.DateTime(timezone=True),
    "interval": postgresql.INTERVAL(),
    "json": postgresql.JSONB(),
}


def get_hinted_type(storage_type: str) -> Any:
    if digits := parse_decimal_type(storage_type):
        return sa.Numeric(*digits)
    if item_type := parse_array_type(storage_type):
        return postgresql.ARRAY(_COLUMN_TYPES[item_type])
    return _COLUMN_TYPES[storage_type]


def get_base_type(column_type: Any) -> Any:
    """Return `column_type`, or the base type of a domain."""
    return get_base_type(column_type.data_type) if isinstance(column_type, postgresql.DOMAIN) else column_type


def create_converter(logical_type: str, storage_type: str | None, column_type: Any) -> Converter | None:
    """Return a function from a staged cell to the text for COPY, or None if they are the same."""
    column_type = get_base_type(column_type)
    if isinstance(column_type, sa.ARRAY) and logical_type == "json":
        item_type = get_base_type(column_type.item_type)
        if isinstance(item_type, sa.JSON):
            return partial(_format_array, _format_json_items)
        convert_item = create_converter("text", parse_array_type(storage_type), item_type) or str
        return partial(_format_array, partial(_format_items, convert_item))
    if logical_type == "boolean" and isinstance(column_type, sa.String):
        return format_boolean
    if logical_type == "number" and isinstance(column_type, sa.Integer):
        return remove_zero_fraction
    if isinstance(column_type, postgresql.BYTEA) and storage_type == "binary":
        return lambda cell: "\\x" + b64decode(cell).hex()
    if isinstance(column_type, postgresql.INTERVAL):
        return _format_interval
    if isinstance(column_type, postgresql.HSTORE) and logical_type == "json":
        return _format_hstore
    return None


def _format_interval(cell: str) -> str:
    """Move the sign of the ISO 8601 duration `cell` to each part, as PostgreSQL accepts none on the whole."""
    return re.sub(r"[\d.]+", r"-\g<0>", cell[1:]) if cell.startswith("-P") else cell


def _format_array(format_items: Callable[[list[Any]], str], cell: str) -> str:
    value = json.loads(cell, parse_float=Decimal, parse_constant=Decimal)
    return format_items(value) if isinstance(value, list) else cell  # the server rejects any other value


def _format_items(convert_item: Converter, items: list[Any]) -> str:
    def format_item(item: Any) -> str:
        if isinstance(item, list):
            return _format_items(convert_item, item)
        return _quote_item(None if item is None else convert_item(item if isinstance(item, str) else to_json(item)))

    return "{" + ",".join(map(format_item, items)) + "}"


def _format_json_items(items: list[Any]) -> str:
    return "{" + ",".join(_quote_item(None if item is None else to_json(item)) for item in items) + "}"


def _format_hstore(cell: str) -> str:
    mapping = json.loads(cell, parse_float=Decimal)
    if not isinstance(mapping, dict):
        return cell
    texts = {key: item if item is None or isinstance(item, str) else to_json(item) for key, item in mapping.items()}
    return ",".join(f"{_quote_item(key)}=>{_quote_item(item)}" for key, item in texts.items())


def _quote_item(item: str | None) -> str:
    return "NULL" if item is None else '"' + item.replace("\\", "\\\\").replace('"', '\\"') + '"'
