"""The runner of one window, which also maintains the window's record."""

from dataclasses import replace
from pathlib import Path

from streamdag.executor.attempt import Attempt
from streamdag.executor.runner import PipelineRunner
from streamdag.model.events import Event, EventHandler, RunResult
from streamdag.model.options import RunOptions
from streamdag.model.run_records import WindowRecord
from streamdag.planner.planner import Planner
from streamdag.planner.window_loads import assign_replaced_rows
from streamdag.planner.window_plan import WindowPlan, WindowState
from streamdag.process.locks import Lock
from streamdag.process.supervision import ParentMonitor
from streamdag.publish.publisher import StagedRun
from streamdag.publish.window_publication import WindowPublication, build_window_result
from streamdag.spec.pipeline import Pipeline
from streamdag.state.store import RecordChange

_MAX_ERROR_CHARACTERS = 2000


class _WindowAttempt(Attempt):
    def stage_output(self) -> StagedRun:
        run = super().stage_output()
        assert self._pipeline.window
        loads = assign_replaced_rows(self._planner.catalog, self._pipeline, run.loads, self._pipeline.window)
        return run._replace(loads=list(loads))


class WindowRunner(PipelineRunner):
    def __init__(
        self,
        planner: Planner,
        pipeline: Pipeline,
        options: RunOptions,
        parent: ParentMonitor,
        send: EventHandler,
        plan: WindowPlan,
        state: WindowState,
    ) -> None:
        def send_with_label(event: Event) -> None:
            label = pipeline.label
            send(replace(event, pipeline=label) if isinstance(event, RunResult) else event._replace(pipeline=label))

        super().__init__(planner, pipeline, options, parent, send_with_label)
        self._plan = plan
        self._window_state = state
        self._window = state.window
        self._records = planner.project.state.get_window_repository(pipeline.id)

    def _list_dirty_reasons(self) -> list[str]:
        """Return the reasons to run the window, or an empty list if it is clean.

        The command found the window dirty, so it is clean only if another command has applied it since.
        """
        record = self._read_record()
        applied_at = record.last_success.applied_at if record.last_success else None
        if record.error is None and applied_at != self._window_state.applied_at:
            return []
        return [str(self._window_state.reason or "") or "not applied"]

    def _record_start(self, lock: Lock) -> None:
        record = replace(self._read_record(), is_running=True)
        self._state.commit([self._records.build_change(self._window.since, record)], [lock])

    def _create_attempt(self, directory: Path) -> Attempt:
        self._attempt = _WindowAttempt(
            self._planner, self._pipeline, self._options, directory, self._emit, self._parent
        )
        return self._attempt

    def _create_window_publication(self, run: StagedRun) -> WindowPublication:
        signatures = self._attempt.get_input_signatures()
        result = build_window_result(self._planner, self._plan, self._pipeline, run.success, signatures)
        return WindowPublication(self._planner, self._pipeline, self._plan, result)

    def _build_failure_changes(self, result: RunResult) -> list[RecordChange]:
        record = self._read_record()
        error = record.error if result.status == "stopped" else result.error[-_MAX_ERROR_CHARACTERS:]
        return [self._records.build_change(self._window.since, replace(record, is_running=False, error=error))]

    def _read_record(self) -> WindowRecord:
        record = self._records.get(self._window.since)
        return record if record and record.until == self._window.until else WindowRecord(until=self._window.until)
