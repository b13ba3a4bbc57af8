"""The types whose cast values are Python objects."""

import json
from decimal import Decimal
from typing import Any

from streamdag.columnar.durations import format_duration
from streamdag.columnar.types.base import FieldDefinition, FieldType, Parser, create_frictionless_parser
from streamdag.columnar.types.numeric import FLOAT64_DIGITS
from streamdag.errors import format_value
from streamdag.model.descriptor import to_json


def parse_json_number(text: str) -> float | Decimal:
    """Parse `text` as a float, as dpp does, or as a Decimal if a float would change the number."""
    is_short = len(text) <= FLOAT64_DIGITS and "e" not in text and "E" not in text
    return float(text) if is_short or Decimal(repr(float(text))) == Decimal(text) else Decimal(text)


def _to_mutable(cell: Any) -> Any:
    if isinstance(cell, frozendict):
        return dict(cell)
    return list(cell) if isinstance(cell, tuple) else cell


class ObjectType(FieldType):
    name = "object"
    python_type: type = dict

    def create_parser(self, field: FieldDefinition) -> Parser:
        def parse(cell: Any) -> Any:
            value = json.loads(cell, parse_float=parse_json_number) if isinstance(cell, str) else _to_mutable(cell)
            if not isinstance(value, self.python_type):
                raise ValueError(cell)
            return value

        return parse

    def serialize(self, value: Any, field: FieldDefinition) -> str:
        return to_json(value, sort_keys=True)

    def get_cast_hint(self, field: FieldDefinition, cell: Any) -> str:
        return "The cell must be JSON text."


class ArrayType(ObjectType):
    name = "array"
    python_type = list

    def create_parser(self, field: FieldDefinition) -> Parser:
        if field.descriptor.get("arrayItem"):
            return create_frictionless_parser(field, "arrayItem")
        return super().create_parser(field)


class GeoJsonType(FieldType):
    name = "geojson"

    def create_parser(self, field: FieldDefinition) -> Parser:
        parse = create_frictionless_parser(field)
        return lambda cell: parse(_to_mutable(cell))

    def serialize(self, value: Any, field: FieldDefinition) -> str:
        return to_json(value, ensure_ascii=True, sort_keys=True)


class ListType(FieldType):
    name = "list"

    def create_parser(self, field: FieldDefinition) -> Parser:
        return create_frictionless_parser(field, "delimiter", "itemType")

    def serialize(self, value: list[Any], field: FieldDefinition) -> str:
        delimiter = str(field.descriptor.get("delimiter", ","))
        items = [item.isoformat() if hasattr(item, "isoformat") else str(item) for item in value]
        text = delimiter.join(items)
        if not text or None in value or text.split(delimiter) != items:
            raise ValueError(
                f"{format_value(value)} would not be read back from {format_value(text)}. "
                "Declare the type `array`, or a `delimiter` that no item contains."
            )
        return text


class DurationType(FieldType):
    name = "duration"

    def create_parser(self, field: FieldDefinition) -> Parser:
        return create_frictionless_parser(field)

    def serialize(self, value: Any, field: FieldDefinition) -> str:
        return format_duration(value)


class _PairType(FieldType):
    """A type whose values are lists of two numbers, as dpp's processors expect."""

    def create_parser(self, field: FieldDefinition) -> Parser:
        parse = create_frictionless_parser(field)
        return lambda cell: list(parse(cell))


class GeoPointType(_PairType):
    name = "geopoint"

    def serialize(self, value: list[Any], field: FieldDefinition) -> str:
        return f"{value[0]}, {value[1]}"


class YearMonthType(_PairType):
    name = "yearmonth"

    def serialize(self, value: list[int], field: FieldDefinition) -> str:
        return f"{value[0]:04d}-{value[1]:02d}"
