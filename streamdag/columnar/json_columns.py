"""Columns of a store's JSON type: any JSON value in a cell, with the digits of its numbers preserved."""

import json
from collections.abc import Iterable
from decimal import Decimal
from typing import Any, Self

import polars as pl

from streamdag.columnar.casting import to_canonical_text
from streamdag.columnar.column import Column
from streamdag.columnar.field import Field
from streamdag.columnar.types.structured import parse_json_number
from streamdag.errors import DataError
from streamdag.model.descriptor import to_json
from streamdag.model.storage_types import JSON_NULL, get_storage_type


class ScaledFloat(float):
    """A float that retains JSON text with trailing zeros, such as 1.50, which PostgreSQL's jsonb stores."""

    text: str

    def __new__(cls, text: str) -> Self:
        number = super().__new__(cls, text)
        number.text = text
        return number

    def __reduce__(self) -> tuple[type, tuple[str]]:
        return ScaledFloat, (self.text,)


def _parse_number(text: str) -> float | Decimal:
    number = parse_json_number(text)
    is_scaled = isinstance(number, float) and text.endswith("0") and repr(number) != text
    return ScaledFloat(text) if is_scaled else number


_DECODER = json.JSONDecoder(parse_float=_parse_number)


def parse_json_value(text: str) -> Any:
    value = _DECODER.decode(text)
    return JSON_NULL if value is None else value


def parse_json_column(cells: Iterable[str | None]) -> Column:
    """Parse the JSON `cells` into a column. Invalid JSON raises ValueError.

    This is the inverse of `serialize_column` for a field whose storage type is `json`.
    """
    return Column.from_python([None if cell is None else parse_json_value(cell) for cell in cells])


def serialize_column(column: Column, field: Field) -> pl.Series:
    """Return the cast `column` as canonical text, or as JSON text if the storage type of `field` is `json`."""
    if get_storage_type(field.descriptor) != "json":
        return to_canonical_text(column, field)
    try:
        cells = [None if value is None else _serialize_value(value) for value in column.to_python()]
    except (TypeError, ValueError) as error:
        message = f"Field {field.name!r} has a value that cannot be written as JSON: {error}"
        raise DataError(message, code="unserializable-value") from None
    return pl.Series(values=cells, dtype=pl.String)


def _serialize_value(value: Any) -> str:
    return to_json(_restore_literals(value), sort_keys=True)


def _restore_literals(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _restore_literals(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_restore_literals, value))
    if isinstance(value, ScaledFloat):
        return Decimal(value.text)
    return None if value is JSON_NULL else value
