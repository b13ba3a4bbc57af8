"""The entry point of planning: which pipelines are dirty, and why."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from streamdag.errors import StreamdagError
from streamdag.model.run_records import Success
from streamdag.planner.catalog import PipelineCatalog
from streamdag.planner.change_detection import MAX_REASONS, ChangeDetector
from streamdag.planner.contracts import ContractResolver
from streamdag.planner.dependency_graph import DependencyGraph
from streamdag.planner.fingerprints import Fingerprints
from streamdag.planner.project import Project
from streamdag.planner.reasons import Cause, DirtyReason, Reason
from streamdag.planner.upstream import UpstreamResolver
from streamdag.planner.window_plan import count_statuses
from streamdag.spec.diagnostics import SpecDiagnostic
from streamdag.spec.pipeline import Pipeline
lazy from streamdag.planner.target_records import has_older_rows


class PlanEntry(NamedTuple):
    id: str
    reasons: list[DirtyReason]
    diagnostics: list[SpecDiagnostic]
    windows: dict[str, int] | None = None  # the number of windows with each status
    notes: tuple[str, ...] = ()  # facts that do not make the pipeline dirty

    @property
    def errors(self) -> list[str]:
        return [diagnostic.message for diagnostic in self.diagnostics]

    @property
    def is_dirty(self) -> bool:
        return bool(self.reasons or self.errors)

    @property
    def is_blocked(self) -> bool:
        """Whether a contract prevents a pipeline without windows from running."""
        return any(isinstance(reason, Reason) and reason.cause is Cause.BLOCKED for reason in self.reasons)

    def format_reasons(self) -> list[str]:
        return [str(reason) for reason in self.reasons]


class Planner:
    """Creates the planning components for one instance of a project, and combines their results into a plan."""

    def __init__(self, project: Project, definitions: Mapping[str, Any] | None = None) -> None:
        """`definitions` is a spec that a Python program provides."""
        self.project = project
        self._definitions = definitions
        self._planners_by_instance = {project.instance.name: self}
        self.catalog = PipelineCatalog(project, definitions)
        self.fingerprints = Fingerprints(project)
        self.contracts: ContractResolver = ContractResolver(
            self.catalog, lambda instance: self.get_instance_planner(instance).contracts
        )
        self.upstream = UpstreamResolver(
            self.catalog,
            self.contracts,
            self.fingerprints.packages,
            lambda instance: self.get_instance_planner(instance).project.state,
        )
        self.change_detector = ChangeDetector(self.catalog, self.contracts, self.upstream, self.fingerprints)

    @property
    def graph(self) -> DependencyGraph:
        return self.catalog.graph

    @property
    def successes(self) -> Mapping[str, Success]:
        return self.catalog.successes

    @property
    def has_python_definitions(self) -> bool:
        return self._definitions is not None

    def get_instance_planner(self, instance: str) -> Planner:
        """Return the planner of another instance of the same project."""
        if instance not in self._planners_by_instance:
            self._planners_by_instance[instance] = Planner(Project(self.project.root, instance), self._definitions)
        return self._planners_by_instance[instance]

    def reload(self) -> None:
        """Read all state again, and rebuild the graph."""
        self.catalog.reload()
        self.contracts.invalidate_all_progress()

    def refresh(self, pipeline: Pipeline) -> None:
        """Read the state of `pipeline` and its direct dependencies again, because another process may have run them."""
        parents = self.graph.foreign_key_parents[pipeline.id].values()
        for pipeline_id in (pipeline.id, *self.graph.upstream[pipeline.id], *parents):
            self.contracts.invalidate_progress(pipeline_id)
            self.catalog.refresh(pipeline_id)

    def plan(self, ids: list[str], max_reasons: int = MAX_REASONS) -> list[PlanEntry]:
        """Return an entry for each pipeline in `ids`."""
        entries: dict[str, PlanEntry] = {}
        required_ids = self.graph.find_ancestors(ids)
        for pipeline_id in self.graph.order:
            if pipeline_id in required_ids:
                dirty_upstream = [name for name in self.graph.upstream[pipeline_id] if entries[name].is_dirty]
                entries[pipeline_id] = self._plan_pipeline(
                    self.graph.pipelines[pipeline_id], dirty_upstream, max_reasons
                )
        self.fingerprints.digests.save()
        return [entries[pipeline_id] for pipeline_id in ids]

    def _list_notes(self, pipeline: Pipeline) -> tuple[str, ...]:
        success = self.successes.get(pipeline.id)
        if not (success and success.table_loads and any(step.watermark_name for step in pipeline.steps)):
            return ()
        if not has_older_rows(self.project, pipeline, success, self.fingerprints.digests.get_digest):
            return ()
        command = self.project.format_command("run", pipeline.id, "--full-refresh")
        return (f"its earlier rows came from an older spec or lookup; {command} replaces them",)

    def _plan_pipeline(self, pipeline: Pipeline, dirty_upstream: list[str], max_reasons: int) -> PlanEntry:
        reasons: list[DirtyReason] = []
        errors = self.graph.list_errors(pipeline)
        window_counts = None
        try:
            if not errors and pipeline.windows:
                window_plan = self.change_detector.plan_windows(pipeline)
                states = window_plan.list_states()
                reasons += window_plan.summarize_states(states)
                window_counts = count_statuses(states)
            elif not errors:
                # A missing package is not an error while a dirty dependency may still publish it.
                self.upstream.get_versions(pipeline, required=not dirty_upstream)
                reasons += self.change_detector.list_dirty_reasons(pipeline, max_reasons)
                if reasons and (violation := self.contracts.find_unmet_contract(pipeline)):
                    reasons.append(Reason(Cause.BLOCKED, detail=violation))
        except StreamdagError as error:
            errors = [SpecDiagnostic.from_exception(error)]
        reasons += [Reason(Cause.UPSTREAM_DIRTY, name) for name in dirty_upstream]
        return PlanEntry(pipeline.id, reasons, errors, window_counts, () if errors else self._list_notes(pipeline))
