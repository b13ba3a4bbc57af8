"""The requirements of a whole column on an engine with one type per column, such as DuckDB or polars."""

import polars as pl

from streamdag.columnar.field import Field
from streamdag.columnar.statistics import ColumnStatistics
from streamdag.columnar.types.numeric import MAX_DECIMAL_PRECISION, get_max_or_zero, get_scales
from streamdag.errors import format_value


class ColumnProfile:
    def __init__(self, field: Field) -> None:
        self.field = field
        self.statistics = ColumnStatistics(field)
        self.max_cell_bytes = 0
        # Whether the text cannot be recovered from a typed value: mixed scales, an exponent, an offset, an object.
        self.has_lossy_text = not field.field_type.has_canonical_text and field.type != "string"
        self._scales: set[int] = set()

    @property
    def has_nanoseconds(self) -> bool:
        return self.statistics.nanosecond_value is not None

    @property
    def type_conflict(self) -> str | None:
        """The reason why no single native type can represent every value, or None if one can."""
        statistics = self.statistics
        field_type = self.field.type
        if field_type == "integer" and not statistics.fits_decimal:
            return f"has integers of more than {MAX_DECIMAL_PRECISION} digits"
        if field_type == "number" and not statistics.fits_decimal and not statistics.fits_float:
            return (
                f"has numbers that fit neither one decimal type of {MAX_DECIMAL_PRECISION} digits nor a float, "
                f"which would change {format_value(statistics.non_float_value)}"
            )
        if statistics.has_offset and statistics.naive_value:
            return f"has values with a UTC offset and values without one, such as {statistics.naive_value}"
        if field_type == "time" and statistics.has_offset and self.has_nanoseconds:
            return "has times with both a UTC offset and nanoseconds"
        return None

    def update(self, text: pl.Series) -> None:
        """Record the canonical `text` of one batch."""
        expanded_text = self.statistics.update(text)
        self.max_cell_bytes = max(self.max_cell_bytes, get_max_or_zero(text.str.len_bytes()))
        if self.field.type == "number" and not self.has_lossy_text:
            self._scales.update(get_scales(text.drop_nulls()).unique())
            # A decimal type has no negative zero.
            has_other_notation = expanded_text is not text or text.str.contains(r"^-[0.]+$").any()
            self.has_lossy_text = len(self._scales) > 1 or has_other_notation or not self.statistics.fits_decimal
        elif self.field.type in ("datetime", "time") and not self.has_lossy_text:
            self.has_lossy_text = self.statistics.has_offset or text.str.contains(".", literal=True).any()
