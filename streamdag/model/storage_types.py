"""The field property that names the column type of a typed store, where the Table Schema type is too coarse.

It is a hint. A destination uses it for a new column only if every value fits, so a stale hint loses nothing.
"""

import re
from collections.abc import Mapping
from enum import Enum
from typing import Any

STORAGE_TYPE = "streamdag:storageType"
ARRAY_ITEM_TYPES = (
    *("int16", "int32", "int64", "float32", "float64", "decimal", "boolean", "text", "varchar", "uuid", "binary"),
    *("date", "time", "timestamp", "timestamptz", "interval", "json"),
)
_DECIMAL = re.compile(r"decimal\((\d\d?),(\d\d?)\)")
_ARRAY = re.compile(rf"array<({'|'.join(ARRAY_ITEM_TYPES)})>")
_PATTERNS_BY_FIELD_TYPE = {
    "string": "uuid",
    "number": f"float32|float64|{_DECIMAL.pattern}",
    "duration": "interval",
    "array": f"json|{_ARRAY.pattern}",
    "object": "json",
    "any": "json",
}


class JsonNull(Enum):
    """A JSON `null` as the whole value of a JSON column, where None is SQL's NULL."""

    JSON_NULL = "null"

    def __bool__(self) -> bool:
        return False

    def __str__(self) -> str:
        return "null"


JSON_NULL = JsonNull.JSON_NULL


def get_storage_type(field: Mapping[str, Any]) -> str | None:
    """Return the hint in the descriptor `field`, or None if it is absent, unknown or for another field type."""
    field_type = field.get("type", "string")
    if field_type == "string" and field.get("format") == "binary":
        return "binary"
    hint = field.get(STORAGE_TYPE)
    pattern = _PATTERNS_BY_FIELD_TYPE.get(field_type)
    return hint if pattern and isinstance(hint, str) and re.fullmatch(pattern, hint) else None


def format_decimal_type(precision: int, scale: int) -> str:
    return f"decimal({precision},{scale})"


def parse_decimal_type(storage_type: str | None) -> tuple[int, int] | None:
    """Return the precision and the scale, or None if `storage_type` is not a decimal."""
    match = _DECIMAL.fullmatch(storage_type or "")
    return (int(match[1]), int(match[2])) if match else None


def format_array_type(item_type: str) -> str:
    return f"array<{item_type}>"


def parse_array_type(storage_type: str | None) -> str | None:
    """Return the item type, or None if `storage_type` is not an array."""
    match = _ARRAY.fullmatch(storage_type or "")
    return match[1] if match else None


def remove_json_hint(field: Mapping[str, Any]) -> dict[str, Any]:
    """Return `field` for a column that was converted to text, in which "1" and 1 are indistinguishable."""
    is_json_value = field.get("type") == "any"
    return {key: value for key, value in field.items() if not (is_json_value and key == STORAGE_TYPE)}
