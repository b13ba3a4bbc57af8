"""Casts a column in any encoding to its field's type, and converts cast columns to text."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import polars as pl

from streamdag.columnar import pickling
from streamdag.columnar.column import PICKLED, Column
from streamdag.columnar.durations import format_untyped_duration
from streamdag.columnar.field import Field
from streamdag.columnar.types import FIELD_TYPES
from streamdag.columnar.types.base import map_masked_cells, match_cells
from streamdag.columnar.types.text import NESTED_TYPES, STRING_FORMATS
from streamdag.errors import DataError, format_value
from streamdag.model.descriptor import DOT_GROUPED, FORCED_STRING, INFERRED, UNTYPED, to_json

# In a table with this many columns, the overhead per call exceeds the work per cell.
MIN_WIDE_TABLE_COLUMNS = 64


class CastResult(NamedTuple):
    column: Column  # null where a cell is missing or invalid
    invalid_mask: pl.Series | None = None  # true where a cell is invalid; None if all cells are valid


def cast_column(column: Column, field: Field) -> CastResult:
    if column.is_text:
        return _cast_text(column.data, field)
    native_type = _get_native_type(column)
    if native_type == field.type or (native_type, field.type) == ("integer", "number"):
        text = _format_native_values(column)
        if column.data.dtype.is_float() or column.data.dtype == pl.Date:
            # polars formats some of these values differently from their canonical text.
            return _cast_text(text, field.with_default_format)
        return CastResult(Column(_nullify_missing_text(text, field) if any(field.missing_values) else text, field.type))
    if field.type == "any" and column.encoding != PICKLED:
        return CastResult(column)
    return _cast_values(column.to_python(), field)


def cast_columns(pairs: Sequence[tuple[Column, Field]]) -> list[CastResult]:
    """Cast each column in `pairs` to its field. In a wide table, columns that parse identically are checked at once."""
    indexes_by_signature = defaultdict(list)
    if len(pairs) >= MIN_WIDE_TABLE_COLUMNS:
        for index, (column, field) in enumerate(pairs):
            if column.is_text and field.field_type.has_canonical_text:
                indexes_by_signature[field.parsing_signature].append(index)
    results = {}
    for indexes in indexes_by_signature.values():
        field = pairs[indexes[0]][1]
        text = pl.concat([pairs[index][0].data for index in indexes], rechunk=True)
        nullified_text = _nullify_missing_text(text, field)
        column, invalid_mask = _cast_text(text, field)
        if invalid_mask is None and (column.data is text or column.data.equals(nullified_text)):
            for index in indexes:
                cells = pairs[index][0].data
                if nullified_text is not text:
                    cells = _nullify_missing_text(cells, field)
                results[index] = CastResult(Column(cells, column.encoding))
    return [results.get(index) or cast_column(*pair) for index, pair in enumerate(pairs)]


def _get_native_type(column: Column) -> str:
    """Return the field type that the values of `column` already have, or else its encoding."""
    dtype = column.data.dtype
    if dtype.is_integer():
        return "integer"
    if dtype.is_float():
        return "number"
    if dtype == pl.Boolean:
        return "boolean"
    return "date" if dtype == pl.Date else column.encoding


def _format_native_values(column: Column) -> pl.Series:
    text = column.data if column.data.dtype == pl.String else column.data.cast(pl.String)
    return text.str.to_titlecase() if column.data.dtype == pl.Boolean else text


def nullify_missing_values(column: Column, field: Field) -> Column:
    """Return `column` with null in place of the `missingValues` of `field`, and its other cells unchanged."""
    if column.encoding == PICKLED:
        markers = pl.Series([pickling.dumps(marker) for marker in field.missing_values], dtype=pl.Binary)
        is_missing = column.data.is_in(markers.implode()).fill_null(False)
        return Column(column.data.set(is_missing, None), PICKLED).fill_absent()
    return Column(_nullify_missing_text(column.data, field)) if column.is_text else column


def _nullify_missing_text(text: pl.Series, field: Field) -> pl.Series:
    for marker in field.missing_values:
        is_missing = text == marker
        if is_missing.any():
            text = text.set(is_missing, None)
    return text


def _cast_text(text: pl.Series, field: Field) -> CastResult:
    field_type = field.field_type
    text = _nullify_missing_text(text, field)
    if field.type == "any" or (field.type == "string" and field.format not in STRING_FORMATS):
        return CastResult(Column(text))
    if not field_type.has_canonical_text:
        return _cast_values(text.to_list(), field)

    candidates = field_type.canonicalize(text, field)
    if candidates.null_count() == text.null_count() and field_type.is_all_canonical(candidates, field):
        return CastResult(Column(candidates, field_type.name))

    def canonicalize_cell(cell: str) -> str | None:
        try:
            return field_type.serialize(field.parse_cell(cell), field)
        except ValueError:
            return None

    is_canonical = match_cells(candidates, field_type.canonical_pattern).fill_null(False)
    needs_parsing = ~is_canonical & text.is_not_null()
    canonical_text = map_masked_cells(candidates.zip_with(is_canonical, text), needs_parsing, canonicalize_cell)
    invalid_mask = canonical_text.is_null() & text.is_not_null()
    return CastResult(Column(canonical_text, field_type.name), invalid_mask if invalid_mask.any() else None)


def _cast_values(cells: list[Any], field: Field) -> CastResult:
    parse_cell = field.parse_cell
    serialize = field.field_type.serialize
    has_canonical_text = field.field_type.has_canonical_text
    values: list[Any] = []
    invalid_indexes = []
    for index, cell in enumerate(cells):
        try:
            value = parse_cell(cell)
            values.append(serialize(value, field) if has_canonical_text and value is not None else value)
        except ValueError:
            values.append(None)
            invalid_indexes.append(index)
    if has_canonical_text:
        column = Column(pl.Series(values=values, dtype=pl.String), field.type)
    else:
        column = Column.from_python(values)
    if not invalid_indexes:
        return CastResult(column)
    return CastResult(column, pl.repeat(False, len(cells), eager=True).scatter(invalid_indexes, True))


def to_canonical_text(column: Column, field: Field) -> pl.Series:
    """Return the cast `column` as the text that a dump writes."""
    if column.is_text or column.encoding == field.type:
        return column.data
    if column.data.dtype.is_integer():
        return column.data.cast(pl.String)
    return serialize_values(column, field, field.field_type.serialize)


def to_text_column(column: Column) -> Column:
    """Return a `column` from a typed source as the text that a CSV file would contain."""
    if column.data.dtype == pl.String or column.data.dtype.is_integer():
        return Column(column.data.cast(pl.String).fill_null(""))
    if column.data.dtype == pl.Float64 and (column.data.abs().is_between(1e-4, 1e15) | (column.data == 0)).all():
        # Floats outside this range have an exponent, which polars formats differently from Python.
        return Column(column.data.cast(pl.String).fill_null(""))
    return Column(pl.Series(values=list(map(format_cell_text, column.to_python())), dtype=pl.String))


def to_nullable_text(column: Column) -> pl.Series:
    """Return the text that `to_text_column` does, except that a null stays null."""
    return to_text_column(column).data.set(column.is_null(), None)


def format_cell_text(value: Any) -> str:
    if isinstance(value, NESTED_TYPES):
        return to_json(value, ensure_ascii=True)
    if (duration_text := format_untyped_duration(value)) is not None:
        return duration_text
    if value is None:
        return ""
    return str(value.isoformat() if hasattr(value, "isoformat") else value)


def to_equality_keys(column: Column, field: Field) -> pl.Series:
    """Return the cast `column` as text that is equal exactly where the values are equal."""
    if field.type in ("object", "array", "geojson", "list"):
        return serialize_values(column, field, lambda value, _: to_json(value, sort_keys=True))
    return FIELD_TYPES[field.type].to_key_text(to_canonical_text(column, field))


def serialize_values(column: Column, field: Field, serialize: Callable[[Any, Field], str]) -> pl.Series:
    try:
        texts = [None if value is None else serialize(value, field) for value in column.to_python()]
        return pl.Series(values=texts, dtype=pl.String)
    except (TypeError, ValueError) as error:
        message = f"Field {field.name!r} has a value that cannot be written as text: {error}"
        raise DataError(message, code="unserializable-value") from None


def describe_cast_failure(cell: Any, field: Field) -> str:
    """Return the reason why `cell` is invalid for `field`, with a suggested fix."""
    hint = field.field_type.get_cast_hint(field, cell) or "If it means null, list it in the field's missingValues."
    # A field with inferred format properties may still have a declared type.
    if field.descriptor.get(INFERRED, {}).keys() - {FORCED_STRING, UNTYPED, DOT_GROUPED} == {"type"}:
        hint = "That type was inferred when the file was loaded: declare the correct type with set_types."
    return f"{format_value(cell)} is not a valid {field.type}. {hint}"
