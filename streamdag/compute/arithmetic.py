"""Exact arithmetic across columns or within groups. Results have the digits that Python's Decimal gives."""

import decimal
import math
import operator
from collections.abc import Callable, Sequence
from decimal import Decimal
from functools import reduce
from typing import Any

import polars as pl

from streamdag.columnar.column import Column
from streamdag.columnar.types.numeric import MAX_DECIMAL_PRECISION, are_plain_decimals, get_max_or_zero, get_scales

_EXACT_CONTEXT = decimal.Context(prec=4000, traps=[])
_DIVISION_CONTEXT = decimal.Context(prec=28, traps=[])
# Results that Decimal formats differently from polars: with an exponent, or as a negative zero.
_NEAR_ZERO_PATTERN = r"^-?0\.000000"


def sum_columns(columns: Sequence[Column]) -> Column:
    """Return each row's sum of the non-null values in `columns`."""
    texts = [_fill_nulls(column.data, "0") for column in columns]
    result = _combine_vectorized(texts, operator.add, _get_elementwise_max)
    return _compute_null_rows(result, columns, lambda values: sum(values, Decimal(0)))


def multiply_columns(columns: Sequence[Column]) -> Column:
    """Return each row's product of the non-null values in `columns`, or null if there are none."""
    texts = [_fill_nulls(column.data, "1") for column in columns]
    result = _combine_vectorized(texts, operator.mul, operator.add)
    if result is not None:
        needs_python = reduce(operator.and_, (column.data.is_null() for column in columns))
        has_negative = reduce(operator.or_, (text < "0" for text in texts))
        if has_negative.any() and _get_result_type(columns) == "number":
            needs_python |= has_negative & ~result.str.contains("[1-9]")
        result = result.set(needs_python, None) if needs_python.any() else result
    return _compute_null_rows(result, columns, lambda values: math.prod(values) if values else None)


def average_columns(columns: Sequence[Column]) -> Column:
    counts = reduce(operator.add, (column.data.is_not_null().cast(pl.Int64) for column in columns))
    return divide_sums(sum_columns(columns), Column(counts))


def divide_sums(sums: Column, counts: Column) -> Column:
    pairs = zip(sums.data.to_list(), counts.data.to_list(), strict=True)
    means = [
        None if not count else text if count == 1 else str(_DIVISION_CONTEXT.divide(Decimal(text), count))
        for text, count in pairs
    ]
    return Column(pl.Series(values=means, dtype=pl.String), "number")


def sum_groups(column: Column, groups: pl.Series) -> Column:
    """Return each group's sum, in order of first appearance. It is null for a group with no values."""
    text = column.data
    frame = pl.DataFrame({"group": groups, "text": text, "scale": get_scales(text)})
    by_group = frame.group_by("group", maintain_order=True)
    scale = get_max_or_zero(frame["scale"])
    if _fits_decimal([text], get_max_or_zero(text.str.len_bytes()) + scale + len(str(len(text)))):
        decimals = pl.col("text").cast(pl.Decimal(MAX_DECIMAL_PRECISION, scale))
        sums = by_group.agg(pl.when(decimals.count() > 0).then(decimals.sum()), pl.col("scale").max())
        return Column(_format_with_row_scales(sums["text"], sums["scale"], scale), column.encoding)
    with decimal.localcontext(_EXACT_CONTEXT):
        texts_by_group = by_group.agg(pl.col("text").drop_nulls())["text"].to_list()
        cells = [str(reduce(operator.add, map(Decimal, texts))) if texts else None for texts in texts_by_group]
    return Column(pl.Series(values=cells, dtype=pl.String), column.encoding)


