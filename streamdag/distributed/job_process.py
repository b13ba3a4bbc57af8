"""A worker's child process. It executes one job at a time, and exits when its stdin closes."""

import gc
import os
import sys
import time
from contextlib import ExitStack, suppress
from functools import cache
from importlib import import_module
from pathlib import Path

from streamdag.distributed.broker import enable_reconnection, record_received_position
from streamdag.distributed.protocol import (
    PROTOCOL_VERSION,
    JobMessage,
    JobReport,
    LeaseReport,
    get_command_lock_name,
    get_job_lock_name,
    get_reports_key,
)
from streamdag.errors import ConflictError, SpecError, StateLostError, StreamdagError
from streamdag.executor.pool import Job, LocalPool
from streamdag.model.events import Event, RunResult
from streamdag.model.options import RunOptions
from streamdag.planner.planner import Planner
from streamdag.planner.project import Project
from streamdag.process.channel import Channel
from streamdag.process.supervision import wait_readable
from streamdag.spec.diagnostics import combine_errors
from streamdag.spec.settings import read_settings
from streamdag.spec.variables import CommandLineValue
from streamdag.state import open_store
from streamdag.state.redis_store import RedisStore
from streamdag.state.repositories import State
from streamdag.state.store import Store

_STDIN = 0
_CHECK_INTERVAL_SECONDS = 0.5
_COMMAND_TIMEOUT_SECONDS = 5
_REPORT_RETENTION_SECONDS = 3600
_JOBS_PER_COLLECTION = 20
# The store must stay that of the queue, even if the settings file is edited or invalid later.
_read_initial_settings = cache(read_settings)


class JobExecution:
    """The execution of one delivery of a job. `cleanup` closes its connections."""

    def __init__(self, message: JobMessage, memory: int, cleanup: ExitStack) -> None:
        self._message = message
        self._memory = memory
        self._cleanup = cleanup
        root = Path.cwd().resolve()
        settings = _read_initial_settings(root)
        self._store = self._configure_store(open_store(settings.state, root, settings.project, message.instance))
        self._id = os.urandom(8).hex()
        self._command_seen_at = time.monotonic()
        self._last_check_at = 0.0
        self._status = "dropped"

    def run(self, queue_name: str) -> str:
        """Return the status for the worker's log. A duplicate or cancelled job is `dropped`."""
        record_received_position(self._store, queue_name, self._message.queue_position)
        # A command that was only briefly disconnected will resend the job.
        if not self._is_command_alive() or self._is_cancelled():
            return self._status
        if self._message.assisted_run_id:
            self._execute()
            return "assisted"
        lease = self._store.create_lock(get_job_lock_name(self._message.job_id))
        if lease.acquire():
            try:
                self._report(LeaseReport.ACQUIRED)
                self._execute()
            finally:
                lease.release()
                self._report(LeaseReport.RELEASED)
        return self._status

    def _configure_store(self, store: Store) -> RedisStore:
        """While the worker is stopping, neither this process nor its runners wait for Redis to restart."""
        redis_store = enable_reconnection(store, cancel_fd=_STDIN)
        self._cleanup.callback(redis_store.close_idle_connections)
        return redis_store

    def _execute(self) -> None:
        message = self._message
        try:
            planner = self._create_planner()
            job = self._create_job(planner)
        except StateLostError:
            raise
        except StreamdagError as error:
            result = RunResult(message.pipeline_id, "failed", f"On its worker: {error}", error_code=error.code)
            self._handle_event(result)
            return
        options = RunOptions(
            force=message.force,
            full_refresh=message.full_refresh,
            use_cache=message.use_cache,
            fuse=message.fuse,
            memory=self._memory,
            job_id=message.job_id,
        )
        pool = LocalPool(planner, options, self._handle_event)
        pool.open(None)
        try:
            pool.submit(job, lambda: None)
            while pool and not self._is_cancelled():
                pool.poll()
        finally:
            pool.close()

    def _create_planner(self) -> Planner:
        message = self._message
        if message.protocol != PROTOCOL_VERSION:
            raise ConflictError(
                f"It uses protocol {PROTOCOL_VERSION}, and the command {message.protocol}. "
                "Install the same release of streamdag on both.",
                code="protocol-mismatch",
            )
        overrides = {
            name: CommandLineValue(value) if name in message.command_line_variables else value
            for name, value in message.variables.items()
        }
        project = Project(Path.cwd(), message.instance, overrides)
        self._configure_store(project.state.store)
        return Planner(project)

    def _create_job(self, planner: Planner) -> Job:
        message = self._message
        if not (pipeline := planner.graph.pipelines.get(message.pipeline_id)):
            raise SpecError(
                f"There is no such pipeline in {planner.project.root}. Workers must share the project's directory.",
                code="unknown-pipeline",
            )
        if errors := planner.graph.list_errors(pipeline, force=message.force):
            raise combine_errors(errors)
        if message.window and not pipeline.bind_window:
            raise ConflictError("The pipeline's `windows` changed during the run.", code="spec-changed")
        window = None
        if message.window and pipeline.bind_window:
            window = (planner.change_detector.plan_windows(pipeline), message.window)
            pipeline = pipeline.bind_window(message.window.window)
        return Job(pipeline, message.runs_if_clean, window, message.assisted_run_id, message.tick_time)

    def _is_command_alive(self) -> bool:
        return self._store.is_locked(get_command_lock_name(self._message.command_id))

    def _is_cancelled(self) -> bool:
        if wait_readable(_STDIN, 0):
            return True  # the worker is stopping, or has died
        check_started_at = time.monotonic()
        if check_started_at - self._last_check_at < _CHECK_INTERVAL_SECONDS:
            return False
        if State(self._store).jobs.get(self._message.job_id) is None:
            return True
        now = self._last_check_at = time.monotonic()
        # A slow read means that the server has restarted, and the command needs time to renew its lease.
        if self._is_command_alive() or now - check_started_at > _CHECK_INTERVAL_SECONDS:
            self._command_seen_at = now
        return now - self._command_seen_at > _COMMAND_TIMEOUT_SECONDS

    def _handle_event(self, event: Event) -> None:
        if isinstance(event, RunResult):
            self._status = event.status
        if not self._message.assisted_run_id:
            self._report(event)

    def _report(self, content: LeaseReport | Event) -> None:
        key = get_reports_key(self._message.command_id)
        with suppress(StateLostError), self._store.use_client() as client:  # the command then detects a lost job
            client.rpush(key, JobReport(self._message.job_id, self._id, content).encode())
            client.expire(key, _REPORT_RETENTION_SECONDS)


def main() -> None:
    queue_name, memory = sys.argv[1:]
    channel = Channel.from_standard_streams()
    import_module("streamdag.executor.window_runner")
    with suppress(StreamdagError):
        _read_initial_settings(Path.cwd().resolve())
    for job_number, message in enumerate(channel, 1):
        try:
            with ExitStack() as cleanup:
                status = JobExecution(message, int(memory), cleanup).run(queue_name)
        except StreamdagError as error:
            status = f"dropped. {error}"
        channel.send_reply(status)
        if not job_number % _JOBS_PER_COLLECTION:  # each job's objects were frozen before its fork
            gc.unfreeze()
            gc.collect()
    os._exit(0)


if __name__ == "__main__":
    main()
