"""The position of each row in the watermark's columns."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import polars as pl

from streamdag.columnar.batch import Batch
from streamdag.columnar.casting import cast_column, to_canonical_text, to_text_column
from streamdag.columnar.column import Column
from streamdag.columnar.field import Field
from streamdag.errors import DataError, SpecError, format_suggestion, format_value
from streamdag.model.descriptor import resolve_name_case
from streamdag.model.watermarks import ColumnWatermark, PositionType, Watermark

# For each watermark column that has a value in a batch, the sortable position of each row.
type Positions = Mapping[str, pl.Series]

_POSITION_TYPES = {
    "integer": PositionType.NUMBER,
    "number": PositionType.NUMBER,
    "year": PositionType.NUMBER,
    "date": PositionType.TIME,
    "datetime": PositionType.TIME,
    "string": PositionType.TEXT,
}
_UTC_OFFSET = r"(?:Z|[+-]\d\d:\d\d)$"
_ISO_DATE = r"^\d{4}-\d\d-\d\d"


class PositionTracker:
    def __init__(self, stored: Watermark, look_back: float) -> None:
        self._stored = stored
        self._look_back = look_back
        self.initial = dict(stored.column_watermarks)  # by column, at the start of the run
        self.formats = dict(stored.column_watermarks)  # the same, with the types and formats of the rows so far
        self.provider_values = dict(stored.provider_values)  # those that no row has given a type yet

    def compute_positions(self, batch: Batch, fields: Mapping[str, Field]) -> Positions:
        positions = {name: self._compute_column_positions(batch, name, fields) for name in self._stored.columns}
        return {name: values for name, values in positions.items() if values is not None}

    def normalize_times(self, batch: Batch, positions: Positions) -> Batch:
        """Replace watermark times with their positions, so that a row's digest ignores their format and offset."""
        columns = {}
        for name, values in positions.items():
            if self.formats[name].position_type is PositionType.TIME:
                column_name = resolve_name_case(name, batch.columns)
                columns[column_name] = _replace_with_positions(batch.columns[column_name], values)
        return batch.replace_columns(columns)

    def _compute_column_positions(self, batch: Batch, name: str, fields: Mapping[str, Field]) -> pl.Series | None:
        """Return None if no cell has a position. A cell that does not match the field's type has none."""
        if (field_name := resolve_name_case(name, fields)) not in fields:
            message = f"There is no column {name!r} for the `watermark`. {format_suggestion(name, fields)}"
            raise SpecError(message, code="unknown-field")
        field = fields[field_name]
        raw_column = batch.columns[field_name]
        column = cast_column(raw_column, field).column
        if column.is_null().all():
            return None
        position_type = self._get_position_type(name, field, column)
        positions = _to_positions(column, field)
        if (first_position := positions.drop_nulls().head(1)).is_empty():
            return None
        if name not in self.formats:
            self.formats[name] = ColumnWatermark(
                position_type=position_type, highest=first_position[0], lower_bound=None, is_queryable=True
            )
        if name in self.provider_values:
            self._apply_provider_value(name, self.provider_values.pop(name))
        self.formats[name] = _update_value_format(self.formats[name], field, raw_column, column)
        return positions

    def _get_position_type(self, name: str, field: Field, column: Column) -> PositionType:
        position_type = _POSITION_TYPES.get(field.type)
        is_unordered_text = position_type is PositionType.TEXT and (field.is_inferred or self._look_back)
        has_changed_type = name in self.formats and self.formats[name].position_type != position_type
        if not position_type or is_unordered_text or has_changed_type:
            example = format_value(to_canonical_text(column, field).drop_nulls()[0])
            raise DataError(
                f"The watermark column {name!r} has the type {field.type}, with values such as {example}. "
                "Declare its type and format in the step directly after this one.",
                code="invalid-watermark-type",
            )
        return position_type

    def _apply_provider_value(self, name: str, text: str) -> None:
        watermark = self.formats[name]
        try:
            highest = watermark.position_type.parse_position(text)
        except ValueError:
            raise DataError(
                f"The provider's watermark of {name!r} is {format_value(text)}, which is not a "
                f"{watermark.position_type}. Correct it in the provider.",
                code="invalid-provider-watermark",
            ) from None
        # No digests identify the rows at that position, so either all of them are loaded again or none is.
        if not self._stored.reloads_boundary:
            watermark = replace(watermark, lower_bound=watermark.position_type.get_next_position(highest))
        watermark = watermark.advance(highest, self._look_back)
        self.initial[name] = self.formats[name] = replace(watermark, digest_bound=watermark.lower_bound)


