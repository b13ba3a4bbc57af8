"""`DataPackage` and `RelationDAG`, which convert to each other."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

from pydantic import Field, model_validator

from streamdag.errors import format_list, format_suggestion
from streamdag.formats.datapackage.stored_package import StoredPackage
from streamdag.model.descriptor import find_duplicates
from streamdag.relations.graph import RelationGraph, parse_foreign_keys
from streamdag.relations.models import DataResource, DescriptorModel, DescriptorSource, convert_to_value_errors
from streamdag.relations.relation import Relation, Source
from streamdag.relations.stored_table import StoredTable
from streamdag.sdk.workspace import TemporaryWorkspace
from streamdag.validation.report import DAGValidationResult
lazy from streamdag.api import Outcomes
lazy from streamdag.relations.drawing import render_svg
lazy from streamdag.relations.export import write_package
lazy from streamdag.relations.resources import build_resource
lazy from streamdag.relations.running import run_graph
lazy from streamdag.relations.validation import validate_graph

_COUNTER_PROPERTIES = ("bytes", "hash", "count_of_rows")


class DataPackage(DescriptorModel):
    resources: list[DataResource] = Field(min_length=1)
    name: str | None = None
    title: str | None = None
    description: str | None = None
    licenses: list[Any] | None = None
    contributors: list[Any] | None = None
    sources: list[Any] | None = None
    # In practice these may be strings, numbers or dates.
    version: Any = None
    created: Any = None

    @model_validator(mode="after")
    def _validate_resources(self) -> Self:
        names = [resource.name for resource in self.resources]
        if duplicates := find_duplicates(names):
            raise ValueError(f"More than one resource is named {format_list(duplicates)}.")
        for resource in self.resources:
            with convert_to_value_errors():
                keys = parse_foreign_keys(resource.name, resource.table_schema or {})
            for key in keys:
                if key.parent not in names:
                    advice = format_suggestion(key.parent, names)
                    raise ValueError(f"The {key} refers to no resource of the package. {advice}")
        return self

    @classmethod
    def from_descriptor(cls, descriptor: DescriptorSource, base: str | os.PathLike[str] | None = None) -> Self:
        """Create a package from `descriptor`: a dict, or the path or URL of a descriptor file, its directory or zip."""
        if isinstance(descriptor, Mapping):
            properties = descriptor
        else:
            with convert_to_value_errors(), TemporaryWorkspace() as workspace:
                stored_package = StoredPackage(os.fspath(descriptor), workspace.sources)
            properties = stored_package.original_descriptor
            base = stored_package.descriptor_location
        items = properties.get("resources")
        if not isinstance(items, list) or not all(isinstance(item, Mapping) for item in items):
            raise ValueError("A package's `resources` must be a list of objects.")
        resources = [DataResource.from_descriptor(item, base) for item in items]
        for resource in resources:
            resource._is_published = not isinstance(descriptor, Mapping)
        return cls._from_properties(properties, resources=resources)

    def __getitem__(self, name: str) -> DataResource:
        for resource in self.resources:
            if resource.name == name:
                return resource
        advice = format_suggestion(name, (resource.name for resource in self.resources))
        raise KeyError(f"There is no resource {name!r}. {advice}")

    def write(self, path: str | os.PathLike[str]) -> None:
        """Write the descriptor and the resources' files to `path`, which is a directory or a .json file."""
        write_package(self.to_descriptor(), self.resources, Path(path))

    def to_relation_dag(self, overrides: Mapping[str, Any] | None = None) -> RelationDAG:
        """Return a DAG of the tables and their foreign keys. `overrides` maps names to replacement tables."""
        return RelationDAG.from_package(self, overrides or {})

    def validate(self, *, quick: bool = False, memory: str = "1GB") -> DAGValidationResult:  # type: ignore[override]
        return self.to_relation_dag().validate(quick=quick, memory=memory)


class RelationDAG(RelationGraph):
    """Named relations, which can be collected, validated, exported as a package, or run as pipelines."""

    @classmethod
    def from_package(cls, package: DataPackage, overrides: Mapping[str, Any]) -> RelationDAG:
        tables = {resource.name: resource for resource in package.resources if resource.table_schema is not None}
        if unknown_names := [name for name in overrides if name not in tables]:
            advice = format_suggestion(unknown_names[0], tables)
            raise ValueError(f"The package has no table {unknown_names[0]!r} to override. {advice}")
        dag = cls()
        dag.properties = {key: value for key, value in package.to_descriptor().items() if key != "resources"}
        dag.assets = {resource.name: resource for resource in package.resources if resource.name not in tables}
        for name, resource in tables.items():
            if name in overrides:
                dag.add(name, overrides[name])
            elif resource._derived_rows:
                dag.add(name, resource._derived_rows.collect())
            else:
                dag.add(name, Relation(Source(StoredTable(resource))))
            dag._declare_descriptor(name, resource.to_resolved_descriptor())
        return dag

    def to_package(self) -> DataPackage:
        """Return a package of all relations and assets. Its `write` also computes and writes the derived rows."""
        frames = self._compile_relations(self.list_computed_relations())
        resources = [build_resource(self, name, frames) for name in self.relations]
        stale_keys = _COUNTER_PROPERTIES if any(resource._derived_rows for resource in resources) else ()
        properties = {key: value for key, value in self.properties.items() if key not in stale_keys}
        resources += self.assets.values()
        return DataPackage._from_properties({**properties, "resources": []}, resources=resources)

    def run(self, out: str | os.PathLike[str], **options: Any) -> Outcomes:
        """Publish the package and its data in the directory `out`. `options` are those of `streamdag.run`.

        Each relation is computed in a separate process, and only if one of its inputs has changed.
        """
        return run_graph(self, out, options)

    def validate(
        self, specs: Mapping[str, Mapping[str, Any]] | None = None, *, quick: bool = False, memory: str = "1GB"
    ) -> DAGValidationResult:
        """Validate each table against its schema, and then the keys. `specs` maps names to replacement schemas."""
        return validate_graph(self._copy_with_schemas(specs) if specs else self, quick=quick, memory=memory)

    def validate_quick(self, specs: Mapping[str, Mapping[str, Any]] | None = None) -> DAGValidationResult:
        """Like `validate`, but stop at the first invalid table or key."""
        return self.validate(specs, quick=True)

    def _repr_svg_(self) -> str:
        return render_svg([*self.relations, *self.assets], self.dependency_edges, self.constraint_edges)

    def __repr__(self) -> str:
        return f"<RelationDAG of {', '.join(self.relations) or 'nothing'}>"
