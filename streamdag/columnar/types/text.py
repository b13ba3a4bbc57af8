"""The types string, boolean and any."""

from base64 import b64encode
from typing import Any

import polars as pl

from streamdag.columnar.durations import format_untyped_duration
from streamdag.columnar.types.base import FieldDefinition, FieldType, Parser, create_frictionless_parser, require_string
from streamdag.model.descriptor import to_json

STRING_FORMATS = ("email", "uri", "uuid", "binary", "wkt")
NESTED_TYPES = (dict, frozendict, list, tuple, set, frozenset)


class StringType(FieldType):
    name = "string"

    def create_parser(self, field: FieldDefinition) -> Parser:
        if field.format in STRING_FORMATS:
            return create_frictionless_parser(field)
        # An inferred type is not a constraint, so a step may have stored a number in the field.
        return _convert_scalar_to_string if field.is_inferred else require_string

    def get_cast_hint(self, field: FieldDefinition, cell: Any) -> str:
        if isinstance(cell, str):
            return f"The field's format is {field.format!r}."
        return f"The value is a Python {type(cell).__name__}: change the field's type, or convert it with str()."


def _convert_scalar_to_string(cell: Any) -> str:
    if isinstance(cell, (*NESTED_TYPES, bytes)):
        raise ValueError(cell)
    return str(cell)


class BooleanType(FieldType):
    name = "boolean"
    has_canonical_text = True
    canonical_pattern = "True|False"

    def create_parser(self, field: FieldDefinition) -> Parser:
        values_by_literal = _get_boolean_literals(field)

        def parse(cell: Any) -> bool:
            if isinstance(cell, bool):
                return cell
            if require_string(cell) not in values_by_literal:
                raise ValueError(cell)
            return values_by_literal[cell]

        return parse

    def deserialize(self, text: str) -> bool:
        return text == "True"

    def canonicalize(self, text: pl.Series, field: FieldDefinition) -> pl.Series:
        canonical_texts = {literal: str(value) for literal, value in _get_boolean_literals(field).items()}
        return text.replace_strict(canonical_texts, default=None, return_dtype=pl.String)

    def to_series(self, text: pl.Series) -> pl.Series:
        return text == "True"

    def get_cast_hint(self, field: FieldDefinition, cell: Any) -> str:
        return "List the accepted values in the field's trueValues and falseValues."


def _get_boolean_literals(field: FieldDefinition) -> dict[str, bool]:
    true_literals = field.descriptor.get("trueValues", ["true", "True", "TRUE", "1"])
    false_literals = field.descriptor.get("falseValues", ["false", "False", "FALSE", "0"])
    return {**dict.fromkeys(map(str, true_literals), True), **dict.fromkeys(map(str, false_literals), False)}


class AnyType(FieldType):
    name = "any"

    def create_parser(self, field: FieldDefinition) -> Parser:
        return lambda cell: cell

    def serialize(self, value: Any, field: FieldDefinition) -> str:
        if isinstance(value, NESTED_TYPES):
            return to_json(value, sort_keys=True)
        if (duration_text := format_untyped_duration(value)) is not None:
            return duration_text
        return b64encode(value).decode() if isinstance(value, bytes) else str(value)
