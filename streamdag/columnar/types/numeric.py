"""The types integer, number and year."""

import re
from collections.abc import Callable
from decimal import Decimal
from typing import Any

import polars as pl

from streamdag.columnar.types.base import (
    FieldDefinition,
    FieldType,
    Parser,
    UnrepresentableCellError,
    create_null_series,
    map_masked_cells,
    require_string,
)
from streamdag.errors import DataError, format_value
from streamdag.model.descriptor import INFERRED

MAX_DECIMAL_PRECISION = 38
FLOAT64_DIGITS = 15  # a 64-bit float represents every number with this many digits
# polars keeps the operands' scale in a product (1.5 * 2.5 = 3.8), so expressions use this larger scale.
WORKING_SCALE = 18
_MAX_INTEGER_DIGITS = 4000  # below Python's limit on conversions between int and str
_MINUS_SIGNS = str.maketrans(dict.fromkeys("\u2010\u2011\u2012\u2013\u2212\ufe63\uff0d", "-"))
_SIGN_BEFORE_CURRENCY = re.compile(r"^-(?:[A-Z]{0,2}\$|[€£¥₹₩₽₪₺]) ?")
# (7), $(7.00) and 7-. Stripping the text around the digits would drop the sign.
_ACCOUNTING_NEGATIVE = re.compile(r"^[^\d(]*\([^\d()-]*\d[^()]*\)\D*$|\d\s?-(?!-)\W*$")


class _NumericType(FieldType):
    has_canonical_text = True

    def canonicalize(self, text: pl.Series, field: FieldDefinition) -> pl.Series:
        group_char, decimal_char = _get_separators(field)
        if group_char:
            ungrouped = text.str.replace_all(group_char, "", literal=True)
            pattern = _get_grouping_pattern(field)
            text = ungrouped.zip_with(text.str.contains(pattern), create_null_series(text)) if pattern else ungrouped
        if decimal_char != ".":
            text = text.str.replace_all(".", "?", literal=True).str.replace_all(decimal_char, ".", literal=True)
        return text

    def to_approximate_order(self, text: pl.Series) -> pl.Series:
        return text.cast(pl.Float64, strict=False).fill_nan(None)

    def get_cast_hint(self, field: FieldDefinition, cell: Any) -> str:
        if not isinstance(cell, str) or not re.search(r"\d", cell):
            return ""
        if _ACCOUNTING_NEGATIVE.search(cell) or cell.translate(_MINUS_SIGNS) != cell:
            return "If it is negative, rewrite it with a leading - in a find_replace step."
        if re.fullmatch(r"-?\d+\.\d+", cell) and self.name == "integer":
            return "Use the type number for fractions."
        if re.fullmatch(r"[-+\d.,' \xa0]+", cell):
            return f"Set the field's {'decimalChar and groupChar' if self.name == 'number' else 'groupChar'}."
        return "To ignore text around the digits, set bareNumber: false."


def _get_separators(field: FieldDefinition) -> tuple[str, str]:
    return field.descriptor.get("groupChar", ""), field.descriptor.get("decimalChar") or "."


def _get_grouping_pattern(field: FieldDefinition) -> str | None:
    """Return the pattern that cells must match if the `groupChar` of `field` was inferred, and otherwise None.

    An inferred `groupChar` applies only to groups of three digits, as a later step may write 1.5 in the field.
    """
    if not (group_char := field.descriptor.get(INFERRED, {}).get("groupChar")):
        return None
    return rf"^(?:[^{group_char}]*|-?[0-9]{{1,3}}(?:[{group_char}][0-9]{{3}})+(?:[^0-9{group_char}][0-9]+)?)$"


def _create_normalizer(field: FieldDefinition) -> Callable[[str], str]:
    """Return a function that converts a number's text from the format of `field` to Python's syntax."""
    group_char, decimal_char = _get_separators(field)
    is_bare = field.descriptor.get("bareNumber", True)
    # The point in '$.50' belongs to the number; the one in 'Rs.50' does not.
    number_start = re.compile(rf"[-\d]|(?<![^\W\d]){re.escape(decimal_char)}\d")
    up_to_last_digit = re.compile(r".*\d", re.DOTALL)
    grouping_pattern = _get_grouping_pattern(field)

    def normalize(text: str) -> str:
        text = text.strip()
        if not is_bare:
            text = text.translate(_MINUS_SIGNS)
            if _ACCOUNTING_NEGATIVE.search(text):
                raise ValueError(text)
            text = _SIGN_BEFORE_CURRENCY.sub("-", text)
            start_match = number_start.search(text)
            number_match = start_match and up_to_last_digit.match(text, start_match.start())
            text = number_match[0] if number_match else ""
        if grouping_pattern and not re.match(grouping_pattern, text):
            raise ValueError(text)
        text = text.replace(group_char, "")
        if decimal_char != "." and "." in text:
            raise ValueError(text)
        return text.replace(decimal_char, ".")

    return normalize


def _to_decimal(cell: Any) -> Decimal:
    if isinstance(cell, bool) or not isinstance(cell, int | float | Decimal):
        raise ValueError(cell)
    return Decimal(repr(float(cell))) if isinstance(cell, float) else Decimal(cell)


