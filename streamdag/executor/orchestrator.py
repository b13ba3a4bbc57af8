"""Running a selection of pipelines in dependency order, as jobs of a pool."""

import os
from collections.abc import Mapping
from functools import partial

from streamdag.errors import StreamdagError
from streamdag.executor.live_runs import LiveRunRecorder
from streamdag.executor.pool import Job, JobPool, LocalPool
from streamdag.model.events import Event, EventHandler, RunResult
from streamdag.model.options import RunOptions
from streamdag.planner.planner import Planner
from streamdag.planner.preconditions import find_orphaned_watermark, get_unready_reason
from streamdag.planner.registration import register_pipelines
from streamdag.planner.selectors import select_pipelines
from streamdag.planner.window_plan import WindowPlan
from streamdag.spec.diagnostics import combine_errors
from streamdag.spec.pipeline import Pipeline
lazy from streamdag.executor.backfill import Backfill, validate_time_range
lazy from streamdag.executor.notifier import EventNotifier

# Pipeline ids in dependency order, each with whether it runs even if it is clean.
type Selection = Mapping[str, bool]
type _Edge = tuple[str, str]  # the ids of a pipeline and of its upstream


class Orchestrator:
    def __init__(
        self, planner: Planner, options: RunOptions, on_event: EventHandler, pool_class: type[JobPool] = LocalPool
    ) -> None:
        self._planner = planner
        self._options = options
        self._on_event = on_event
        self._pool_class = pool_class
        self._live_runs = LiveRunRecorder(planner.project.state)
        self._notifier: EventNotifier | None = None
        self._results: dict[str, RunResult] = {}
        self._unfinished_ids: set[str] = set()
        self._backfills: list[Backfill] = []

    def run(self, selector: str) -> list[RunResult]:
        options = self._options
        selection = select_pipelines(selector, self._planner.graph, dirty=options.dirty, stages=options.stages)
        return self.run_pipelines(selection)

    def run_pipelines(self, selection: Selection, tick_time: float | None = None) -> list[RunResult]:
        """Run the pipelines in `selection`, and return their results.

        With `tick_time`, a clean pipeline runs only for the unhandled ticks of its schedule up to that time.
        If this is interrupted, every process has exited and cleaned up before the exception propagates.
        """
        self._selection = selection
        self._tick_time = tick_time
        pipelines = [self._planner.graph.pipelines[pipeline_id] for pipeline_id in selection]
        register_pipelines(self._planner.catalog, selection)
        validate_time_range(pipelines, self._options)
        if refresh := self._options.full_refresh:
            list_errors = self._planner.graph.list_errors
            ids = tuple(pipeline.id for pipeline in pipelines if selection[pipeline.id] and not list_errors(pipeline))
            self._options = self._options._replace(full_refresh=refresh._replace(pipeline_ids=ids))
        self._pool = self._pool_class(self._planner, self._options, self._dispatch_event)
        self._pool.open(pipelines)
        try:
            if os.environ.get("OPENLINEAGE_URL") or any(pipeline.definition.hooks for pipeline in pipelines):
                self._notifier = EventNotifier(self._planner, self._on_event)
            known_edges = self._get_dependency_edges()
            while selection and self._run_pass(selection):
                selection = self._select_stale_readers(known_edges)
        finally:
            self._pool.close()
            if self._notifier:
                self._notifier.close()
        self._planner.fingerprints.digests.save()
        return [self._results[pipeline_id] for pipeline_id in self._selection]

    def _get_dependency_edges(self) -> set[_Edge]:
        graph = self._planner.graph
        return {(reader, upstream) for reader in self._selection for upstream in graph.upstream[reader]}

    def _select_stale_readers(self, known_edges: set[_Edge]) -> Selection:
        """Select the pipelines that ran before an upstream that only the last pass revealed. Update `known_edges`."""
        self._planner.reload()
        graph = self._planner.graph
        key_edges = {
            (reader, parent) for reader in self._selection for parent in graph.foreign_key_parents[reader].values()
        }
        new_edges = (self._get_dependency_edges() | key_edges) - known_edges
        known_edges |= new_edges
        readers = [reader for reader, upstream in new_edges if self._has_published_since_start(upstream, reader)]
        stale_ids = graph.find_descendants(readers) & self._selection.keys()
        # No change of a view on a server can be detected, so its reader runs unconditionally.
        view_readers = {
            reader
            for reader in readers
            if (success := self._planner.successes.get(reader)) and success.inputs.view_tables
            if not graph.pipelines[reader].windows
        }
        return {pipeline_id: pipeline_id in view_readers for pipeline_id in graph.order if pipeline_id in stale_ids}

    def _has_published_since_start(self, upstream_id: str, reader_id: str) -> bool:
        upstream = self._results.get(upstream_id)
        if upstream is None or upstream.status != "succeeded":
            return False
        return upstream.started + upstream.seconds > self._results[reader_id].started

    def _run_pass(self, selection: Selection) -> bool:
        """Produce a result for each pipeline of `selection`. Return whether any job was submitted."""
        pending = dict(selection)
        self._unfinished_ids = set(selection)
        has_submitted = False
        while self._unfinished_ids:
            graph = self._planner.graph
            for pipeline_id in list(pending):
                if len(self._pool) >= self._pool.size:
                    break
                if self._unfinished_ids.isdisjoint(graph.upstream[pipeline_id]):
                    has_submitted |= self._start_pipeline(graph.pipelines[pipeline_id], pending.pop(pipeline_id))
            unfinished_count = len(self._unfinished_ids)
            has_submitted |= self._advance_backfills()
            if len(self._unfinished_ids) == unfinished_count:
                self._wait_for_job()
        return has_submitted

    def _wait_for_job(self) -> None:
        """Dispatch events until a job finishes, if any is active."""
        job_count = len(self._pool)
        while job_count and len(self._pool) == job_count:
            self._pool.poll()
            self._live_runs.flush()
            if self._notifier:
                self._notifier.poll()

    def _start_pipeline(self, pipeline: Pipeline, runs_if_clean: bool) -> bool:
        """Return whether a job was submitted. A windowed pipeline only gets a backfill, unless it is rebuilt."""
        try:
            result = self._find_result_without_run(pipeline, runs_if_clean)
            if result is None and pipeline.windows:
                plan_windows = partial(self._plan_windows, pipeline)
                backfill = Backfill(pipeline, plan_windows, self._options, runs_if_clean=runs_if_clean)
                if not (backfill.is_rebuild and backfill.can_start_window):
                    self._backfills.append(backfill)
                    return False
                runs_if_clean = bool(self._options.full_refresh)
            if result is None:
                self._submit_pipeline(pipeline, runs_if_clean)
                return True
        except StreamdagError as error:
            result = RunResult(pipeline.id, "failed", str(error), error_code=error.code)
        self._dispatch_event(result)
        self._unfinished_ids.remove(pipeline.id)
        return False

    def _plan_windows(self, pipeline: Pipeline) -> WindowPlan:
        self._planner.refresh(pipeline)
        return self._planner.change_detector.plan_windows(pipeline)

    def _advance_backfills(self) -> bool:
        """Fill the pool with windows, and report finished backfills. Return whether any job was submitted."""
        has_submitted = False
        for backfill in list(self._backfills):
            while backfill.can_start_window and len(self._pool) < self._pool.size:
                self._submit_window(backfill)
                has_submitted = True
            if backfill.is_finished:
                self._backfills.remove(backfill)
                self._dispatch_event(backfill.build_result())
                self._unfinished_ids.remove(backfill.pipeline.id)
                self._planner.refresh(backfill.pipeline)
        return has_submitted

    def _find_result_without_run(self, pipeline: Pipeline, runs_if_clean: bool) -> RunResult | None:
        """Return the result of a pipeline that need not or cannot run, or None if it is to run."""
        planner = self._planner
        force = self._options.force
        if errors := planner.graph.list_errors(pipeline, force=force):
            error = combine_errors(errors)
            return RunResult(pipeline.id, "failed", str(error), error_code=error.code)
        contracted_ids = {progress.name for _, progress in planner.contracts.list_contracts(pipeline)}
        if not force and (result := self._check_upstream_results(pipeline, contracted_ids)):
            return result
        previous = self._results.get(pipeline.id)
        # This command has just fetched its uncheckable inputs.
        if previous and previous.status == "succeeded" and not runs_if_clean:
            return None if any(planner.change_detector.detect_changes(pipeline)) else previous
        if pipeline.windows:
            return None
        use_cache = self._options.use_cache
        if not runs_if_clean and not planner.change_detector.list_dirty_reasons(pipeline, 1, use_cache=use_cache):
            return RunResult(pipeline.id, "clean", stats=planner.successes[pipeline.id].stats)
        return None if force else self._check_preconditions(pipeline, contracted_ids)

    def _check_upstream_results(self, pipeline: Pipeline, contracted_ids: set[str]) -> RunResult | None:
        """Return the result of `pipeline` if an upstream's result prevents it from running, or else None.

        For an upstream in `contracted_ids`, the contract decides instead of the result.
        """
        for upstream_id in self._planner.graph.upstream[pipeline.id]:
            if upstream_id in contracted_ids or not (upstream := self._results.get(upstream_id)):
                continue
            if upstream.status == "blocked":
                return RunResult(pipeline.id, "blocked", f"It depends on {upstream_id}, which is blocked.")
            if not upstream.success:
                message = f"It depends on {upstream_id}, which did not succeed."
                return RunResult(pipeline.id, "skipped", message, error_code="upstream-failed")
        return None

    def _check_preconditions(self, pipeline: Pipeline, contracted_ids: set[str]) -> RunResult | None:
        planner = self._planner
        if violation := planner.contracts.find_unmet_contract(pipeline):
            return RunResult(pipeline.id, "blocked", f"{violation}.")
        if not self._options.full_refresh and (message := find_orphaned_watermark(planner.project, pipeline)):
            return RunResult(pipeline.id, "failed", message, error_code="watermark-lost")
        for upstream_id in planner.graph.declared_dependencies[pipeline.id].values():
            if upstream_id in self._selection or upstream_id in contracted_ids:
                continue
            if reason := get_unready_reason(planner, upstream_id):
                command = planner.project.format_command("run", f"+{pipeline.id}")
                message = (
                    f"It depends on {upstream_id}, which {reason}. "
                    f"Run {command} to run both, or add --force to run without it."
                )
                return RunResult(pipeline.id, "failed", message, error_code="upstream-not-ready")
        return None

    def _submit_pipeline(self, pipeline: Pipeline, runs_if_clean: bool) -> None:
        def handle_finish() -> None:
            self._unfinished_ids.discard(pipeline.id)
            if self._unfinished_ids:
                self._planner.refresh(pipeline)

        if self._notifier:
            self._notifier.notify_queued(pipeline)
        tick_time = self._tick_time if runs_if_clean else None
        self._pool.submit(Job(pipeline, runs_if_clean, tick_time=tick_time), handle_finish)

    def _submit_window(self, backfill: Backfill) -> None:
        assert backfill.pipeline.bind_window
        window_state = backfill.start_next_window()
        pipeline = backfill.pipeline.bind_window(window_state.window)

        def handle_finish() -> None:
            backfill.record_result(self._results.pop(pipeline.label, RunResult(pipeline.label, "stopped")))

        if self._notifier:
            self._notifier.notify_queued(pipeline)
        self._pool.submit(Job(pipeline, backfill.reruns_applied_windows, (backfill.plan, window_state)), handle_finish)

    def _dispatch_event(self, event: Event) -> None:
        if isinstance(event, RunResult):
            if event is self._results.get(event.pipeline):
                return
            self._results[event.pipeline] = event
        self._live_runs.handle_event(event)
        if self._notifier:
            self._notifier.handle_event(event)
        self._on_event(event)
