"""The fields of a loaded table, from its format's own types, the spec's declarations and inference."""

import copy
from collections.abc import Mapping
from typing import Any

from streamdag.columnar.batch import limit_batches
from streamdag.columnar.field import TEXT_TYPES, Field
from streamdag.columnar.inference.decimal_convention import apply_decimal_convention, mark_grouped_strings
from streamdag.columnar.inference.from_text import (
    MajorityTypeInferrer,
    TextTypeInferrer,
    TypeInferrer,
    update_inferrers,
)
from streamdag.formats.table import Table
from streamdag.model.descriptor import (
    FORCED_STRING,
    FORMAT_PROPERTIES,
    INFERRED,
    PRESERVES_EMPTY_STRINGS,
    SPACE_SEPARATED,
    Descriptor,
    declare_field_properties,
)
from streamdag.model.record import frozen_record
lazy from streamdag.columnar.inference.from_values import ValueTypeInferrer


@frozen_record
class FieldDeclarations:
    """What the spec declares about a table's fields."""

    overrides: Mapping[str, Descriptor]  # declared by the loading step
    next_step: Mapping[str, Descriptor]  # declared by the following step, which casts them
    missing_values: list[Any] | None = None  # None unless declared
    all_strings: bool = False
    # The following step handles invalid cells, so one such cell must not exclude a format.
    tolerates_errors: bool = False

    def get_properties(self, name: str) -> Descriptor:
        return self.overrides.get(name, {}) | self.next_step.get(name, {})


def parse_hinted_fields(schema: Descriptor, type_hints: Mapping[str, Descriptor]) -> dict[str, Field]:
    """Return the fields of `schema`, with the properties that the following step declares in `type_hints`."""
    return {
        field["name"]: Field(declare_field_properties(field, type_hints.get(field["name"], {})), schema)
        for field in copy.deepcopy(schema["fields"])
    }


def infer_fields(table: Table, declarations: FieldDeclarations, row_limit: int | None) -> list[Descriptor]:
    """Return a field for each column of `table` that has a header or a value."""
    source_fields = {} if declarations.all_strings else table.declared_fields
    inferrers = {
        name: _create_inferrer(table, name, declarations) for name in table.column_names if name not in source_fields
    }
    if inferrers:
        update_inferrers(
            limit_batches(table.read_batches(), row_limit),
            inferrers,
            names_requiring_value=table.generated_names,
            is_all_text=table.is_all_text,
        )
    fields = {}
    for name in table.column_names:
        if name in source_fields:
            fields[name] = {"name": name, "format": "default", **source_fields[name]}
        elif not (name in table.generated_names and inferrers[name].is_empty):
            fields[name] = inferrers[name].build_field(name)
    if table.is_all_text:
        _unify_decimal_separator(table, fields, inferrers, declarations, row_limit)
    for name, field in fields.items():
        if field.get(INFERRED) == {"type": "datetime"} and table.is_untyped_in_dpp(name):
            field[INFERRED][SPACE_SEPARATED] = True
        if declarations.all_strings:
            field[INFERRED][FORCED_STRING] = True
        declare_field_properties(field, declarations.overrides.get(name, {}))
        if declarations.missing_values is None and table.is_typed(name) and field.get("type", "string") in TEXT_TYPES:
            field[PRESERVES_EMPTY_STRINGS] = True
    return list(fields.values())


def _create_inferrer(table: Table, name: str, declarations: FieldDeclarations) -> TypeInferrer:
    properties = declarations.get_properties(name)
    is_text = declarations.all_strings or properties.keys() & FORMAT_PROPERTIES
    declared_type = "string" if is_text else properties.get("type")
    missing_values = properties.get("missingValues", declarations.missing_values)
    if declared_type is None and table.is_typed(name):
        return ValueTypeInferrer(_normalize_missing_values(missing_values))
    is_cast_next = name in declarations.next_step
    inferrer_class = (
        MajorityTypeInferrer if declarations.tolerates_errors and declared_type and is_cast_next else TextTypeInferrer
    )
    return inferrer_class(
        _normalize_missing_values(missing_values),
        allows_decimal_comma=table.allows_decimal_comma,
        declared_type=declared_type,
        is_cast_next=is_cast_next,
    )


def _normalize_missing_values(missing_values: list[Any] | None) -> list[str]:
    return Field({"name": "value", "missingValues": missing_values or []}).missing_values


def _unify_decimal_separator(
    table: Table,
    fields: dict[str, Descriptor],
    inferrers: Mapping[str, TypeInferrer],
    declarations: FieldDeclarations,
    row_limit: int | None,
) -> None:
    has_comma_field = any(
        (field | declarations.get_properties(name)).get("decimalChar") == "," for name, field in fields.items()
    )
    number_inferrers = {
        name: inferrer
        for name, inferrer in inferrers.items()
        if isinstance(inferrer, TextTypeInferrer) and name in fields and fields[name][INFERRED] == {"type": "number"}
    }
    ambiguous_names = [
        name
        for name, inferrer in number_inferrers.items()
        if not inferrer.has_decimal_point and (inferrer.has_dot or has_comma_field)
    ]
    has_point = any(inferrer.has_decimal_point for inferrer in number_inferrers.values())
    if has_comma_field and not has_point:
        mark_grouped_strings(limit_batches(table.read_batches(), row_limit), fields.values())
    if not ambiguous_names:
        return
    # Between commas, "2,50" may be a list. And a file with both decimal separators does not show what 1.200 means.
    allows_thousands = (table.allows_decimal_comma or has_comma_field) and not has_point
    apply_decimal_convention(
        limit_batches(table.read_batches(), row_limit),
        fields,
        ambiguous_names=ambiguous_names,
        missing_values=_normalize_missing_values(declarations.missing_values),
        has_comma_field=has_comma_field,
        allows_thousands=allows_thousands,
    )
