"""A project's pipelines, their last runs, and the dependency graph that follows from both."""

import os
from collections.abc import Mapping
from typing import Any

from streamdag.errors import UsageError, format_suggestion
from streamdag.model.datasets import DatasetId
from streamdag.model.run_records import Success
from streamdag.planner.dependency_graph import DependencyGraph
from streamdag.planner.project import Project
from streamdag.spec.discovery import discover_pipelines
from streamdag.spec.pipeline import Pipeline
from streamdag.storage.path_status import PathType


class PipelineCatalog:
    def __init__(self, project: Project, inline_spec: Mapping[str, Any] | None = None) -> None:
        self.project = project
        self._pipelines = discover_pipelines(project.root, project.instance, inline_spec)
        self._validate_overrides()
        self.reload()

    def reload(self) -> None:
        """Read the last runs from state, and rebuild the graph with the edges that their inputs and outputs imply."""
        self.successes = self.project.state.successes.get_all()
        self.failures = self.project.state.failures.get_all()
        last_outputs = {
            pipeline.id: self._list_last_outputs(pipeline, success)
            for pipeline in self._pipelines
            if (success := self.successes.get(pipeline.id))
        }
        last_inputs = {pipeline.id: self._list_last_inputs(pipeline) for pipeline in self._pipelines}
        self.graph = DependencyGraph(self._pipelines, last_outputs, last_inputs)

    def refresh(self, pipeline_id: str) -> None:
        """Read the last run of one pipeline again. The graph is unchanged."""
        _replace_record(self.successes, pipeline_id, self.project.state.successes.get(pipeline_id))
        _replace_record(self.failures, pipeline_id, self.project.state.failures.get(pipeline_id))

    def _list_last_outputs(self, pipeline: Pipeline, success: Success) -> list[DatasetId]:
        """Return the files that `success` wrote, and the tables that the spec cannot declare."""
        paths = map(self.project.to_absolute_path, (*success.outputs, *success.inputs.written))
        has_user_code = bool(success.table_loads) and any(step.runs_user_code for step in pipeline.steps)
        loads = (load for load in success.table_loads if load.is_quarantine or has_user_code)
        outputs = filter(None, map(pipeline.datasets.identify_output, loads))
        return [*map(DatasetId, paths), *(output.id for output in outputs)]

    def _list_last_inputs(self, pipeline: Pipeline) -> list[DatasetId]:
        paths = list(self.failures.get(pipeline.id, ()))
        if success := self.successes.get(pipeline.id):
            paths += [path for path, status in success.inputs.statuses.items() if status["type"] != PathType.DIRECTORY]
            spec_directory = os.path.normpath(os.path.dirname(pipeline.id))
            paths += success.inputs.files
            paths += (listing.directory for listing in success.inputs.listings if listing.directory != spec_directory)
        # A SQLite file is an input of any step that reads one of its tables. Only user code may read the others.
        databases = {dataset_id.location for dataset_id in pipeline.datasets.input_ids if dataset_id.table}
        if databases and any(step.runs_user_code for step in pipeline.steps):
            databases &= {output.id.location for output in pipeline.datasets.outputs}
        to_absolute = self.project.to_absolute_path
        view_tables = success.inputs.view_tables if success else ()
        return [
            *(DatasetId(path) for path in map(to_absolute, paths) if path not in databases),
            *(DatasetId(to_absolute(view.location), view.table) for view in view_tables),
        ]

    def _validate_overrides(self) -> None:
        used_names = {name for pipeline in self._pipelines for name in pipeline.definition.vars}
        unused_names = self.project.overrides.keys() - used_names
        if unused_names and not any(pipeline.errors for pipeline in self._pipelines):
            name = min(unused_names)
            raise UsageError(
                f"No pipeline uses ${{var.{name}}}. {format_suggestion(name, sorted(used_names))}",
                code="unknown-variable",
            )


def _replace_record[Record](records: dict[str, Record], key: str, record: Record | None) -> None:
    if record is None:
        records.pop(key, None)
    else:
        records[key] = record
