"""Time workloads against their peers, and print a table: python benchmarks/bench.py [--scale N] [WORKLOAD ...]"""

import argparse
import compileall
import shutil
import sys
import tempfile
import time
from fnmatch import fnmatch
from pathlib import Path
from statistics import median

import dashboard
import distributed
import features
import legacy_peers
import metadata
import planning
import tpch_workloads
import watermarks
from harness import BACKGROUND_PROCESSES, BENCHMARKS_DIRECTORY, DATA_DIRECTORY

MAX_MEMORY_BYTES = 1e9
DEFAULT_WORKLOADS = {
    **tpch_workloads.WORKLOADS,
    **watermarks.WORKLOADS,
    **planning.WORKLOADS,
    **metadata.WORKLOADS,
    **dashboard.WORKLOADS,
    **distributed.WORKLOADS,
    **legacy_peers.WORKLOADS,
}
ALL_WORKLOADS = DEFAULT_WORKLOADS | features.WORKLOADS


def parse_options():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "workloads", nargs="*", default=list(DEFAULT_WORKLOADS), help="names or globs, such as 'feature:*'"
    )
    parser.add_argument("--scale", type=float, default=1, help="the TPC-H scale factor")
    parser.add_argument("--repeats", type=int, help="the number of timed runs; each workload has a default")
    parser.add_argument("--alone", action="store_true", help="one run, timed while its memory is sampled")
    options = parser.parse_args()
    for pattern in options.workloads:
        if not match_workloads(pattern):
            parser.error(f"no workload matches {pattern!r}")
    return options


def match_workloads(pattern):
    return [name for name in ALL_WORKLOADS if fnmatch(name, pattern)]


def main():
    options = parse_options()
    for package in ("streamdag", "processors"):  # as an installation does, regardless of PYTHONDONTWRITEBYTECODE
        compileall.compile_dir(BENCHMARKS_DIRECTORY.parent / package, quiet=1)
    DATA_DIRECTORY.mkdir(exist_ok=True)
    print("| Workload | streamdag | Peer | Ratio | Target | Memory | Results |\n|---|---|---|---|---|---|---|")
    result_matches = [run_workload(name, options) for pattern in options.workloads for name in match_workloads(pattern)]
    sys.exit(not all(result_matches))


def run_workload(name, options):
    """Print the workload's row, and return whether streamdag's result equals the peer's."""
    with tempfile.TemporaryDirectory(dir=DATA_DIRECTORY) as directory, BACKGROUND_PROCESSES:
        benchmark = ALL_WORKLOADS[name](Path(directory), options.scale)
        start_time = time.perf_counter()
        peak_bytes = benchmark.command.measure_peak_bytes()  # this run also warms the caches
        if options.alone:
            time_cells = [f"{time.perf_counter() - start_time:.2f} s", "", "", ""]
            benchmark.peer_command.environment["PEER_MEMORY"] = "8GB"  # the peer only provides the expected result
        else:
            times = measure_median_seconds(benchmark, Path(directory), options.repeats or benchmark.repeat_count)
            time_cells = format_time_cells(benchmark, *times, peak_bytes)
        is_match = benchmark.compare_results()
    cells = [name, *time_cells, f"{peak_bytes / 1e6:.0f} MB", "agree" if is_match else "DIFFER"]
    print(f"| {' | '.join(cells)} |", flush=True)
    return is_match


def measure_median_seconds(benchmark, directory, repeat_count):
    """Run streamdag and the peer alternately, and return the median time of each."""
    samples = []
    peer_samples = []
    for _ in range(repeat_count):
        benchmark.reset_outputs()
        if benchmark.clears_state:
            shutil.rmtree(directory / ".streamdag")
        samples.append(benchmark.command.measure_seconds())
        peer_samples.append(benchmark.peer_command.measure_seconds())
    return median(samples), median(peer_samples)


def format_time_cells(benchmark, seconds, peer_seconds, peak_bytes):
    ratio = seconds / peer_seconds
    if benchmark.target_ratio:
        is_met = ratio <= benchmark.target_ratio and peak_bytes < MAX_MEMORY_BYTES
        target_cell = f"{benchmark.target_ratio:g}x, {'met' if is_met else 'MISSED'}"
    else:
        target_cell = benchmark.format_comparison(seconds, peer_seconds)
    return [f"{seconds:.2f} s", f"{benchmark.peer_name}, {peer_seconds:.2f} s", f"{ratio:.2f}x", target_cell]


if __name__ == "__main__":
    main()
