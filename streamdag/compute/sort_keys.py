"""Exact sort keys. Each value becomes a float, and a string that orders the values whose floats are equal."""

import decimal
import math
from decimal import Decimal
from typing import Any

import polars as pl

from streamdag.columnar.batch import Batch
from streamdag.columnar.casting import nullify_missing_values, to_equality_keys
from streamdag.columnar.column import Column
from streamdag.columnar.field import TEXT_TYPES, Field
from streamdag.columnar.types.base import map_masked_cells
from streamdag.columnar.types.numeric import FLOAT64_DIGITS

_EXACT_CONTEXT = decimal.Context(prec=10_000, traps=[])
_NO_REMAINDER = "1"
_COMPLEMENT = str.maketrans("0123456789", "9876543210")


def get_sortable_column(batch: Batch, name: str) -> Column:
    """Return the column `name` as the input of `build_sort_keys`.

    A step may have stored any value in a field of `TEXT_TYPES`, so those are not cast. Numbers sort before text.
    """
    field = batch.get_field(name)
    if field.type in TEXT_TYPES:
        return nullify_missing_values(batch.get_column(name), field)
    return batch.get_cast_column(name)


def build_sort_keys(column: Column, field: Field) -> list[pl.Series]:
    """Return a primary and a secondary key that sort as the values of `column` do. Both are null for a null."""
    if column.is_text:
        return [_repeat_where_present(math.nan, column.data), column.data]
    if column.data.dtype.is_numeric() or column.encoding in ("integer", "number", "year"):
        return _build_number_keys(column.data.cast(pl.String))
    if column.encoding == "date":
        return [
            column.data.str.replace_all("-", "", literal=True).cast(pl.Float64),
            _repeat_where_present("", column.data),
        ]
    if column.encoding == "datetime":
        fraction = column.data.str.extract(r"(\.[0-9]*[1-9])").fill_null(_repeat_where_present("", column.data))
        return [(column.to_polars().dt.epoch("us") // 10**6).cast(pl.Float64), fraction]
    if field.type not in (*TEXT_TYPES, "duration", "time"):
        return build_sort_keys(Column(to_equality_keys(column, field)), field)
    values = column.to_python()
    primary, secondary = _build_number_keys(pl.Series(values=list(map(_to_number_text, values)), dtype=pl.String))
    text = pl.Series(values=[None if value is None else str(value) for value in values], dtype=pl.String)
    return [primary.fill_null(_repeat_where_present(math.nan, text)), secondary.fill_null(text)]


def _repeat_where_present(value: float | str, series: pl.Series) -> pl.Series:
    return pl.select(pl.when(pl.lit(series).is_not_null()).then(pl.lit(value))).to_series()


def _to_number_text(value: Any) -> str | None:
    """Return a number, a boolean, a duration or a time as the text of a number. Return None for any other `value`."""
    if hasattr(value, "total_seconds"):
        months = float(12 * getattr(value, "years", 0) + getattr(value, "months", 0))
        return str(value.total_seconds() + months * 30.4375 * 86400)
    if hasattr(value, "hour") and not hasattr(value, "day"):
        offset = value.utcoffset().total_seconds() if value.tzinfo else 0
        return f"{value.hour * 3600 + value.minute * 60 + value.second + value.microsecond / 1e6 - offset:.6f}"
    if isinstance(value, bool):
        return str(int(value))
    return str(value) if isinstance(value, int | float | Decimal) else None


def _build_number_keys(text: pl.Series) -> list[pl.Series]:
    exceeds_float = ((text.str.len_bytes() > FLOAT64_DIGITS) | text.str.contains("E", literal=True)).fill_null(False)
    secondary = text.zip_with(exceeds_float, _repeat_where_present(_NO_REMAINDER, text))
    secondary = map_masked_cells(secondary, exceeds_float, _encode_remainder)
    return [text.cast(pl.Float64) + 0.0, secondary]  # adding 0.0 turns -0.0 into 0.0


def _encode_remainder(text: str) -> str:
    """Return the difference between the number `text` and its float, as a string that sorts numerically."""
    number = Decimal(text)
    remainder = _EXACT_CONTEXT.subtract(number, Decimal(repr(float(text)))) if math.isfinite(float(text)) else number
    if remainder.is_infinite():
        return "3" if remainder > 0 else ""
    if not remainder or remainder.is_nan():
        return _NO_REMAINDER
    digits = f"{remainder.adjusted() + 10**19:020d}{''.join(map(str, remainder.as_tuple().digits)).rstrip('0')}"
    return f"2{digits}" if remainder > 0 else f"0{digits.translate(_COMPLEMENT)}~"
