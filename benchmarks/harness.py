"""What the workloads share. A workload is a function of a directory and a scale that returns a `Benchmark`."""

import hashlib
import os
import shutil
import subprocess
import sys
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import yaml
from commands import Command

BENCHMARKS_DIRECTORY = Path(__file__).parent.resolve()
DATA_DIRECTORY = BENCHMARKS_DIRECTORY / "data"
BIN_DIRECTORY = Path(sys.executable).parent
STREAMDAG = BIN_DIRECTORY / "streamdag"
# The servers and workers that a workload starts. They are stopped after its measurements.
BACKGROUND_PROCESSES = ExitStack()


@dataclass
class Benchmark:
    command: Command  # runs streamdag
    peer_command: Command
    peer_name: str
    target_ratio: float | None  # the highest acceptable ratio of streamdag's time to the peer's
    compare_results: Callable[[], bool]  # returns whether the two results are equal
    repeat_count: int = 3
    # With no state, a run hashes its input and replaces its output, as it does on new data.
    clears_state: bool = True
    reset_outputs: Callable[[], None] = lambda: None  # called before each repetition
    # Formats the two times for the Target column, if there is no `target_ratio`.
    format_comparison: Callable[[float, float], str] = lambda seconds, peer_seconds: ""


def create_peer_command(directory, script_name, *arguments):
    return Command([sys.executable, BENCHMARKS_DIRECTORY / "peers" / script_name, *arguments], directory)


def create_python_command(directory, code, *arguments):
    return Command([sys.executable, "-c", code, *arguments], directory)


def run_duckdb_query(directory, query):
    """Run `query` in a new process, and return its rows as text."""
    code = "import duckdb, sys; print(duckdb.execute(sys.argv[1]).fetchall())"
    return create_python_command(directory, code, query).run()


def compute_md5(path):
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "md5").hexdigest()


def write_spec(directory, **pipelines):
    """Write a spec. Each of `pipelines` is a list of (processor name, parameters)."""
    directory.mkdir(parents=True, exist_ok=True)
    spec = {
        name: {"pipeline": [{"run": processor, "parameters": parameters} for processor, parameters in steps]}
        for name, steps in pipelines.items()
    }
    (directory / "pipeline-spec.yaml").write_text(yaml.safe_dump(spec, sort_keys=False))


def install_dpp():
    """Install datapackage-pipelines once, in its own virtual environment, and return the path of `dpp`.

    It needs pip 23, which needs an older Python.
    """
    venv_directory = DATA_DIRECTORY / "dpp"
    executable = venv_directory / "bin" / "dpp"
    if not executable.exists():
        if not (python := shutil.which(os.environ.get("DPP_PYTHON", "python3.11"))):
            sys.exit("dpp needs Python 3.11. Put python3.11 on PATH, or set DPP_PYTHON to its path.")
        subprocess.run([python, "-m", "venv", "--clear", venv_directory], check=True)
        for requirement in ("pip==23.2.1", "datapackage-pipelines==2.2.11"):
            subprocess.run([executable.with_name("pip"), "install", requirement], check=True, capture_output=True)
    return executable
