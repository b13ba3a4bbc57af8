"""The pool of `run --distributed`: it sends jobs to workers, and resends a job that is neither queued nor leased."""

import json
import math
import os
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from streamdag.distributed.broker import JobQueue, create_celery_app, enable_reconnection
from streamdag.distributed.protocol import (
    JobMessage,
    JobReport,
    LeaseReport,
    get_command_lock_name,
    get_job_lock_name,
    get_reports_key,
)
from streamdag.errors import StateLostError, UsageError
from streamdag.executor.pool import Job, JobPool
from streamdag.model.events import (
    Event,
    LogMessage,
    PartitionsAvailable,
    ProgressEvent,
    RunResult,
    RunStarted,
    StepsStarted,
)
from streamdag.model.service_records import JobRecord
from streamdag.publish.version_locations import get_write_modes
from streamdag.spec.pipeline import Pipeline
from streamdag.spec.variables import CommandLineValue

_DEFAULT_CONCURRENCY = 64
_MAX_WORKER_LOSSES = 3
_CHECK_INTERVAL_SECONDS = 0.5
_LOSS_TIMEOUT_SECONDS = 2
_NO_WORKER_NOTICE_SECONDS = 10
_CANCEL_TIMEOUT_SECONDS = 10
_ORPHAN_RETENTION_SECONDS = 86400


@dataclass
class _ActiveJob:
    pipeline: Pipeline
    message: JobMessage
    on_finish: Callable[[], None]
    queue_position: int = 0
    last_seen_at: float = 0  # when it was last known to be queued or leased
    execution_id: str | None = None  # the execution that last acquired its lease
    loss_count: int = 0
    step_count: int = 0  # from the last `StepsStarted`


