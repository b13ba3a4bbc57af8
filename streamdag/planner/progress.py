"""The windows that a pipeline has applied, and whether they satisfy a contract. Only state is read, never data."""

import math
import time
from bisect import bisect_left, bisect_right
from functools import cached_property

from streamdag.model.run_records import WindowRecord, WindowSuccess
from streamdag.model.time_windows import WINDOWED_CONTRACT_LEVELS, Contract, Schedule, Window
from streamdag.state.repositories import State
from streamdag.storage.input_tracker import digest_value

_DURATION_UNITS = ((86400, "d"), (3600, "h"), (60, "m"))


class PipelineProgress:
    def __init__(self, state: State, pipeline_id: str, name: str, schedule: Schedule | None) -> None:
        """`name` identifies the pipeline in messages, and in the upstream versions of its dependants."""
        self._state = state
        self._pipeline_id = pipeline_id
        self.name = name
        self.schedule = schedule

    @cached_property
    def windows(self) -> list[Window]:
        return self.schedule.list_windows(time.time()) if self.schedule else []

    @cached_property
    def records(self) -> dict[Window, WindowRecord]:
        records = self._records_by_start
        return {
            window: record
            for window in self.windows
            if (record := records.get(window.since)) and record.until == window.until
        }

    @cached_property
    def _records_by_start(self) -> dict[int, WindowRecord]:
        return self._state.get_window_repository(self._pipeline_id).get_all()

    def list_stored_windows(self) -> list[Window]:
        """Return each window that has been published, including those that the schedule no longer has."""
        return sorted(
            Window(start, record.until) for start, record in self._records_by_start.items() if record.last_success
        )

    def has_windows_of_other_schedule(self) -> bool:
        """Return whether `cron` has changed since a window was published whose rows no later run has replaced."""
        assert self.schedule
        if len(self.records) == len(self._records_by_start):
            return False

        def is_replaced(window: Window) -> bool:
            index = bisect_right(self._window_ends, window.since)
            if index == len(self.windows) or window.since < self.windows[0].since:
                return False
            old, new = self._records_by_start[window.since].last_success, self._applied_windows.get(self.windows[index])
            return bool(old and new and new.applied_at >= old.applied_at)

        return not self.schedule.has_windows(
            [window for window in self.list_stored_windows() if not is_replaced(window)]
        )

    @cached_property
    def version(self) -> str | None:
        if self.schedule:
            return digest_value([(window.since, version) for window, version in self._window_versions.items()])
        success = self._state.successes.get(self._pipeline_id)
        return success.version if success else None

    def get_version_within(self, window: Window) -> str:
        """Return a digest of the versions of the windows that overlap `window`."""
        start = bisect_right(self._window_ends, window.since)
        stop = bisect_left(self.windows, (window.until,))
        return digest_value(list(map(self._window_versions.get, self.windows[start:stop])))

    def find_contract_violation(self, contract: Contract, window: Window | None) -> str | None:
        """Return why `contract` does not hold for a dependant's `window`, which is None if it has no windows."""
        level = "whole" if window is None and contract.level in WINDOWED_CONTRACT_LEVELS else contract.level
        if level != "exists" and (violation := self._find_coverage_violation(str(level), window)):
            return violation
        if contract.fresh_within is not None and (age := time.time() - self._last_applied_at) > contract.fresh_within:
            status = (
                f"was last applied {_format_duration(age)} ago" if self._last_applied_at else "has never been applied"
            )
            return f"{self.name} {status}, and `fresh_within` is {_format_duration(contract.fresh_within)}"
        return None

    def _find_coverage_violation(self, level: str, window: Window | None) -> str | None:
        if not self.schedule:
            if level in WINDOWED_CONTRACT_LEVELS:
                return f"{self.name} has no windows, which the contract `{level}` needs"
            return self._unwindowed_violation
        if level == "exact" and window:
            if window in self._applied_windows:
                return None
            return f"{self.name} has no applied window from {self.schedule.format_range(*window)}"
        start = self.windows[0].since if self.windows else int(self.schedule.begin)
        if level == "whole" or not window:
            required = Window(start, self.windows[-1].until if self.windows else start)
        else:
            required = Window(start, window.until) if level == "through" else window
        gap = self._find_gap(required)
        return f"{self.name} has a gap from {self.schedule.format_range(*gap)}" if gap else None

    def _find_gap(self, required: Window) -> Window | None:
        """Return the first part of `required` that no applied window covers."""
        ranges = self._applied_ranges
        index = bisect_right(ranges, (required.since, math.inf))
        since = max(required.since, ranges[index - 1].until) if index else required.since
        until = min(required.until, ranges[index].since) if index < len(ranges) else required.until
        return Window(since, until) if since < until else None

    @cached_property
    def _window_versions(self) -> dict[Window, str]:
        return {window: record.last_success.version for window, record in self.records.items() if record.last_success}

    @cached_property
    def _applied_windows(self) -> dict[Window, WindowSuccess]:
        return {
            window: record.last_success
            for window, record in self.records.items()
            if record.last_success and record.error is None
        }

    @cached_property
    def _applied_ranges(self) -> list[Window]:
        """The applied windows, with adjacent ones merged."""
        ranges: list[Window] = []
        for window in self._applied_windows:
            is_adjacent = ranges and ranges[-1].until == window.since
            ranges.append(Window(ranges.pop().since, window.until) if is_adjacent else window)
        return ranges

    @cached_property
    def _window_ends(self) -> list[int]:
        return [window.until for window in self.windows]

    @cached_property
    def _unwindowed_violation(self) -> str | None:
        if self._state.failures.get(self._pipeline_id) is not None:
            return f"{self.name} failed when it last ran"
        return None if self.version else f"{self.name} has never been applied"

    @cached_property
    def _last_applied_at(self) -> float:
        if self.schedule:
            return max((success.applied_at for success in self._applied_windows.values()), default=0.0)
        last_success = self._state.successes.get(self._pipeline_id)
        return last_success.started_at if last_success else 0.0


def _format_duration(seconds: float) -> str:
    unit_seconds, unit = next((unit for unit in _DURATION_UNITS if seconds >= unit[0]), (1, "s"))
    return f"{seconds / unit_seconds:.3g}{unit}"
