"""The order in which pipelines run."""

import os
from collections import defaultdict
from collections.abc import Collection, Mapping
from enum import IntEnum
from glob import has_magic
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise

from streamdag.errors import format_suggestion
from streamdag.model.config.diagnostics import KeyPath
from streamdag.model.datasets import DatasetId
from streamdag.model.time_windows import WINDOWED_CONTRACT_LEVELS
from streamdag.planner.dataset_conflicts import find_dataset_conflicts
from streamdag.planner.dataset_writers import DatasetWriters
from streamdag.spec.diagnostics import SpecDiagnostic
from streamdag.spec.pipeline import Pipeline
from streamdag.storage.addresses import DESCRIPTOR_FILE


class EdgeStrength(IntEnum):
    """A cycle is broken at its weakest edge. A cycle of required edges is an error."""

    POSSIBLE = 0  # the reader may read what the writer writes
    KNOWN = 1
    REQUIRED = 2  # declared, or the reader cannot run without the writer's package


class DependencyGraph:
    """The edges that specs declare, and those that follow from one pipeline reading a dataset that another writes."""

    def __init__(
        self,
        pipelines: list[Pipeline],
        last_outputs: Mapping[str, Collection[DatasetId]],
        last_inputs: Mapping[str, Collection[DatasetId]],
    ) -> None:
        """`last_outputs` and `last_inputs` have the datasets that each pipeline's last run wrote and read."""
        self.pipelines = {pipeline.id: pipeline for pipeline in pipelines}
        # For each pipeline, the id of each dependency, by its name in the spec.
        self.declared_dependencies: dict[str, dict[str, str]] = {}
        # The same for the pipelines that its foreign keys refer to. They do not affect the order.
        self.foreign_key_parents: dict[str, dict[str, str]] = {}
        # The id and the instance for each name of either type that has another instance, as in `./orders@prod`.
        self.cross_instance_references: dict[str, dict[str, tuple[str, str]]] = defaultdict(dict)
        self.upstream: dict[str, dict[str, EdgeStrength]] = {pipeline.id: {} for pipeline in pipelines}
        self._reference_errors: dict[str, list[SpecDiagnostic]] = defaultdict(list)
        self._cycle_errors: dict[str, SpecDiagnostic] = {}
        self._conflicts = find_dataset_conflicts(pipelines)
        self.writers = DatasetWriters(pipelines, last_outputs)
        self._readers: dict[DatasetId, set[str]] = defaultdict(set)
        for pipeline in pipelines:
            for dataset_id in (*last_inputs.get(pipeline.id, ()), *pipeline.datasets.input_ids):
                self._readers[dataset_id].add(pipeline.id)
        for pipeline in pipelines:
            self._add_dataset_edges(pipeline, last_inputs.get(pipeline.id, ()))
            self._add_declared_edges(pipeline)
        self.order = self._sort_topologically()

    def list_errors(self, pipeline: Pipeline, *, force: bool = False) -> list[SpecDiagnostic]:
        """Return the errors in the specs that prevent `pipeline` from running. `force` omits those of references."""
        errors = list(pipeline.errors or self._conflicts.get(pipeline.id, ()))
        if pipeline.id in self._cycle_errors:
            errors.append(self._cycle_errors[pipeline.id])
        return errors if force else errors + self._reference_errors.get(pipeline.id, [])

    def find_ancestors(self, pipeline_ids: Collection[str]) -> set[str]:
        """Return `pipeline_ids` and every pipeline upstream of them."""
        ancestors = set(pipeline_ids)
        for pipeline_id in reversed(self.order):
            if pipeline_id in ancestors:
                ancestors.update(self.upstream[pipeline_id])
        return ancestors

    def find_descendants(self, pipeline_ids: Collection[str]) -> set[str]:
        """Return `pipeline_ids` and every pipeline downstream of them."""
        descendants = set(pipeline_ids)
        for pipeline_id in self.order:
            if not descendants.isdisjoint(self.upstream[pipeline_id]):
                descendants.add(pipeline_id)
        return descendants

    def _add_dataset_edges(self, pipeline: Pipeline, last_inputs: Collection[DatasetId]) -> None:
        index = self.writers
        for dataset_id in last_inputs:
            # The spec may have changed since it read a file. A table is one that a view in the spec selects from.
            strength = EdgeStrength.KNOWN if dataset_id.table else EdgeStrength.POSSIBLE
            self._add_edges(pipeline, dataset_id, index.find_writers(dataset_id), strength)
            self._add_edges(pipeline, dataset_id, index.find_overlapping_writers(dataset_id), EdgeStrength.POSSIBLE)
        for dataset_id, is_required in pipeline.datasets.inputs:
            writers = index.find_writers(dataset_id)
            possible_writers = index.find_overlapping_writers(dataset_id)
            if not (writers or possible_writers or dataset_id.table):
                possible_writers = self._find_file_writers(dataset_id.location, pipeline)
            strength = EdgeStrength.KNOWN if is_required else EdgeStrength.POSSIBLE
            if is_required and len(writers) == 1 and not dataset_id.table:
                # An edge is required only while the only writer's spec still dumps to that directory.
                directories = self.pipelines[min(writers)].datasets.output_directories
                if f"{dataset_id.location}/".startswith(tuple(f"{directory}/" for directory in directories)):
                    strength = EdgeStrength.REQUIRED
            self._add_edges(pipeline, dataset_id, writers, strength)
            self._add_edges(pipeline, dataset_id, possible_writers, EdgeStrength.POSSIBLE)

    def _find_file_writers(self, path: str, reader: Pipeline) -> set[str]:
        """Return the pipelines that may write a file of `path`: a glob, a directory, or a file with no known writer."""
        writers = set(self.writers.iter_possible_writers(path, reader))
        if has_magic(path):
            return self.writers.find_glob_writers(path) or writers
        is_plain_directory = os.path.isdir(path) and not os.path.exists(os.path.join(path, DESCRIPTOR_FILE))
        if is_plain_directory and not reader.directory.is_relative_to(path):
            return writers | self.writers.find_glob_writers(f"{path}/**")
        return writers

    def _add_edges(self, reader: Pipeline, dataset_id: DatasetId, writers: set[str], strength: EdgeStrength) -> None:
        if reader.id in writers:  # the pipelines that both read and write a dataset have no order among themselves
            writers = writers - self._readers[dataset_id]
        edges = self.upstream[reader.id]
        for writer in sorted(writers):
            edges[writer] = max(strength, edges.get(writer, strength))

    def _add_declared_edges(self, pipeline: Pipeline) -> None:
        dependencies = pipeline.depends_on
        declared = self.declared_dependencies[pipeline.id] = self._resolve_references(pipeline, dependencies.pipelines)
        parents = self.foreign_key_parents[pipeline.id] = self._resolve_references(pipeline, dependencies.references)
        self.upstream[pipeline.id] |= dict.fromkeys(declared.values(), EdgeStrength.REQUIRED)
        for contract in dependencies.contracts:
            if contract.level in WINDOWED_CONTRACT_LEVELS and not contract.project and contract.upstream in declared:
                upstream = self.pipelines[declared[contract.upstream]]
                if not (upstream.windows or upstream.errors):
                    message = (
                        f"The contract `{contract.level}` needs windows, and {upstream.id} has none. "
                        "Use `whole` or `exists`."
                    )
                    self._add_reference_error(pipeline, contract.key_path, "invalid-dependency", message)
        for name, parent_id in parents.items():
            if parent_id == pipeline.id:
                message = "A foreign key to a table of the same pipeline must not have `pipeline`."
                self._add_reference_error(pipeline, dependencies.references[name], "invalid-dependency", message)

    def _resolve_references(self, pipeline: Pipeline, references: Mapping[str, KeyPath]) -> dict[str, str]:
        """Return the id for each name in this instance. Record the others as cross-instance, or as errors."""
        pipeline_ids = {}
        for name, key_path in references.items():
            base_name, _, instance = name.rpartition("@")
            if pipeline_id := self._resolve_name(name, pipeline):
                pipeline_ids[name] = pipeline_id
            elif not (base_name and (pipeline_id := self._resolve_name(base_name, pipeline))):
                message = f"Unknown pipeline {name}. {format_suggestion(name, self.pipelines)}"
                self._add_reference_error(pipeline, key_path, "unknown-pipeline", message)
            elif instance == pipeline.instance.name:
                pipeline_ids[name] = pipeline_id
            elif name_error := pipeline.instance.find_name_error(instance):
                self._add_reference_error(pipeline, key_path, "unknown-instance", name_error)
            else:
                self.cross_instance_references[pipeline.id][name] = (pipeline_id, instance)
        return pipeline_ids

    def _resolve_name(self, name: str, referrer: Pipeline) -> str | None:
        """Return the id of the pipeline that `name` refers to, or None if there is none.

        `name` is an id, or is relative to the root or to the directory of `referrer`.
        """
        sibling = os.path.normpath(os.path.join(os.path.dirname(referrer.id), name))
        candidates = (name, f"./{name}", f"./{sibling}")
        return next((candidate for candidate in candidates if candidate in self.pipelines), None)

    def _add_reference_error(self, pipeline: Pipeline, key_path: KeyPath, code: str, message: str) -> None:
        error = SpecDiagnostic(code, f"{pipeline.format_location(key_path)}: {message}")
        self._reference_errors[pipeline.id].append(error)

    def _sort_topologically(self) -> list[str]:
        while True:
            sorter = TopologicalSorter[str](dict.fromkeys(self.upstream, ()))
            for pipeline_id, upstream in self.upstream.items():
                sorter.add(pipeline_id, *upstream)
            try:
                return list(sorter.static_order())
            except CycleError as error:
                self._break_cycle(error.args[1][::-1])

    def _break_cycle(self, cycle: list[str]) -> None:
        """Remove the weakest edge. Each id in `cycle` depends on the next, and the last equals the first."""
        reader, writer = min(pairwise(cycle), key=lambda edge: self.upstream[edge[0]][edge[1]])
        edges = self.upstream[reader]
        strength = edges.pop(writer)
        if strength is not EdgeStrength.REQUIRED:
            # Its edges of equal strength that close other cycles are removed too, because each cycle costs a sort.
            for dependant in self._find_dependants(reader, strength):
                if edges.get(dependant) == strength:
                    del edges[dependant]
            return
        for pipeline_id in cycle:
            location = self.pipelines[pipeline_id].format_location(("dependencies",))
            message = f"{location}: These pipelines depend on each other in a cycle: {' -> '.join(cycle)}."
            self._cycle_errors.setdefault(pipeline_id, SpecDiagnostic("dependency-cycle", message))

    def _find_dependants(self, pipeline_id: str, min_strength: EdgeStrength) -> set[str]:
        """Return the pipelines that depend on `pipeline_id` through edges of at least `min_strength`."""
        downstream = defaultdict(list)
        for reader, edges in self.upstream.items():
            for writer, strength in edges.items():
                if strength >= min_strength:
                    downstream[writer].append(reader)
        dependants = set()
        pending = [pipeline_id]
        while pending:
            readers = downstream.pop(pending.pop(), [])
            dependants.update(readers)
            pending += readers
        return dependants
