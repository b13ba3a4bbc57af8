"""The process that runs one pipeline: it holds the pipeline's lock, makes attempts, and publishes."""

import time
from contextlib import closing, suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Protocol

from streamdag.connectors.target_verification import LoadPolicy
from streamdag.errors import StateLostError, StreamdagError
from streamdag.executor.attempt import Attempt
from streamdag.executor.check_runner import CheckRunner
from streamdag.executor.run_log import RunLog
from streamdag.executor.stage_runner import StepMetrics
from streamdag.model.config.time_validators import get_next_tick
from streamdag.model.events import Event, EventHandler, LogMessage, RunResult, RunStarted, get_error_code, redact_event
from streamdag.model.options import RunOptions
from streamdag.model.service_records import JobRecord
from streamdag.model.write_modes import WriteMode
from streamdag.planner.planner import Planner
from streamdag.planner.watermark_sync import push_provider_watermark
from streamdag.process.locks import Lock, hold_lock
from streamdag.process.supervision import Cancelled, ParentMonitor
from streamdag.publish.journal import generate_run_id, open_run_directory
from streamdag.publish.publisher import Publisher, StagedRun
from streamdag.redaction import redact
from streamdag.runtime.secret_exchange import share_secrets
from streamdag.spec.pipeline import Pipeline
from streamdag.state.store import RecordChange
lazy from streamdag.publish.window_publication import WindowPublication

_FIRST_RETRY_DELAY_SECONDS = 1
_MAX_RETRY_DELAY_SECONDS = 60


class RunAttempt(Protocol):
    """An `Attempt`, or one that combines the attempts of several windows."""

    @property
    def metrics(self) -> list[StepMetrics]: ...

    @property
    def checks(self) -> CheckRunner: ...

    def run(self) -> StagedRun: ...

    def run_finalizers(self) -> None: ...

    def get_input_paths(self) -> set[str]: ...

    def close(self) -> None: ...


