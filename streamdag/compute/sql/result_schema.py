"""The schema of a query's result: the properties and keys that it inherits from the query's tables."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from streamdag.columnar.field import Field
from streamdag.columnar.field_merging import merge_fields
from streamdag.columnar.text_order import is_inferred_text
from streamdag.compute.sql.plan_analysis import SourceColumn
from streamdag.compute.sql.query import OutputColumn, SqlQuery
from streamdag.model.descriptor import INFERRED, PRESERVES_EMPTY_STRINGS, UNTYPED, Descriptor
from streamdag.model.keys import Key, get_declared_keys


def build_fields(query: SqlQuery) -> list[Descriptor]:
    return [
        _inherit_field(output) if output.source_fields else _describe_computed_field(output, query)
        for output in query.outputs
    ]


def _describe_computed_field(output: OutputColumn, query: SqlQuery) -> Descriptor:
    descriptor: Descriptor = {"name": output.name, "type": output.field_type}
    if output.field_type != "string":
        return descriptor
    # Text such as nullif(amount, '#N/A') has the same ambiguous order as its source.
    if any(is_inferred_text(query.get_field(column)) for column in output.flow.selected_from):
        descriptor[INFERRED] = {"type": "string", UNTYPED: True}
    return descriptor | {PRESERVES_EMPTY_STRINGS: True}


def _inherit_field(output: OutputColumn) -> Descriptor:
    sources = output.source_fields
    descriptor: Descriptor = merge_fields(sources) | {"name": output.name, "type": output.field_type}
    # A constraint on one branch of a union does not apply to the other branches.
    constraints = {
        name: limit
        for name, limit in descriptor.pop("constraints", {}).items()
        if all(source.constraints.get(name) == limit for source in sources)
    }
    if any(source.descriptor.get("categories") != descriptor.get("categories") for source in sources):
        descriptor.pop("categories", None)
    constraints.pop("unique", None)  # `add_keys` restores it if it still holds
    if output.flow.has_added_nulls:
        constraints.pop("required", None)
    if constraints:
        descriptor["constraints"] = constraints
    missing_values = [
        value for value in sources[0].missing_values if all(value in source.missing_values for source in sources)
    ]
    if Field(descriptor).missing_values != missing_values:
        descriptor["missingValues"] = missing_values
    return descriptor


def get_output_names(query: SqlQuery, table_name: str) -> dict[str, str]:
    """Return the output name of each field of `table_name` that is passed through, preferring an unchanged name."""
    names: dict[str, str] = {}
    for output in query.outputs:
        match output.flow.copied_columns:
            case [SourceColumn(table=table, name=name)] if table == table_name and names.get(name) != name:
                names[name] = output.name if output.name == name else names.get(name, output.name)
    return names


def add_keys(result: Descriptor, source: Descriptor, query: SqlQuery) -> list[Key]:
    """Add the keys of `source` that still hold to the resource `result`, and return the others."""
    row_source = query.plan and query.plan.row_source
    row_outputs = {output.name for output in query.outputs if output.flow.scans == {row_source}}
    names = {old: new for old, new in get_output_names(query, source["name"]).items() if new in row_outputs}
    replaces_source = result["name"] == source["name"]
    unique_fields = [field["name"] for field in source["schema"]["fields"] if Field(field).constraints.get("unique")]
    schema = result["schema"]
    dropped = []
    for field in schema["fields"]:
        if field["name"] in map(names.get, unique_fields):
            field.setdefault("constraints", {})["unique"] = True
    for key in get_declared_keys(source):
        is_self_reference = replaces_source and key.parent == source["name"]
        if not names.keys() >= {*key.fields, *(key.parent_fields if is_self_reference else ())}:
            dropped.append(key)
            continue
        fields = _rename_fields(key.fields, names)
        if key.parent:
            parent_fields = _rename_fields(key.parent_fields, names) if is_self_reference else key.parent_fields
            new_key = replace(key, resource=result["name"], fields=fields, parent_fields=parent_fields)
            schema.setdefault("foreignKeys", []).append(new_key.descriptor)
        elif key.key_type == "primary key":
            schema["primaryKey"] = list(fields)
        elif len(fields) > 1 or key.fields[0] not in unique_fields:
            schema.setdefault("uniqueKeys", []).append(list(fields))
    return dropped


def _rename_fields(fields: Sequence[str], names: Mapping[str, str]) -> tuple[str, ...]:
    return tuple(names[name] for name in fields)
