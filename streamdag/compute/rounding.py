"""Rounds numbers to a precision and a scale, as SQL's DECIMAL does."""

from collections.abc import Callable
from decimal import ROUND_HALF_UP, Context, Decimal

import polars as pl

from streamdag.columnar.batch import Batch
from streamdag.columnar.casting import to_canonical_text
from streamdag.columnar.column import Column
from streamdag.columnar.field import Field
from streamdag.columnar.types.base import map_masked_cells
from streamdag.columnar.types.numeric import MAX_DECIMAL_PRECISION
from streamdag.errors import SpecError


def create_decimal_rounder(field: Field, precision: int, scale: int) -> Callable[[Batch], Batch]:
    if field.type != "number" or not 0 <= scale <= precision <= MAX_DECIMAL_PRECISION or not precision:
        raise SpecError(
            f"For `decimals`, {field.name!r} must be a number, with a precision from 1 to {MAX_DECIMAL_PRECISION} "
            f"and a scale from 0 to the precision; got the type {field.type}, precision {precision} and scale {scale}.",
            code="invalid-parameter",
        )
    context = Context(prec=precision, rounding=ROUND_HALF_UP, traps=[])
    quantum = Decimal(1).scaleb(-scale)
    exact_pattern = rf"^-?(?:0|[0-9]{{0,{precision - scale}}})(?:\.[0-9]{{0,{scale}}})?$"

    def round_cell(cell: str) -> str | None:
        number = context.quantize(Decimal(cell), quantum)
        return format(context.plus(number), "f") if number.is_finite() else None  # `plus` turns -0.00 into 0.00

    def round_batch(batch: Batch) -> Batch:
        text = to_canonical_text(batch.get_cast_column(field.name), field)
        is_exact = text.str.contains(exact_pattern).fill_null(True)
        padded = text.cast(pl.Decimal(MAX_DECIMAL_PRECISION, scale), strict=False).cast(pl.String)
        result = map_masked_cells(padded.zip_with(is_exact, text), ~is_exact, round_cell)
        if (overflows := result.is_null() & text.is_not_null()).any():
            index = overflows.arg_true()[0]
            reason = f"{text[index]} does not fit a decimal with precision {precision} and scale {scale}."
            raise batch.create_cell_error(index, field.name, reason, code="value-out-of-range")
        return batch.replace_columns({field.name: Column(result, "number")})

    return round_batch
