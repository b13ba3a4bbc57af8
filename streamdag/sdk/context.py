"""The services that a running step can use."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Protocol

from streamdag.columnar.batch import Batch
from streamdag.columnar.spool import Spool
from streamdag.model.descriptor import Descriptor
from streamdag.model.step_task import StepTask
from streamdag.sdk.increments import IncrementTracker
from streamdag.sdk.outputs import StepOutputs
from streamdag.sdk.quarantine import StepQuarantines
from streamdag.sdk.tracing import StepTracer
from streamdag.storage.input_tracker import InputTracker
from streamdag.storage.resolver import AddressResolver
from streamdag.storage.staging import StagedFile
lazy from streamdag.compute.duckdb_engine import DuckDBEngine


class StepStream(Protocol):
    """A step's input and output, which the runtime implements."""

    @property
    def is_sent(self) -> bool: ...

    def receive(self) -> tuple[Descriptor, list[Iterator[Batch]]]:
        """Return the input's descriptor, and the batches of each streamed resource. It can be called once."""

    def send(
        self, package: Descriptor, contents: Iterable[Iterable[Any]], get_stats: Callable[[], Mapping[str, Any]]
    ) -> None:
        """Send `package`, then the rows or batches of each streamed resource, then the result of `get_stats`."""


class StepContext:
    # That of the step which has this process to itself. dpp's API has no argument to pass it in.
    current: ClassVar[StepContext | None] = None

    def __init__(self, task: StepTask, stream: StepStream, log_notice: Callable[[str], None]) -> None:
        self.task = task
        self.stream = stream
        self.log_notice = log_notice
        self.input_tracker = InputTracker(is_own_output=task.run.is_own_output)
        self.sources = AddressResolver(self.input_tracker, task.run.directory, dict(task.run.dependencies))
        self.outputs = StepOutputs()
        self.tracer = StepTracer()
        self.increments = IncrementTracker(self)
        self.quarantines = StepQuarantines(task.run.directory, log_notice)
        # Files that are read inside this context manager are not inputs of the step.
        self.pause_input_tracking: Callable[[], AbstractContextManager[None]] = nullcontext
        self.collect_inputs: Callable[[], None] = lambda: None  # brings `input_tracker` up to date
        self.observer_fd: int | None = None  # the socket of the runner's `SyscallObserver` for this step
        self.shares_libraries = True  # false under a `runner`, which may have another interpreter

    @cached_property
    def engine(self) -> DuckDBEngine:
        return DuckDBEngine(self.run_directory, self.task.budget.engine_bytes, self.batch_bytes)

    @property
    def batch_bytes(self) -> int:
        return self.task.budget.batch_bytes

    @property
    def run_directory(self) -> Path:
        """A directory for temporary files, which is removed after the run."""
        return self.task.run.directory

    def create_spool(self, batches: Iterable[Batch] = ()) -> Spool:
        return Spool(batches, self.run_directory)

    def stage_file(self, target: Path) -> StagedFile:
        """Open a temporary file for `target`. To publish it, add the result of its `close` to `outputs.moves`."""
        return StagedFile(target, self.run_directory)
