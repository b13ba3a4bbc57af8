"""Which files and tables a run may write. `planner/dataset_conflicts.py` checks those that the specs name."""

import os
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cache
from glob import has_magic
from itertools import chain
from pathlib import Path

from streamdag.errors import ConflictError
from streamdag.model.datasets import DatasetId
from streamdag.model.descriptor import INSTANCE
from streamdag.model.run_records import Success
from streamdag.model.table_loads import TableLoad
from streamdag.planner.dataset_conflicts import (
    DUPLICATE_TARGET,
    OVERWRITES_INPUT,
    SECOND_WRITER_ADVICE,
    SELF_READ_ADVICE,
)
from streamdag.planner.planner import Planner
from streamdag.planner.project import Project
from streamdag.planner.spec_digests import compute_step_digests
from streamdag.spec.datasets import DatasetOutput, compile_glob
from streamdag.spec.pipeline import Pipeline
from streamdag.state import DEFAULT_INSTANCE
from streamdag.storage.addresses import DESCRIPTOR_FILE, is_zip
from streamdag.storage.package_files import PackageFiles, read_package_files
from streamdag.storage.staging import FileMove

_RENAME_ADVICE = "Give the dump another `out-path`, or the resource another `name`."


def validate_instance_ownership(project: Project, targets: Iterable[str]) -> None:
    """Raise if one of `targets`, which are real paths, is in a package of another instance.

    A package's descriptor names its instance, so this does not depend on shared state.
    """
    instance = project.instance.name
    for package_path, package, paths in _iter_packages(set(targets)):
        if (owner := package.descriptor.get(INSTANCE, DEFAULT_INSTANCE)) != instance:
            raise ConflictError(
                f"{project.to_relative_path(min(paths))} belongs to the instance {owner!r}, "
                f"so {instance!r} cannot write it. Put ${{instance}} in the dump's path; "
                f"or, to transfer it, remove {project.to_relative_path(package_path)}.",
                code="instance-conflict",
            )


def is_recorded_output(planner: Planner, path: str) -> bool:
    """Return whether the last run of a pipeline wrote `path`, which is relative to the project."""
    return any(path in success.outputs or path in success.inputs.written for success in planner.successes.values())


