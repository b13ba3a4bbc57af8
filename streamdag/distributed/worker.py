"""A Celery worker. Each thread passes jobs to a child process, which has no Celery state for steps to inherit."""

import os
import socket
import warnings
from collections.abc import Callable
from pathlib import Path
from queue import SimpleQueue
from typing import Any

lazy from celery import bootsteps, exceptions, signals

from streamdag.distributed.broker import TASK_NAME, create_celery_app
from streamdag.distributed.protocol import JobMessage
from streamdag.process.channel import ChildExitedError, ChildProcess
from streamdag.process.heartbeat import write_heartbeat

# Celery fetches the next message only when its event loop wakes, and a thread that finishes does not wake it.
_WAKE_INTERVAL_SECONDS = 0.02


class _JobProcess:
    """A process of `job_process`, which is restarted if it has exited."""

    def __init__(self, root: Path, queue_name: str, memory: int) -> None:
        self._root = root
        self._queue_name = queue_name
        self._memory = memory
        self._is_stopping = False
        self._child = self._spawn()

    def execute(self, message: JobMessage) -> str:
        """Return the job's status, for the worker's log."""
        if self._child.has_exited and not self._is_stopping:
            exited, self._child = self._child, self._spawn()
            exited.close()
        try:
            return str(self._child.request(message))
        except ChildExitedError:
            return "stopped"

    def stop(self) -> None:
        """Cancel the current job, without waiting."""
        self._is_stopping = True
        self._child.channel.close_output()

    def close(self) -> None:
        self._child.close()

    def _spawn(self) -> ChildProcess:
        module = "streamdag.distributed.job_process"
        return ChildProcess.spawn("The job process", module, self._queue_name, str(self._memory), cwd=self._root)


def run_worker(root: Path, concurrency: int, memory: int, log: Callable[[str], None]) -> None:
    """Run jobs until SIGTERM or SIGINT. A running job is then cancelled, and its command sends it to another worker."""
    app = create_celery_app(root)
    queue_name = app.conf.task_default_queue
    idle_processes = SimpleQueue[_JobProcess]()

    def execute_job(encoded_message: dict[str, Any]) -> None:
        message = JobMessage.decode(encoded_message)
        process = idle_processes.get()
        try:
            status = process.execute(message)
        finally:
            idle_processes.put(process)
        if not message.assisted_run_id:
            log(f"{message.pipeline_id}: {status}")
        elif status != "dropped":
            log(f"{message.pipeline_id} (partitions): {status}")

    class ConnectionStep(bootsteps.StartStopStep):  # type: ignore[misc]
        """Celery clears its timers and starts this step each time that it connects to the broker."""

        def start(self, consumer: Any) -> None:
            consumer.timer.call_repeatedly(_WAKE_INTERVAL_SECONDS, write_heartbeat, ("worker",))
            log(f"Taking pipelines from the queue {queue_name}.")

    def stop_processes(**_: Any) -> None:
        for process in processes:
            process.stop()

    # Celery warns about root, and about a user with no name, because of pickled messages. None is accepted.
    warnings.filterwarnings("ignore", category=exceptions.SecurityWarning)
    app.task(name=TASK_NAME)(execute_job)
    signals.worker_shutting_down.connect(stop_processes, weak=False)
    app.steps["consumer"].add(ConnectionStep)
    processes = [_JobProcess(root, queue_name, memory // concurrency) for _ in range(concurrency)]
    for process in processes:
        idle_processes.put(process)
    try:
        app.Worker(
            pool_cls="threads",
            concurrency=concurrency,
            hostname=f"streamdag-{os.getpid()}@{socket.gethostname()}",
            loglevel="WARNING",
            quiet=True,
            without_gossip=True,
            without_mingle=True,
            without_heartbeat=True,
        ).start()
    finally:
        stop_processes()
        for process in processes:
            process.close()
