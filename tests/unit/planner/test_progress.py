import time

import pytest

from streamdag.model.run_records import WindowRecord
from streamdag.model.time_windows import Contract, Schedule, Window
from streamdag.planner.progress import PipelineProgress
from streamdag.state import open_store
from streamdag.state.repositories import State
from support.records import create_success, create_window_success

HOUR = 3600
# Each is the hours whose windows are applied, and the hour at which the schedule ends.
WITH_GAP = ([0, 1, 3, 4, 5], 6)
INCOMPLETE = ([0, 1, 2, 3], 100)
COMPLETE = (range(6), 6)
FRESH_CONTRACT = Contract("./u", "whole", 2 * HOUR, None, ())


@pytest.fixture
def state(tmp_path):
    return State(open_store(None, tmp_path, None))


def create_hourly_progress(state, applied_hours, end_hour, age_seconds=0):
    repository = state.get_window_repository("./u")
    success = create_window_success(time.time() - age_seconds)
    state.commit(
        repository.build_change(hour * HOUR, WindowRecord(until=(hour + 1) * HOUR, last_success=success))
        for hour in applied_hours
    )
    return PipelineProgress(state, "./u", "./u", Schedule("0 * * * *", "UTC", 0, end_hour * HOUR))


@pytest.mark.parametrize(
    ("level", "upstream", "window_hours", "gap_hours"),
    [
        *(("exists", upstream, (0, 24), None) for upstream in (WITH_GAP, INCOMPLETE, ([], 6))),
        ("exact", WITH_GAP, (3, 4), None),
        ("exact", WITH_GAP, (2, 3), (2, 3)),
        ("exact", COMPLETE, (0, 2), (0, 2)),
        ("exact", INCOMPLETE, (4, 5), (4, 5)),
        ("encapsulate", WITH_GAP, (3, 6), None),
        ("encapsulate", WITH_GAP, (3.25, 3.5), None),
        ("encapsulate", WITH_GAP, (0, 6), (2, 3)),
        ("encapsulate", COMPLETE, (-1, 2), (-1, 0)),
        ("encapsulate", INCOMPLETE, (3, 6), (4, 6)),
        ("through", WITH_GAP, (1, 2), None),
        ("through", WITH_GAP, (4, 5), (2, 3)),
        ("through", COMPLETE, (2.5, 5.5), None),
        ("through", INCOMPLETE, (2, 4.5), (4, 4.5)),
        ("whole", COMPLETE, (0, 24), None),
        ("whole", WITH_GAP, (0, 1), (2, 3)),
        ("whole", ([0, 1, 2, 3], 9), (0, 0.5), (4, 9)),
        *((level, WITH_GAP, None, (2, 3)) for level in ("exact", "encapsulate", "through")),
    ],
)
def test_violation_names_the_first_gap(state, level, upstream, window_hours, gap_hours):
    progress = create_hourly_progress(state, *upstream)
    window = window_hours and Window(*(int(hour * HOUR) for hour in window_hours))
    violation = progress.find_contract_violation(Contract("./u", level, None, None, ()), window)
    if gap_hours:
        assert violation.endswith(progress.schedule.format_range(*(hour * HOUR for hour in gap_hours)))
    else:
        assert violation is None


def test_fresh_within_limits_the_age_of_the_last_applied_window(state):
    assert create_hourly_progress(state, [0], 1).find_contract_violation(FRESH_CONTRACT, None) is None
    violation = create_hourly_progress(state, [0], 1, age_seconds=3 * HOUR).find_contract_violation(
        FRESH_CONTRACT, None
    )
    assert all(value in violation for value in ("./u", "3h", "`fresh_within`", "2h"))


def test_upstream_without_windows_needs_a_successful_last_run(state):
    def find_violation():
        return PipelineProgress(state, "./u", "./u", None).find_contract_violation(FRESH_CONTRACT, Window(0, 1))

    assert "never" in find_violation()
    state.successes.save("./u", create_success())
    assert find_violation() is None
    state.failures.save("./u", ())
    assert "failed" in find_violation()
