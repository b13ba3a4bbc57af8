"""One attempt at a pipeline: it runs the physical plan and the checks, and returns what is to be published."""

import os
import time
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from streamdag.errors import SpecError
from streamdag.executor.check_runner import CheckRunner
from streamdag.executor.stage_runner import StageRunner, StepMetrics
from streamdag.executor.step_cache import CacheEntry, CacheManifest, StepCache
from streamdag.executor.tasks import create_run_scope, create_step_task
from streamdag.model.events import EventHandler, LogMessage
from streamdag.model.options import RunOptions
from streamdag.model.run_inputs import RunInputs
from streamdag.model.run_records import Success
from streamdag.model.step_results import LookupDigests
from streamdag.model.step_task import GatherProgram, ReplayProgram, SinkProgram, StepTask
from streamdag.model.traces import StepTrace
from streamdag.model.versions import RunLineage, Version
from streamdag.model.watermarks import Watermark
from streamdag.planner.input_redaction import redact_paths, redact_urls
from streamdag.planner.optimizer import optimize_plan
from streamdag.planner.physical_plan import (
    PhysicalPlan,
    PhysicalStep,
    StepRole,
    create_unoptimized_plan,
    get_process_layout,
)
from streamdag.planner.planner import Planner
from streamdag.planner.spec_digests import compute_spec_settings, compute_step_digests
from streamdag.planner.table_inputs import TableInputs
from streamdag.planner.target_records import flag_increments, validate_full_refresh
from streamdag.planner.view_tables import find_view_tables
from streamdag.planner.watermark_sync import has_loaded_rows, load_initial_watermarks
from streamdag.process.supervision import ParentMonitor
from streamdag.publish.ownership import TargetGuard
from streamdag.publish.publisher import StagedRun
from streamdag.publish.transactions import validate_table_access
from streamdag.publish.version_locations import locate_staged
from streamdag.redaction import redact, registry
from streamdag.runtime.reports import StepResult
from streamdag.sdk.tracing import StepTracer
from streamdag.spec.pipeline import Pipeline
from streamdag.spec.table_targets import redact_load
from streamdag.storage.credentials import register_environment
from streamdag.storage.input_tracker import FileSignature, InputTracker, digest_file, digest_value
from streamdag.storage.path_status import PathType
from streamdag.storage.urls import strip_url
lazy from streamdag.executor.partitions import PartitionRunner


