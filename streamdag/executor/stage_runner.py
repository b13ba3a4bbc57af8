"""Running a sequence of steps as processes, stage by stage, and identifying the step that caused a failure."""

import math
import mmap
import os
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from streamdag.errors import StreamdagError, format_count
from streamdag.executor.step_monitor import StepMonitor
from streamdag.model.events import Event, LogMessage, ProgressEvent, StepsStarted
from streamdag.model.step_task import CheckProgram, ExecProgram, GatherProgram, SinkProgram, StepTask
from streamdag.planner.physical_plan import ProcessLayout
from streamdag.process.supervision import (
    ParentMonitor,
    ProcessSupervisor,
    describe_exit_status,
    fork_process,
    kill_process_group,
)
from streamdag.runtime.entry_point import run_step
from streamdag.runtime.reports import StepFailure, StepResult, StreamInterrupted
from streamdag.runtime.secret_exchange import list_shared_descriptors
from streamdag.runtime.wire import SharedMemorySlot
from streamdag.spec.pipeline import Pipeline
from streamdag.storage.input_tracker import InputTracker
lazy from streamdag.process.seccomp import get_architecture_name
lazy from streamdag.runtime.fusion import run_fused
lazy from streamdag.runtime.tracking.access_recorder import AccessRecorder
lazy from streamdag.runtime.tracking.syscall_observer import SyscallObserver

SINGLE_STEP_LAYOUT: ProcessLayout = (((0,),),)
_SLOT_BYTES_PER_BATCH_BYTE = 5


class StepMetrics(NamedTuple):
    name: str
    row_count: int
    cpu_seconds: float


class _Failure(NamedTuple):
    step: StepMonitor
    message: str
    code: str
    is_retryable: bool = True


class _StreamLink:
    """Connects two processes: a pipe or a file, a shared memory slot, and a pipe that signals that the slot is free."""

    def __init__(self, read_fd: int, write_fd: int, slot_bytes: int) -> None:
        self.read_fd = read_fd
        self.write_fd = write_fd
        memory = mmap.mmap(-1, slot_bytes)
        signal_read_fd, signal_write_fd = os.pipe()
        self.writer_slot = SharedMemorySlot(memory, signal_read_fd)
        self.reader_slot = SharedMemorySlot(memory, signal_write_fd)


