"""Job pools: the contract, and the pool that forks a runner for each job on this machine."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import NamedTuple

from streamdag.executor.preload import preload_modules
from streamdag.model.events import Event, EventHandler, LogMessage, RunResult
from streamdag.model.options import RunOptions
from streamdag.planner.planner import Planner
from streamdag.planner.window_plan import WindowPlan, WindowState
from streamdag.process.message_pipe import MessageReceiver, MessageSender
from streamdag.process.supervision import ParentMonitor, ProcessSupervisor, describe_exit_status, fork_process
from streamdag.spec.pipeline import Pipeline
lazy from streamdag.executor.partitions import PartitionRunner
lazy from streamdag.executor.runner import PipelineRunner, ScheduledRunner
lazy from streamdag.executor.window_rebuild import RebuildRunner
lazy from streamdag.executor.window_runner import WindowRunner

MIN_MEMORY_PER_PIPELINE = 100_000_000
_MIN_MEMORY_WITH_DUCKDB = 250_000_000


class Job(NamedTuple):
    pipeline: Pipeline
    runs_if_clean: bool
    window: tuple[WindowPlan, WindowState] | None = None  # without it, all windows of the pipeline are replaced
    assisted_run_id: str | None = None  # the job only processes partitions of this run
    tick_time: float | None = None  # the job is for the ticks of the pipeline's schedule up to this time


class JobPool(ABC):
    """Runs up to `size` jobs at once, and passes their events to `emit`. Its length is the number of active jobs."""

    def __init__(self, planner: Planner, options: RunOptions, emit: EventHandler) -> None:
        self.size = 1
        self._planner = planner
        self._options = options
        self._emit = emit

    @abstractmethod
    def open(self, pipelines: Sequence[Pipeline] | None) -> None:
        """Prepare to run `pipelines`, or any pipeline if that is None, and set `size`."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def submit(self, job: Job, on_finish: Callable[[], None]) -> None: ...

    @abstractmethod
    def poll(self) -> None:
        """Dispatch pending events. Blocks only briefly."""

    @abstractmethod
    def close(self) -> None:
        """Cancel the active jobs, and wait until they have cleaned up."""


class LocalPool(JobPool):
    def open(self, pipelines: Sequence[Pipeline] | None) -> None:
        self._runners = ProcessSupervisor()
        self._cancel_read_fd, self._cancel_write_fd = os.pipe()
        self._may_run_user_code = pipelines is None or any(
            step.runs_user_code for pipeline in pipelines for step in pipeline.all_steps
        )
        if pipelines is None:
            return
        concurrency = self._options.concurrency or 1
        if not any(pipeline.windows for pipeline in pipelines):
            concurrency = min(concurrency, len(pipelines))
        spills = any(step.traits.spills for pipeline in pipelines for step in pipeline.steps)
        memory_per_pipeline = _MIN_MEMORY_WITH_DUCKDB if spills else MIN_MEMORY_PER_PIPELINE
        self.size = min(concurrency, max(1, self._options.memory // memory_per_pipeline))
        if self.size < concurrency:
            text = f"Running {self.size} at once, not {concurrency}: more would need a higher --memory."
            self._emit(LogMessage("", text, notice=True))

    def __len__(self) -> int:
        return len(self._runners)

    def submit(self, job: Job, on_finish: Callable[[], None]) -> None:
        preload_modules(job.pipeline, may_run_user_code=self._may_run_user_code)
        read_fd, write_fd = os.pipe()
        pid = fork_process(
            lambda: self._run_job(job, MessageSender(write_fd).send), keep_fds=[self._cancel_read_fd, write_fd]
        )
        os.close(write_fd)
        receiver = MessageReceiver()
        has_result = False

        def handle_data(data: bytes) -> None:
            nonlocal has_result
            events: list[Event] = receiver.feed(data)
            for event in events:
                has_result |= isinstance(event, RunResult)
                self._emit(event)

        def handle_exit(status: int) -> None:
            if status and not has_result:
                message = f"Its runner process {describe_exit_status(status)}."
                self._emit(RunResult(job.pipeline.label, "failed", message, error_code="process-died"))
            on_finish()

        self._runners.watch(pid, {read_fd: handle_data}, handle_exit)

    def poll(self) -> None:
        self._runners.poll()

    def close(self) -> None:
        os.close(self._cancel_write_fd)
        self._runners.wait_all()
        os.close(self._cancel_read_fd)

    def _run_job(self, job: Job, emit: EventHandler) -> None:
        options = self._options._replace(memory=self._options.memory // self.size)
        parent = ParentMonitor(self._cancel_read_fd)
        arguments = (self._planner, job.pipeline, options, parent, emit)
        if job.assisted_run_id:
            project = self._planner.project
            PartitionRunner(project, job.pipeline, job.assisted_run_id, emit, parent, is_shared=True).assist()
        elif job.window:
            WindowRunner(*arguments, *job.window).run(runs_if_clean=job.runs_if_clean)
        elif job.pipeline.windows:
            RebuildRunner(*arguments).run(runs_if_clean=job.runs_if_clean)
        elif job.tick_time:
            ScheduledRunner(*arguments, job.tick_time).run(runs_if_clean=False)
        else:
            PipelineRunner(*arguments).run(runs_if_clean=job.runs_if_clean)
