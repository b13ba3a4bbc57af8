"""Adjacent standard steps as threads of one process. They pass batches to each other without serializing them."""

import logging
import os
import threading
import time
from collections.abc import Sequence
from typing import NoReturn

from streamdag.model.step_task import StepTask
from streamdag.process.message_pipe import MessageSender
from streamdag.runtime.entry_point import (
    LOG_FORMAT,
    exit_process,
    monitor_runner,
    open_standard_streams,
    run_and_report,
    start_daemon_thread,
)
from streamdag.runtime.frame_queue import FrameQueue
from streamdag.runtime.step_runtime import StepRuntime
from streamdag.runtime.wire import SharedMemorySlot


def run_fused(
    steps: Sequence[tuple[StepTask, int, int, int | None]],
    input_slot: SharedMemorySlot | None,
    output_slot: SharedMemorySlot | None,
    runner_pipe: int,
) -> NoReturn:
    """Run `steps`, each of which is a task, its report pipe, its log pipe and the socket of its observer."""
    reader, writer = open_standard_streams(input_slot, output_slot)
    queues = [FrameQueue(max_frame_count=1) for _ in steps[1:]]
    sources = (reader, *queues)
    sinks = (*queues, writer)
    runtimes = []
    threads = []
    logging.root.handlers.clear()
    for index, (task, report_pipe, log_pipe, observer_fd) in enumerate(steps):
        runtime = StepRuntime(task, sources[index], sinks[index], MessageSender(report_pipe).send, time.thread_time)
        runtime.context.observer_fd = observer_fd
        thread = threading.Thread(target=run_and_report, args=(runtime, None), name=f"step-{index}", daemon=True)
        _add_log_handler(log_pipe, thread.name)
        runtimes.append(runtime)
        threads.append(thread)
    threading.excepthook = _exit_after_thread_error
    start_daemon_thread(monitor_runner, runtimes, runner_pipe)
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    exit_process(0)


def _exit_after_thread_error(arguments: threading.ExceptHookArgs) -> NoReturn:
    """Print a thread's uncaught exception and exit the process with status 1.

    If a step fails to report its failure, the adjacent steps would otherwise block forever.
    """
    try:
        threading.__excepthook__(arguments)
    finally:
        exit_process(1)


def _add_log_handler(log_pipe: int, thread_name: str) -> None:
    handler = logging.StreamHandler(os.fdopen(log_pipe, "w", 1, "utf-8", "backslashreplace"))
    handler.setFormatter(logging.Formatter(LOG_FORMAT))
    handler.addFilter(lambda record: record.threadName == thread_name)
    logging.root.addHandler(handler)
