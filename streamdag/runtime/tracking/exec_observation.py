"""Tracking what the program of an `exec` step, and the processes that it starts, read."""

import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from operator import call

from streamdag.runtime.piped_process import Spawner
from streamdag.runtime.tracking.access_recorder import AccessRecorder
from streamdag.runtime.tracking.syscall_filter import collect_accesses, start_observation
from streamdag.runtime.tracking.syscall_observer import changes_privileges
from streamdag.runtime.tracking.worker_thread import WorkerThread
from streamdag.sdk.context import StepContext
from streamdag.storage.environment import ALL_VARIABLES, get_variable_value


@contextmanager
def observe_program(context: StepContext, command: Sequence[str]) -> Iterator[Spawner]:
    """Yield the `Spawner` for `command`, which has the filter if the program can be observed."""
    tracker = context.input_tracker
    for path in filter(os.path.isfile, command):
        tracker.track_file(path)
    if not context.task.declared_inputs:
        tracker.unchecked.add("ran a program with no `inputs`")
        yield call
        return
    worker = WorkerThread()
    is_privileged = changes_privileges(shutil.which(command[0]) or "")
    if is_privileged or not worker.call(lambda: start_observation(context.observer_fd)):
        tracker.unchecked.add("ran a program that streamdag cannot observe on this system")
        yield call
        return
    # A program's reads of its environment make no system call.
    tracker.track_variable(ALL_VARIABLES, get_variable_value(os.environ, ALL_VARIABLES))
    run_directory = str(context.run_directory)
    recorder = AccessRecorder(tracker, run_directory, os.getcwd())
    try:
        yield worker.call
    finally:
        worker.call(lambda: collect_accesses(recorder, run_directory, context.log_notice))
        recorder.finish()
        tracker.validate_reads()