class StageRunner:
    """Runs `tasks` once, in the processes and stages of `layout`. It must be closed."""

    def __init__(
        self,
        pipeline: Pipeline,
        tasks: Sequence[StepTask],
        layout: ProcessLayout,
        emit: Callable[[Event], None],
        parent: ParentMonitor,
    ) -> None:
        self._pipeline = pipeline
        self._timeout = pipeline.definition.timeout
        self._layout = layout
        self._emit = emit
        self._parent = parent
        self._steps = [
            StepMonitor(pipeline.id, index, task, emit, self._record_failure) for index, task in enumerate(tasks)
        ]
        self._failure: _Failure | None = None
        self._steps_to_finish: list[StepMonitor] = []  # after a failure, for their cache entries
        self._processes = ProcessSupervisor()
        self._observers: list[SyscallObserver] = []
        self._open_fds: list[int] = []

    @property
    def metrics(self) -> list[StepMetrics]:
        return [
            StepMetrics(step.task.name, step.progress.row_count, round(step.progress.cpu_seconds, 2))
            for step in self._steps
            if not isinstance(step.task.program, SinkProgram | GatherProgram)
        ]

    @property
    def input_trackers(self) -> dict[int, InputTracker]:
        """The inputs of each step of the spec that has reported them, by its position."""
        return {
            step.task.position: step.final_report.input_tracker
            for step in self._steps
            if step.task.position is not None and isinstance(step.final_report, StepResult | StepFailure)
        }

    @property
    def finalizer_count(self) -> int:
        """The number of steps that wait for the run to be published."""
        return sum(step.awaits_publication for step in self._steps)

    def iter_results(self) -> Iterator[tuple[StepTask, StepResult]]:
        """Yield the steps that succeeded, up to the first that did not."""
        for step in self._steps:
            if not (isinstance(step.final_report, StepResult) and (step.exit_status == 0 or step.awaits_publication)):
                return
            yield step.task, step.final_report

    def run(self) -> StepResult:
        """Return the last step's result if all succeed. Only a process with finalizers outlives this call."""
        self._emit(StepsStarted(self._pipeline.id, [step.task.name for step in self._steps]))
        self._deadline = time.monotonic() + (self._timeout or math.inf)
        self._open_fds += [*os.pipe(), *os.pipe()]
        self._runner_fd, _, self._publication_read_fd, self._publication_write_fd = self._open_fds
        try:
            self._run_stages()
            if self._failure:
                self._finish_cached_steps(self._failure.step)
        except BaseException:
            self.close()
            raise
        self._raise_if_failed()
        results = list(self.iter_results())
        if len(results) < len(self._steps):
            interrupted_steps = (step for step in self._steps if isinstance(step.final_report, StreamInterrupted))
            step = next(interrupted_steps, self._steps[len(results)])
            raise self._create_error(_Failure(step, "Its stream ended without a trailer.", "stream-interrupted"))
        return results[-1][1]

    def run_finalizers(self) -> None:
        os.write(self._publication_write_fd, b"." * self.finalizer_count)
        self._poll_while(lambda: not self._failure)
        self._raise_if_failed("The output is published, but a dumper's `finalize` failed. ")

    def close(self) -> None:
        self._processes.kill_all()
        while self._observers:
            self._observers.pop().close()
        while self._open_fds:
            os.close(self._open_fds.pop())

    def _run_stages(self) -> None:
        """Run the stages in order, until a step does not succeed."""
        input_link = None
        for stage in self._layout:
            for indexes in stage:
                steps = [self._steps[index] for index in indexes]
                if steps[-1] is self._steps[-1]:
                    output_link = None
                elif indexes == stage[-1]:
                    output_link = self._create_file_link(steps[-1].task)
                else:
                    slot_bytes = _SLOT_BYTES_PER_BATCH_BYTE * steps[-1].task.budget.batch_bytes
                    output_link = _StreamLink(*os.pipe(), slot_bytes=slot_bytes)
                self._start_process(steps, input_link, output_link)
                input_link = output_link
            self._poll_while(lambda: not self._failure and len(self._processes) > self.finalizer_count)
            if self._failure or len(list(self.iter_results())) <= stage[-1][-1]:
                return

    def _create_file_link(self, task: StepTask) -> _StreamLink:
        """Create a link whose reader starts after its writer has exited. No batch fits in its slot."""
        write_fd, path = tempfile.mkstemp(prefix="stage-", dir=task.run.directory)
        link = _StreamLink(os.open(path, os.O_RDONLY), write_fd, slot_bytes=1)
        os.unlink(path)
        self._open_fds += [link.read_fd, link.reader_slot.signal]  # in case the reader never starts
        return link

    def _start_process(
        self, steps: list[StepMonitor], input_link: _StreamLink | None, output_link: _StreamLink | None
    ) -> None:
        handlers: dict[int, Callable[[bytes], None]] = {}
        tasks_with_pipes = []
        child_fds: list[int] = []
        for step in steps:
            report_read_fd, report_write_fd = os.pipe()
            log_read_fd, log_write_fd = os.pipe()
            handlers |= {report_read_fd: step.handle_reports, log_read_fd: step.handle_log}
            observer_fd = self._start_observer(step.task)
            tasks_with_pipes.append((step.task, report_write_fd, log_write_fd, observer_fd))
            child_fds += filter(None, [report_write_fd, log_write_fd, observer_fd])
        if input_link:
            child_fds += [input_link.read_fd, input_link.reader_slot.signal]
        if output_link:
            child_fds += [output_link.write_fd, output_link.writer_slot.signal]
        pid = fork_process(
            partial(self._run_in_child, tasks_with_pipes, input_link, output_link),
            keep_fds=[*child_fds, self._runner_fd, self._publication_read_fd, *list_shared_descriptors()],
        )
        for step in steps:
            step.pid = pid
        for fd in child_fds:
            os.close(fd)
        self._open_fds = [fd for fd in self._open_fds if fd not in child_fds]
        self._processes.watch(pid, handlers, partial(self._handle_exit, steps))

    def _start_observer(self, task: StepTask) -> int | None:
        """Return the socket through which the step reaches its observer, if it needs one and the system supports it."""
        is_exec_step = isinstance(task.program, ExecProgram)
        needs_observer = bool(task.declared_inputs) if is_exec_step else task.is_user_code
        if not needs_observer or task.wrapper or not (architecture_name := get_architecture_name()):
            return None
        recorder = AccessRecorder(InputTracker(), str(task.run.directory), os.path.realpath(self._pipeline.directory))
        observer = SyscallObserver(self._processes, architecture_name, recorder, is_exec_step=is_exec_step)
        self._observers.append(observer)
        return observer.step_fd

    def _run_in_child(
        self,
        tasks_with_pipes: list[tuple[StepTask, int, int, int | None]],
        input_link: _StreamLink | None,
        output_link: _StreamLink | None,
    ) -> None:
        task, report_fd, log_fd, observer_fd = tasks_with_pipes[0]
        input_slot = output_slot = None
        if input_link:
            _move_fd(input_link.read_fd, 0)
            input_slot = input_link.reader_slot
        if output_link:
            _move_fd(output_link.write_fd, 1)
            output_slot = output_link.writer_slot
        os.dup2(log_fd, 2)
        os.chdir(self._pipeline.directory)
        os.environ.update(self._pipeline.definition.environment)
        time.tzset()
        if len(tasks_with_pipes) > 1:
            run_fused(tasks_with_pipes, input_slot, output_slot, self._runner_fd)
        run_step(task, input_slot, output_slot, report_fd, self._runner_fd, self._publication_read_fd, observer_fd)

    def _handle_exit(self, steps: list[StepMonitor], status: int) -> None:
        for step in steps:
            step.exit_status = status
        if status == 0 and all(isinstance(step.final_report, StepResult) for step in steps):
            for step in steps:
                self._emit(ProgressEvent(self._pipeline.id, step.index, step.progress.row_count, is_done=True))
        elif not any(isinstance(step.final_report, StepFailure | StreamInterrupted) for step in steps):
            first_unfinished = next((step for step in steps if step.final_report is None), steps[0])
            sharing = f", which it shares with {format_count(len(steps) - 1, 'other step')}," if steps[1:] else ""
            message = f"Its process{sharing} {describe_exit_status(status)} before it had finished."
            self._record_failure(first_unfinished, message, "process-died")

    def _poll_while(self, condition: Callable[[], bool]) -> None:
        while self._processes and condition():
            self._processes.poll()
            self._parent.wait(0)
            if self._processes and time.monotonic() > self._deadline:
                if self._failure:
                    raise self._create_error(self._failure)
                names = ", ".join(step.task.name for step in self._steps if step.is_running)
                raise StreamdagError(
                    f"The run timed out after {self._timeout:g} s, its `timeout`. Still running: {names}.",
                    code="timeout",
                )

    def _record_failure(self, step: StepMonitor, message: str, code: str, is_retryable: bool = True) -> None:
        """Record the failure of `step`, and select the steps that must still finish.

        Only the first failure is reported.
        """
        self._failure = self._failure or _Failure(step, message, code, is_retryable)
        earlier_steps = self._steps[: min(step.index, self._failure.step.index)]
        cached_indexes = [earlier.index for earlier in earlier_steps if earlier.task.output.copy_path]
        self._steps_to_finish = self._steps[: max(cached_indexes, default=-1) + 1]

    def _finish_cached_steps(self, failed_step: StepMonitor) -> None:
        """Let the steps up to the cached one run to completion, and kill the later steps.

        A cache entry is written even if a later step fails.
        """
        for step in self._steps[len(self._steps_to_finish) :]:
            if step.is_running:
                kill_process_group(step.pid)

        def has_unfinished_steps() -> bool:
            return any(step.exit_status is None and not step.awaits_publication for step in self._steps_to_finish)

        if has_unfinished_steps():
            text = f"{failed_step.task.name} failed. Finishing the cache of {self._steps_to_finish[-1].task.name}."
            self._emit(LogMessage(self._pipeline.id, text, notice=True))
            self._poll_while(has_unfinished_steps)

    def _raise_if_failed(self, prefix: str = "") -> None:
        if failure := self._failure:
            self.close()  # reads the rest of the logs
            raise self._create_error(failure, prefix)

    def _create_error(self, failure: _Failure, prefix: str = "") -> StreamdagError:
        step, message, code, is_retryable = failure
        task = step.task
        if isinstance(task.program, CheckProgram):  # the check's report has its name and location
            message += step.format_log_tail()
        elif task.position is not None:
            location = self._pipeline.format_location(("pipeline", task.position))
            message = f"Step {task.position + 1}, {task.name} ({location}):\n{message}{step.format_log_tail()}"
        elif not (isinstance(task.program, SinkProgram | GatherProgram) and isinstance(step.final_report, StepFailure)):
            message = f"The {task.name}: {message}"
        return StreamdagError(prefix + message, code=code, is_retryable=is_retryable)


def _move_fd(fd: int, target_fd: int) -> None:
    os.dup2(fd, target_fd)
    os.close(fd)
