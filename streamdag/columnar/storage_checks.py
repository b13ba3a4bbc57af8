"""Checks whether a column's canonical text fits a storage type without loss."""

import json
import re
from decimal import Decimal
from typing import Any

import polars as pl

from streamdag.columnar.types.base import match_cells
from streamdag.columnar.types.numeric import FLOAT64_DIGITS, strip_trailing_zeros
from streamdag.model.storage_types import parse_array_type, parse_decimal_type

_DATE = r"\d{4}-\d\d-\d\d"
_TIME = r"\d\d:\d\d:\d\d(?:\.\d{1,6})?"
TEXT_PATTERNS = {
    "uuid": r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}",
    # The last digit before the padding has no spare bits, so the text and the bytes determine each other.
    "binary": r"(?:[A-Za-z0-9+/]{4})*(?:[A-Za-z0-9+/][AQgw]==|[A-Za-z0-9+/]{2}[AEIMQUYcgkosw048]=)?",
    "date": _DATE,
    "time": _TIME,
    "timestamp": f"{_DATE}T{_TIME}",
    "timestamptz": rf"{_DATE}T{_TIME}(?:Z|[+-]\d\d:\d\d)",
    "interval": r"-?P(?:\d+Y)?(?:\d+M)?(?:\d+D)?(?:T(?:\d+H)?(?:\d+M)?(?:\d+(?:\.\d{1,6})?S)?)?",
}
_INTEGER_BITS = {"int16": 16, "int32": 32, "int64": 64}
_MAX_ARRAY_DIMENSIONS = 6  # PostgreSQL's limit


def fits_storage_type(text: pl.Series, storage_type: str) -> bool:
    if storage_type in TEXT_PATTERNS:
        return matches_pattern(text, TEXT_PATTERNS[storage_type])
    if storage_type == "float64":
        return find_non_floats(text).is_empty()
    if storage_type == "float32":
        return find_non_float32s(text).is_empty()
    if digits := parse_decimal_type(storage_type):
        precision, scale = digits
        return matches_pattern(text, rf"-?(?:0|[0-9]{{0,{precision - scale}}})(?:\.[0-9]{{0,{scale}}}0*)?")
    if item_type := parse_array_type(storage_type):
        return _fits_array_type(text, item_type)
    return True


def matches_pattern(text: pl.Series, pattern: str) -> bool:
    """Return whether every non-null cell of `text` matches `pattern` in full."""
    first_index = text.is_not_null().arg_max()
    first_cell = None if first_index is None else text[first_index]
    # Most columns fail at their first cell, which costs less to test than compiling the pattern in polars.
    if first_cell is not None and not re.fullmatch(pattern, first_cell):
        return False
    return match_cells(text, pattern).all()


def find_non_floats(text: pl.Series) -> pl.Series:
    """Return the numbers in `text` that differ from the shortest decimal form of their nearest 64-bit float."""
    candidates = text.filter((text.str.len_bytes() > FLOAT64_DIGITS) | text.str.contains("E", literal=True))
    return _find_changed(candidates, candidates.cast(pl.Float64))


def find_non_float32s(text: pl.Series) -> pl.Series:
    """Return the numbers that are neither the shortest form of a 32-bit float nor such a float widened to 64 bits."""
    changed = _find_changed(text.drop_nulls(), text.drop_nulls().cast(pl.Float32))
    return _find_changed(changed, changed.cast(pl.Float32).cast(pl.Float64))


def _find_changed(text: pl.Series, floats: pl.Series) -> pl.Series:
    if text.is_empty():
        return text
    float_text = floats.cast(pl.String)
    differs = strip_trailing_zeros(text) != strip_trailing_zeros(float_text)
    # Only an exponent or a non-finite value makes equal numbers differ as text.
    is_plain = ~(text + float_text).str.contains("[A-Za-z]")
    indexes = (differs & ~is_plain).arg_true()
    pairs = zip(text.gather(indexes), float_text.gather(indexes), strict=True)
    is_changed = [Decimal(original) != Decimal(converted) and converted != "NaN" for original, converted in pairs]
    return text.filter(differs.scatter(indexes, is_changed) if is_changed else differs)


def _fits_array_type(text: pl.Series, item_type: str) -> bool:
    if item_type == "json":
        return True
    items: list[Any] = []
    for cell in text.drop_nulls():
        flattened = _flatten_array(json.loads(cell, parse_float=Decimal, parse_constant=Decimal))
        if flattened is None:
            return False
        items += [item for item in flattened if item is not None]
    python_types = set(map(type, items))
    if item_type == "boolean":
        return python_types <= {bool}
    if item_type in _INTEGER_BITS:
        limit = 2 ** (_INTEGER_BITS[item_type] - 1)
        return python_types <= {int} and all(-limit <= item < limit for item in items)
    expected_types = {int, Decimal} if item_type in ("decimal", "float32", "float64") else {str}
    if not python_types <= expected_types:
        return False
    return fits_storage_type(pl.Series(values=list(map(str, items)), dtype=pl.String), item_type)


def _flatten_array(array: list[Any]) -> list[Any] | None:
    """Return the items of a rectangular `array`, or None if its dimensions are ragged, empty or too many."""
    for _ in range(_MAX_ARRAY_DIMENSIONS):
        lengths = {len(item) if isinstance(item, list) else None for item in array}
        if lengths <= {None}:
            return array
        if len(lengths) > 1 or lengths == {0}:
            return None
        array = [item for row in array for item in row]
    return None
