"""Running a processor in the caller's process, for unit tests."""

import inspect
import keyword
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import deepcopy
from pathlib import Path
from typing import Any

import polars as pl

from streamdag import dpp
from streamdag.columnar.batch import Batch, bind_batches
from streamdag.columnar.frames import collect_batches, describe_frame_schema, iterate_frame_batches, to_lazy_frame
from streamdag.columnar.inference.from_values import ValueTypeInferrer
from streamdag.columnar.rows import BatchBuilder, iterate_rows
from streamdag.dpp.standalone import publish_files, validate_parameters
from streamdag.errors import SpecError, format_list
from streamdag.model.descriptor import STREAMING, Descriptor, get_streamed_resources
from streamdag.model.record import frozen_record
from streamdag.model.step_task import MemoryBudget, ProcessorProgram, RunScope, StepTask
from streamdag.model.traits import StepTraits
from streamdag.runtime.frame_queue import FrameQueue
from streamdag.runtime.frames import ResourceEnd, StreamHeader, StreamTrailer
from streamdag.runtime.programs import run_program
from streamdag.runtime.reports import Notice, Report
from streamdag.runtime.step_runtime import StepRuntime
from streamdag.runtime.stream_reader import StreamReader
from streamdag.sdk.context import StepContext
from streamdag.sdk.package import call_processor
from streamdag.sdk.workspace import DEFAULT_BATCH_BYTES, TemporaryWorkspace
from streamdag.spec.resolution import resolve_processor
from streamdag.spec.signatures.reader import read_signature
from streamdag.storage.staging import remove_staging_directories

__all__ = ["ProcessorResult", "ResultTable", "run_processor"]

_BUDGET = MemoryBudget(DEFAULT_BATCH_BYTES, engine_bytes=500_000_000)


@frozen_record
class ResultTable:
    descriptor: Descriptor
    batches: Sequence[Batch]  # as the next step would receive them

    @property
    def schema(self) -> Descriptor:
        schema: Descriptor = self.descriptor["schema"]
        return schema

    def rows(self) -> list[dict[str, Any]]:
        """Return the rows, with values of their declared types."""
        return [row.inner for row in iterate_rows(bind_batches(self.batches, self.descriptor), typed=True)]

    def to_polars(self) -> pl.DataFrame:
        return collect_batches(self.batches, self.descriptor)


@frozen_record
class ProcessorResult(Mapping[str, ResultTable]):
    """The output of a step. As a mapping, it has the resources with rows, by name."""

    descriptor: Descriptor
    tables: Sequence[ResultTable]
    stats: Mapping[str, Any]
    notices: Sequence[str]

    def __getitem__(self, name: str) -> ResultTable:
        return {table.descriptor["name"]: table for table in reversed(self.tables)}[name]

    def __iter__(self) -> Iterator[str]:
        return (table.descriptor["name"] for table in self.tables)

    def __len__(self) -> int:
        return len(self.tables)


def run_processor(
    processor: str | Path | Callable[..., object], tables: Mapping[str, Any] | None = None, /, **parameters: Any
) -> ProcessorResult:
    """Run `processor` on `tables`, through the same runtime as a step of a pipeline.

    `processor` is a name as in a step's `run`, the path of a file, or a function. A function without parameters uses
    dpp's API. `tables` maps names to lists of dicts or to frames, or is the result of an earlier call.
    """
    if tables is None:  # it is positional, so that a processor can have a parameter of this name
        tables = parameters.pop("tables", {})
    program = _resolve_program(processor)
    traits = StepTraits()
    if not callable(processor):
        parameters = _validate_parameters(program.script, parameters)
        if signature := read_signature(program.script):
            traits = signature.get_traits(parameters, is_standard=bool(program.module))
    reports: list[Report] = []
    output = FrameQueue()
    with TemporaryWorkspace() as workspace:
        task = StepTask(
            RunScope(workspace.path),
            _BUDGET,
            program,
            name=program.script.stem,
            position=0,
            parameters=parameters,
            traits=traits,
            is_user_code=program.module is None,
        )
        runtime = StepRuntime(task, _create_input(tables), output, reports.append)
        try:
            with _enter_step(runtime.context, program):
                _call_program(runtime, processor)
                result = runtime.build_result()
                publish_files(result.moves, result.loads)
                runtime.run_finalizers()
        finally:
            remove_staging_directories(workspace.path)
        reader = StreamReader(output, workspace.path)
        resources = get_streamed_resources(reader.header.package)
        results = [ResultTable(table, list(reader.read_resource(index))) for index, table in enumerate(resources)]
    notices = [report.text for report in reports if isinstance(report, Notice)]
    return ProcessorResult(reader.header.package, results, result.stats, notices)


