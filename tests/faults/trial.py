"""A trial: a run with one fault, perhaps a recovery that is killed, a recovery, and the oracle's assertions."""

import json
import os
import random
import re
import signal
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from faults import oracle
from faults.injectors import ALL_DEPTHS, CRASH_POINT_FAULT, FAULT_TYPES, SignalFault
from faults.interposer import COMMAND_DEPTH, PUBLISHING, RUNNER_DEPTH, RUNNING, Call
from faults.scenarios import NEW, OLD

_PLAN_COMMAND = ("plan", "--json")
_RECOVERY_COMMANDS = [_PLAN_COMMAND] * 9 + [(), ("logs", "./p"), ("lineage",)]
_FUSED_PROBABILITY = 0.5
_PUBLISHING_PROBABILITY = 0.6
_DURABLE_CALL_PROBABILITY = 0.4
_RERUN_PROBABILITY = 0.2
_SECOND_KILL_PROBABILITY = 0.5
_MAX_SECOND_KILL_INDEX = 5
_EXIT_TIMEOUT_SECONDS = 30
_TRACEBACK_MARKERS = ("Traceback", 'File "', "panicked")
_ERROR_MARKERS = ("FAILURE", "Error: ", "Stopped.")


@dataclass
class TrialResult:
    name: str
    fault_name: str
    injected_before: str = "no call"
    is_activated: bool = False
    is_in_publishing: bool = False
    final_version: str = ""  # OLD or NEW; with windows, OLD if any window is
    is_killed_in_recovery: bool = False
    has_rerun: bool = False
    output: str = ""
    error: str = ""


class _InjectionPoint(NamedTuple):
    """The call at `index` among those that satisfy `predicate`."""

    predicate: Callable[[Call], bool]
    index: int


def count_crash_points(environment):
    """Return the number of durable calls from the start of publishing to the runner's exit."""
    return sum(map(_is_crash_point, environment.get_baseline_calls(is_fused=True)))


def _is_crash_point(call):
    if call.phase != PUBLISHING or call.depth == COMMAND_DEPTH:
        return False
    _, runs_directory, relative_path = call.operand.rpartition("/.streamdag/runs/")
    if runs_directory:  # only the removal of the run's directory itself is significant
        return call.name == "rmdir" and "/" not in relative_path
    return call.is_durable


def run_random_trial(environment, seed, index):
    rng = random.Random(f"{seed} {environment.name} {index}")
    weights = {
        name: fault_type.weight for name, fault_type in FAULT_TYPES.items() if fault_type.is_available(environment)
    }
    [fault_name] = rng.choices(list(weights), list(weights.values()))
    fault = FAULT_TYPES[fault_name].create_fault(environment, rng)
    is_fused = rng.random() < _FUSED_PROBABILITY
    calls = list(filter(fault.applies_to, environment.get_baseline_calls(is_fused=is_fused)))
    phase = PUBLISHING if rng.random() < _PUBLISHING_PROBABILITY else RUNNING
    if not any(call.phase == phase for call in calls):
        phase = calls[0].phase
    # Durable calls are a small fraction of all calls, and a fault has the most effect there.
    prefers_durable = rng.random() < _DURABLE_CALL_PROBABILITY
    requires_durable = prefers_durable and any(call.phase == phase and call.is_durable for call in calls)

    def is_candidate(call):
        return fault.applies_to(call) and call.phase == phase and (call.is_durable or not requires_durable)

    point = _InjectionPoint(is_candidate, int(rng.random() * sum(map(is_candidate, calls))))
    result = TrialResult(f"{environment.name}/{index}", fault_name)
    return _run_trial(environment, rng, result, fault, point, is_fused=is_fused)


def run_crash_point_trial(environment, seed, index):
    """Send SIGKILL just before the crash point at `index`. The last one is the removal of the run's directory."""
    rng = random.Random(f"{seed} {environment.name} gap {index}")  # a change to this text changes the trials
    fault = SignalFault(environment, rng, rng.choice([ALL_DEPTHS, {RUNNER_DEPTH}]))
    fault.disable_jitter()
    result = TrialResult(f"{environment.name}/crash{index}", CRASH_POINT_FAULT)
    return _run_trial(environment, rng, result, fault, _InjectionPoint(_is_crash_point, index), is_fused=True)


