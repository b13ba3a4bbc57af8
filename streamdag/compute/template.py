"""Python format strings over the fields of a row, such as '{year}-{month:02d}'."""

import re
from string import Formatter
from typing import Any

import polars as pl

from streamdag.columnar.batch import Batch
from streamdag.columnar.casting import cast_column
from streamdag.columnar.types.text import NESTED_TYPES
from streamdag.errors import SpecError, StreamdagError, format_value
from streamdag.model.descriptor import to_json

_STR_FORMATTED_TYPES = ("integer", "number", "date", "boolean")  # their canonical text is what str() returns
_MAX_WIDTH_DIGITS = 6


class Template:
    def __init__(self, text: str) -> None:
        try:
            self._parts = list(Formatter().parse(text))
        except ValueError as error:
            raise SpecError(f"{text!r} is not a format string: {error}.", code="invalid-template") from None
        for _, path, spec, _ in self._parts:
            if path is not None and (not path or re.search(rf"[{{}}]|\d{{{_MAX_WIDTH_DIGITS + 1}}}", spec or "")):
                raise SpecError(
                    f"In {text!r}, each {{}} must name one field, and its format must have no nested {{}} and no "
                    f"width of more than {_MAX_WIDTH_DIGITS} digits.",
                    code="invalid-template",
                )

    @property
    def names(self) -> list[str]:
        return [path for _, path, _, _ in self._parts if path is not None]

    @property
    def has_formats(self) -> bool:
        return any(spec or conversion for _, _, spec, conversion in self._parts)

    def get_placeholders(self) -> list[str]:
        """Return each placeholder of this template as a format string."""
        return [
            f"{{{_build_placeholder(path, spec, conversion)}}}"
            for _, path, spec, conversion in self._parts
            if path is not None
        ]

    def render(self, batch: Batch) -> pl.Series:
        expressions = [] if self.names else [pl.repeat("", len(batch))]
        for literal, path, spec, conversion in self._parts:
            if literal:
                expressions.append(pl.lit(literal))
            if path is None:
                continue
            # A field name may itself contain a dot or a bracket.
            name = path if path in batch.names else re.split(r"[.\[]", path)[0]
            suffix = _build_placeholder(path[len(name) :], spec, conversion)
            text = _format_distinct_cells(batch, name, suffix) if suffix else format_column(batch, name)
            expressions.append(pl.lit(text).fill_null("None"))
        return pl.select(pl.concat_str(expressions)).to_series()


def _build_placeholder(path: str, spec: str | None, conversion: str | None) -> str:
    return path + (f"!{conversion}" if conversion else "") + (f":{spec}" if spec else "")


def format_column(batch: Batch, name: str) -> pl.Series:
    """Return `str(value)` for each cell, or JSON for a nested value. Nulls and invalid text are unchanged."""
    column = batch.get_column(name)
    field = batch.fields.get(name)
    if column.is_text:
        if field is None or field.type not in _STR_FORMATTED_TYPES:
            return column.data
        return cast_column(column, field).column.data.fill_null(column.data)
    if column.encoding in _STR_FORMATTED_TYPES or column.data.dtype.is_integer():
        return column.data.cast(pl.String)
    return pl.Series(values=list(map(_format_cell, column.to_python())), dtype=pl.String)


def _format_cell(value: Any) -> str | None:
    if value is None:
        return None
    return to_json(value) if isinstance(value, NESTED_TYPES) else str(value)


def _format_distinct_cells(batch: Batch, name: str, suffix: str) -> pl.Series:
    """Format the column `name` with the placeholder's `suffix`, such as ':02d', once for each distinct cell."""
    cells = batch.get_column(name).data
    if cells.dtype != pl.String or len(first_indexes := cells.arg_unique()) > len(cells) / 2:
        return _format_each_cell(batch, name, suffix)
    try:
        texts = _format_each_cell(batch.select(name).take(first_indexes), name, suffix)
    except StreamdagError:
        return _format_each_cell(batch, name, suffix)  # fails again, with the correct row number
    return cells.replace_strict(cells.gather(first_indexes), texts, return_dtype=pl.String)


def _format_each_cell(batch: Batch, name: str, suffix: str) -> pl.Series:
    column = batch.get_column(name)
    field = batch.fields.get(name)
    cells = column.to_python()
    if field is None:
        values = cells
    elif field.type in ("date", "datetime", "time") and suffix[0] == ":" and "%" not in suffix:
        # A date treats any format as a strftime pattern, so '{day:.4}' must be applied to its text.
        values = format_column(batch, name).to_list()
    else:
        values = cast_column(column, field).column.to_python()
    render = f"{{0{suffix}}}".format

    def format_cell(index: int, value: Any, cell: Any) -> str:
        # A template such as '{zip[0]}' expects text, regardless of the inferred type.
        for candidate in (value, cell):
            try:
                if candidate is not None:
                    return render(candidate)
            except (ValueError, TypeError, LookupError, AttributeError, OverflowError) as error:
                last_error = error
        if cell is None or (field is not None and cell in field.missing_values):
            return ""
        reason = f"{{{name}{suffix}}} cannot format {format_value(cell)}: {last_error}."
        raise batch.create_cell_error(index, name, reason)

    return pl.Series(values=list(map(format_cell, range(len(cells)), values, cells, strict=True)), dtype=pl.String)
