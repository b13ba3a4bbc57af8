"""A command behaves the same in the tests' fork server as in a new interpreter."""

import subprocess
import sys

import pytest

from support import fork_client
from support.project import COMMAND

PROBE = """
import json, os, sys, numpy, pyarrow
from datapackage_pipelines.wrapper import ingest, spew
ingest()
os.environ.pop("_RJEM_MALLOC_CONF", None)  # polars adds to it at each import
facts = [os.getcwd(), dict(os.environ), sys.path[1:], sys.stdin.read(), pyarrow.array(numpy.arange(2)).to_pylist()]
with open("../facts.json", "w") as file: json.dump(facts, file, sort_keys=True)
spew({"resources": []}, [])
"""


def run_forked(project, *arguments, timeout=60):
    return fork_client.run_forked(
        [COMMAND, *arguments], project.root, project.environment, with_stderr=True, timeout=timeout
    )


def test_step_has_same_environment_when_forked_and_spawned(project):
    project.write_pipelines(p=[project.write_script("probe", PROBE)])
    project.always_spawns = True
    project.environment["ADDED"] = "é"
    project.run_command("run", "./p")
    expected = (project / "../facts.json").rename(project / "../real.json").read_text()
    assert run_forked(project, "run", "./p")[0] == 0
    assert (project / "../facts.json").read_text() == expected
    assert run_forked(project, "run", "./q") == (2, project.run_command("run", "./q", status=2))


def test_command_is_killed_after_timeout(project):
    project.write_pipelines(p=[{"exec": [sys.executable, "-c", "import time; time.sleep(60)"]}])
    with pytest.raises(subprocess.TimeoutExpired):
        run_forked(project, "run", "./p", timeout=0.5)
    assert run_forked(project, "--version")[0] == 0


def test_changed_startup_variable_prevents_forking(project):
    environment = project.environment | {"PYTHONPATH": "elsewhere"}
    assert not any(fork_client.can_fork(project.root, environment, number) for number in range(3))
