"""Seeded random histories of a project, each compared with a full run from nothing. See docs/faults.md.

STREAMDAG_TEST_HISTORIES is their number, STREAMDAG_TEST_FIRST_SEED the seed of the first, and STREAMDAG_TEST_SHRINK=1
shrinks a history that fails.
"""

import os
import shutil
import sys
import tempfile
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import HealthCheck, Phase, Verbosity, seed, settings
from hypothesis.stateful import run_state_machine_as_test
from stateful.machine import HistoryMachine
from stateful.services import Services
from stateful.targets import TARGET_CLASSES

pytestmark = pytest.mark.skipif(
    sys.platform != "linux" or not (shutil.which("cc") or os.environ.get("CI")),
    reason="kills need LD_PRELOAD and a C compiler",
)

_FIRST_SEED = int(os.environ.get("STREAMDAG_TEST_FIRST_SEED", 0))
_HISTORY_COUNT = int(os.environ.get("STREAMDAG_TEST_HISTORIES", 8))
_MAX_SHARE = max(target_class.history_share for target_class in TARGET_CLASSES.values())
# The targets alternate, so that the first few seeds cover all of them.
_TARGET_CYCLE = [
    name
    for turn in range(_MAX_SHARE)
    for name, target_class in TARGET_CLASSES.items()
    if turn < target_class.history_share
]
_SETTINGS = settings(
    max_examples=1,
    stateful_step_count=6,
    phases=[Phase.generate, *([Phase.shrink] if os.environ.get("STREAMDAG_TEST_SHRINK") else [])],
    database=None,
    deadline=None,
    derandomize=False,
    print_blob=False,
    report_multiple_bugs=False,
    suppress_health_check=list(HealthCheck),
    verbosity=Verbosity.quiet,  # the machine prints the history
)


@pytest.fixture(scope="session")
def services(request, tmp_path_factory):
    parent_directory = "/dev/shm" if os.access("/dev/shm", os.W_OK) else None
    with (
        tempfile.TemporaryDirectory(dir=parent_directory) as directory,
        Services(Path(directory), tmp_path_factory.mktemp("interposer"), request.getfixturevalue) as services,
    ):
        yield services


@pytest.mark.parametrize("history_seed", range(_FIRST_SEED, _FIRST_SEED + _HISTORY_COUNT))
def test_target_equals_a_full_run(services, record_property, history_seed):
    target = _TARGET_CYCLE[history_seed % len(_TARGET_CYCLE)]
    counts = Counter(histories=1)

    @seed(history_seed)
    def create_machine():
        return HistoryMachine(target, services, counts)

    try:
        run_state_machine_as_test(create_machine, settings=_SETTINGS)
    except Exception as error:
        error.add_note(f"To repeat and shrink it: make histories HISTORIES=1 FIRST_SEED={history_seed} SHRINK=1")
        raise
    finally:
        record_property("history_counts", dict(counts))
