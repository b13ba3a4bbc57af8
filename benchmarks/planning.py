"""Workloads that plan, and run no pipeline."""

import atexit
import json
import shutil
import tempfile
from dataclasses import replace
from functools import cache
from pathlib import Path

import yaml
from commands import Command
from harness import DATA_DIRECTORY, STREAMDAG, Benchmark, install_dpp, write_spec

from streamdag.state import open_store
from streamdag.state.repositories import State

_GROUP_COUNT = 100
_PIPELINES_PER_GROUP = 5
_PIPELINE_COUNT = _GROUP_COUNT * _PIPELINES_PER_GROUP
_HOURLY_WINDOW_COUNT = 10_000
_SECONDS_PER_HOUR = 3600
_IDENTITY_PROCESSOR = "from datapackage_pipelines.wrapper import process\nprocess(process_row=lambda row, *_: row)\n"


@cache
def _create_clean_project():
    """Write and run the pipelines. Each has an input and a custom step, and four in five read another's output."""
    root = Path(tempfile.mkdtemp(dir=DATA_DIRECTORY))
    atexit.register(shutil.rmtree, root)
    for group_index in range(_GROUP_COUNT):
        group_directory = root / f"group{group_index}"
        write_spec(group_directory, **{f"p{index}": _create_steps(index) for index in range(_PIPELINES_PER_GROUP)})
        (group_directory / "custom.py").write_text(_IDENTITY_PROCESSOR)
        for index in range(_PIPELINES_PER_GROUP):
            (group_directory / f"in{index}.csv").write_text(f"id,value\n{group_index},{index}\n")
    Command([STREAMDAG, "run", "all", "--concurrency", "2"], root).run()
    return root


def _create_steps(index):
    upstream = {"url": f"out{index - 1}/datapackage.json", "resource": f"t{index - 1}"}
    return [
        ("load", {"from": f"in{index}.csv", "name": f"t{index}"}),
        ("load_resource", upstream) if index else ("update_package", {"name": "first"}),
        ("custom", {}),
        ("dump_to_path", {"out-path": f"out{index}"}),
    ]


def create_no_op_command():
    """Return `run dirty` in a project whose pipelines are all clean."""
    return Command([STREAMDAG, "run", "dirty"], _create_clean_project())


def prepare_no_op(directory, scale):
    command = create_no_op_command()
    peer_command = Command([install_dpp()], command.directory)

    def compare_results():
        listing = peer_command.run()
        is_listing_valid = listing.count("\n- ./") == _PIPELINE_COUNT and "(E)" not in listing
        return command.run() == f"{_PIPELINE_COUNT} clean\n" and is_listing_valid

    return Benchmark(command, peer_command, "dpp's listing", 1, compare_results, repeat_count=15, clears_state=False)


def prepare_windows(directory, scale):
    """Running 10,000 windows would take an hour, so one is run, and its record is copied for the others."""
    peer_command = create_no_op_command()
    (directory / "t.csv").write_text("a\n1\n")
    load = {"run": "load", "parameters": {"from": "t.csv"}}
    dump = {"run": "dump_to_sql", "parameters": {"engine": "sqlite:///out.db", "tables": {"t": {"resource-name": "t"}}}}
    time_range = {"begin": "2024-01-01", "end": "2025-02-20T16:00"}
    spec = {
        "hourly": {"windows": {"cron": "@hourly", **time_range}, "pipeline": [load, dump]},
        "daily": {
            "windows": {"cron": "@daily", **time_range},
            "dependencies": [{"pipeline": "./hourly"}],
            "pipeline": [load],
        },
    }
    (directory / "pipeline-spec.yaml").write_text(yaml.safe_dump(spec))
    Command([STREAMDAG, "run", "./hourly", "--until", "2024-01-01T01:00"], directory).run()
    _copy_window_record(directory, "./hourly")
    command = Command([STREAMDAG, "plan", "--json"], directory)

    def compare_results():
        counts = {entry["id"]: entry["windows"] for entry in json.loads(command.run())}
        return (
            counts["./hourly"]["applied"] == _HOURLY_WINDOW_COUNT
            and counts["./daily"]["pending"] == _HOURLY_WINDOW_COUNT // 24
        )

    return Benchmark(command, peer_command, "`no-op`", 2, compare_results, repeat_count=15, clears_state=False)


def _copy_window_record(root, pipeline_id):
    state = State(open_store(None, root, None))
    repository = state.get_window_repository(pipeline_id)
    [(first_start, record)] = repository.get_all().items()
    starts = (first_start + index * _SECONDS_PER_HOUR for index in range(_HOURLY_WINDOW_COUNT))
    state.commit(repository.build_change(start, replace(record, until=start + _SECONDS_PER_HOUR)) for start in starts)


WORKLOADS = {"no-op": prepare_no_op, "windows": prepare_windows}
