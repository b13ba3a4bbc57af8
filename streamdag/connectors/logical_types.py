"""Logical types: the column types that every table destination distinguishes.

They are the keys of `FIELD_TYPES`, `json`, and `other` for a column type that streamdag does not interpret.
"""

from collections.abc import Mapping

ZONED_DATETIME = "datetime with offset"
FIELD_TYPES = {
    **{name: name for name in ("integer", "number", "boolean", "date", "datetime", "time")},
    ZONED_DATETIME: "datetime",
    "text": "string",
}
_EQUIVALENT_TYPES = {"year": "integer", "array": "json", "object": "json", "geojson": "json"}
_WIDENINGS = (("integer", "number"), ("datetime", ZONED_DATETIME))


def get_field_logical_type(field_type: str, *, has_offset: bool) -> str:
    if has_offset:
        return ZONED_DATETIME if field_type == "datetime" else "text"
    return field_type if field_type in FIELD_TYPES else _EQUIVALENT_TYPES.get(field_type, "text")


def get_field_types(logical_types: Mapping[str, str]) -> dict[str, str]:
    """Return the Table Schema type of each column in `logical_types`."""
    return {name: FIELD_TYPES.get(logical_type, "string") for name, logical_type in logical_types.items()}


def can_store(column_type: str, value_type: str) -> bool:
    """Return whether a column of `column_type` accepts `value_type`. Precision is validated against the values."""
    return column_type in (value_type, "text", "other") or (value_type, column_type) in _WIDENINGS


def can_store_narrowed(column_type: str, narrower_type: str | None) -> bool:
    """Return whether a column of `column_type` accepts text or numbers whose values all have `narrower_type`."""
    return column_type == narrower_type or (column_type, narrower_type) == ("number", "integer")