def run_targeted_trial(environment, fault_name, call_pattern, match_index=0):
    """Inject a fault before a call whose `PHASE NAME OPERAND` matches the regular expression `call_pattern`."""
    rng = random.Random(0)
    fault = FAULT_TYPES[fault_name].create_fault(environment, rng)
    fault.disable_jitter()

    def matches_pattern(call):
        return bool(re.search(call_pattern, f"{call.phase} {call.name} {call.operand}", re.DOTALL))

    point = _InjectionPoint(matches_pattern, match_index)
    return _run_trial(environment, rng, TrialResult(environment.name, fault_name), fault, point, is_fused=True)


def _run_trial(environment, rng, result, fault, point, *, is_fused):
    recovery_command = rng.choice(_RECOVERY_COMMANDS)
    if environment.scenario.is_first_run and "logs" in recovery_command:  # it fails if no run was recorded
        recovery_command = _PLAN_COMMAND
    result.has_rerun = rng.random() < _RERUN_PROBABILITY
    kills_recovery = rng.random() < _SECOND_KILL_PROBABILITY
    match_count = 0
    is_injected = False

    def handle_call(call):
        nonlocal match_count, is_injected
        if point.predicate(call):
            match_count += 1
        if not is_injected and match_count > point.index and fault.inject():
            is_injected = True
            result.injected_before = f"{call.name} {call.operand.removeprefix(str(environment.project.root))[:80]!r}"
            result.is_in_publishing = call.phase == PUBLISHING
        return fault.handle_call(call) if is_injected else None

    environment.clear_directories()
    with fault.prepare_environment():
        environment.restore_snapshot()
        try:
            try:
                exit_status, result.output = environment.run_pipeline(handle_call, is_fused=is_fused)
                _wait_for_processes(environment)
            finally:
                fault.remove()
            result.is_activated = fault.is_activated
            if kills_recovery and any(environment.project.root.glob(".streamdag/runs/*")):
                result.is_killed_in_recovery = _kill_recovery(environment, rng)
            _verify_recovery(environment, result, exit_status, recovery_command)
        except Exception as error:  # an unreadable output also fails the trial
            result.error = str(error) if isinstance(error, AssertionError) else repr(error)
    return result


def _kill_recovery(environment, rng):
    """Send SIGKILL to a recovering command before one of its first durable calls. Return whether it got that far."""
    fault = SignalFault(environment, rng, ALL_DEPTHS)
    fault.disable_jitter()
    remaining_count = rng.randint(0, _MAX_SECOND_KILL_INDEX)

    def handle_call(call):
        nonlocal remaining_count
        if call.is_durable:
            if not remaining_count:
                fault.inject()
            remaining_count -= 1

    environment.run_intercepted(handle_call, *_PLAN_COMMAND)
    _wait_for_processes(environment)
    return fault.is_activated


def _wait_for_processes(environment):
    deadline = time.monotonic() + _EXIT_TIMEOUT_SECONDS
    while (remaining := environment.get_process_depths()) and time.monotonic() < deadline:
        time.sleep(0.01)
    for pid in remaining:
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
    assert not remaining, f"processes did not exit within {_EXIT_TIMEOUT_SECONDS} s: {remaining}"


def _verify_recovery(environment, result, exit_status, recovery_command):
    recovery_output = environment.check_output(*recovery_command)
    leaks = oracle.list_leaks(environment)
    versions = oracle.detect_versions(environment)
    result.final_version = OLD if OLD in versions else NEW
    assert exit_status != 0 or result.final_version == NEW, "the run succeeded, but its outputs are old"
    oracle.assert_state_matches(environment, versions)
    plan_json = recovery_output if recovery_command == _PLAN_COMMAND else environment.check_output(*_PLAN_COMMAND)
    oracle.assert_plan_matches(json.loads(plan_json), versions)
    assert not leaks, f"files or tables remain after the recovery: {leaks}"
    assert not any(marker in result.output for marker in _TRACEBACK_MARKERS), "the run printed a traceback"
    if exit_status > 0:
        assert any(marker in result.output for marker in _ERROR_MARKERS), "the run failed without an error message"
    if result.has_rerun:
        _verify_rerun(environment)
    assert not environment.get_process_depths(), "processes remain after the recovery"


def _verify_rerun(environment):
    environment.check_output("run", "dirty")
    leaks = oracle.list_leaks(environment)
    versions = oracle.detect_versions(environment)
    assert OLD not in versions, "the outputs are old after the rerun"
    assert not leaks, f"files or tables remain after the rerun: {leaks}"
    oracle.assert_state_matches(environment, versions)
