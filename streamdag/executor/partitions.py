"""Running a plan's partition steps once for each file of a glob. On workers, any of them may process a partition."""

import os
import pickle
from collections.abc import Iterable
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple

from streamdag.errors import SpecError, StreamdagError
from streamdag.executor.stage_runner import SINGLE_STEP_LAYOUT, StageRunner, StepMetrics
from streamdag.model.events import Event, EventHandler, LogMessage, PartitionsAvailable, redact_event
from streamdag.model.step_results import PartitionListing
from streamdag.model.step_task import LIST_PARTITIONS, SourcePartition, StepTask
from streamdag.planner.physical_plan import ProcessLayout
from streamdag.planner.project import Project
from streamdag.process.supervision import Cancelled, ParentMonitor
from streamdag.publish.journal import generate_run_id, get_run_directory, open_run_directory
from streamdag.redaction import registry
from streamdag.runtime.secret_exchange import share_secrets
from streamdag.spec.pipeline import Pipeline
from streamdag.storage.credentials import register_variable
from streamdag.storage.input_tracker import InputTracker
from streamdag.storage.urls import strip_url

_POLL_SECONDS = 0.05


class _PartitionPlan(NamedTuple):
    tasks: list[StepTask]
    layout: ProcessLayout
    partitions: list[SourcePartition]


class _PartitionResult(NamedTuple):
    input_trackers: dict[int, InputTracker]
    metrics: list[StepMetrics]
    log: list[LogMessage]
    secret_variables: list[str]  # those that the steps read, which the run's own worker may not have registered


class PartitionRunner:
    """Workers share the run's directory. A partition is locked until its result file exists there."""

    def __init__(
        self,
        project: Project,
        pipeline: Pipeline,
        run_id: str,
        emit: EventHandler,
        parent: ParentMonitor,
        *,
        is_shared: bool,
    ) -> None:
        """`is_shared` is whether other workers may process partitions."""
        self.input_trackers: dict[int, InputTracker] = {}
        self.metrics: list[StepMetrics] = []
        self._project = project
        self._pipeline = pipeline
        self._run_id = run_id
        self._emit = emit
        self._parent = parent
        self._is_shared = is_shared
        self._run_directory = get_run_directory(project, run_id)
        self._plan_path = self._run_directory / "partition-plan"

    def run(self, tasks: list[StepTask], layout: ProcessLayout) -> dict[str, str]:
        """Return the path of each partition's stream, by its name. Any that no other worker completes is run here."""
        for path in self._run_directory.glob("partition-*"):  # those of an earlier window of the same run
            path.unlink()
        plan = _PartitionPlan(tasks, layout, self._list_partitions(tasks[0]))
        if self._is_shared:
            with open(self._plan_path, "xb", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
                pickle.dump(plan, file)
            self._emit(PartitionsAvailable(self._pipeline.id, self._run_id, len(plan.partitions)))
        indexes = range(len(plan.partitions))
        while not all(self._get_result_path(index).exists() for index in indexes):
            if not self._run_unlocked_partitions(plan, indexes, self._run_directory):
                self._parent.wait(_POLL_SECONDS)
        for index in indexes:
            self._merge_result(pickle.loads(self._get_result_path(index).read_bytes()))
        return {_get_name(plan.partitions[index]): str(self._get_stream_path(index)) for index in indexes}

    def assist(self) -> None:
        """Process partitions of another worker's run, from the last. That worker retries and reports any failure."""
        with (
            suppress(StreamdagError, OSError, Cancelled),
            open_run_directory(self._project, generate_run_id(), self._parent.wait) as temporary_directory,
            share_secrets(temporary_directory),
        ):
            self._pipeline.register_secrets()
            plan = pickle.loads(self._plan_path.read_bytes())
            self._run_unlocked_partitions(plan, reversed(range(len(plan.partitions))), temporary_directory)

    def _list_partitions(self, source_task: StepTask) -> list[SourcePartition]:
        tasks = [source_task.replace_source(partition=LIST_PARTITIONS)]
        with closing(StageRunner(self._pipeline, tasks, SINGLE_STEP_LAYOUT, self._emit, self._parent)) as runner:
            listing = runner.run().result
        if not isinstance(listing, PartitionListing):
            raise SpecError(
                f"{source_task.name} declares `is_partitionable`, but listed no partitions. "
                "It must add its resource with `add_source_resource`.",
                code="invalid-traits",
            )
        self.input_trackers = runner.input_trackers
        return [SourcePartition(file, listing.schema) for file in listing.files]

    def _run_unlocked_partitions(self, plan: _PartitionPlan, indexes: Iterable[int], directory: Path) -> bool:
        """Run the unfinished partitions that no other worker has locked. Return whether there were any."""
        has_progressed = False
        for index in indexes:
            if self._get_result_path(index).exists():
                continue
            lock = self._project.state.store.create_lock(f"part:{self._run_id}:{index}") if self._is_shared else None
            if lock and not lock.acquire():
                continue
            try:
                if not self._get_result_path(index).exists():
                    self._run_partition(plan, index, directory)
            finally:
                if lock:
                    lock.release()
            has_progressed = True
        return has_progressed

    def _run_partition(self, plan: _PartitionPlan, index: int, directory: Path) -> None:
        staging_path = directory / "partition-staging"
        tasks = [task.replace_directory(directory) for task in plan.tasks]
        tasks[0] = tasks[0].replace_source(partition=plan.partitions[index])
        tasks[-1] = tasks[-1].replace_output(copy_path=staging_path)
        log: list[LogMessage] = []

        def handle_event(event: Event) -> None:
            if isinstance(event, LogMessage):
                log.append(redact_event(event))
            else:
                self._emit(event)

        with closing(StageRunner(self._pipeline, tasks, plan.layout, handle_event, self._parent)) as runner:
            try:
                step_result = runner.run()
            except StreamdagError as error:
                self._merge_result(_PartitionResult(runner.input_trackers, [], log, []))
                message = f"With {_get_name(plan.partitions[index])}: {error}"
                raise StreamdagError(message, code=error.code, is_retryable=error.is_retryable) from None
        if step_result.moves or step_result.loads or step_result.has_finalizers:
            raise SpecError("A step that dumps must come after the `split`.", code="invalid-split")
        staging_path.replace(self._get_stream_path(index))
        result = _PartitionResult(runner.input_trackers, runner.metrics, log, registry.list_variables())
        staging_path.write_bytes(pickle.dumps(result))
        staging_path.replace(self._get_result_path(index))

    def _merge_result(self, result: _PartitionResult) -> None:
        for name in result.secret_variables:
            register_variable(name, self._pipeline.step_environment.get(name, ""))
        for position, tracker in result.input_trackers.items():
            self.input_trackers.setdefault(position, InputTracker()).merge(tracker)
        if not self.metrics:
            self.metrics = result.metrics
        elif result.metrics:
            self.metrics = list(map(_add_metrics, self.metrics, result.metrics, strict=True))
        for message in result.log:
            self._emit(message)

    def _get_stream_path(self, index: int) -> Path:
        return self._run_directory / f"partition-{index}"

    def _get_result_path(self, index: int) -> Path:
        return self._run_directory / f"partition-result-{index}"


def _add_metrics(total: StepMetrics, addend: StepMetrics) -> StepMetrics:
    return StepMetrics(total.name, total.row_count + addend.row_count, round(total.cpu_seconds + addend.cpu_seconds, 2))


def _get_name(partition: SourcePartition) -> str:
    return strip_url(partition.file or "its only source")