def _resolve_program(processor: str | Path | Callable[..., object]) -> ProcessorProgram:
    if callable(processor):
        return ProcessorProgram(Path(getattr(processor, "__name__", "processor")))
    if isinstance(processor, Path) or processor.endswith(".py"):
        return ProcessorProgram(Path(processor).absolute())
    resolved = resolve_processor(processor, Path.cwd(), Path.cwd())
    return ProcessorProgram(resolved.script, resolved.module)


def _validate_parameters(script: Path, parameters: Mapping[str, Any]) -> dict[str, Any]:
    validated, unknown_names = validate_parameters(
        script,
        {
            key[:-1] if key.endswith("_") and keyword.iskeyword(key[:-1]) else key: value
            for key, value in parameters.items()
        },
    )
    if unknown_names:
        raise SpecError(f"{script.stem} has no parameter {format_list(unknown_names)}.", code="unknown-key")
    return validated


def _call_program(runtime: StepRuntime, processor: object) -> None:
    if not callable(processor):
        run_program(runtime)
    elif inspect.signature(processor).parameters:
        call_processor(runtime.context, processor)
    else:
        processor()


@contextmanager
def _enter_step(context: StepContext, program: ProcessorProgram) -> Iterator[None]:
    """Give the step the process-wide state that it has in its own process, and restore the caller's afterwards."""
    if context.task.is_user_code:
        dpp.install()
    previous_state = (StepContext.current, sys.modules["__main__"], sys.argv, sys.path)
    StepContext.current = context
    previous_modules = set(sys.modules)
    is_user_file = program.module is None and program.script.is_absolute()
    if is_user_file:
        sys.path = [str(program.script.parent), *sys.path]
    try:
        yield
    finally:
        StepContext.current, sys.modules["__main__"], sys.argv, sys.path = previous_state
        if is_user_file:
            _unload_sibling_modules(sys.modules.keys() - previous_modules, program.script.parent)


def _unload_sibling_modules(names: set[str], directory: Path) -> None:
    """Remove the modules that were found in `directory`, as another processor may have its own of the same names."""
    for name in names:
        root = directory / name.partition(".")[0]
        path = Path(getattr(sys.modules[name], "__file__", None) or "")
        if root.name in names and (path == root.with_suffix(".py") or path.is_relative_to(root)):
            del sys.modules[name]


def _create_input(tables: Mapping[str, Any]) -> FrameQueue:
    if isinstance(tables, ProcessorResult):
        descriptor, inputs = tables.descriptor, tables.tables
    else:
        inputs = [_create_table(name, content) for name, content in tables.items()]
        descriptor = {**StreamHeader().package, "resources": [table.descriptor for table in inputs]}
    queue = FrameQueue()
    queue.send(StreamHeader(descriptor))
    for table in inputs:
        for batch in table.batches:
            queue.send(batch)
        queue.send(ResourceEnd(sum(map(len, table.batches))))
    queue.send(StreamTrailer())
    return queue


def _create_table(name: str, content: Any) -> ResultTable:
    if isinstance(content, ResultTable):
        return ResultTable({**deepcopy(content.descriptor), "name": name}, content.batches)
    if isinstance(content, Sequence):
        batches = list(BatchBuilder(content, DEFAULT_BATCH_BYTES))
        schema = _infer_schema(batches)
    else:
        frame = to_lazy_frame(content)
        batches, schema = list(iterate_frame_batches(frame)), describe_frame_schema(frame)
    return ResultTable({"name": name, "path": f"{name}.csv", "schema": schema, STREAMING: True}, batches)


def _infer_schema(batches: Sequence[Batch]) -> Descriptor:
    inferrers: dict[str, ValueTypeInferrer] = {}
    for batch in batches:
        for name, column in batch.columns.items():
            inferrers.setdefault(name, ValueTypeInferrer([""])).update(column.fill_absent())
    return {"fields": [inferrer.build_field(name) for name, inferrer in inferrers.items()]}
