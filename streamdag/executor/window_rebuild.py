"""Replacing all windows of a pipeline in one publication, for a full refresh or after its schedule has changed."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from streamdag.connectors.combined_loads import combine_loads
from streamdag.errors import ConflictError, StreamdagError
from streamdag.executor.attempt import Attempt
from streamdag.executor.check_runner import CheckRunner
from streamdag.executor.runner import PipelineRunner
from streamdag.executor.stage_runner import StepMetrics
from streamdag.model.options import RunOptions
from streamdag.model.table_loads import TableLoad
from streamdag.model.time_windows import Window
from streamdag.model.write_modes import WriteMode
from streamdag.planner.planner import Planner
from streamdag.planner.window_loads import assign_replaced_rows, identify_table
from streamdag.publish.publisher import StagedRun
from streamdag.publish.window_publication import RebuildPublication, build_window_result
from streamdag.spec.pipeline import Pipeline
from streamdag.spec.table_targets import redact_load
from streamdag.storage.staging import FileMove


class RebuildAttempt:
    """Stages each window in turn, and then checks each against the combined tables. It is used like an `Attempt`."""

    def __init__(
        self, planner: Planner, pipeline: Pipeline, options: RunOptions, create_attempt: Callable[[Pipeline], Attempt]
    ) -> None:
        self._planner = planner
        self._pipeline = pipeline
        self._options = options
        self._create_attempt = create_attempt
        self._plan = planner.change_detector.plan_windows(pipeline)
        self._windows, _ = self._plan.divide_for_rebuild(force=options.force, is_refresh=bool(options.full_refresh))
        if not (self._windows and pipeline.bind_window):
            raise ConflictError("The pipeline's `windows` changed during the run.", code="spec-changed")
        self._bind_window = pipeline.bind_window
        self._attempt = create_attempt(self._bind_window(self._windows[0]))  # that of the current window
        self._finalizing_attempts: list[Attempt] = []
        self.publication: RebuildPublication | None = None

    @property
    def metrics(self) -> list[StepMetrics]:
        return self._attempt.metrics

    @property
    def checks(self) -> CheckRunner:
        return self._attempt.checks

    def run(self) -> StagedRun:
        """Return the staged run of all windows. The checks stop after the first window that fails one."""
        moves: list[FileMove] = []
        loads_by_table = defaultdict(list)
        unchecked: list[tuple[Pipeline, Attempt, StagedRun]] = []
        for pipeline, run in self._stage_windows():
            moves += run.moves
            for load in run.loads:
                loads_by_table[identify_table(pipeline, load), load.mode, load.merge_keys].append(load)
            if pipeline.checks:
                unchecked.append((pipeline, self._attempt, run))
            else:
                self._add_result(pipeline, run)
        loads = self._assign_replaced_rows(list(map(combine_loads, loads_by_table.values())))
        for pipeline, self._attempt, window_run in unchecked:
            self._add_result(pipeline, self._attempt.run_checks(window_run._replace(loads=loads)))
            if self.checks.failure_messages:
                self.checks.failure_messages.insert(0, f"{pipeline.label}:")
                break
        counts = {"applied": len(self._windows), "blocked": len(self._plan.progress.windows) - len(self._windows)}
        success = replace(
            run.success,
            table_loads=tuple(map(redact_load, loads)),
            is_finalized=not self._finalizing_attempts,
            stats={f"windows_{status}": count for status, count in counts.items() if count},
        )
        return run._replace(version=replace(run.version, success=success), moves=moves, loads=loads)

    def run_finalizers(self) -> None:
        for attempt in self._finalizing_attempts:
            attempt.run_finalizers()

    def close(self) -> None:
        for attempt in self._finalizing_attempts:
            attempt.close()

    def get_input_paths(self) -> set[str]:
        return self._attempt.get_input_paths()

    def _stage_windows(self) -> Iterator[tuple[Pipeline, StagedRun]]:
        for index, pipeline in enumerate(map(self._bind_window, self._windows)):
            if index:
                self._attempt = self._create_attempt(pipeline)
            with ExitStack() as cleanup:
                cleanup.callback(self._attempt.close)
                try:
                    run = self._attempt.stage_output()
                except StreamdagError as error:
                    message = f"{pipeline.label}: {error}\nNo window was published."
                    raise StreamdagError(message, code=error.code, is_retryable=error.is_retryable) from None
                if not run.success.is_finalized:
                    self._finalizing_attempts.append(self._attempt)
                    cleanup.pop_all()
            yield pipeline, run

    def _add_result(self, pipeline: Pipeline, run: StagedRun) -> None:
        signatures = self._attempt.get_input_signatures()
        result = build_window_result(self._planner, self._plan, pipeline, run.success, signatures)
        if self.publication:
            self.publication.add_result(result)
        else:
            self.publication = RebuildPublication(self._planner, self._pipeline, self._plan, result)

    def _assign_replaced_rows(self, loads: list[TableLoad]) -> list[TableLoad]:
        """Set `loads` to replace every old window, and the rows of an overwrite from before there were windows."""
        windows = [*self._plan.progress.list_stored_windows(), *self._plan.progress.windows]
        interval = Window(min(windows).since, max(window.until for window in windows))
        overwritten_tables = {identify_table(self._pipeline, load) for load in self._plan.unwindowed_loads}
        return [
            replace(load, mode=WriteMode.OVERWRITE)
            if load.mode is WriteMode.APPEND and identify_table(self._pipeline, load) in overwritten_tables
            else load
            for load in assign_replaced_rows(self._planner.catalog, self._pipeline, loads, interval)
        ]


class RebuildRunner(PipelineRunner):
    def _list_dirty_reasons(self) -> list[str]:
        reason = self._planner.change_detector.plan_windows(self._pipeline).rebuild_reason
        return [str(reason)] if reason else []

    def _create_attempt(self, directory: Path) -> RebuildAttempt:
        options = self._options._replace(job_id=None)  # other workers cannot assist with the partitions of a window

        def create_window_attempt(pipeline: Pipeline) -> Attempt:
            return Attempt(self._planner, pipeline, options, directory, self._emit, self._parent)

        self._rebuild = RebuildAttempt(self._planner, self._pipeline, options, create_window_attempt)
        return self._rebuild

    def _create_window_publication(self, run: StagedRun) -> RebuildPublication | None:
        return self._rebuild.publication
