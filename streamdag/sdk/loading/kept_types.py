"""Keeping the types that earlier runs of a watermarked load inferred, as each run sees other rows."""

from collections.abc import Mapping
from dataclasses import replace

from streamdag.columnar.casting import cast_column, nullify_missing_values
from streamdag.columnar.field import Field
from streamdag.errors import DataError
from streamdag.formats.field_inference import FieldDeclarations
from streamdag.formats.table import Table
from streamdag.model.descriptor import (
    FORMAT_PROPERTIES,
    INFERRED,
    PRESERVES_EMPTY_STRINGS,
    Descriptor,
    create_inferred_field,
    resolve_name_case,
)
from streamdag.model.watermarks import Watermark


def get_kept_types(stored: Watermark | None) -> dict[str, Descriptor]:
    """Return the inferred properties of each column. Version 0.1.0 stored only its last run's fields."""
    if stored is None:
        return {}
    if stored.inferred_types is not None:
        return dict(stored.inferred_types)
    order_names = set(map(str.lower, stored.columns))
    return {
        field["name"]: field[INFERRED]
        for field in stored.fields
        if INFERRED in field and (field["type"] != "string" or field["name"].lower() not in order_names)
    }


def keep_date_formats(declarations: FieldDeclarations, kept_types: Mapping[str, Descriptor]) -> FieldDeclarations:
    """Add the kept format to each declared date that has none, as the new rows may not show the order of its parts."""
    overrides = dict(declarations.overrides)
    for name, kept in kept_types.items():
        declared = declarations.get_properties(name)
        if _has_day_order(kept) and declared.get("type") == kept["type"] and "format" not in declared:
            overrides[name] = {**overrides.get(name, {}), "type": kept["type"], "format": kept["format"]}
    return replace(declarations, overrides=overrides)


def apply_kept_types(
    schema: Descriptor, table: Table, declarations: FieldDeclarations, kept_types: Mapping[str, Descriptor]
) -> dict[str, Descriptor]:
    """Reconcile the inferred fields of `schema` with `kept_types`, and return the types for the next run."""
    next_types = dict(kept_types)
    for index, field in enumerate(schema["fields"]):
        if INFERRED not in field or declarations.all_strings:
            continue
        name = field["name"]
        kept = next_types.pop(resolve_name_case(name, next_types), None)
        inferred = field[INFERRED]
        is_empty = inferred["type"] == "string" and not _has_values(table, Field(field, schema))
        if kept and "type" not in declarations.get_properties(name):
            inferred = kept if is_empty else _reconcile_types(name, kept, inferred, table, schema)
        if inferred != field[INFERRED]:
            stale_keys = ("type", *FORMAT_PROPERTIES, INFERRED, PRESERVES_EMPTY_STRINGS)
            others = {key: value for key, value in field.items() if key not in stale_keys}
            field = schema["fields"][index] = create_inferred_field(name, dict(inferred)) | others
            if inferred["type"] in ("string", "any") and table.is_typed(name) and declarations.missing_values is None:
                field[PRESERVES_EMPTY_STRINGS] = True
        if kept or not is_empty:
            next_types[name] = dict(kept if kept and is_empty else inferred)
    return next_types


def _reconcile_types(name: str, kept: Descriptor, inferred: Descriptor, table: Table, schema: Descriptor) -> Descriptor:
    """Return the type for a column whose new values were `inferred`. Raise if earlier values were misread."""
    if kept == inferred or (kept["type"] in ("string", "any") and (table.is_all_text or inferred["type"] != "any")):
        is_typed_number = table.is_typed(name) and inferred["type"] not in ("string", "date", "datetime", "time")
        return {"type": "any"} if is_typed_number and kept["type"] == "string" else kept
    if kept["type"] == "number" and inferred["type"] == "integer":
        return kept
    if kept.keys() & FORMAT_PROPERTIES and _fits_field(table, Field({"name": name, **kept}, schema)):
        return kept
    if _has_day_order(kept) and (inferred["type"] == "string" or _has_day_order(inferred)):
        raise DataError(
            f"Earlier runs read the column {name!r} as a {kept['type']} in the format {kept['format']!r}, which "
            f"{table.source_name} contradicts. Correct the file; or declare the column's type, and run with "
            "--full-refresh.",
            code="inferred-type-changed",
        )
    return inferred  # a wider type, which the destination accepts or rejects


def _has_day_order(properties: Descriptor) -> bool:
    return str(properties.get("format", "")).startswith(("%d", "%m"))


def _has_values(table: Table, field: Field) -> bool:
    columns = (nullify_missing_values(batch.get_column(field.name), field) for batch in table.read_batches())
    return not all(column.is_null().all() for column in columns)


def _fits_field(table: Table, field: Field) -> bool:
    return all(cast_column(batch.get_column(field.name), field).invalid_mask is None for batch in table.read_batches())