class CeleryPool(JobPool):
    def open(self, pipelines: Sequence[Pipeline] | None) -> None:
        project = self._planner.project
        self._app = create_celery_app(project.root)
        try:
            json.dumps(project.overrides)
        except TypeError as error:
            raise UsageError(f"Variables are sent to workers as JSON: {error}.", code="invalid-argument") from None
        self.size = self._options.concurrency or _DEFAULT_CONCURRENCY
        self._store = enable_reconnection(project.state.store)
        self._records = project.state.jobs
        self._queue = JobQueue(self._app, self._store)
        self._command_id = os.urandom(16).hex()
        self._jobs: dict[str, _ActiveJob] = {}
        self._last_check_at = 0.0
        self._no_worker_notice_at = time.monotonic() + _NO_WORKER_NOTICE_SECONDS
        self._acquire_command_lease()
        self._delete_orphaned_records()

    def __len__(self) -> int:
        return len(self._jobs)

    def submit(self, job: Job, on_finish: Callable[[], None]) -> None:
        project = self._planner.project
        message = JobMessage(
            command_id=self._command_id,
            job_id=f"{self._command_id}-{os.urandom(8).hex()}",
            instance=project.instance.name,
            pipeline_id=job.pipeline.id,
            variables=project.overrides,
            command_line_variables=tuple(
                name for name, value in project.overrides.items() if isinstance(value, CommandLineValue)
            ),
            runs_if_clean=job.runs_if_clean,
            force=self._options.force,
            full_refresh=self._options.full_refresh,
            use_cache=self._options.use_cache,
            fuse=self._options.fuse,
            window=job.window[1] if job.window else None,
            tick_time=job.tick_time,
        )
        active_job = self._jobs[message.job_id] = _ActiveJob(job.pipeline, message, on_finish)
        self._send_job(active_job, has_record=False)

    def poll(self) -> None:
        with self._store.use_client() as client:
            reply = client.blpop([get_reports_key(self._command_id)], 0.1)
        if reply:
            self._handle_report(JobReport.decode(reply[1]))
        if time.monotonic() - self._last_check_at > _CHECK_INTERVAL_SECONDS:
            self._detect_lost_jobs()
            self._last_check_at = time.monotonic()
        if time.monotonic() > self._no_worker_notice_at:
            self._no_worker_notice_at = math.inf
            self._emit(LogMessage("", "Waiting for a free worker. `streamdag worker` starts one.", notice=True))

    def close(self) -> None:
        """Cancel the remaining jobs by deleting their records, and wait up to a timeout for their workers to stop."""
        with suppress(StateLostError):
            self._store.set_reconnect_timeout(0)
            deletions = dict.fromkeys(self._jobs)
            self._records.save_all(deletions)
            deadline = time.monotonic() + _CANCEL_TIMEOUT_SECONDS
            for job_id, job in self._jobs.items():
                while self._store.is_locked(get_job_lock_name(job_id)) and time.monotonic() < deadline:
                    time.sleep(0.05)
                self._emit(RunResult(job.pipeline.label, "stopped"))
            self._records.save_all(deletions)  # a job that was publishing has written its record again
            with self._store.use_client() as client:
                client.delete(get_reports_key(self._command_id))
        self._command_lease.release()
        self._app.close()

    def _acquire_command_lease(self) -> None:
        self._command_lease = self._store.create_lock(get_command_lock_name(self._command_id))
        self._command_lease.acquire()

    def _delete_orphaned_records(self) -> None:
        """Delete the job records of commands that were killed. The retention period allows for a suspended command."""
        orphaned_ids = [
            job_id
            for job_id, record in self._records.get_all().items()
            if time.time() - record.at > _ORPHAN_RETENTION_SECONDS
            and not self._store.is_locked(get_command_lock_name(job_id.partition("-")[0]))
        ]
        self._records.save_all(dict.fromkeys(orphaned_ids))

    def _send_job(self, job: _ActiveJob, *, has_record: bool) -> None:
        if not has_record:
            self._records.save(job.message.job_id, JobRecord(time.time()))
        job.queue_position = self._queue.send(job.message)
        job.last_seen_at = time.monotonic()

    def _handle_report(self, report: JobReport) -> None:
        if not (job := self._jobs.get(report.job_id)):
            return
        self._no_worker_notice_at = math.inf
        if report.content is LeaseReport.ACQUIRED:
            job.execution_id = report.execution_id
            job.step_count = 0
        elif report.execution_id != job.execution_id:
            return  # that execution was considered lost
        elif isinstance(report.content, LeaseReport):
            self._recover_job(job)
        else:
            self._handle_event(job, report.content)

    def _handle_event(self, job: _ActiveJob, event: Event) -> None:
        match event:
            case RunResult(status="stopped"):
                pass  # the job is resent when its lease is released
            case RunResult():
                self._finish_job(job, event)
            case PartitionsAvailable():
                for _ in range(min(event.partition_count, self.size) - 1):
                    self._queue.send(replace(job.message, assisted_run_id=event.run))
            case ProgressEvent() if event.step_index >= job.step_count:
                pass  # its `StepsStarted` was lost in a restart of the server
            case _:
                if isinstance(event, RunStarted | StepsStarted):
                    job.step_count = len(event.step_names) if isinstance(event, StepsStarted) else 0
                self._emit(event)

    def _finish_job(self, job: _ActiveJob, result: RunResult) -> None:
        self._records.save(job.message.job_id, None)
        del self._jobs[job.message.job_id]
        self._emit(result)
        job.on_finish()

    def _detect_lost_jobs(self) -> None:
        if not self._store.is_locked(get_command_lock_name(self._command_id)):
            self._command_lease.release()
            self._acquire_command_lease()
        with self._store.use_client() as client:
            if client.llen(get_reports_key(self._command_id)):
                return  # an unread report may be a job's result
        consumed_position = self._queue.get_consumed_position()
        recorded_ids = set(self._records.list_keys())  # if Redis has lost a record, it has lost the message too
        now = time.monotonic()
        for job_id, job in list(self._jobs.items()):
            is_queued = job.queue_position > consumed_position and job_id in recorded_ids and not job.execution_id
            if is_queued or self._store.is_locked(get_job_lock_name(job_id)):
                job.last_seen_at = now
            elif now - job.last_seen_at > _LOSS_TIMEOUT_SECONDS:
                self._recover_job(job)

    def _recover_job(self, job: _ActiveJob) -> None:
        """Resend a job that ended without a result, unless it has published or cannot safely run again."""
        pipeline = job.pipeline
        record = self._records.get(job.message.job_id)
        had_worker = job.execution_id is not None
        job.execution_id = None
        job.loss_count += had_worker
        if record and record.result:
            self._finish_job(job, replace(record.result, pipeline=pipeline.label))
        elif job.loss_count > _MAX_WORKER_LOSSES:
            message = f"The job lost its worker {job.loss_count} times."
            self._finish_job(job, RunResult(pipeline.label, "failed", message, error_code="worker-lost"))
        elif not record and not pipeline.windows and "append" in get_write_modes(pipeline):
            message = "Redis has lost the state, so it is unknown whether the rows were appended. Enable `appendonly`."
            self._finish_job(job, RunResult(pipeline.label, "failed", message, error_code="state-lost"))
        else:
            if had_worker:
                self._emit(LogMessage(pipeline.label, "Its worker was lost. Resending the job.", notice=True))
            self._send_job(job, has_record=record is not None)
