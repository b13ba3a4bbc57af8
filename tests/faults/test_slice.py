"""A subset of the fault campaign: seeded trials, and a regression trial for each defect that the campaign has found."""

import os
import shutil
import sys

import pytest
from faults.environment import SharedResources, TrialEnvironment
from faults.scenarios import NEW, OLD
from faults.trial import run_random_trial, run_targeted_trial

from support.servers import find_postgresql_directory

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="fault injection needs LD_PRELOAD and /proc")


def require_program(path, description):
    """Skip the test if `path` is None. In CI, fail it."""
    if path:
        return
    message = f"{description} is not installed"
    if os.environ.get("CI"):
        pytest.fail(message)
    pytest.skip(message)


@pytest.fixture
def resources(tmp_path):
    require_program(shutil.which("cc"), "A C compiler")
    with SharedResources(tmp_path, uses_mounts=False) as resources:
        yield resources


def assert_recovers_to(expected_version, environment, fault_name, call_pattern, match_index=0):
    result = run_targeted_trial(environment, fault_name, call_pattern, match_index)
    assert result.is_activated and not result.error, result
    assert result.final_version == expected_version, result


def test_files_and_sqlite_recover_from_signals_and_disk_errors(resources):
    environment = TrialEnvironment(resources, "cached", "sqlite")
    assert_recovers_to(OLD, environment, "SIGKILL, runner", "publishing link .*/versions/", match_index=1)
    assert_recovers_to(OLD, environment, "SIGKILL, process tree", "publishing unlink .*/a.db-journal")
    assert_recovers_to(OLD, environment, "SIGKILL, runner", "publishing write .*/state.db-journal")
    assert_recovers_to(NEW, environment, "SIGKILL, process tree", "publishing rename .*/datapackage.json")
    assert_recovers_to(OLD, environment, "Read-only target", "publishing open .*/a.db")
    assert_recovers_to(NEW, environment, "Read-only target", "publishing rename .*/datapackage.json")
    assert_recovers_to(OLD, environment, "Full disk, .streamdag", "running write .*/keys")
    assert_recovers_to(OLD, environment, "Full disk, both", "running write .*/.cache/")
    for index in range(3):
        result = run_random_trial(environment, seed=1, index=index)
        assert not result.error, result


def test_delta_tables_recover_from_interrupted_commits(resources):
    environment = TrialEnvironment(resources, "delta-grows", "sqlite")
    assert_recovers_to(OLD, environment, "SIGKILL, step", "link .*/appended/_delta_log/")
    assert_recovers_to(NEW, environment, "Full disk, target", "write .*/merged/_delta_log/")


def test_postgresql_and_redis_recover_from_lost_commit_replies(resources):
    require_program(find_postgresql_directory(), "PostgreSQL")
    require_program(shutil.which("redis-server"), "Redis")
    environment = TrialEnvironment(resources, "postgresql-grows", "redis", retries=1)
    assert_recovers_to(NEW, environment, "PostgreSQL disconnect", "publishing send .*COMMIT")
    assert_recovers_to(NEW, environment, "Redis disconnect", "publishing send .*'hset'")


def test_first_run_to_lake_tables_recovers_and_leaves_no_uncommitted_file(resources):
    environment = TrialEnvironment(resources, "first-grows", "sqlite")
    assert_recovers_to(OLD, environment, "SIGKILL, process tree", "link .*/appended/_delta_log/")
    assert_recovers_to(NEW, environment, "SIGKILL, process tree", "open .*/merged/metadata/.*metadata.json")
