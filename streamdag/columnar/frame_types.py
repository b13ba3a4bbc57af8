"""Resolves one polars type for each column of a table whose batches are converted separately."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import NoReturn

import polars as pl

from streamdag.columnar.batch import Batch
from streamdag.columnar.column_profile import ColumnProfile
from streamdag.columnar.field import Field
from streamdag.columnar.types.numeric import MAX_DECIMAL_PRECISION, WORKING_SCALE
from streamdag.columnar.types.temporal import END_NANOSECOND_YEAR, MIN_NANOSECOND_YEAR, find_outside_nanosecond_range
from streamdag.errors import DataError

# The field types whose polars type depends on the values.
VARIABLE_TYPES = ("integer", "number", "datetime", "time")


class _TypeConflictError(DataError):
    # A class attribute, as polars rebuilds the exception from its class and message.
    code = "inexact-value"


class FrameTypeResolver:
    """Call `convert` for each batch of each field of `VARIABLE_TYPES`, then `concatenate` the frames."""

    def __init__(self, resource_name: str, fields: Mapping[str, Field]) -> None:
        self._resource_name = resource_name
        self._profiles = {name: ColumnProfile(field) for name, field in fields.items() if field.type in VARIABLE_TYPES}
        self._conflicts: dict[str, str] = {}
        self._out_of_range_names: set[str] = set()

    def convert(self, batch: Batch, name: str) -> pl.Series:
        profile = self._profiles[name]
        text = batch.get_cast_column(name).data
        profile.update(text)
        if profile.field.type == "datetime" and find_outside_nanosecond_range(text).any():
            self._out_of_range_names.add(name)
        if conflict := self._find_conflict(name):
            self._conflicts[name] = conflict
            return pl.repeat(None, len(text), eager=True)
        return profile.field.field_type.to_exact_series(text)

    def concatenate(self, frames: Sequence[pl.LazyFrame]) -> pl.LazyFrame:
        """Concatenate `frames`. A column that fits no type raises only when it is read, so the others stay usable."""
        frames = [frame.with_columns(self._cast_columns(frame.collect_schema())) for frame in frames]
        return pl.concat(frames, how="diagonal_relaxed").with_columns(
            pl.col(name).map_batches(partial(self._raise_conflict, name), self._get_dtype(name), is_elementwise=True)
            for name in self._conflicts
        )

    def _find_conflict(self, name: str) -> str | None:
        profile = self._profiles[name]
        if profile.field.type == "time" and profile.statistics.has_offset:
            return "has times with a UTC offset"
        if profile.has_nanoseconds and name in self._out_of_range_names:
            return f"has both nanoseconds and years outside {MIN_NANOSECOND_YEAR} to {END_NANOSECOND_YEAR}"
        return profile.type_conflict

    def _raise_conflict(self, name: str, _: pl.Series) -> NoReturn:
        raise _TypeConflictError(
            f"Resource {self._resource_name!r}, field {name!r} {self._conflicts[name]}, so no polars type represents "
            "it exactly. Declare it as a string to read its text, or make its values uniform."
        )

    def _cast_columns(self, schema: pl.Schema) -> list[pl.Expr]:
        casts = []
        for name in self._profiles:
            column = pl.col(name)
            dtype = self._get_dtype(name)
            if name in self._conflicts:
                casts.append(pl.lit(None, dtype).alias(name))
            elif schema[name] != dtype:
                # Parsing the digits gives the nearest float, which polars' direct cast does not guarantee.
                casts.append((column.cast(pl.String) if dtype == pl.Float64 else column).cast(dtype))
        return casts

    def _get_dtype(self, name: str) -> pl.DataType:
        profile = self._profiles[name]
        statistics = profile.statistics
        match profile.field.type:
            case "integer":
                return pl.Int64() if statistics.fits_64_bits else pl.Int128()
            case "number" if statistics.fits_decimal:
                scale = min(max(WORKING_SCALE, statistics.scale), MAX_DECIMAL_PRECISION - statistics.integer_digits)
                return pl.Decimal(MAX_DECIMAL_PRECISION, scale)
            case "number":
                return pl.Float64()
            case "datetime":
                return pl.Datetime("ns" if profile.has_nanoseconds else "us", "UTC" if statistics.has_offset else None)
        return pl.Time()
