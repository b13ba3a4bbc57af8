"""TPC-H workloads with dpp, dataflows and frictionless as peers, on a fiftieth of the data."""

import os
import shutil
from dataclasses import replace
from functools import partial

import tpch_workloads
from commands import Command
from harness import BIN_DIRECTORY, create_peer_command, install_dpp
from tpch import generate_table

_DATA_FRACTION = 0.02
_PEER_DIRECTORY = ".peer"


def _compare_sorted_rows(directory):
    """Ignore the order, because dpp sorts uncast numbers as text."""
    lines, peer_lines = (
        sorted((root / "out/lineitem.csv").read_bytes().splitlines())
        for root in (directory, directory / _PEER_DIRECTORY)
    )
    return lines == peer_lines


def _replace_peer(benchmark, peer_command, peer_name, compare_results):
    return replace(
        benchmark,
        peer_command=peer_command,
        peer_name=peer_name,
        target_ratio=None,
        compare_results=compare_results,
        repeat_count=1,
        format_comparison=_format_speedup,
    )


def _format_speedup(seconds, peer_seconds):
    return f"{peer_seconds / seconds:.0f} times as fast"


def prepare_with_dpp(workload_name, directory, scale):
    benchmark = tpch_workloads.WORKLOADS[workload_name](directory, scale * _DATA_FRACTION)
    shutil.copytree(directory, directory / _PEER_DIRECTORY)
    dpp_path = install_dpp()
    environment = {"PATH": f"{dpp_path.parent}{os.pathsep}{os.environ['PATH']}"}
    peer_command = Command([dpp_path, "run", "--force", "all"], directory / _PEER_DIRECTORY, environment)
    return _replace_peer(benchmark, peer_command, "dpp", partial(_compare_sorted_rows, directory))


def prepare_with_dataflows(directory, scale):
    benchmark = tpch_workloads.prepare_clean(directory, scale * _DATA_FRACTION)
    source_path = generate_table("lineitem", scale * _DATA_FRACTION)
    peer_command = create_peer_command(directory, "clean_dataflows.py", source_path, f"{_PEER_DIRECTORY}/out")
    return _replace_peer(benchmark, peer_command, "dataflows", partial(_compare_sorted_rows, directory))


def prepare_with_frictionless(directory, scale):
    """Prepare the validation benchmark with frictionless as the peer, which exits with 0 only for a valid package."""
    benchmark = tpch_workloads.prepare_validate(directory, scale * _DATA_FRACTION)
    descriptor_path = benchmark.command.arguments[2]
    peer_command = Command([BIN_DIRECTORY / "frictionless", "validate", descriptor_path.name], descriptor_path.parent)
    return _replace_peer(benchmark, peer_command, "frictionless", benchmark.compare_results)


WORKLOADS = {
    **{f"{name}-dpp": partial(prepare_with_dpp, name) for name in ("clean", "rows", "sort", "join", "tiny")},
    "clean-dataflows": prepare_with_dataflows,
    "validate-frictionless": prepare_with_frictionless,
}
