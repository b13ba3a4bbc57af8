"""The life cycle of a step's process, from the fork to the exit."""

import atexit
import ctypes
import logging
import os
import select
import signal
import sys
import threading
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import polars as pl

from streamdag.columnar import ipc
from streamdag.columnar.batch import Batch
from streamdag.errors import SpecError
from streamdag.model.step_task import StepTask
from streamdag.process.message_pipe import MessageSender
from streamdag.runtime.frames import BrokenStreamError
from streamdag.runtime.programs import execute_task
from streamdag.runtime.reports import StepFailure, StreamInterrupted
from streamdag.runtime.step_runtime import StepRuntime
from streamdag.runtime.wire import FrameReader, FrameWriter, SharedMemorySlot
from streamdag.sdk.context import StepContext
from streamdag.sdk.tracebacks import describe_exception, get_error_code, is_retryable

LOG_FORMAT = "%(levelname)s: %(message)s"
_TIMER_INTERVAL_SECONDS = 0.2


def run_step(
    task: StepTask,
    input_slot: SharedMemorySlot | None,
    output_slot: SharedMemorySlot | None,
    report_pipe: int,
    runner_pipe: int,
    publication_pipe: int,
    observer_fd: int | None,
) -> NoReturn:
    """Run a step whose stdin and stdout are the stream, and whose stderr is the log."""
    runtime = StepRuntime(task, *open_standard_streams(input_slot, output_slot), MessageSender(report_pipe).send)
    runtime.context.observer_fd = observer_fd
    start_daemon_thread(monitor_runner, [runtime], runner_pipe)
    if task.position and not task.is_user_code:
        _warm_up_libraries()
    run_and_exit(runtime, publication_pipe)


def open_standard_streams(
    input_slot: SharedMemorySlot | None, output_slot: SharedMemorySlot | None
) -> tuple[FrameReader | None, FrameWriter | None]:
    reader = FrameReader(os.fdopen(os.dup(0), "rb"), input_slot) if input_slot else None
    writer = FrameWriter(os.dup(1), output_slot) if output_slot else None
    redirect_standard_streams()
    return reader, writer


def redirect_standard_streams() -> None:
    """Redirect stdout to the log and stdin to /dev/null, so that user code cannot corrupt the stream."""
    null_descriptor = os.open(os.devnull, os.O_RDONLY)
    os.dup2(null_descriptor, 0)
    os.close(null_descriptor)
    os.dup2(2, 1)
    sys.stdin = open(0, closefd=False)  # noqa: SIM115
    sys.stdout, sys.stderr = (open(fd, "w", 1, "utf-8", "backslashreplace", closefd=False) for fd in (1, 2))  # noqa: SIM115
    logging.basicConfig(level=logging.INFO, format=LOG_FORMAT, force=True)
    atexit._clear()


def run_and_exit(runtime: StepRuntime, publication_pipe: int | None) -> NoReturn:
    StepContext.current = runtime.context
    run_and_report(runtime, publication_pipe)
    if runtime.task.is_user_code:
        # User code relies on interpreter shutdown to flush its files, join its threads and run its atexit functions.
        ctypes.pythonapi.Py_Exit(0)
    exit_process(0)


def run_and_report(runtime: StepRuntime, publication_pipe: int | None) -> None:
    """Run the step and report its result. On a failure, report it and exit the process.

    After the run is published, the runner writes a byte to `publication_pipe` for each step that has finalizers.
    """
    start_daemon_thread(_flush_periodically, runtime)
    try:
        execute_task(runtime)
        result = runtime.build_result()
        if result.has_finalizers and publication_pipe is None:
            raise SpecError("A dumper with a `finalize` cannot have a `runner`.", code="unsupported")
        runtime.report_progress()
        runtime.report(result)
        if result.has_finalizers and publication_pipe is not None and os.read(publication_pipe, 1):
            runtime.run_finalizers()
    except BaseException as error:
        _exit_with_failure(runtime, error)


def monitor_runner(runtimes: Sequence[StepRuntime], runner_pipe: int) -> None:
    """Report progress until the runner closes `runner_pipe` or dies. Then kill this process group."""
    poller = select.poll()
    poller.register(runner_pipe)
    while not poller.poll(_TIMER_INTERVAL_SECONDS * 1000):
        for runtime in runtimes:
            runtime.report_progress()
    os.killpg(0, signal.SIGKILL)


def start_daemon_thread(function: Callable[..., None], *arguments: Any) -> None:
    threading.Thread(target=function, args=arguments, daemon=True).start()


def exit_process(status: int) -> NoReturn:
    try:
        sys.stdout.flush()
        sys.stderr.flush()
    finally:
        os._exit(status)


def _warm_up_libraries() -> None:
    """Make the process's first polars and pyarrow calls, which are slow, while the step waits for its input."""
    metadata, records = ipc.encode_batch(Batch.from_polars(pl.DataFrame({"text": ["1"]})))
    ipc.decode_batch(metadata, ipc.serialize_records(records)).filter(pl.col("text").str.contains("^[0-9]$"))


def _flush_periodically(runtime: StepRuntime) -> None:
    timer = threading.Event()
    try:
        while not timer.wait(_TIMER_INTERVAL_SECONDS):
            runtime.writer.flush_if_idle()
    except BaseException as error:
        _exit_with_failure(runtime, error)


def _exit_with_failure(runtime: StepRuntime, error: BaseException) -> NoReturn:
    if isinstance(error, BrokenStreamError):
        runtime.report(StreamInterrupted())
    else:
        is_standard = not runtime.task.is_user_code
        message = describe_exception(error, str(runtime.task.script), is_standard)
        code = get_error_code(error, is_standard)
        runtime.report(StepFailure(message, code, is_retryable(error, is_standard), runtime.context.input_tracker))
    exit_process(1)
