import time

import pytest

from streamdag.model.events import RunResult
from streamdag.model.run_records import WindowRecord
from streamdag.model.service_records import LiveRun
from streamdag.model.watermarks import Watermark
from streamdag.state import open_store
from streamdag.state.repositories import MAX_HISTORY_RUNS, State
from support.project import raises_error
from support.records import create_success


@pytest.fixture
def state(tmp_path):
    return State(open_store(None, tmp_path, None))


def add_run(state, run_id, status="succeeded"):
    state.commit(state.build_history_changes(RunResult("./p", status, run=run_id), f"log of {run_id}"))


def test_history_keeps_the_newest_runs_and_their_logs(state):
    run_ids = [f"run-{index:02}" for index in range(MAX_HISTORY_RUNS + 2)]
    for run_id in run_ids:
        add_run(state, run_id)
    assert [result.run for result in state.list_runs("./p")] == run_ids[:1:-1]
    assert sorted(state.logs.list_keys()) == run_ids[2:]


def test_history_replaces_a_run_with_the_same_id(state):
    add_run(state, "run", "failed")
    add_run(state, "run")
    assert [result.status for result in state.list_runs("./p")] == ["succeeded"]


def test_delete_runs_keeps_watermarks(state):
    watermarks = {"t": Watermark(columns=("at",))}
    windows = state.get_window_repository("./p")
    add_run(state, "run")
    state.successes.save("./p", create_success())
    state.failures.save("./q", ())
    state.watermarks.save("./p", watermarks)
    state.commit([windows.build_change(0, WindowRecord(until=1))])
    state.delete_runs()
    for repository in (state.successes, state.failures, state.histories, state.logs, windows):
        assert repository.get_all() == {}
    assert state.watermarks.get("./p") == watermarks


def test_live_run_times_out(state):
    ages = {"./active": 0, "./killed": 60}
    state.live_runs.save_all({label: LiveRun("run", 0, time.time() - age, ()) for label, age in ages.items()})
    assert list(state.list_live_runs()) == ["./active"]


@pytest.mark.parametrize(
    ("url", "value"), [("state.db", "redis://"), ("ftp://x/y", "sqlite://"), ("sqlite://x", "///")]
)
def test_invalid_state_url(tmp_path, url, value):
    with raises_error("invalid-state-url", value):
        open_store(url, tmp_path, None)
