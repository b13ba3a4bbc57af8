"""The schema of a source's table: the step's overrides, the next step's declarations, and inference."""

from collections.abc import Mapping
from contextlib import suppress

from streamdag.errors import SpecError, StreamdagError, format_suggestion
from streamdag.formats.field_inference import FieldDeclarations, infer_fields
from streamdag.formats.table import Table
from streamdag.model.descriptor import Descriptor
from streamdag.model.record import frozen_record
from streamdag.sdk.package import Package
from streamdag.sdk.selection import match_names, select_indexes


@frozen_record(kw_only=True)
class SchemaOptions:
    properties: Descriptor | None = None  # of the schema, such as `missingValues`
    fields: Mapping[str, Descriptor] | None = None  # properties by field name
    infers_types: bool = True  # if false, every field without a declared type is a string
    casts_to_text: bool = False

    @property
    def base_schema(self) -> Descriptor:
        return {"missingValues": [""], **(self.properties or {})}

    @property
    def field_overrides(self) -> dict[str, Descriptor]:
        return {field["name"]: field for field in self.base_schema.get("fields", [])} | dict(self.fields or {})


def get_field_declarations(package: Package, name: str, table: Table, options: SchemaOptions) -> FieldDeclarations:
    """Return what the step and the next one declare about the columns of `table`, which becomes the resource `name`."""
    type_hints = package.context.task.source.type_hints
    # As text, a null is '' too.
    schema = options.base_schema if options.casts_to_text else options.properties or {}
    return FieldDeclarations(
        options.field_overrides,
        next_step=_get_hinted_fields(package, name, table.column_names),
        missing_values=schema.get("missingValues"),
        all_strings=not options.infers_types,
        tolerates_errors=bool(type_hints and type_hints.declarations.tolerates_errors),
    )


def infer_schema(
    table: Table, declarations: FieldDeclarations, options: SchemaOptions, row_limit: int | None
) -> Descriptor:
    if unknown_names := [name for name in options.field_overrides if name not in table.column_names]:
        hint = format_suggestion(unknown_names[0], table.column_names)
        message = f"{table.source_name} has no column {unknown_names[0]!r} to override. {hint}"
        raise SpecError(message, code="unknown-field")
    return options.base_schema | {"fields": infer_fields(table, declarations, row_limit)}


def _get_hinted_fields(package: Package, name: str, column_names: list[str]) -> dict[str, Descriptor]:
    """Return the properties that the next step declares, by column name. They need no inference."""
    fields: dict[str, Descriptor] = {}
    if not (type_hints := package.context.task.source.type_hints):
        return fields
    resource_names = [*(resource.name for resource in package.resources), name]
    with suppress(StreamdagError):  # the next step reports its own invalid parameters
        if len(resource_names) - 1 in select_indexes(type_hints.resources, resource_names):
            for pattern, properties in type_hints.declarations.types.items():
                for column in match_names(pattern, column_names, regex=type_hints.declarations.is_regex):
                    fields.setdefault(column, {}).update({"type": "string"} if properties is None else properties)
    return fields