class TargetGuard:
    """Validates a pipeline's targets against the sources and the outputs of every pipeline in its project."""

    def __init__(self, planner: Planner, pipeline: Pipeline) -> None:
        self._planner = planner
        self._project = planner.project
        self._pipeline = pipeline
        self._others = [other for other in planner.graph.pipelines.values() if other.id != pipeline.id]
        self._read_package = cache(read_package_files)

    def validate_declared_files(self) -> None:
        """Validate the spec's files before any step starts, because user code may write one without staging it."""
        pipeline = self._pipeline
        validate_instance_ownership(self._project, pipeline.datasets.output_packages)
        for output in pipeline.datasets.outputs:
            path = output.id.location
            is_direct = output.replaces and pipeline.steps[output.step_index].runs_user_code
            if is_direct and not (pipeline.window or output.is_directory) and self._is_unrecorded_file(path):
                relative_path = self._project.to_relative_path(path)
                readers = (
                    other for other, success in self._iter_successes() if success.inputs.files.get(relative_path)
                )
                # A file that no run has read may be an earlier output, which state has no record of.
                if (reader := next(readers, None)) and not self._read_package(path).has_counters:
                    raise self._create_source_error(path, reader.id)

    def validate_view_tables(self, view_tables: Collection[DatasetId]) -> None:
        """Raise if the pipeline replaces one of `view_tables`, whose locations are as state stores them."""
        for output in self._pipeline.datasets.outputs if view_tables else ():
            stored_id = DatasetId(self._project.to_relative_path(output.id.location), output.id.table)
            if output.replaces and stored_id in view_tables:
                raise _create_self_read_error(output)

    def validate_steps(self, moves_by_step: Iterable[Sequence[FileMove]]) -> None:
        """Raise if two steps staged the same file. Each of `moves_by_step` includes the moves of the earlier steps."""
        earlier: Sequence[FileMove] = ()
        for moves in moves_by_step:
            targets = {move.target for move in moves[len(earlier) :]}
            if targets and (shared := targets.intersection(move.target for move in earlier)):
                message = f"Two steps write {self._project.to_relative_path(min(shared))}. {_RENAME_ADVICE}"
                raise ConflictError(message, code=DUPLICATE_TARGET)
            earlier = moves

    def validate_own_sources(self, moves: Sequence[FileMove], input_paths: Collection[str]) -> None:
        """Raise if a move would overwrite one of `input_paths`, unless the package that is replaced lists it."""
        descriptors = [move.target for move in moves if os.path.basename(move.target) == DESCRIPTOR_FILE]
        for path in sorted({move.target for move in moves}.difference(descriptors)):
            is_input = self._project.to_relative_path(path) in input_paths and os.path.exists(path)
            if is_input and not any(path in self._read_package(descriptor).paths for descriptor in descriptors):
                raise self._create_source_error(path, "this pipeline")

    def validate_publication(self, moves: Sequence[FileMove], loads: Sequence[TableLoad]) -> None:
        """Raise if publishing would overwrite the source or the output of another pipeline."""
        targets = {move.target for move in moves}
        if targets:
            self._validate_file_writers(targets)
            self._validate_sources(moves)
        for output in filter(None, map(self._pipeline.datasets.identify_output, loads)):
            self._validate_table(output)

    def _validate_file_writers(self, targets: set[str]) -> None:
        listed_paths = {package_path: paths for package_path, _, paths in _iter_packages(targets)}
        relative_targets = set(map(self._project.to_relative_path, targets))
        for other in self._others:
            shared: set[str] = set()
            for output in other.datasets.outputs:
                location = output.id.location
                shared.update([location] if location in targets else listed_paths.get(location, ()))
            success = self._planner.successes.get(other.id)
            if success and not relative_targets.isdisjoint(success.outputs) and self._is_current(other, success):
                shared.update(relative_targets.intersection(success.outputs))
            if shared:
                message = f"{self._project.to_relative_path(min(shared))} is an output of {other.id}. {_RENAME_ADVICE}"
                raise ConflictError(message, code=DUPLICATE_TARGET)

    def _validate_sources(self, moves: Sequence[FileMove]) -> None:
        """Raise if a move would change a file that another pipeline reads, and that no dump wrote."""
        if not (unrecorded := [move for move in moves if self._is_unrecorded_file(move.target)]):
            return
        dumped_paths: set[str] = set()
        for move in moves:
            if is_zip(move.target) or os.path.basename(move.target) == DESCRIPTOR_FILE:
                package = self._read_package(move.target)
                # If the dump's options remove the counters, nothing distinguishes its earlier output.
                if (
                    package.has_counters
                    or not read_package_files(move.staged, is_archive=is_zip(move.target)).has_counters
                ):
                    dumped_paths |= package.paths
        get_digest = self._planner.fingerprints.digests.get_digest
        for move in unrecorded:
            path = move.target
            if path in dumped_paths or get_digest(self._project.to_relative_path(path)) == move.digest:
                continue
            if reader := next((other for other in self._others if self._reads_file(other, path)), None):
                raise self._create_source_error(path, reader.id)

    def _validate_table(self, output: DatasetOutput) -> None:
        assert isinstance(output.write, TableLoad)
        if output.write.replaces_table and output.id in self._pipeline.datasets.input_ids:
            raise _create_self_read_error(output)
        for other_id in sorted(self._planner.graph.writers.find_writers(output.id) - {self._pipeline.id}):
            other = self._planner.graph.pipelines[other_id]
            success = self._planner.successes.get(other_id)
            loads = success.table_loads if success and self._is_current(other, success) else ()
            for other_output in chain(other.datasets.outputs, filter(None, map(other.datasets.identify_output, loads))):
                if other_output.id == output.id and (output.replaces or other_output.replaces):
                    message = f"{output.describe()} is replaced, and {other_id} writes it too. {SECOND_WRITER_ADVICE}"
                    raise ConflictError(message, code=DUPLICATE_TARGET)

    def _is_unrecorded_file(self, path: str) -> bool:
        return os.path.isfile(path) and not is_recorded_output(self._planner, self._project.to_relative_path(path))

    def _reads_file(self, reader: Pipeline, path: str) -> bool:
        success = self._planner.successes.get(reader.id)
        if success and success.inputs.files.get(self._project.to_relative_path(path)):
            return True
        for location in (dataset_id.location for dataset_id in reader.datasets.input_ids):
            if location == path or (has_magic(location) and compile_glob(location).match(path)):
                return True
            is_directory = path.startswith(f"{location}/")
            descriptor = os.path.join(location, DESCRIPTOR_FILE) if is_directory else location
            if descriptor.endswith(".json") and path.startswith(os.path.dirname(descriptor)):
                package_paths = self._read_package(descriptor).paths
                if path in package_paths or (is_directory and not package_paths):
                    return True
        return False

    def _iter_successes(self) -> Iterator[tuple[Pipeline, Success]]:
        return ((other, success) for other in self._others if (success := self._planner.successes.get(other.id)))

    def _is_current(self, pipeline: Pipeline, success: Success) -> bool:
        """Return whether the steps of `pipeline` are those of `success`, so that they write the same datasets."""
        return not pipeline.errors and compute_step_digests(self._project, pipeline) == success.step_digests

    def _create_source_error(self, path: str, reader: str) -> ConflictError:
        return ConflictError(
            f"The run would overwrite {self._project.to_relative_path(path)}, which {reader} reads. {_RENAME_ADVICE} "
            "If the file is an earlier output, delete it.",
            code=OVERWRITES_INPUT,
        )


def _create_self_read_error(output: DatasetOutput) -> ConflictError:
    message = f"The run would replace {output.describe()}, which this pipeline reads. {SELF_READ_ADVICE}"
    return ConflictError(message, code=OVERWRITES_INPUT)


def _iter_packages(targets: set[str]) -> Iterator[tuple[str, PackageFiles, frozenset[str]]]:
    """Yield each published package that has some of `targets`: its path, the package, and those targets."""
    parents = {Path(os.path.dirname(path)) for path in targets}
    descriptors = {str(directory / DESCRIPTOR_FILE) for parent in parents for directory in (parent, *parent.parents)}
    for path in sorted(descriptors.union(filter(is_zip, targets))):
        package = read_package_files(path)
        if paths := package.paths & targets:
            yield path, package, paths
