"""Staged text as the values to bind in SQLite, whose column affinity converts text to numbers without an error."""

import math
import re
from base64 import b64decode
from collections.abc import Callable
from decimal import Decimal
from functools import partial
from typing import Any

from streamdag.connectors.exactness import create_inexact_error
from streamdag.connectors.logical_types import ZONED_DATETIME
from streamdag.connectors.staged_rows import format_boolean
from streamdag.model.table_loads import TableLoad

# The declared type of a column of numbers that floats cannot hold. "TEXT" in the name gives it that affinity.
DECIMAL_TEXT = "DECIMAL_TEXT"
Converter = Callable[[str], Any]
_INTEGER_LIMIT = 2**63
_NUMERIC_LITERAL = re.compile(r"\s*[+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?\s*", re.ASCII)
_TEMPORAL = re.compile(r"(.*?\d\d:\d\d:\d\d)(?:\.(\d+))?(.*)")
_AFFINITIES = {"INT": "INTEGER", "CHAR|CLOB|TEXT": "TEXT", "BLOB|^$": "BLOB", "REAL|FLOA|DOUB": "REAL"}


def get_affinity(declared_type: str) -> str:
    matches = (affinity for pattern, affinity in _AFFINITIES.items() if re.search(pattern, declared_type.upper()))
    return next(matches, "NUMERIC")


def format_sqlite_temporal(text: str) -> str:
    """Format a datetime or a time as SQLAlchemy does, so that keys match those from dpp. Nanoseconds are retained."""
    match = _TEMPORAL.fullmatch(text)
    assert match, text
    seconds, fraction, offset = match.groups("")
    return f"{seconds.replace('T', ' ')}.{fraction.rstrip('0'):0<6}{'+00:00' if offset == 'Z' else offset}"


def create_converter(load: TableLoad, name: str, declared_type: str, column_type: str) -> Converter | None:
    """Return a function from a staged cell to the value to bind, or None if the text itself is stored exactly."""
    logical_type = load.columns[name]
    profile = load.get_profile(name)
    affinity = get_affinity(declared_type)
    if affinity == "TEXT":
        return format_boolean if logical_type == "boolean" else None
    if load.profiles is None:
        return None
    if profile.storage_type == "binary":
        return b64decode
    if logical_type == "text" and column_type in ("datetime", ZONED_DATETIME, "time") and profile.narrower_type:
        return format_sqlite_temporal
    if logical_type in ("text", "json") and column_type == "boolean" and profile.narrower_type == "boolean":
        return lambda cell: cell.lower() == "true"
    if logical_type in ("integer", "number") and affinity == "REAL" and not profile.non_float_value:
        return _parse_float
    if affinity == "BLOB":  # A column with no declared type stores what is bound.
        if logical_type in ("integer", "boolean"):
            return int
        return _parse_number if logical_type == "number" else None
    if logical_type == "integer" and affinity != "REAL":
        return None
    if logical_type in ("integer", "number", "text", "json"):
        return partial(_convert_exactly, name, declared_type, affinity, is_text=logical_type == "text")
    return None


def _parse_float(cell: str) -> float | str:
    """Parse `cell` as a float, but keep `NaN` as text, because SQLite would store it as NULL."""
    return cell if cell == "NaN" else float(cell)


def _parse_number(cell: str) -> float | str:
    """Return `cell` as a float, or unchanged if a float cannot represent it."""
    return float(cell) if Decimal(repr(float(cell))) == Decimal(cell) else cell


def _convert_exactly(name: str, declared_type: str, affinity: str, cell: str, *, is_text: bool) -> Any:
    if not _NUMERIC_LITERAL.fullmatch(cell):
        return float(cell) if not is_text and cell.endswith("Infinity") else cell
    number = Decimal(cell)
    is_integer = affinity != "REAL" and abs(number) < _INTEGER_LIMIT and number == number.to_integral_value()
    value = int(number) if is_integer else float(number)
    is_exact = cell in (repr(value), repr(value).removesuffix(".0")) if is_text else Decimal(repr(value)) == number
    if is_exact and math.isfinite(value):
        return value
    if is_text:
        advice = "SQLite would convert that text to a number. Declare the field a number, or make the column TEXT."
    else:
        advice = f"Round the values with `decimals` in set_types, or give the column the type {DECIMAL_TEXT}."
    raise create_inexact_error(name, declared_type, cell, advice)