class IntegerType(_NumericType):
    name = "integer"
    canonical_pattern = r"0|-?[1-9][0-9]*"

    def create_parser(self, field: FieldDefinition) -> Parser:
        normalize = _create_normalizer(field)

        def parse(cell: Any) -> int:
            if isinstance(cell, str):
                return int(normalize(cell))
            number = _to_decimal(cell)
            if number != number.to_integral_value() or number.adjusted() > _MAX_INTEGER_DIGITS:
                raise ValueError(cell)
            return int(cell)

        return parse

    def deserialize(self, text: str) -> int:
        return int(text) if len(text) < _MAX_INTEGER_DIGITS else int(Decimal(text))

    def is_all_canonical(self, text: pl.Series, field: FieldDefinition) -> bool:
        return are_plain_integers(text) or super().is_all_canonical(text, field)

    def to_series(self, text: pl.Series) -> pl.Series:
        for dtype in (pl.Int64, pl.Int128):
            values = text.cast(dtype, strict=False)
            if values.null_count() == text.null_count():
                return values
        raise DataError("An integer exceeds the 38 digits that polars supports. Use map_rows.", code="inexact-value")


class NumberType(_NumericType):
    name = "number"
    canonical_pattern = r"-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?"

    def create_parser(self, field: FieldDefinition) -> Parser:
        normalize = _create_normalizer(field)

        def parse(cell: Any) -> Decimal:
            number = Decimal(normalize(cell)) if isinstance(cell, str) else _to_decimal(cell)
            if number.is_snan():
                raise ValueError(cell)
            return number

        return parse

    def deserialize(self, text: str) -> Decimal:
        return Decimal(text)

    def to_series(self, text: pl.Series) -> pl.Series:
        expanded = expand_exponents(text)
        scale = max(WORKING_SCALE, get_max_or_zero(get_scales(expanded)))
        if scale <= MAX_DECIMAL_PRECISION:
            values = expanded.cast(pl.Decimal(MAX_DECIMAL_PRECISION, scale), strict=False)
            if values.null_count() == text.null_count() and are_plain_decimals(expanded):
                return values
        return text.cast(pl.Float64)  # for NaN, infinities, and more digits than a polars decimal supports

    def to_exact_series(self, text: pl.Series) -> pl.Series:
        values = self.to_series(text)
        if values.dtype != pl.Float64:
            return values
        expanded = expand_exponents(text)
        scale = MAX_DECIMAL_PRECISION - get_max_or_zero(expanded.str.extract(r"^-?0*([0-9]*)").str.len_bytes())
        if are_plain_decimals(expanded) and scale >= get_max_or_zero(get_scales(expanded)):
            return expanded.cast(pl.Decimal(MAX_DECIMAL_PRECISION, scale))
        for index, cell in enumerate(text):
            if cell is not None and cell != "NaN" and Decimal(repr(float(cell))) != Decimal(cell):
                raise UnrepresentableCellError(
                    index,
                    f"a float would change {format_value(Decimal(cell))}, and the column's values do not fit one "
                    f"decimal of {MAX_DECIMAL_PRECISION} digits. Round the field with `decimals` in set_types, "
                    "or use map_rows.",
                )
        return values

    def to_key_text(self, text: pl.Series) -> pl.Series:
        expanded = expand_exponents(text)
        return strip_trailing_zeros(expanded).replace("-0", "0")


def fits_int64(text: pl.Series) -> bool:
    return text.cast(pl.Int64, strict=False).null_count() == text.null_count()


def are_plain_integers(text: pl.Series) -> bool:
    """Return whether every cell is a canonical, non-negative 64-bit integer. This is faster than a pattern."""
    is_positive = text >= "1"  # excludes a sign and a leading zero
    is_unsigned = is_positive.all() or (is_positive | (text == "0")).all()
    return is_unsigned and fits_int64(text)


def are_plain_decimals(text: pl.Series) -> bool:
    """Return whether the canonical numbers in `text` have no exponent, NaN or infinity."""
    joined_text = text.str.join().item()  # one search is faster than one for each cell
    return not any(letter in joined_text for letter in "ENI")


def expand_exponents(text: pl.Series) -> pl.Series:
    if are_plain_decimals(text):
        return text
    return map_masked_cells(text, text.str.contains("E", literal=True), _expand_exponent)


def _expand_exponent(text: str) -> str:
    number = Decimal(text)
    return format(number, "f") if abs(number.adjusted()) < _MAX_INTEGER_DIGITS else text


def get_scales(text: pl.Series) -> pl.Series:
    """Return the number of digits after the decimal point in each cell of `text`."""
    return (text.str.len_bytes() - text.str.find(".", literal=True) - 1).fill_null(0).cast(pl.Int64)


def get_max_or_zero(numbers: pl.Series) -> int:
    return int(numbers.max() or 0)  # type: ignore[arg-type]


def strip_trailing_zeros(text: pl.Series) -> pl.Series:
    has_fraction = text.str.contains(r"\.[0-9]*$").fill_null(False)
    return text.str.strip_chars_end("0").str.strip_suffix(".").zip_with(has_fraction, text)


class YearType(_NumericType):
    name = "year"
    canonical_pattern = r"[0-9]{4}"

    def create_parser(self, field: FieldDefinition) -> Parser:
        def parse(cell: Any) -> int:
            if type(cell) is not int and len(require_string(cell)) != 4:
                raise ValueError(cell)
            if not 0 <= int(cell) <= 9999:
                raise ValueError(cell)
            return int(cell)

        return parse

    def serialize(self, value: int, field: FieldDefinition) -> str:
        return f"{value:04d}"

    def deserialize(self, text: str) -> int:
        return int(text)

    def canonicalize(self, text: pl.Series, field: FieldDefinition) -> pl.Series:
        return text

    def to_series(self, text: pl.Series) -> pl.Series:
        return text.cast(pl.Int64)

    def to_key_text(self, text: pl.Series) -> pl.Series:
        return self.to_series(text).cast(pl.String)

    def get_cast_hint(self, field: FieldDefinition, cell: Any) -> str:
        return "A year must have four digits."
