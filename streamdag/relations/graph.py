"""Named relations, with the dependency edges and the constraint edges between them."""

import copy
from collections.abc import Iterable, Mapping, Sequence
from graphlib import CycleError, TopologicalSorter
from typing import Any, Self

import polars as pl

from streamdag.errors import format_suggestion
from streamdag.model.descriptor import Descriptor, normalize_schema
from streamdag.model.keys import Key, parse_foreign_key, parse_key_fields
from streamdag.relations.models import DataResource, convert_to_value_errors
from streamdag.relations.relation import Ref, Relation, Source, relation
from streamdag.relations.stored_table import StoredTable

# The properties that describe a resource's file, and so do not apply to a table that replaces the file.
_FILE_PROPERTIES = (
    *("path", "data", "dialect", "format", "mediatype", "encoding", "compression"),
    *("bytes", "hash", "rows", "count_of_rows", "fields", "stats"),
)
_AMBIGUOUS_KEY_NAMES = ("id", "name")  # a child's field of such a name may be unrelated to its parent's


class RelationGraph:
    """The structure of a `RelationDAG`, and its compilation to LazyFrames."""

    def __init__(self) -> None:
        self.relations: dict[str, Relation] = {}
        self.assets: dict[str, DataResource] = {}
        self.dependency_edges: set[tuple[str, str]] = set()  # upstream, downstream
        self.constraint_edges: set[tuple[str, str]] = set()  # parent, child
        self.properties: Descriptor = {}  # of the output package
        self._declared_descriptors: dict[str, Descriptor] = {}
        self._foreign_keys: list[Key] = []

    def add(self, name: str, table: Any, schema: Mapping[str, Any] | None = None) -> None:
        """Add a relation or a table as `name`. `schema` declares its keys and constraints, and may omit fields."""
        if not isinstance(name, str) or not name:
            raise ValueError(f"A relation's `name` must be a non-empty string; got {name!r}.")
        if name in self.relations or name in self.assets:
            raise ValueError(f"The DAG already has a relation {name!r}.")
        new_relation = relation(table)
        if new_relation._result_type is not pl.LazyFrame:
            raise ValueError(f"Relation {name!r} ends with `group_by`. Add an aggregation, such as `agg`.")
        if schema is not None:
            validate_schema(name, {"fields": [], **schema})
        self.relations[name] = new_relation
        self.dependency_edges |= {(upstream, name) for upstream in new_relation.get_ref_names()}
        if schema is not None:
            self._declare_descriptor(name, {"schema": copy.deepcopy(dict(schema))})

    def source(self, name: str, table: Any, schema: Mapping[str, Any] | None = None) -> Relation:
        """Add `table` as `name`, and return a reference to it."""
        self.add(name, table, schema)
        return self.ref(name)

    def ref(self, name: str) -> Relation:
        """Return a reference to the relation `name`, which may be added later."""
        return Relation(Ref(name))

    def add_foreign_key(
        self, child: str, fields: str | Sequence[str], parent: str, parent_fields: str | Sequence[str] | None = None
    ) -> None:
        """Add a constraint edge from `parent` to `child`. `parent_fields` defaults to `fields`."""
        key = Key("foreign key", child, parse_key_fields(fields), parent, parse_key_fields(parent_fields or fields))
        self._foreign_keys.append(key)
        self.constraint_edges.add((parent, child))

    def topological_order(self, target: str | None = None) -> list[str]:
        """Return the names of all relations, or of `target` and its ancestors, each after its dependencies."""
        dependencies: dict[str, list[str]] = {name: [] for name in self.relations}
        for upstream, downstream in sorted(self.dependency_edges):
            dependencies.setdefault(downstream, []).append(upstream)
        selected_names = set()
        stack = [(name, "") for name in (self.relations if target is None else [target])]
        while stack:
            name, referrer = stack.pop()
            if name not in selected_names:
                self._validate_name(name, referrer)
                selected_names.add(name)
                stack += [(upstream, name) for upstream in dependencies[name]]
        names = [name for name in self.relations if name in selected_names]
        sorter = TopologicalSorter[str](dict.fromkeys(names, ()))  # so that ties are in insertion order
        for name in names:
            sorter.add(name, *dependencies[name])
        try:
            return list(sorter.static_order())
        except CycleError as error:
            raise ValueError(f"The relations have a dependency cycle: {' -> '.join(error.args[1])}.") from None

    def collect(self, target: str, backend: str = "polars") -> pl.LazyFrame:
        """Return `target` as a LazyFrame. Only it and its ancestors are compiled, each once."""
        if backend != "polars":
            raise ValueError(f"`backend` must be 'polars'; got {backend!r}.")
        return self._compile_relations(self.topological_order(target))[target]

    def get_stored_resource(self, name: str) -> DataResource | None:
        """Return the resource of the relation `name`, if that relation is an untransformed table of a package."""
        node = self.relations[name].node
        return node.frame.resource if isinstance(node, Source) and isinstance(node.frame, StoredTable) else None

    def get_declared_descriptor(self, name: str) -> Descriptor:
        """Return the properties of `name` that are known without compiling it, with the foreign keys of its edges."""
        declared = copy.deepcopy(self._declared_descriptors.get(name, {}))
        if resource := self.get_stored_resource(name):
            descriptor = resource.to_resolved_descriptor()
        else:
            descriptor = {key: value for key, value in declared.items() if key not in _FILE_PROPERTIES}
        descriptor["schema"] = schema = declared.get("schema") or descriptor.get("schema") or {}
        parents = sorted(parent for parent, child in self.constraint_edges if child == name)
        keys = [key for parent in parents for key in self._get_foreign_keys(parent, name)]
        if set(keys) != set(parse_foreign_keys(name, schema)):
            schema["foreignKeys"] = [key.descriptor for key in keys]
        return {**descriptor, "name": name}

    def list_computed_relations(self) -> list[str]:
        """Return the derived relations, and the stored tables that they read, in topological order."""
        for parent, child in self.constraint_edges:
            self._validate_name(parent)
            self._validate_name(child)
        upstream_names = {upstream for upstream, _ in self.dependency_edges}
        return [
            name for name in self.topological_order() if name in upstream_names or not self.get_stored_resource(name)
        ]

    def _copy_with_schemas(self, schemas: Mapping[str, Mapping[str, Any]]) -> Self:
        graph = copy.copy(self)
        graph.constraint_edges = set(self.constraint_edges)
        graph._declared_descriptors = dict(self._declared_descriptors)
        graph._foreign_keys = list(self._foreign_keys)
        for name, schema in schemas.items():
            self._validate_name(name)
            graph._declare_descriptor(name, {"schema": copy.deepcopy(dict(schema))})
        return graph

    def _declare_descriptor(self, name: str, descriptor: Descriptor) -> None:
        self._declared_descriptors[name] = descriptor
        for key in parse_foreign_keys(name, descriptor["schema"]):
            self.add_foreign_key(name, key.fields, key.parent, key.parent_fields)

    def _validate_name(self, name: str, referrer: str = "") -> None:
        if name in self.assets:
            raise ValueError(f"Resource {name!r} has no schema, so it is an asset and not a relation. Add a schema.")
        if name not in self.relations:
            reference = f", which {referrer!r} refers to" if referrer else ""
            raise ValueError(f"The DAG has no relation {name!r}{reference}. {format_suggestion(name, self.relations)}")

    def _compile_relations(self, ordered_names: Iterable[str]) -> dict[str, pl.LazyFrame]:
        frames: dict[str, pl.LazyFrame] = {}
        for name in ordered_names:
            frames[name] = self.relations[name].compile(frames.__getitem__)
        return frames

    def _get_foreign_keys(self, parent: str, child: str) -> list[Key]:
        keys = [key for key in self._foreign_keys if (key.parent, key.resource) == (parent, child)]
        return list(dict.fromkeys(keys)) or [self._infer_foreign_key(parent, child)]

    def _infer_foreign_key(self, parent: str, child: str) -> Key:
        """Return a key on the primary key of `parent`, or else on the only field that both relations have."""
        self._validate_name(parent)
        parent_columns = self._list_columns(parent)
        shared_columns = tuple(name for name in self._list_columns(child) if name in parent_columns)
        fields = self._get_primary_key(parent) or (shared_columns if len(shared_columns) == 1 else ())
        if (
            not fields
            or not set(fields) <= set(shared_columns)
            or fields == self._get_primary_key(child)
            or parent == child
            or fields[0].lower() in _AMBIGUOUS_KEY_NAMES
        ):
            raise ValueError(
                f"The fields of the constraint edge from {parent!r} to {child!r} cannot be inferred. "
                f"Declare them with dag.add_foreign_key({child!r}, fields, {parent!r}, parent_fields)."
            )
        return Key("foreign key", child, fields, parent, fields)

    def _get_primary_key(self, name: str) -> tuple[str, ...]:
        return parse_key_fields(self._declared_descriptors.get(name, {}).get("schema", {}).get("primaryKey") or [])

    def _list_columns(self, name: str) -> list[str]:
        if resource := self.get_stored_resource(name):
            return [field["name"] for field in (resource.table_schema or {})["fields"]]
        return self.collect(name).collect_schema().names()


def parse_foreign_keys(resource_name: str, schema: Descriptor) -> list[Key]:
    return [parse_foreign_key({"name": resource_name}, declared) for declared in schema.get("foreignKeys") or []]


def validate_schema(relation_name: str, schema: Descriptor) -> None:
    with convert_to_value_errors():
        normalize_schema(schema, f"relation {relation_name!r}")
