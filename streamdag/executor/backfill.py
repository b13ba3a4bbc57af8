"""The queue of one pipeline's windows that a command runs, and the summary of their results."""

import math
import time
from collections import Counter, deque
from collections.abc import Callable, Iterable

from streamdag.errors import StreamdagError, UsageError, format_count
from streamdag.model.events import RunResult, RunStatus
from streamdag.model.options import RunOptions
from streamdag.planner.window_plan import WindowPlan, WindowState
from streamdag.publish.version_locations import get_write_modes
from streamdag.spec.pipeline import Pipeline

# After this many, the cause is probably the pipeline and not the data of its windows.
_MAX_CONSECUTIVE_FAILURES = 10


class Backfill:
    def __init__(
        self, pipeline: Pipeline, plan_windows: Callable[[], WindowPlan], options: RunOptions, *, runs_if_clean: bool
    ) -> None:
        """`plan_windows` is called again if a window removes a merge key, which earlier windows must then restore."""
        self.pipeline = pipeline
        self.plan = plan = plan_windows()
        self._plan_windows = plan_windows
        self._force = options.force
        self.reruns_applied_windows = runs_if_clean and (options.since, options.until) != (None, None)
        self._started_at = time.time()
        # An upsert retains the values of the columns that a later window lacks, if the earlier window has run first.
        self._is_sequential = options.concurrency is None and any(mode.is_keyed for mode in get_write_modes(pipeline))
        self._pending = deque[WindowState]()
        self._blocked: list[WindowState] = []
        self._status_counts = Counter[RunStatus]()
        self._first_failure: RunResult | None = None
        self._running_count = 0
        self._consecutive_failures = 0
        since = -math.inf if options.since is None else plan.schedule.parse_timestamp(options.since)
        until = math.inf if options.until is None else plan.schedule.parse_timestamp(options.until)
        self.is_rebuild = bool(options.full_refresh or plan.rebuild_reason)
        if self.is_rebuild:
            windows, self._blocked = plan.divide_for_rebuild(force=options.force, is_refresh=bool(options.full_refresh))
            self._pending.extend(WindowState(window, "pending") for window in windows)
            return
        plan.start_tracking_shared_inputs()
        states = (state for state in plan.list_states() if state.window.until > since and state.window.since < until)
        self._enqueue(state for state in states if state.status != "applied" or self.reruns_applied_windows)

    def _enqueue(self, states: Iterable[WindowState]) -> None:
        for state in states:
            if not self._force and (reason := self.plan.find_blocking_reason(state.window)):
                self._blocked.append(WindowState(state.window, "blocked", reason))
            else:
                self._pending.append(state)

    @property
    def can_start_window(self) -> bool:
        if self._is_sequential and self._running_count:
            return False
        return bool(self._pending) and self._consecutive_failures < _MAX_CONSECUTIVE_FAILURES

    @property
    def is_finished(self) -> bool:
        return not self._running_count and not self.can_start_window

    def start_next_window(self) -> WindowState:
        self._running_count += 1
        return self._pending.popleft()

    def record_result(self, result: RunResult) -> None:
        self._running_count -= 1
        self._status_counts[result.status] += 1
        if result.success:
            self._consecutive_failures = 0
        else:
            self._consecutive_failures += 1
            self._first_failure = self._first_failure or result
        if not (self._running_count or self._pending or self._first_failure) and self.plan.has_incomplete_windows():
            self.plan = self._plan_windows()
            blocked_windows = {state.window for state in self._blocked}
            states = (state for state in self.plan.list_states() if state.window not in blocked_windows)
            self._enqueue(state for state in states if self.plan.is_incomplete(state.window))

    def build_result(self) -> RunResult:
        counts = {
            "applied": self._status_counts["succeeded"],
            "failed": self._status_counts["failed"] + self._status_counts["stopped"],
            "blocked": len(self._blocked),
        }
        lines = list(map(str, self.plan.summarize_states(self._blocked)))
        status: RunStatus
        if failure := self._first_failure:
            status = "failed"
            untried = f", and {len(self._pending):,} were not tried" if self._pending else ""
            summary = f"{format_count(counts['failed'], 'window')} failed{untried}"
            lines.append(f"{summary}. The first, {failure.pipeline}: {failure.error}")
        elif counts["applied"]:
            status = "succeeded"
        else:
            status = "blocked" if lines else "clean"
        return RunResult(
            self.pipeline.id,
            status,
            error="\n".join(lines),
            error_code=failure.error_code if failure else None,
            stats={f"windows_{name}": count for name, count in counts.items() if count},
            started=self._started_at,
            seconds=time.time() - self._started_at,
        )


def validate_time_range(pipelines: list[Pipeline], options: RunOptions) -> None:
    bounds = [bound for bound in (options.since, options.until) if bound is not None]
    if bounds and not any(pipeline.windows or pipeline.errors for pipeline in pipelines):
        raise UsageError("--since and --until need a pipeline with `windows`.", code="invalid-argument")
    if bounds and options.full_refresh:
        raise UsageError(
            "--full-refresh replaces every window, so it excludes --since and --until.", code="invalid-argument"
        )
    for schedule in (pipeline.windows for pipeline in pipelines if pipeline.windows):
        try:
            timestamps = list(map(schedule.parse_timestamp, bounds))
        except StreamdagError as error:
            raise UsageError(str(error), code="invalid-argument") from None
        if len(timestamps) == 2 and timestamps[0] >= timestamps[1]:
            message = f"--until must be after --since; got {options.until!r} and {options.since!r}."
            raise UsageError(message, code="invalid-argument")