def combine_masks(row_count: int, masks: Iterable[pl.Series] = ()) -> pl.Series:
    """Return the logical OR of `masks`, which is all false if there are none."""
    return pl.select(pl.any_horizontal(pl.repeat(False, row_count), *masks)).to_series()


def select_above_highest(positions: Positions, watermarks: Mapping[str, ColumnWatermark], row_count: int) -> pl.Series:
    """Return the mask of the rows that are above the highest position of any column."""
    masks = (
        _evaluate_mask(pl.lit(values) > pl.lit(watermarks[name].highest))
        if name in watermarks
        else values.is_not_null()
        for name, values in positions.items()
    )
    return combine_masks(row_count, masks)


def select_late(positions: Positions, watermarks: Mapping[str, ColumnWatermark], row_count: int) -> pl.Series:
    return _select_below(positions, {name: column.lower_bound for name, column in watermarks.items()}, row_count)


def select_untracked(positions: Positions, watermarks: Mapping[str, ColumnWatermark], row_count: int) -> pl.Series:
    """Return the mask of the rows that may have been loaded without a stored digest."""
    return _select_below(positions, {name: column.digest_bound for name, column in watermarks.items()}, row_count)


def find_highest_position(raw_column: Column, field: Field) -> Any:
    """Return None if no cell has a position."""
    column = cast_column(raw_column, field).column
    return _to_positions(column, field).max() if field.type in _POSITION_TYPES and not column.is_null().all() else None


def _select_below(positions: Positions, bounds: Mapping[str, Any], row_count: int) -> pl.Series:
    """Return the mask of the rows that have a position, and whose positions are all below their `bounds`."""
    reaches_bound = (
        values.is_not_null() if bounds.get(name) is None else _evaluate_mask(pl.lit(values) >= pl.lit(bounds[name]))
        for name, values in positions.items()
    )
    has_position = combine_masks(row_count, (values.is_not_null() for values in positions.values()))
    return has_position & ~combine_masks(row_count, reaches_bound)


def _evaluate_mask(condition: pl.Expr) -> pl.Series:
    return pl.select(condition).to_series().fill_null(False)


def _to_positions(column: Column, field: Field) -> pl.Series:
    if field.type == "number":
        numbers = to_canonical_text(column, field).cast(pl.Float64, strict=False)
        return numbers.set(~numbers.is_finite().fill_null(True), None)
    values = column.to_polars()
    return values.dt.epoch("us") if field.type in ("date", "datetime") else values


def _update_value_format(
    watermark: ColumnWatermark, field: Field, raw_column: Column, column: Column
) -> ColumnWatermark:
    """Record how times are formatted, and whether a database would order `raw_column` as its positions are."""
    is_time = watermark.position_type is PositionType.TIME
    if field.type == "date":
        watermark = replace(watermark, time_format="date")
    elif is_time and column.data.drop_nulls().head(1).str.contains(_UTC_OFFSET).any():
        watermark = replace(watermark, time_format="zoned")
    has_same_order = not raw_column.is_text or (is_time and raw_column.data.str.contains(_ISO_DATE).all())
    is_queryable = watermark.is_queryable and watermark.position_type is not PositionType.TEXT and has_same_order
    return replace(watermark, is_queryable=is_queryable)


def _replace_with_positions(raw_column: Column, positions: pl.Series) -> Column:
    """Return `raw_column` with its cells replaced by `positions`. A cell without a position keeps its text."""
    if not positions.null_count():
        return Column(positions)
    return Column(positions.cast(pl.String).zip_with(positions.is_not_null(), to_text_column(raw_column).data))