def find_extreme_indexes(columns: Sequence[Column], precedes: Callable[[Any, Any], Any]) -> pl.Series:
    """Return for each row the index of the column whose value `precedes` the others. All `columns` have one type."""
    best = columns[0]
    indexes = pl.zeros(len(best), pl.Int64, eager=True)
    for index, other in enumerate(columns[1:], 1):
        best_values, other_values = _to_comparable(best, other)
        if isinstance(best_values, pl.Series):
            is_better = precedes(other_values, best_values)
        else:
            pairs = zip(other_values, best_values, strict=True)
            with decimal.localcontext(_EXACT_CONTEXT):
                is_better = pl.Series(values=[None not in pair and precedes(*pair) for pair in pairs], dtype=pl.Boolean)
        is_better = is_better.fill_null(False) | best.is_null()
        best = Column(other.data.zip_with(is_better, best.data), best.encoding)
        indexes = indexes.set(is_better, index)
    return indexes


def _to_comparable(*columns: Column) -> list[Any]:
    if columns[0].is_text or columns[0].encoding in ("date", "year", "boolean"):
        return [column.data for column in columns]  # their text sorts in the order of their values
    if columns[0].encoding in ("integer", "number"):
        texts = [column.data for column in columns]
        scale = max(get_max_or_zero(get_scales(text)) for text in texts)
        if _fits_decimal(texts, max(get_max_or_zero(text.str.len_bytes()) for text in texts) + scale):
            return [text.cast(pl.Decimal(MAX_DECIMAL_PRECISION, scale)) for text in texts]
    return [column.to_python() for column in columns]


def _combine_vectorized(texts: list[pl.Series], combine: Any, combine_scales: Any) -> pl.Series | None:
    """Compute the result in polars, with null in the rows that need Python. Return None if the numbers are too long."""
    row_scales = reduce(combine_scales, map(get_scales, texts))
    scale = get_max_or_zero(row_scales)
    lengths = [get_max_or_zero(text.str.len_bytes()) for text in texts]
    integer_digits = sum(lengths) if combine is operator.mul else max(lengths) + len(texts)
    if not _fits_decimal(texts, integer_digits + scale):
        return None
    result: pl.Series = reduce(combine, (text.cast(pl.Decimal(MAX_DECIMAL_PRECISION, scale)) for text in texts))
    result = _format_with_row_scales(result, row_scales, scale)
    return result.set(result.str.contains(_NEAR_ZERO_PATTERN), None) if scale > 6 else result


def _format_with_row_scales(decimals: pl.Series, row_scales: pl.Series, scale: int) -> pl.Series:
    """Format `decimals`, which all have `scale`, with each row's text truncated to its scale in `row_scales`."""
    text = decimals.cast(pl.String)
    if row_scales.min() == scale:
        return text
    excess_length = scale - row_scales + (row_scales == 0).cast(pl.Int64)  # a scale of 0 also drops the point
    return pl.select(pl.lit(text).str.head(pl.lit(text.str.len_bytes() - excess_length))).to_series()


def _fits_decimal(texts: list[pl.Series], digit_count: int) -> bool:
    return digit_count <= MAX_DECIMAL_PRECISION and all(map(are_plain_decimals, texts))


def _compute_null_rows(
    result: pl.Series | None, columns: Sequence[Column], compute: Callable[[list[Decimal]], Any]
) -> Column:
    """Return `result` as a column, with its null rows computed in Python by `compute`."""
    if result is None:
        result = columns[0].data.clear(len(columns[0]))
    indexes = result.is_null().arg_true()
    if not indexes.is_empty():
        rows = zip(*(column.data.gather(indexes).to_list() for column in columns), strict=True)
        with decimal.localcontext(_EXACT_CONTEXT):
            values = [compute([Decimal(cell) for cell in row if cell is not None]) for row in rows]
        if _get_result_type(columns) == "integer":
            values = [0 if value == 0 else value for value in values]  # an integer has no negative zero
        cells = [None if value is None else str(value) for value in values]
        result = result.clone().scatter(indexes, pl.Series(values=cells, dtype=pl.String))
    return Column(result, _get_result_type(columns))


def _fill_nulls(text: pl.Series, fill_value: str) -> pl.Series:
    return text.fill_null(fill_value) if text.has_nulls() else text


def _get_result_type(columns: Sequence[Column]) -> str:
    return "integer" if all(column.encoding == "integer" for column in columns) else "number"


def _get_elementwise_max(left: pl.Series, right: pl.Series) -> pl.Series:
    return left.zip_with(left >= right, right)
