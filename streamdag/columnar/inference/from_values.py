"""Type inference for sources whose cells are typed, such as JSON."""

from collections.abc import Mapping
from datetime import date, datetime, time, timedelta
from decimal import Decimal

import polars as pl

from streamdag.columnar.column import PICKLED, PLAIN, Column
from streamdag.columnar.inference.from_text import ISO_CANDIDATES
from streamdag.model.descriptor import Descriptor, create_inferred_field

# A subclass precedes its base class.
_FIELD_TYPES: dict[type, str] = {
    bool: "boolean",
    int: "integer",
    float: "number",
    Decimal: "number",
    str: "string",
    datetime: "datetime",
    date: "date",
    time: "time",
    timedelta: "duration",
    list: "array",
    tuple: "array",
    Mapping: "object",
}


class ValueTypeInferrer:
    """Infers a field's type from its values' types. Strings get a temporal type only if all are in ISO format."""

    is_final = False  # a value of another type may be in any row

    def __init__(self, missing_values: list[str]) -> None:
        self._missing_values = missing_values
        self._field_types: set[str] = set()
        self._iso_candidates = ISO_CANDIDATES

    @property
    def is_empty(self) -> bool:
        return not self._field_types

    def update(self, column: Column) -> None:
        if column.encoding == PICKLED:
            values = [value for value in column.to_python() if value is not None]
            self._field_types.update(map(_get_field_type, set(map(type, values)) - {str}))
            self._update_from_strings(
                pl.Series(values=[value for value in values if type(value) is str], dtype=pl.String)
            )
        elif column.is_text:
            self._update_from_strings(column.data.drop_nulls())
        elif column.data.null_count() < len(column):
            field_type = _get_field_type(column.data.dtype.to_python()) if column.encoding == PLAIN else column.encoding
            self._field_types.add(field_type)

    def _update_from_strings(self, strings: pl.Series) -> None:
        if self._missing_values:
            strings = strings.filter(~strings.is_in(self._missing_values))
        if not strings.is_empty():
            self._field_types.add("string")
            self._iso_candidates = [
                candidate
                for candidate in self._iso_candidates
                if candidate.accepts_all(strings.head(1)) and candidate.accepts_all(strings)
            ]

    def build_field(self, name: str) -> Descriptor:
        field_types = set(self._field_types)
        inferred: Descriptor = {}
        if "string" in field_types and self._iso_candidates:
            candidate = self._iso_candidates[0]
            field_types = (field_types - {"string"}) | {candidate.type}
            inferred = dict(candidate.format_properties)
        if field_types == {"integer", "number"}:
            field_types = {"number"}
        if len(field_types) > 1:
            inferred = {"type": "any"}
        else:
            inferred["type"] = next(iter(field_types), "string")
        return create_inferred_field(name, inferred)


def _get_field_type(python_type: type) -> str:
    return next((name for base, name in _FIELD_TYPES.items() if issubclass(python_type, base)), "any")
