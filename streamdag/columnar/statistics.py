"""The precision, scale and other properties that a typed store's column needs for a field's values."""

import polars as pl

from streamdag.columnar.field import Field
from streamdag.columnar.storage_checks import find_non_floats, fits_storage_type
from streamdag.columnar.types.numeric import (
    MAX_DECIMAL_PRECISION,
    are_plain_decimals,
    expand_exponents,
    fits_int64,
    get_max_or_zero,
    get_scales,
)
from streamdag.model.storage_types import get_storage_type

OFFSET_PATTERN = r"(?:Z|[+-]..:..(?::..)?)$"
NANOSECOND_PATTERN = r"\.\d{6}\d*[1-9]"
_INT64_DIGITS = 18
# An offset on the first or the last day that may put the instant outside the years 1 to 9999 in UTC.
_CALENDAR_EDGE_PATTERN = r"^(?:0001-01-01T.*\+|9999-12-31T.*-).*[1-9]"


class ColumnStatistics:
    def __init__(self, field: Field) -> None:
        self.field = field
        self.scale = self.integer_digits = 0
        self.fits_64_bits = self._is_finite = self.is_empty = True
        self.has_offset = self.has_nested_arrays = self.exceeds_utc_calendar = False
        # The field's storage type hint, or None once a value does not fit it.
        self.storage_type = get_storage_type(field.descriptor)
        # The first value in each category that some column types would change.
        self.naive_value: str | None = None
        self.nanosecond_value: str | None = None
        self.non_float_value: str | None = None

    @property
    def fits_float(self) -> bool:
        return self.non_float_value is None

    @property
    def fits_decimal(self) -> bool:
        return self._is_finite and self.integer_digits + self.scale <= MAX_DECIMAL_PRECISION

    @property
    def precision(self) -> int:
        return _INT64_DIGITS if self.integer_digits + self.scale <= _INT64_DIGITS else MAX_DECIMAL_PRECISION

    def update(self, text: pl.Series) -> pl.Series:
        """Record one batch of canonical `text`, and return it with exponents expanded."""
        self.is_empty &= text.null_count() == len(text)
        if self.field.type in ("integer", "number") and self.fits_float:
            self.non_float_value = _get_first_cell(find_non_floats(text))
        if self.field.type in ("datetime", "time"):
            self._update_temporal(text)
        elif self.field.type == "integer":
            digit_count = get_max_or_zero(text.str.len_bytes())
            self.integer_digits = max(self.integer_digits, digit_count)
            if digit_count > _INT64_DIGITS:
                self.fits_64_bits &= fits_int64(text)
        elif self.field.type == "number":
            text = expand_exponents(text)
            scales = get_scales(text)
            self.scale = max(self.scale, get_max_or_zero(scales))
            digit_count = get_max_or_zero(text.str.len_bytes() - scales - (scales > 0))
            self.integer_digits = max(self.integer_digits, digit_count)
            self._is_finite &= are_plain_decimals(text)
        elif self.field.type == "array":
            self.has_nested_arrays |= text.str.starts_with("[[").any()
        if self.storage_type and not fits_storage_type(text, self.storage_type):
            self.storage_type = None
        return text

    def _update_temporal(self, text: pl.Series) -> None:
        has_offset = text.str.contains(OFFSET_PATTERN)
        self.has_offset |= has_offset.any()
        self.exceeds_utc_calendar |= self.has_offset and text.str.contains(_CALENDAR_EDGE_PATTERN).any()
        self.naive_value = self.naive_value or _get_first_cell(text.filter(~has_offset))
        self.nanosecond_value = self.nanosecond_value or _get_first_cell(
            text.filter(text.str.contains(NANOSECOND_PATTERN))
        )


def _get_first_cell(text: pl.Series) -> str | None:
    return text[0] if len(text) else None
