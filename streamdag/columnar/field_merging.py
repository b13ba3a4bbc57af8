"""Merges several fields into one, as when resources are concatenated, and converts their cells to it."""

import copy
from collections.abc import Sequence

from streamdag.columnar.casting import cast_column, nullify_missing_values, to_canonical_text
from streamdag.columnar.column import Column
from streamdag.columnar.concatenation import replace_masked_cells
from streamdag.columnar.field import Field, create_untyped_field
from streamdag.columnar.text_order import is_inferred_text
from streamdag.model.descriptor import (
    FORMAT_PROPERTIES,
    INFERRED,
    NUMERIC_TYPES,
    PRESERVES_EMPTY_STRINGS,
    UNTYPED,
    Descriptor,
)


def merge_fields(fields: Sequence[Field]) -> Descriptor:
    """Return the descriptor of the first declared field, or else of the first field, widened to fit all `fields`."""
    declared = [field for field in fields if not field.is_inferred]
    base = (declared or fields)[0]
    types = {field.type for field in fields}
    descriptor = copy.deepcopy(base.descriptor)
    if any(set(base.missing_values) - set(field.missing_values) for field in fields):
        descriptor.pop("missingValues", None)  # one field's missing value may be a real value in another
    if any(field.preserves_empty_strings for field in fields):
        descriptor[PRESERVES_EMPTY_STRINGS] = True
        if base.is_inferred and any(map(is_inferred_text, fields)):
            descriptor[INFERRED][UNTYPED] = True
    if len(types) == 1 and all(_get_format_properties(field) == _get_format_properties(base) for field in fields):
        return descriptor
    merged_type = "number" if "number" in types and types <= NUMERIC_TYPES else base.type
    if not declared and len(types) > 1 and not types <= NUMERIC_TYPES:
        # Inference must preserve both the text of a cell and the type that a typed source gave a value.
        is_typed = any(field.type == "any" or field.descriptor.get(PRESERVES_EMPTY_STRINGS) for field in fields)
        merged_type = "any" if is_typed else "string"
    for key in FORMAT_PROPERTIES:
        descriptor.pop(key, None)
    return (
        descriptor
        | {"type": merged_type, "format": "default"}
        | ({} if declared else {INFERRED: {"type": merged_type}})
    )


def convert_to_field(column: Column, source: Field, target: Field) -> Column:
    """Return `column` with the minimal changes that give its cells the same values in `target` as in `source`."""
    if set(source.missing_values) - set(target.missing_values):
        column = nullify_missing_values(column, source)
    if target.type == "string" and source.is_inferred and not column.is_text:
        return Column(to_canonical_text(column, create_untyped_field(source.name)))
    is_compatible = source.type == target.type or {source.type, target.type} <= NUMERIC_TYPES
    loses_format = _get_format_properties(source) and not _get_format_properties(target)
    if not (column.is_text and is_compatible and source.field_type.has_canonical_text and loses_format):
        return column
    canonical_text = cast_column(column, source).column.data
    is_valid = canonical_text.is_not_null()
    return replace_masked_cells(column, Column(canonical_text.filter(is_valid)), is_valid)


def _get_format_properties(field: Field) -> Descriptor:
    return {
        key: field.descriptor[key] for key in FORMAT_PROPERTIES if field.descriptor.get(key, "default") != "default"
    }
