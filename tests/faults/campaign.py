"""The fault injection campaign: `make faults`. docs/faults.md describes it."""

import argparse
import multiprocessing
import os
import signal
import sys
import tempfile
from fnmatch import fnmatch
from pathlib import Path
from textwrap import indent

from faults import tmpfs
from faults.environment import SharedResources, TrialEnvironment
from faults.injectors import CRASH_POINT_FAULT, FAULT_TYPES
from faults.scenarios import NEW, OLD, SCENARIOS
from faults.trial import count_crash_points, run_crash_point_trial, run_random_trial

_CONFIGURATIONS = [(scenario_name, store_name) for store_name in ("redis", "sqlite") for scenario_name in SCENARIOS]
_FAULT_NAMES = (CRASH_POINT_FAULT, *FAULT_TYPES)
_ALL_TRIALS_PATTERN = "*/*/*"
_MIN_TRIAL_COUNT = 1000
_MIN_SECOND_KILL_COUNT = 100
_MIN_ACTIVATION_RATE = 0.5
_PROGRESS_INTERVAL = 50
# Each column of the summary counts the results that satisfy its predicate.
_SUMMARY_COLUMNS = {
    "Trials": lambda result: True,
    "Activated": lambda result: result.is_activated,
    "Activated in publishing": lambda result: result.is_activated and result.is_in_publishing,
    "Killed in recovery": lambda result: result.is_killed_in_recovery,
    "Ended old": lambda result: result.final_version == OLD,
    "Ended new": lambda result: result.final_version == NEW,
    "Rerun": lambda result: result.has_rerun,
    "Failed": lambda result: bool(result.error),
}


def run_worker(options, configuration_queue, result_queue):
    """Run the trials of each queued configuration. Each worker process has its own servers and mounts."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    uses_mounts = not options.no_mounts and tmpfs.enter_mount_namespace()
    try:
        with (
            tempfile.TemporaryDirectory(prefix="faults-") as directory,
            SharedResources(Path(directory), uses_mounts=uses_mounts) as resources,
        ):
            for configuration in iter(configuration_queue.get, None):
                for result in run_trials(TrialEnvironment(resources, *configuration), options):
                    result_queue.put((result, uses_mounts))
    finally:
        result_queue.put(None)


def run_trials(environment, options):
    for index in range(count_crash_points(environment)):
        if fnmatch(f"{environment.name}/crash{index}", options.only):
            yield run_crash_point_trial(environment, options.seed, index)
    for index in range(options.random_trials):
        if fnmatch(f"{environment.name}/{index}", options.only):
            yield run_random_trial(environment, options.seed, index)


def format_failure(result, options, uses_mounts):
    """Return the error, the run's output, and the command that repeats the trial."""
    arguments = f"--seed {options.seed} --random-trials {options.random_trials} --only {result.name}"
    if not uses_mounts:
        arguments += " --no-mounts"
    heading = f"FAILED {result.fault_name}, before {result.injected_before}: {result.error}"
    return f"{heading}\n{indent(result.output, '  | ')}  make faults ARGS='{arguments}'"


def format_summary(results):
    groups = {name: [result for result in results if result.fault_name == name] for name in _FAULT_NAMES}
    groups["All"] = results
    lines = [f"| Fault | {' | '.join(_SUMMARY_COLUMNS)} |", "|---|" + "--:|" * len(_SUMMARY_COLUMNS)]
    for name, group in groups.items():
        if group:
            counts = (f"{sum(map(predicate, group)):,}" for predicate in _SUMMARY_COLUMNS.values())
            lines.append(f"| {name} | {' | '.join(counts)} |")
    return "\n".join(lines)


def find_coverage_errors(results):
    """Yield each reason why a full campaign is inconclusive, even if no trial failed."""
    if len(results) < _MIN_TRIAL_COUNT:
        yield f"A full campaign needs at least {_MIN_TRIAL_COUNT} trials; got {len(results)}."
    if (kill_count := sum(result.is_killed_in_recovery for result in results)) < _MIN_SECOND_KILL_COUNT:
        yield f"A full campaign needs at least {_MIN_SECOND_KILL_COUNT} kills during recovery; got {kill_count}."
    for name in _FAULT_NAMES:
        activations = [result.is_activated for result in results if result.fault_name == name]
        min_rate = 1 if name == CRASH_POINT_FAULT else _MIN_ACTIVATION_RATE
        if not activations or sum(activations) < len(activations) * min_rate:
            yield f"{name}: activated in {sum(activations)} of {len(activations)} trials, under {min_rate:.0%}."
    for scenario_name, store_name in _CONFIGURATIONS:
        name = f"{scenario_name}/{store_name}"
        versions = {
            result.final_version for result in results if result.is_activated and result.name.startswith(f"{name}/")
        }
        if versions < {OLD, NEW}:
            yield f"{name}: some trials must end old and some new; got {sorted(versions)}."


def parse_options():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--random-trials", type=int, default=30, help="the number for each project and store")
    parser.add_argument("--only", default=_ALL_TRIALS_PATTERN, help="a glob of PROJECT/STORE/TRIAL")
    parser.add_argument("--workers", type=int, default=os.cpu_count() + 1)
    parser.add_argument("--no-mounts", action="store_true", help="inject disk errors, even if tmpfs can be mounted")
    return parser.parse_args()


def main():
    options = parse_options()
    configuration_pattern = options.only.rpartition("/")[0]
    configurations = [names for names in _CONFIGURATIONS if fnmatch("/".join(names), configuration_pattern)]
    configuration_queue = multiprocessing.SimpleQueue()
    result_queue = multiprocessing.SimpleQueue()
    workers = [
        multiprocessing.Process(target=run_worker, args=(options, configuration_queue, result_queue))
        for _ in range(min(options.workers, len(configurations)))
    ]
    for configuration in configurations:
        configuration_queue.put(configuration)
    for worker in workers:
        configuration_queue.put(None)  # one sentinel for each worker
        worker.start()

    results = []
    uses_mounts = False
    for _ in workers:
        for result, uses_mounts in iter(result_queue.get, None):
            results.append(result)
            if result.error:
                print(format_failure(result, options, uses_mounts), flush=True)
            if len(results) % _PROGRESS_INTERVAL == 0:
                print(f"{len(results):,} trials", flush=True)
    for worker in workers:
        worker.join()

    errors = list(find_coverage_errors(results)) if options.only == _ALL_TRIALS_PATTERN else []
    if not results or any(worker.exitcode for worker in workers):
        errors.append("A worker process failed, or no trial ran.")
    disk_mode = "Disks were real, on tmpfs." if uses_mounts else "Disk errors were injected."
    print(format_summary(results), f"Seed {options.seed}. {disk_mode}", *errors, sep="\n")
    sys.exit(bool(errors) or any(result.error for result in results))


if __name__ == "__main__":
    main()