class PipelineRunner:
    def __init__(
        self, planner: Planner, pipeline: Pipeline, options: RunOptions, parent: ParentMonitor, send: EventHandler
    ) -> None:
        self._planner = planner
        self._state = planner.project.state
        self._pipeline = pipeline
        self._options = options
        self._parent = parent
        self._send = send
        self._log = RunLog()
        self._reasons: list[str] = []
        self._has_appended = False  # a retry after a failed `finalize` would append the rows again
        self._is_retryable = True  # whether the last attempt's error is
        self._in_doubt_run_id: str | None = None  # a run that failed during its commit, and may be published

    def run(self, *, runs_if_clean: bool) -> None:
        """Send the pipeline's events, ending with its result unless the job is cancelled."""
        pipeline = self._pipeline
        pipeline.register_secrets()
        options = self._options
        self._policy = LoadPolicy(force=options.force, runs_if_clean=runs_if_clean, full_refresh=options.full_refresh)
        try:
            lock = self._state.create_pipeline_lock(pipeline.id, pipeline.window.since if pipeline.window else None)
            notice = f"Waiting for another run of {pipeline.id} to end."
            with hold_lock(lock, self._parent.wait, lambda: self._send_notice(notice)):
                result = self._run_with_retries(lock, runs_if_clean)
        except (StreamdagError, OSError) as error:
            result = self._with_error(RunResult(pipeline.id, "failed"), error)
        except Cancelled:
            return
        self._send(redact_event(result))

    def _list_dirty_reasons(self) -> list[str]:
        detector = self._planner.change_detector
        return list(map(str, detector.list_dirty_reasons(self._pipeline, use_cache=self._options.use_cache)))

    def _record_start(self, lock: Lock) -> None:
        """Record the start of the run; by default, do nothing.

        `WindowRunner` overrides this and the next three methods to maintain the window's record.
        """

    def _create_attempt(self, directory: Path) -> RunAttempt:
        return Attempt(self._planner, self._pipeline, self._options, directory, self._emit, self._parent)

    def _create_window_publication(self, run: StagedRun) -> WindowPublication | None:
        return None

    def _build_failure_changes(self, result: RunResult) -> list[RecordChange]:
        return []

    def _run_with_retries(self, lock: Lock, runs_if_clean: bool) -> RunResult:
        retries = self._pipeline.definition.retries
        result = self._run_attempt(lock, runs_if_clean)
        for retry in range(retries):
            if result.status != "failed" or self._has_appended or not self._is_retryable:
                break
            delay = min(_FIRST_RETRY_DELAY_SECONDS * 2**retry, _MAX_RETRY_DELAY_SECONDS)
            self._send_notice(
                f"{result.error}\nAttempt {retry + 1} of {retries + 1} failed. Trying again in {delay} s."
            )
            self._parent.wait(delay)
            result = self._run_attempt(lock, runs_if_clean=True)
        return result

    def _run_attempt(self, lock: Lock, runs_if_clean: bool) -> RunResult:
        planner = self._planner
        pipeline = self._pipeline
        self._log = RunLog()
        result = RunResult(pipeline.id, "failed", run=generate_run_id(), started=time.time())
        if pipeline.windows and pipeline.window:
            result = replace(result, window=pipeline.windows.format_timestamp(pipeline.window.since))
        with open_run_directory(planner.project, result.run, self._parent.wait) as directory, share_secrets(directory):
            if published := self._get_job_result() or self._find_published_result():
                return published
            # Changes are detected again under the lock, because another runner may have just run the pipeline.
            planner.refresh(pipeline)
            planner.fingerprints.clear_url_cache()
            if not runs_if_clean:
                self._reasons = self._list_dirty_reasons()
                if not self._reasons:
                    return RunResult(pipeline.id, "clean", stats=planner.successes[pipeline.id].stats)
            self._record_start(lock)
            self._emit(RunStarted(pipeline.id, self._reasons, result.run))
            for key_path in pipeline.diagnostics.unknown_keys:
                text = f"{pipeline.format_location(key_path)}: The unknown key {key_path[-1]!r} is ignored."
                self._emit(LogMessage(pipeline.id, text))
            attempt = None
            try:
                attempt = self._create_attempt(directory)
                with closing(attempt):
                    return self._execute_and_publish(attempt, result, lock)
            except (StreamdagError, OSError, Cancelled) as error:
                self._is_retryable = not isinstance(error, StreamdagError) or error.is_retryable
                result = self._complete_result(self._with_error(result, error), attempt)
                with suppress(StreamdagError):  # the first error is the one to report
                    if published := self._find_published_result():
                        return published
                    self._record_failure(result, attempt, lock)
                return result

    def _execute_and_publish(self, attempt: RunAttempt, result: RunResult, lock: Lock) -> RunResult:
        pipeline = self._pipeline
        staged_run = attempt.run()
        success = staged_run.success
        publisher = Publisher(self._planner, pipeline, lock, self._parent.wait, self._send_notice)
        if messages := list(attempt.checks.failure_messages):
            if not pipeline.windows:
                publisher.retain_rejected(staged_run, result)
                diff, accept = (self._planner.project.format_command(name, pipeline.id) for name in ("diff", "accept"))
                messages.append(f"Nothing was published. {diff} shows the run, and {accept} publishes it anyway.")
            cause = attempt.checks.first_error
            raise StreamdagError("\n".join(messages), code=cause.code, is_retryable=cause.is_retryable)
        result = self._complete_result(replace(result, status="succeeded", stats=success.stats), attempt)
        job_result = result
        if not success.is_finalized:
            message = "The output is published, but a dumper's `finalize` did not finish."
            job_result = replace(result, status="failed", error=message, error_code="finalize-failed")
        self._in_doubt_run_id = result.run if success.is_finalized else None
        success = publisher.publish(
            staged_run,
            result,
            str(self._log),
            window=self._create_window_publication(staged_run),
            extra_changes=self._build_job_changes(job_result),
            policy=self._policy,
        )
        push_provider_watermark(self._planner.project, pipeline, result.run, self._send_notice)
        if not success.is_finalized:
            self._has_appended = any(load.mode is WriteMode.APPEND for load in staged_run.loads)
            attempt.run_finalizers()
            finalized = self._state.successes.build_change(pipeline.id, replace(success, is_finalized=True))
            history = self._state.build_history_changes(result, str(self._log))
            self._state.commit([finalized, *self._build_job_changes(result), *history], [lock])
        return result

    def _record_failure(self, result: RunResult, attempt: RunAttempt | None, lock: Lock) -> None:
        changes = self._state.build_history_changes(result, str(self._log))
        if result.status != "stopped":
            paths = _list_public_paths(attempt.get_input_paths()) if attempt else ()
            changes.append(self._state.failures.build_change(self._pipeline.id, paths))
        changes += [*self._build_failure_changes(result), *self._planner.fingerprints.digests.build_changes()]
        self._state.commit(changes, [lock])

    def _find_published_result(self) -> RunResult | None:
        """Return the result of the in-doubt run if it was published, or else None.

        A commit that raised may have been applied, or recovered from its journal. A retry would duplicate rows.
        """
        runs = self._state.list_runs(self._pipeline.id) if self._in_doubt_run_id else ()
        return next((run for run in runs if run.run == self._in_doubt_run_id and run.status == "succeeded"), None)

    def _get_job_result(self) -> RunResult | None:
        """Return the recorded result of the distributed job, if any. Raise Cancelled if its record was deleted.

        A job is resent if its worker dies, which may be just after it has published.
        """
        if not self._options.job_id:
            return None
        if (record := self._state.jobs.get(self._options.job_id)) is None:
            raise Cancelled
        return record.result

    def _build_job_changes(self, result: RunResult) -> list[RecordChange]:
        job_id = self._options.job_id
        return [self._state.jobs.build_change(job_id, JobRecord(time.time(), result))] if job_id else []

    def _with_error(self, result: RunResult, error: BaseException) -> RunResult:
        """Return `result` as failed or stopped by `error`. A distributed job whose status is `stopped` is resent."""
        is_stopped = isinstance(error, Cancelled) or (self._options.job_id and isinstance(error, StateLostError))
        return replace(
            result, status="stopped" if is_stopped else "failed", error=str(error), error_code=get_error_code(error)
        )

    def _complete_result(self, result: RunResult, attempt: RunAttempt | None) -> RunResult:
        if attempt:
            result = replace(
                result,
                rows=[(step.name, step.row_count) for step in attempt.metrics],
                step_seconds=[step.cpu_seconds for step in attempt.metrics],
                checks=attempt.checks.results,
            )
        return redact_event(replace(result, seconds=time.time() - result.started, reasons=self._reasons))

    def _emit(self, event: Event) -> None:
        """Send `event`, and add it to the run's log if it is a message."""
        event = redact_event(event)
        if isinstance(event, LogMessage):
            self._log.append(event.text)
        self._send(event)

    def _send_notice(self, text: str) -> None:
        self._send(redact_event(LogMessage(self._pipeline.id, text, notice=True)))


class ScheduledRunner(PipelineRunner):
    """Runs a pipeline for the ticks of its schedule up to `tick_time`."""

    def __init__(
        self,
        planner: Planner,
        pipeline: Pipeline,
        options: RunOptions,
        parent: ParentMonitor,
        send: EventHandler,
        tick_time: float,
    ) -> None:
        super().__init__(planner, pipeline, options, parent, send)
        self._tick_time = tick_time

    def _list_dirty_reasons(self) -> list[str]:
        """While this runner waited for the lock, a run of another scheduler may have handled the ticks."""
        pipeline = self._pipeline
        start_times = [run.started for run in self._state.list_runs(pipeline.id) if run.status == "succeeded"]
        crontab = pipeline.definition.crontab
        if start_times and crontab and get_next_tick(crontab, max(start_times)) > self._tick_time:
            return list(map(str, islice(self._planner.change_detector.detect_changes(pipeline), 1)))
        return ["its schedule"]


def _list_public_paths(paths: set[str]) -> tuple[str, ...]:
    """Omit a path that contains a secret, as when `env://NAME` is a malformed URL that a step opened as a file."""
    return tuple(sorted(path for path in paths if redact(path, is_metadata=True) == path))