class Attempt:
    """One attempt to run a pipeline. It must be closed, because steps with finalizers outlive `run`."""

    def __init__(
        self,
        planner: Planner,
        pipeline: Pipeline,
        options: RunOptions,
        run_directory: Path,
        emit: EventHandler,
        parent: ParentMonitor,
    ) -> None:
        self._planner = planner
        self._project = planner.project
        self._pipeline = pipeline
        self._options = options
        self._emit = emit
        self._parent = parent
        self._run_id = run_directory.name
        self._started_at = time.time()
        if planner.has_python_definitions and any(step.runs_user_code for step in pipeline.all_steps):
            # The steps' functions may contain values that the calling program read from the environment.
            register_environment(pipeline.step_environment)
        self._guard = TargetGuard(planner, pipeline)
        self._guard.validate_declared_files()
        self._view_tables = find_view_tables(planner.catalog, pipeline)
        self._guard.validate_view_tables(self._view_tables)
        self._upstream_versions = planner.upstream.get_versions(pipeline, required=not options.force)
        self._plan = self._build_plan()
        self._cache = StepCache(planner, pipeline, self._plan)
        self._cache.prune()
        self._cache_entry = self._find_cache_entry() if options.use_cache else None
        if self._cache_entry:
            self._plan = self._build_plan(resume_position=self._cache_entry.position)
        self._scope = replace(create_run_scope(planner, pipeline, run_directory), is_refresh=bool(options.full_refresh))
        validate_table_access(pipeline, self._scope.window)
        self._watermarks = load_initial_watermarks(self._project, pipeline)
        if options.full_refresh:
            validate_full_refresh(self._project, pipeline, self._watermarks)
            self._watermarks = {}
        self._table_inputs = TableInputs(self._project, pipeline)
        self._partition_runner: PartitionRunner | None = None
        self._stage_runner: StageRunner | None = None
        self.checks = CheckRunner(planner, pipeline, self._scope, self._plan.sink.budget, emit, parent)

    @property
    def metrics(self) -> list[StepMetrics]:
        return [metrics for runner in self._list_runners() for metrics in runner.metrics]

    def run(self) -> StagedRun:
        """Return the staged run, even if `checks` has failures."""
        return self.run_checks(self.stage_output())

    def stage_output(self) -> StagedRun:
        """Run the steps, and return their output, which is not yet checked."""
        partition_streams = self._run_partitions() if self._plan.partition_steps else {}
        tasks = [self._create_task(step, partition_streams) for step in self._plan.steps]
        if not tasks[-1].output.copy_path:
            tasks[-2] = tasks[-2].replace_output(is_last=True)
        layout = get_process_layout(self._plan.steps)
        runner = self._stage_runner = StageRunner(self._pipeline, tasks, layout, self._emit, self._parent)
        try:
            result = runner.run()
        finally:
            self._save_cache_entries(runner)
        outputs = self._get_output_digests(result)
        self._guard.validate_steps(step_result.moves for _, step_result in runner.iter_results())
        self._guard.validate_own_sources(result.moves, self._get_read_paths())
        if has_loaded_rows(self._pipeline, self._watermarks):
            result = replace(result, loads=flag_increments(self._pipeline, result.loads, self._watermarks))
        success = self._build_success(result, outputs, is_finalized=not runner.finalizer_count)
        if any(step.watermark_name for step in self._pipeline.steps):
            success = self._add_lookups(success, runner)
        version = Version(success, self._build_lineage(result), self._get_new_watermarks(result))
        return StagedRun(version, result.moves, result.loads)

    def run_checks(self, run: StagedRun) -> StagedRun:
        """Run the checks, and return `run` with their inputs."""
        if not self._pipeline.checks:
            return run
        outputs = dict(run.success.outputs)
        self.checks.run(locate_staged(self._planner, self._pipeline, outputs, run.moves, run.loads))
        success = replace(run.success, inputs=self._capture_inputs(len(self._pipeline.all_steps), outputs))
        return run._replace(version=replace(run.version, success=success))

    def run_finalizers(self) -> None:
        assert self._stage_runner
        self._stage_runner.run_finalizers()

    def close(self) -> None:
        if self._stage_runner:
            self._stage_runner.close()

    def get_input_paths(self) -> set[str]:
        """Return the paths that the steps have read, listed or looked for so far, relative to the project."""
        paths: set[str] = set()
        for tracker in self._get_input_trackers().values():
            paths.update(path for path, status in tracker.statuses.items() if status.get("type") != PathType.DIRECTORY)
            paths.update(directory for directory, _ in tracker.listings if directory != str(self._pipeline.directory))
        return self._get_read_paths().union(map(self._project.to_relative_path, paths))

    def _get_read_paths(self) -> set[str]:
        """Return the files that the steps have read so far, relative to the project."""
        paths = set(self._cache_entry.manifest.inputs.files if self._cache_entry else ())
        for tracker in self._get_input_trackers().values():
            paths.update(map(self._project.to_relative_path, tracker.files))
        return paths

    def get_input_signatures(self) -> dict[str, FileSignature | None]:
        """Return the signature that each file had when a step opened it, by its path relative to the project."""
        files = (file for tracker in self._get_input_trackers().values() for file in tracker.files.items())
        return {self._project.to_relative_path(path): signature for path, signature in files}

    def _build_plan(self, resume_position: int | None = None) -> PhysicalPlan:
        plan = create_unoptimized_plan(self._pipeline, self._options, resume_position)
        return optimize_plan(plan, self._options.disabled_rules)

    def _find_cache_entry(self) -> CacheEntry | None:
        entry = self._cache.find_entry(self._upstream_versions)
        for position in self._cache.corrupt_positions:
            self._log_notice(f"The cache of {self._describe_step(position)}, is corrupt and will be rebuilt.")
        if entry:
            self._log_notice(f"Resuming from the cache of {self._describe_step(entry.position)}.")
        return entry

    def _run_partitions(self) -> Mapping[str, str]:
        steps = self._plan.partition_steps
        self._partition_runner = PartitionRunner(
            self._project, self._pipeline, self._run_id, self._emit, self._parent, is_shared=bool(self._options.job_id)
        )
        return self._partition_runner.run([self._create_task(step, {}) for step in steps], get_process_layout(steps))

    def _create_task(self, step: PhysicalStep, partition_streams: Mapping[str, str]) -> StepTask:
        match step.role:
            case StepRole.SPEC:
                return create_step_task(self._pipeline, step, self._scope, self._watermarks, self._cache)
            case StepRole.GATHER:
                return StepTask(self._scope, step.budget, GatherProgram(partition_streams), step.name)
            case StepRole.REPLAY:
                assert self._cache_entry
                published_paths = tuple(self._project.root / path for path in self._cache_entry.manifest.outputs)
                program = ReplayProgram(self._cache_entry.path, published_paths)
                return StepTask(self._scope, step.budget, program, step.name)
            case StepRole.SINK:
                fails_on_violation = self._pipeline.definition.constraints == "fail"
                task = StepTask(self._scope, step.budget, SinkProgram(fails_on_violation), step.name)
                if self._pipeline.datasets.output_packages:
                    return task
                return task.replace_output(copy_path=self._options.get_stream_path(self._pipeline.id))

    def _save_cache_entries(self, runner: StageRunner) -> None:
        for task, result in runner.iter_results():
            # A run never resumes after a step that loads a table or has finalizers.
            if result.loads or result.has_finalizers:
                return
            if task.output.copy_path and task.position is not None:
                manifest = CacheManifest(
                    digest=digest_file(task.output.copy_path),
                    inputs=self._capture_inputs(task.position + 1, {}),
                    upstream=self._upstream_versions,
                    outputs=self._get_output_digests(result),
                    constraints=self._pipeline.definition.constraints,
                    secret_variables=registry.list_variables(),
                    secret_digests=sorted(result.secret_digests),
                )
                self._cache.save_entry(task.position, task.output.copy_path, manifest)

    def _build_success(self, result: StepResult, outputs: dict[str, str], *, is_finalized: bool) -> Success:
        pipeline = self._pipeline
        replaced_tables = [(load.table, load.digest) for load in result.loads if load.is_overwrite or pipeline.window]
        # Every run is a new version if there is no output to compare, or if a table accumulates rows.
        is_comparable = (outputs or replaced_tables) and len(replaced_tables) == len(result.loads)
        return Success(
            run_id=self._run_id,
            started_at=self._started_at,
            step_digests=compute_step_digests(self._project, pipeline),
            settings=compute_spec_settings(self._project, pipeline),
            inputs=self._capture_inputs(len(pipeline.all_steps), outputs),
            upstream_versions=self._upstream_versions,
            outputs=outputs,
            table_loads=tuple(map(redact_load, result.loads)),
            is_finalized=is_finalized,
            package_path=None if result.package_url is None else self._to_stored_address(result.package_url),
            version=digest_value((sorted(outputs.items()), replaced_tables)) if is_comparable else self._run_id,
            stats=redact(dict(result.stats)),
        )

    def _add_lookups(self, success: Success, runner: StageRunner) -> Success:
        """Return `success` with the inputs whose change makes the rows of earlier increments stale."""
        digests = {
            f"{task.position}:{name}": digest
            for task, result in runner.iter_results()
            if isinstance(result.result, LookupDigests)
            for name, digest in result.result.digests.items()
        }
        trackers = self._get_input_trackers()
        paths = {
            self._project.to_relative_path(path)
            for position, step in enumerate(self._pipeline.steps)
            if position in trackers
            and not step.watermark_name
            and (digests if step.traits.source else step.runs_user_code)
            for path in trackers[position].files
        }
        return replace(
            success, lookup_digests=digests, lookup_files=tuple(sorted(paths.intersection(success.inputs.files)))
        )

    def _to_stored_address(self, address: str) -> str:
        if "://" in address:
            return redact(strip_url(address), is_metadata=True)
        return self._project.to_relative_path(os.path.realpath(self._pipeline.directory / address))

    def _build_lineage(self, result: StepResult) -> RunLineage:
        reported_traces = dict(result.traces)
        traces: list[StepTrace] = []
        for position, step in enumerate(self._pipeline.steps):
            trace = reported_traces.get(position) or StepTracer().build_trace(step.name, {"resources": []})
            traces.append(trace if step.lineage is None else {**trace, "declared": step.lineage})
        return RunLineage(self._run_id, self._project.to_relative_path(self._pipeline.directory), tuple(traces))

    def _get_new_watermarks(self, result: StepResult) -> dict[str, Watermark]:
        watermarks = {}
        for position, watermark in result.watermarks.items():
            step = self._pipeline.steps[position]
            if not (name := step.watermark_name):
                raise SpecError(
                    f"{step.name} loads by a watermark that its traits do not declare, so every run would load all "
                    f"rows again. Declare `SourceTraits(watermark_columns={list(watermark.columns)})`.",
                    code="invalid-traits",
                )
            watermarks[name] = watermark
        return watermarks

    def _list_runners(self) -> list[PartitionRunner | StageRunner]:
        return [runner for runner in (self._partition_runner, self._stage_runner) if runner]

    def _get_input_trackers(self) -> dict[int, InputTracker]:
        return {
            position: tracker for runner in self._list_runners() for position, tracker in runner.input_trackers.items()
        }

    def _capture_inputs(self, step_count: int, outputs: dict[str, str]) -> RunInputs:
        """Return the inputs of the first `step_count` steps, including those that a cache entry replaced."""
        all_trackers = self._table_inputs.apply_to(self._get_input_trackers()) | self.checks.input_trackers
        trackers = {position: tracker for position, tracker in all_trackers.items() if position < step_count}
        variable_names = {name for tracker in trackers.values() for name in tracker.variables}
        redacted_trackers = {
            position: redact_paths(redact_urls(self._pipeline, tracker, variable_names), self._project.to_relative_path)
            for position, tracker in trackers.items()
        }
        cached_inputs = self._cache_entry.manifest.inputs if self._cache_entry else RunInputs()
        inputs = self._planner.fingerprints.capture_inputs(cached_inputs, redacted_trackers, outputs)
        return replace(inputs, view_tables=self._view_tables)

    def _get_output_digests(self, result: StepResult) -> dict[str, str]:
        """Return the digest of each file dumped up to `result`, by path, in the order of their last writes."""
        digests = dict(self._cache_entry.manifest.outputs) if self._cache_entry else {}
        for move in result.moves:
            path = self._project.to_relative_path(move.target)
            digests.pop(path, None)
            digests[path] = move.digest
        return digests

    def _describe_step(self, position: int) -> str:
        return f"step {position + 1}, {self._pipeline.steps[position].name}"

    def _log_notice(self, text: str) -> None:
        self._emit(LogMessage(self._pipeline.id, text, notice=True))
