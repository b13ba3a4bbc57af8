"""The status of each of a pipeline's windows, and the reason for it."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cache, cached_property
from typing import Literal, NamedTuple, get_args

from streamdag import __version__
from streamdag.model.run_inputs import RunInputs
from streamdag.model.run_records import Success, WindowSuccess
from streamdag.model.table_loads import TableLoad
from streamdag.model.time_windows import Contract, Window
from streamdag.planner.catalog import PipelineCatalog
from streamdag.planner.fingerprints import Fingerprints
from streamdag.planner.progress import PipelineProgress
from streamdag.planner.reasons import Cause, DirtyReason, Reason, WindowSummary
from streamdag.planner.spec_digests import compute_spec_settings, compute_step_digests, compute_window_spec_digest
from streamdag.planner.upgrade_policy import is_idempotent
from streamdag.process.locks import hold_lock
from streamdag.spec.pipeline import Pipeline
lazy from streamdag.connectors.target_verification import Mismatch
lazy from streamdag.model.time_ranges import TimeRanges, has_overlap, unite_ranges
lazy from streamdag.model.window_groups import WindowGroup
lazy from streamdag.planner.target_records import detect_table_changes, read_target_record
lazy from streamdag.planner.window_inputs import InputChange, SharedInputTracker

WindowStatus = Literal["applied", "running", "pending", "blocked", "error"]
WINDOW_STATUSES: tuple[WindowStatus, ...] = get_args(WindowStatus)


class WindowState(NamedTuple):
    window: Window
    status: WindowStatus
    reason: Reason | None = None  # None for a pending window that has never been applied
    applied_at: float | None = None  # lets a runner detect that another command has applied the window since


class WindowPlan:
    def __init__(
        self,
        catalog: PipelineCatalog,
        pipeline: Pipeline,
        progress: PipelineProgress,
        contracts: list[tuple[Contract, PipelineProgress]],
        implicit_upstream: list[PipelineProgress],
        package_versions: Mapping[str, str | None],
        fingerprints: Fingerprints,
    ) -> None:
        """`implicit_upstream` are the pipelines whose output `pipeline` reads with no contract."""
        assert pipeline.windows
        self.schedule = pipeline.windows
        self.progress = progress
        project = self._project = catalog.project
        self._pipeline = pipeline
        self._contracts = contracts
        self._fingerprints = fingerprints
        self._get_digest = cache(fingerprints.digests.get_digest)
        self.spec_digest = compute_window_spec_digest(
            compute_step_digests(project, pipeline), compute_spec_settings(project, pipeline)
        )
        upstream = [progress for contract, progress in contracts if contract.level != "exists"] + implicit_upstream
        self._windowed_upstream = [progress for progress in upstream if progress.schedule]
        self._implicit_names = {progress.name for progress in implicit_upstream}
        versions = {progress.name: progress.version for progress in upstream if not progress.schedule}
        self.shared_inputs = SharedInputTracker(
            catalog, pipeline, fingerprints, self.spec_digest, {**versions, **package_versions}
        )

    def list_states(self) -> list[WindowState]:
        return list(map(self._get_state, self.progress.windows))

    def find_blocking_reason(self, window: Window) -> Reason | None:
        for contract, progress in self._contracts:
            if violation := progress.find_contract_violation(contract, window):
                return Reason(Cause.WINDOW_BLOCKED, detail=violation)
        return None

    def summarize_states(self, states: list[WindowState]) -> Iterator[DirtyReason]:
        if not self.progress.windows and self.rebuild_reason:
            yield Reason(Cause.BLOCKED, detail="its new `windows` have no complete window yet to replace the old ones")
        for status, count in count_statuses(states).items():
            if status != "applied" and count:
                first = next(state for state in states if state.status == status)
                yield WindowSummary(status, count, self.schedule.format_timestamp(first.window.since), first.reason)

    def get_upstream_versions(self, window: Window) -> dict[str, str]:
        return {progress.name: progress.get_version_within(window) for progress in self._windowed_upstream}

    @cached_property
    def unwindowed_loads(self) -> list[TableLoad]:
        """The overwrites of the last run, if that had no windows, whose tables the windows now overwrite."""
        if not self._last_success or self._last_success.settings.has_windows:
            return []
        writes = (write for step in self._pipeline.steps for write in step.traits.table_writes)
        names = {write.qualified_name for write in writes if write.is_overwrite}
        return [load for load in self._last_success.table_loads if load.is_overwrite and load.qualified_name in names]

    @cached_property
    def rebuild_reason(self) -> Reason | None:
        """Why the published windows must all be replaced at once, if they must."""
        group = self._group
        if group and group.timezone != self.schedule.timezone:
            has_changed = True
        elif group and (group.cron == self.schedule.cron or not self.progress.list_stored_windows()):
            has_changed = group.cron != self.schedule.cron
        else:
            has_changed = self.progress.has_windows_of_other_schedule()
        return Reason(Cause.SETTING_CHANGED, "windows") if has_changed or self.unwindowed_loads else None

    def divide_for_rebuild(self, *, force: bool, is_refresh: bool) -> tuple[list[Window], list[WindowState]]:
        """Return the windows to run, and the blocked ones. A refresh runs none if it would lose a published window."""
        reasons = {window: None if force else self.find_blocking_reason(window) for window in self.progress.windows}
        blocked = [WindowState(window, "blocked", reason) for window, reason in reasons.items() if reason]
        if is_refresh and any(map(reasons.get, self.progress.list_stored_windows())):
            return [], blocked
        return [window for window, reason in reasons.items() if not reason], blocked

    def start_tracking_shared_inputs(self) -> None:
        """Record the present state of the shared inputs, if version 0.1.0 applied the windows and recorded none."""
        state = self._project.state
        if self._group or not (self._last_success and self.progress.records):
            return
        inputs = self.shared_inputs.capture_present_files(self._last_success.inputs)
        with hold_lock(state.create_publishing_lock()) as lock:
            if state.window_groups.get(self._pipeline.id) is None:
                group = WindowGroup(cron=self.schedule.cron, timezone=self.schedule.timezone, inputs=inputs)
                state.window_groups.save(self._pipeline.id, group, [lock])

    def list_shared_changes(self, group: WindowGroup) -> list[InputChange]:
        return self.shared_inputs.list_changes(group.inputs, ignore_rewrites=not self._is_idempotent)

    def find_shared_change(self, window: Window) -> Reason | None:
        if not (self._changed_times and has_overlap(self._changed_times, window)):
            return None
        return next(reason for times, reason in self._shared_changes if has_overlap(times, window))

    def has_incomplete_windows(self) -> bool:
        """Return whether a window must now restore merge keys. It reads state again."""
        group = self._project.state.window_groups.get(self._pipeline.id)
        return group is not None and any(has_overlap(group.incomplete, window) for window in self.progress.windows)

    def is_incomplete(self, window: Window) -> bool:
        return (
            window in self.progress.records and self._group is not None and has_overlap(self._group.incomplete, window)
        )

    @cached_property
    def _group(self) -> WindowGroup | None:
        return self._project.state.window_groups.get(self._pipeline.id)

    @cached_property
    def _shared_changes(self) -> list[InputChange]:
        if not (group := self._group):
            return []
        return [
            *self.list_shared_changes(group),
            (group.outdated, Reason(Cause.SHARED_INPUT_CHANGED)),
            (group.incomplete, Reason(Cause.MERGE_KEY_REMOVED)),
        ]

    @cached_property
    def _changed_times(self) -> TimeRanges:
        return unite_ranges(interval for times, _ in self._shared_changes for interval in times)

    @cached_property
    def _last_success(self) -> Success | None:
        return self._project.state.successes.get(self._pipeline.id)

    def _get_state(self, window: Window) -> WindowState:
        record = self.progress.records.get(window)
        success = record.last_success if record else None
        applied_at = success.applied_at if success else None
        status: WindowStatus = "pending"
        reason = None
        if record and record.is_running and self._is_locked(window):
            return WindowState(window, "running", None, applied_at)
        if record and record.error is not None:
            status = "error"
            reason = Reason(Cause.LAST_RUN_FAILED, detail=record.error.strip().rpartition("\n")[2])
        elif success and not (reason := self._detect_change(window, success)):
            return WindowState(window, "applied", None, applied_at)
        if blocking_reason := self.find_blocking_reason(window):
            return WindowState(window, "blocked", blocking_reason, applied_at)
        return WindowState(window, status, reason, applied_at)

    def _detect_change(self, window: Window, success: WindowSuccess) -> Reason | None:
        if success.spec_digest != self.spec_digest:
            return Reason(Cause.SPEC_CHANGED)
        if reason := self.rebuild_reason or self.find_shared_change(window):
            return reason
        if success.applied_at <= self._table_change[0]:
            return self._table_change[1]
        if success.streamdag_version != __version__ and self._is_idempotent:
            return Reason(Cause.STREAMDAG_UPGRADED)
        for name, version in self.get_upstream_versions(window).items():
            # Version 0.1.0 recorded no version of an implicit upstream.
            if success.upstream_versions.get(name, version if name in self._implicit_names else None) != version:
                return Reason(Cause.UPSTREAM_CHANGED, name)
        for path, digest in success.files.items():
            if self._get_digest(path) != digest:
                return self._detect_input_change(success)
        return self._detect_input_change(success) if success.glob_inputs else None

    def _detect_input_change(self, success: WindowSuccess) -> Reason | None:
        changes = self._fingerprints.detect_input_changes(
            self._pipeline, get_window_inputs(success), (), ignore_rewrites=not self._is_idempotent
        )
        return next(changes, None)

    @cached_property
    def _is_idempotent(self) -> bool:
        """Whether the windows only write files. The success of any window shows that."""
        return self._last_success is None or is_idempotent(self._last_success)

    @cached_property
    def _table_change(self) -> tuple[float, Reason | None]:
        """The time up to which applied windows may have no rows in their tables, and the reason."""
        success = self._last_success
        if not (success and success.table_loads):
            return -math.inf, None
        # A table that cannot be read is no reason to repeat every window.
        changes = detect_table_changes(self._project, self._pipeline, success)
        if reason := next((reason for reason in changes if reason.cause is Cause.TABLE_CHANGED), None):
            return math.inf, reason
        reason = Reason(Cause.TABLE_CHANGED, success.table_loads[0].table, Mismatch.ROWS_DELETED)
        return read_target_record(self._project, self._pipeline.id).invalidated_at, reason

    def _is_locked(self, window: Window) -> bool:
        lock = self._project.state.create_pipeline_lock(self._pipeline.id, window.since)
        if not lock.acquire():
            return True
        lock.release()
        return False


def get_window_inputs(success: WindowSuccess) -> RunInputs:
    """Return the files and the globs that the window tracks. The files include its outputs."""
    glob_inputs = success.glob_inputs or RunInputs()
    return replace(glob_inputs, files=success.files, written=(*glob_inputs.written, *success.files))


def count_statuses(states: list[WindowState]) -> dict[str, int]:
    counts = Counter(state.status for state in states)
    return {status: counts[status] for status in WINDOW_STATUSES}
