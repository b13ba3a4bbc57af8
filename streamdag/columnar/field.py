"""A Table Schema field, with the parser for its cells."""

from collections.abc import Callable, Mapping
from functools import cached_property, lru_cache
from typing import Any

from streamdag.columnar.types import FIELD_TYPES
from streamdag.columnar.types.base import AdaptiveDeduplicator
from streamdag.errors import SpecError, format_suggestion, format_value
from streamdag.model.descriptor import FORMAT_PROPERTIES, INFERRED, PRESERVES_EMPTY_STRINGS, Descriptor

_MAX_CACHED_CELL_LENGTH = 64
TEXT_TYPES = ("string", "any")


class Field:
    """A snapshot of a field's descriptor, which defines how a column is interpreted."""

    def __init__(self, descriptor: Descriptor, schema: Mapping[str, Any] | None = None) -> None:
        self.descriptor = dict(descriptor)
        self.name: str = descriptor["name"]
        self.type: str = descriptor.get("type", "string")
        if self.type not in FIELD_TYPES:
            suggestion = format_suggestion(self.type, FIELD_TYPES)
            message = f"Field {self.name!r}: there is no type {format_value(self.type)}. {suggestion}"
            raise SpecError(message, code="unknown-type")
        self.field_type = FIELD_TYPES[self.type]
        self.format: str = descriptor.get("format", "default").removeprefix("fmt:") or "default"
        self.deduplicate = AdaptiveDeduplicator()
        self.is_inferred = INFERRED in descriptor
        self.constraints: dict[str, Any] = descriptor.get("constraints") or {}
        markers = descriptor.get("missingValues", (schema or {}).get("missingValues", [""]))
        self.missing_values = [str(value["value"] if isinstance(value, dict) else value) for value in markers]
        overrides_default = (
            descriptor.get(PRESERVES_EMPTY_STRINGS)
            and "missingValues" not in descriptor
            and self.missing_values == [""]
        )
        if overrides_default and self.type in TEXT_TYPES:
            self.missing_values = []

    @property
    def preserves_empty_strings(self) -> bool:
        """Whether '' is a value of this field, distinct from null."""
        return self.type in TEXT_TYPES and "" not in self.missing_values

    @cached_property
    def with_default_format(self) -> Field:
        """Return this field without its format properties, so that it parses Table Schema's default format."""
        properties = {key: value for key, value in self.descriptor.items() if key not in (*FORMAT_PROPERTIES, INFERRED)}
        return Field({**properties, "missingValues": self.missing_values})

    @cached_property
    def parsing_signature(self) -> str:
        """A value that is equal for fields that parse every cell identically."""
        return repr(
            (self.type, self.is_inferred, self.missing_values, [self.descriptor.get(key) for key in FORMAT_PROPERTIES])
        )

    @cached_property
    def as_string_field(self) -> Field:
        """A string field with this field's name and missing values."""
        return Field({"name": self.name, "missingValues": self.missing_values})

    @cached_property
    def parse_cell(self) -> Callable[[Any], Any]:
        """A function that returns a cell's value, or None if it is missing. An invalid cell raises ValueError."""
        parse = self.field_type.create_parser(self)

        def parse_cell(cell: Any) -> Any:
            if cell is None or (isinstance(cell, str) and cell in self.missing_values):
                return None
            try:
                return parse(cell)
            except (ValueError, ArithmeticError, RecursionError) as error:
                # A step may have rewritten the cell since its format was inferred.
                if self.is_inferred:
                    return self.with_default_format.parse_cell(cell)
                raise ValueError(cell) from error

        if not self.field_type.has_canonical_text:
            return parse_cell
        parse_cached = lru_cache(maxsize=8192)(parse_cell)
        return lambda cell: (
            parse_cached(cell) if type(cell) is str and len(cell) < _MAX_CACHED_CELL_LENGTH else parse_cell(cell)
        )

    def parse_literal(self, value: Any) -> Any:
        """Parse a spec's literal `value`, which YAML may have typed either way: 2018 or '2018'."""
        try:
            return self.parse_cell(value)
        except ValueError:
            return self.with_default_format.parse_cell(FIELD_TYPES["any"].serialize(value, self))

    def __repr__(self) -> str:
        return f"Field({self.descriptor})"


def create_untyped_field(name: str) -> Field:
    return Field({"name": name, "type": "any"})


def parse_schema_fields(schema: Mapping[str, Any]) -> dict[str, Field]:
    return {field["name"]: Field(field, schema) for field in schema["fields"]}
