"""The resources and descriptors of a graph's relations."""

from collections.abc import Iterator, Mapping

import polars as pl

from streamdag.columnar.batch import Batch
from streamdag.columnar.frames import describe_frame_schema
from streamdag.compute.duckdb_engine import DuckDBEngine
from streamdag.errors import format_suggestion
from streamdag.model.descriptor import Descriptor
from streamdag.model.record import frozen_record
from streamdag.relations.column_origins import find_column_origins
from streamdag.relations.exact_cells import read_exact_batches
from streamdag.relations.graph import RelationGraph, validate_schema
from streamdag.relations.models import DataResource
from streamdag.relations.stored_table import list_input_files
from streamdag.sdk.workspace import TemporaryWorkspace

_LOOKUP_MEMORY_BYTES = 500_000_000


class MissingResourceSchema(ValueError):
    """A relation has a column that no Table Schema type can represent."""


@frozen_record
class _RelationRows:
    """The `DerivedRows` of the relation `name`."""

    graph: RelationGraph
    name: str

    def collect(self) -> pl.LazyFrame:
        return self.graph.collect(self.name)

    def read_batches(self, workspace: TemporaryWorkspace) -> Iterator[Batch]:
        source_tables = {
            name: resource.open_package(workspace)
            for name in self.graph.topological_order(self.name)
            if (resource := self.graph.get_stored_resource(name))
        }
        engine = DuckDBEngine(workspace.path, _LOOKUP_MEMORY_BYTES)
        return read_exact_batches(self.collect(), find_column_origins(self.graph, self.name), source_tables, engine)

    def list_input_files(self) -> Iterator[str]:
        return list_input_files(self.graph.relations[name] for name in self.graph.topological_order(self.name))


def build_resource(graph: RelationGraph, name: str, frames: Mapping[str, pl.LazyFrame]) -> DataResource:
    """Return the resource of the relation `name`. `frames` must have that relation, unless it is a stored table."""
    declared = graph.get_declared_descriptor(name)
    if stored_resource := graph.get_stored_resource(name):
        return stored_resource.model_copy(update={"table_schema": declared["schema"]})
    resource = DataResource.from_descriptor(build_derived_descriptor(declared, frames[name]))
    resource._derived_rows = _RelationRows(graph, name)
    return resource


def build_derived_descriptor(declared: Descriptor, frame: pl.LazyFrame) -> Descriptor:
    """Return the descriptor for writing `frame`. Raise ValueError if a field of `declared` has no column."""
    descriptor = describe_frame(declared, frame)
    column_names = frame.collect_schema().names()
    validate_schema(declared["name"], descriptor["schema"])
    if missing := [field["name"] for field in descriptor["schema"]["fields"] if field["name"] not in column_names]:
        advice = format_suggestion(missing[0], column_names)
        raise ValueError(f"Relation {declared['name']!r} has no column for its field {missing[0]!r}. {advice}")
    return descriptor


def describe_frame(declared: Descriptor, frame: pl.LazyFrame) -> Descriptor:
    """Return `declared` with a field for each column of `frame`. A declared field's properties take precedence."""
    validate_no_object_columns(declared["name"], frame)
    fields = {field["name"]: field for field in describe_frame_schema(frame)["fields"]}
    for name, field in {field["name"]: field for field in declared["schema"].get("fields", [])}.items():
        fields[name] = {"type": fields[name]["type"], **field} if name in fields else field
    schema = {**declared["schema"], "fields": list(fields.values())}
    return {**declared, "path": get_output_filename(declared["name"]), "schema": schema}


def get_output_filename(relation_name: str) -> str:
    return "".join(char if char.isalnum() or char in "-_" else "_" for char in relation_name) + ".csv"


def validate_no_object_columns(relation_name: str, frame: pl.LazyFrame) -> None:
    if names := [name for name, dtype in frame.collect_schema().items() if dtype == pl.Object]:
        message = f"Column {names[0]!r} of {relation_name!r} contains Python objects. Cast it to a polars type."
        raise MissingResourceSchema(message)
