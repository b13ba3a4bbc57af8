"""Validation of frames and relation graphs against their Table Schemas."""

from collections.abc import Mapping
from contextlib import nullcontext, suppress
from typing import Any

import polars as pl

from streamdag.columnar.frames import describe_frame_schema, iterate_frame_batches, to_lazy_frame
from streamdag.errors import StreamdagError, format_list
from streamdag.model.options import parse_memory_size
from streamdag.relations.graph import RelationGraph
from streamdag.relations.models import DataResource
from streamdag.relations.relation import Relation
from streamdag.relations.resources import build_resource, describe_frame
from streamdag.sdk.workspace import TemporaryWorkspace
from streamdag.validation.package_validator import ValidationTarget, create_stored_target, validate_resources
from streamdag.validation.report import DAGValidationResult, ValidationIssue, ValidationResult

# The other column types that can represent each field type. A type that polars lacks may be a string.
_COMPATIBLE_TYPES = {
    "number": ("integer",),
    "year": ("integer",),
    "list": ("array", "string"),
    **dict.fromkeys(("array", "object", "geojson", "geopoint", "yearmonth", "duration"), ("string",)),
}


def validate_match(table: Any, schema: Mapping[str, Any]) -> ValidationResult:
    """Compare the names and types of the columns of `table` with `schema`, without reading a row."""
    frame = table.compile() if isinstance(table, Relation) else to_lazy_frame(table)
    columns = frame.collect_schema()
    return ValidationResult(errors=[*_find_name_mismatches(columns, schema), *_find_type_mismatches(columns, schema)])


def validate_graph(graph: RelationGraph, *, quick: bool, memory: str) -> DAGValidationResult:
    """Validate each relation and asset of `graph` against its schema, and then the keys."""
    frames: dict[str, pl.LazyFrame] = {}
    for name in graph.list_computed_relations():
        # An unreadable table, and the relations that depend on it, are reported in the result instead of raising.
        if graph.relations[name].get_ref_names() <= frames.keys():
            with suppress(StreamdagError) if graph.get_stored_resource(name) else nullcontext():
                frames[name] = graph.relations[name].compile(frames.__getitem__)
    with TemporaryWorkspace() as workspace:
        targets = [_create_relation_target(graph, name, frames, workspace) for name in graph.relations]
        targets += [_create_resource_target(asset, workspace) for asset in graph.assets.values()]
        return validate_resources(targets, workspace.path, parse_memory_size(memory), quick=quick)


def _create_relation_target(
    graph: RelationGraph, name: str, frames: Mapping[str, pl.LazyFrame], workspace: TemporaryWorkspace
) -> ValidationTarget:
    if graph.get_stored_resource(name):
        return _create_resource_target(build_resource(graph, name, frames), workspace)
    if name not in frames:
        unreadable_names = format_list(sorted(graph.relations[name].get_ref_names() - frames.keys()))
        issue = ValidationIssue(None, "source", f"The relation depends on {unreadable_names}, which cannot be read.")
        return ValidationTarget({"name": name, "schema": {}}, None, [issue])
    descriptor = describe_frame(graph.get_declared_descriptor(name), frames[name])
    issues = _find_name_mismatches(frames[name].collect_schema(), descriptor["schema"])
    return ValidationTarget(descriptor, lambda report: iterate_frame_batches(frames[name]), issues)


def _create_resource_target(resource: DataResource, workspace: TemporaryWorkspace) -> ValidationTarget:
    package = resource.open_package(workspace)
    return create_stored_target(package, package.resources[0], workspace.create_spool)


def _get_field_types(schema: Mapping[str, Any]) -> dict[str, str]:
    return {field["name"]: field.get("type", "string") for field in schema["fields"]}


def _find_name_mismatches(columns: pl.Schema, schema: Mapping[str, Any]) -> list[ValidationIssue]:
    fields = _get_field_types(schema)
    return [
        *(ValidationIssue(name, "header", "The table has no such column.") for name in fields if name not in columns),
        *(ValidationIssue(name, "header", "The schema has no such field.") for name in columns if name not in fields),
    ]


def _find_type_mismatches(columns: pl.Schema, schema: Mapping[str, Any]) -> list[ValidationIssue]:
    actual_types = _get_field_types(describe_frame_schema(pl.LazyFrame(schema=columns)))
    issues = []
    for name, expected_type in _get_field_types(schema).items():
        is_comparable = name in columns and expected_type != "any" and columns[name] != pl.Null
        if is_comparable and actual_types[name] not in (expected_type, *_COMPATIBLE_TYPES.get(expected_type, ())):
            message = f"The column has the type {columns[name]}; expected {expected_type}."
            issues.append(ValidationIssue(name, "type", message))
    return issues
