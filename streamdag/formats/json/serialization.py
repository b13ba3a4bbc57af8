"""Vectorized serialization of rows as JSON objects."""

import io
import json
from collections.abc import Mapping
from decimal import Decimal

import polars as pl

from streamdag.columnar.casting import serialize_values
from streamdag.columnar.column import Column
from streamdag.columnar.field import Field
from streamdag.columnar.types.base import map_masked_cells
from streamdag.columnar.types.numeric import strip_trailing_zeros
from streamdag.columnar.types.structured import parse_json_number
from streamdag.model.descriptor import to_json

_NESTED_TYPES = ("array", "object", "geojson", "any", "list")


def serialize_objects(cells: Mapping[str, pl.Series], *, like_dpp: bool) -> pl.Series:
    """Return a JSON object for each row. `cells` maps each key to its serialized values."""
    parts: list[pl.Expr] = []
    for name, text in sorted(cells.items()) if like_dpp else cells.items():
        key = json.dumps(name, ensure_ascii=like_dpp)
        parts += [pl.lit(f"{', ' if parts else '{'}{key}: "), pl.lit(text.fill_null("null"))]
    return pl.select(pl.concat_str(*parts, pl.lit("}"))).to_series()


def encode_terminated(texts: pl.Series, terminator: str) -> memoryview:
    """Return `texts` as UTF-8, each followed by `terminator`. In polars, the CSV writer does this fastest."""
    buffer = io.BytesIO()
    texts.to_frame().write_csv(buffer, include_header=False, line_terminator=terminator, quote_style="never")
    return buffer.getbuffer()


def serialize_cells(column: Column, text: pl.Series, field: Field, *, like_dpp: bool) -> pl.Series:
    """Return the cast `column`, whose canonical text is `text`, as JSON values.

    With `like_dpp`, the output is ASCII, keys are sorted, and numbers are formatted as floats.
    """
    if field.type == "boolean":
        return text.str.to_lowercase()
    if field.type in ("integer", "year"):
        return map_masked_cells(text, text.str.contains("^0."), lambda cell: str(int(cell)))
    if field.type == "number":
        return _format_floats(text) if like_dpp else map_masked_cells(text, text.str.contains("[NI]"), json.dumps)
    if field.type == "geopoint" and like_dpp:
        return map_masked_cells(
            text, text.is_not_null(), lambda cell: f"[{', '.join(map(_format_float, cell.split(', ')))}]"
        )
    if is_nested(column, field) or field.type == "geopoint":
        return serialize_nested_cells(column, field, like_dpp=like_dpp)
    escaped = pl.DataFrame({"": text}).to_struct().struct.json_encode().str.slice(4).str.strip_suffix("}")
    is_non_ascii = text.str.contains(r"[^\x00-\x7e]") if like_dpp else pl.repeat(False, len(text), eager=True)
    return map_masked_cells(escaped, is_non_ascii, lambda cell: json.dumps(json.loads(cell)))


def is_nested(column: Column, field: Field) -> bool:
    return field.type in _NESTED_TYPES and not column.is_text


def serialize_nested_cells(column: Column, field: Field, *, like_dpp: bool) -> pl.Series:
    return serialize_values(column, field, lambda value, _: to_json(value, ensure_ascii=like_dpp, sort_keys=like_dpp))


def _format_floats(text: pl.Series) -> pl.Series:
    stripped = strip_trailing_zeros(text)
    floats = stripped.zip_with(stripped.str.contains(".", literal=True).fill_null(True), stripped + ".0")
    needs_python = ((text.str.len_bytes() > 15) | text.str.contains(r"[ENI]|^-?0\.0000")).fill_null(False)
    return map_masked_cells(text.zip_with(needs_python, floats), needs_python, _format_float)


def _format_float(text: str) -> str:
    """Format `text` as a float, unless that would change its value. NaN and infinity, which JSON lacks, are strings."""
    return str(parse_json_number(text)) if Decimal(text).is_finite() else json.dumps(text)
