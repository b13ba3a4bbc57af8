import datetime
import signal
import subprocess
import sys
from decimal import Decimal

import polars as pl
import psutil
import pytest

import streamdag
from support.project import dump, load, raises_error, step, wait_until

ROWS = [{"n": 1, "x": Decimal("1.50"), "day": datetime.date(2020, 1, 31)}, {"n": 2, "x": None, "day": None}]


@pytest.fixture
def sample_project(project):
    project.write("t.csv", "n,x,day\n1,1.50,2020-01-31\n2,,\n")
    project.write_pipelines(p=[load(), dump()])
    pl.DataFrame({"a": range(100_000)}).group_by("a").len()  # a process that has done this cannot fork
    return project


def test_selector_runs_dirty_pipelines_and_returns_their_rows(sample_project):
    for status in ("succeeded", "clean"):
        outcome = streamdag.run("dirty", root=sample_project.root)["p"]
        assert (outcome.status, outcome.stats["count_of_rows"], outcome.path) == (
            status,
            2,
            sample_project / "out/datapackage.json",
        )
        assert list(outcome.rows("t")) == outcome.to_polars().to_dicts() == ROWS


def test_rows_of_a_dict_spec_are_readable_without_a_dump(sample_project):
    [outcome] = streamdag.run({"pipeline": [load(), step("load", from_="t.csv", name="u")]}, root=sample_project.root)
    assert [resource["name"] for resource in outcome.descriptor["resources"]] == ["t", "u"]
    assert list(outcome.rows("u")) == list(outcome.rows("t")) == ROWS
    with raises_error("unknown-resource", "'t', 'u'"):
        outcome.to_polars()


def test_dict_spec_can_depend_on_a_project_pipeline(sample_project):
    streamdag.run("p", root=sample_project.root)
    spec = {"none": {"pipeline": [step("load_resource", url="dependency://./p", resource="t"), step("filter", in_=[])]}}
    frame = streamdag.run(spec, root=sample_project.root)["none"].to_polars()
    assert (frame.height, frame.columns, frame["day"].dtype) == (0, ["n", "x", "day"], pl.Date)


def test_invalid_spec_raises_run_failed_with_its_code(sample_project):
    with raises_error("unknown-processor", "the spec['pipeline'][0]['run']", "'load'") as raised:
        streamdag.run({"pipeline": [step("laod")]}, root=sample_project.root)
    assert isinstance(raised.value, streamdag.RunFailed)


def test_failure_is_returned_without_check(sample_project):
    outcomes = streamdag.run({"pipeline": [load("missing")]}, root=sample_project.root, check=False)
    assert (outcomes.success, outcomes[0].error_code) == (False, "not-found")
    assert "missing.csv" in outcomes[0].error


def test_usage_error_in_the_launcher_is_raised_in_the_caller(sample_project):
    with raises_error("unknown-pipeline", "undefined"):
        streamdag.run("undefined", root=sample_project.root)


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGKILL])
def test_run_stops_when_its_caller_exits(sample_project, signal_number):
    sample_project.write_pipelines(
        p=[load(), dump(), sample_project.write_row_script("block", "open('started', 'w'); time.sleep(60)")]
    )
    caller = subprocess.Popen([sys.executable, "-c", "import streamdag; streamdag.run('p')"], cwd=sample_project.root)
    wait_until((sample_project / "started").exists)
    descendants = psutil.Process(caller.pid).children(recursive=True)
    caller.send_signal(signal_number)
    caller.wait(10)
    assert all(process.status() == "zombie" for process in psutil.wait_procs(descendants, timeout=3)[1])
    assert (sample_project.read_files(), sample_project.list_temporary_files()) == ({}, [])
