"""Distributed runs. Each workload starts its own Redis server and workers."""

import sys
from dataclasses import dataclass, replace
from typing import NamedTuple

import psutil
from commands import Command
from harness import BACKGROUND_PROCESSES, BENCHMARKS_DIRECTORY, STREAMDAG, Benchmark, compute_md5, write_spec

sys.path.append(str(BENCHMARKS_DIRECTORY.parent / "tests"))
from support.servers import run_redis_server

_CPU_BOUND_PROCESSOR = """
from hashlib import sha256
from datapackage_pipelines.wrapper import process

def process_row(row, *_):
    for _ in range(300):
        row["digest"] = sha256(row["digest"].encode()).hexdigest()
    return row

process(process_row=process_row)
"""


class _ProjectSettings(NamedTuple):
    pipeline_count: int
    row_count: int
    steps: tuple = ()  # between each pipeline's load and dump


@dataclass
class _DistributedCommand(Command):
    workers: tuple = ()

    def list_root_processes(self, command_process):
        return [command_process, *(psutil.Process(worker.pid) for worker in self.workers)]


def _prepare_project(directory, redis_host, settings, worker_count):
    """Write a project, start its workers, and return the command that runs it. With no workers, the run is local."""
    pipelines = {
        f"p{index}": [("load", {"from": "t.csv"}), *settings.steps, ("dump_to_path", {"out-path": f"out/{index}"})]
        for index in range(settings.pipeline_count)
    }
    write_spec(directory, **pipelines)
    (directory / "t.csv").write_text("digest\n" + "".join(f"row {index}\n" for index in range(settings.row_count)))
    (directory / "hash_rows.py").write_text(_CPU_BOUND_PROCESSOR)
    environment = {"STREAMDAG_STATE": f"redis://{redis_host}/0"}
    worker_command = Command([STREAMDAG, "worker"], directory, environment)
    workers = tuple(BACKGROUND_PROCESSES.enter_context(worker_command.start()) for _ in range(worker_count))
    for worker in workers:
        BACKGROUND_PROCESSES.callback(worker.terminate)
        worker.stdout.readline()  # a worker prints its first line when it has connected
    options = ["--distributed"] if workers else []
    return _DistributedCommand([STREAMDAG, "run", "all", *options], directory, environment, workers)


def _hash_outputs(directory):
    return [compute_md5(path) for path in sorted(directory.glob("out/*/*"))]


def _prepare_benchmark(directory, settings, peer_name, *, worker_count, peer_worker_count):
    redis_server = run_redis_server(directory, "--appendonly", "yes", "--appendfsync", "always")
    redis_host = BACKGROUND_PROCESSES.enter_context(redis_server)
    command = _prepare_project(directory / "streamdag", redis_host, settings, worker_count)
    peer_command = _prepare_project(directory / "peer", redis_host, settings, peer_worker_count)

    def compare_results():
        peer_command.run()
        digests = _hash_outputs(command.directory)
        return bool(digests) and digests == _hash_outputs(peer_command.directory)

    return Benchmark(command, peer_command, peer_name, None, compare_results, clears_state=False)


def prepare_dispatch(directory, scale):
    """Prepare one-row pipelines on one worker. The peer is a local run with its state in the same Redis server."""
    settings = _ProjectSettings(pipeline_count=40, row_count=1)

    def format_overhead(seconds, peer_seconds):
        return f"{(seconds - peer_seconds) / settings.pipeline_count * 1000:.0f} ms more a task"

    benchmark = _prepare_benchmark(directory, settings, "a local run", worker_count=1, peer_worker_count=0)
    return replace(benchmark, format_comparison=format_overhead)


def prepare_two_workers(directory, scale):
    """Prepare pipelines with a CPU-bound Python step on two workers. The peer has one worker."""
    settings = _ProjectSettings(pipeline_count=8, row_count=10_000, steps=(("hash_rows", {}),))
    return _prepare_benchmark(directory, settings, "one worker", worker_count=2, peer_worker_count=1)


WORKLOADS = {"dispatch": prepare_dispatch, "two-workers": prepare_two_workers}
