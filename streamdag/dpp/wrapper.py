"""dpp's processor API: `ingest`, `spew` and `process`."""

from collections.abc import Callable, Iterable, Iterator, MutableMapping
from contextlib import ExitStack
from itertools import count
from typing import Any

from streamdag.columnar.batch import Batch, number_batches
from streamdag.columnar.rows import Row, iterate_rows
from streamdag.dpp.flow_dumps import guard_flow_dumps
from streamdag.errors import SpecError, StreamdagError
from streamdag.model.descriptor import Descriptor, get_streamed_resources
from streamdag.model.frozen_mappings import thaw_mappings
from streamdag.sdk.context import StepContext
from streamdag.sdk.package import finish_table_loads
from streamdag.sdk.row_functions import record_item_location, validate_return_statement


def get_step_context() -> StepContext:
    if StepContext.current is None:
        raise StreamdagError(
            "This file is a step. Run it from a pipeline, with `streamdag run`.", code="no-step-context"
        )
    return StepContext.current


def get_dependency_datapackage_url(pipeline_id: str) -> str | None:
    """Return the path of the descriptor that `pipeline_id`, one of the `dependencies`, publishes."""
    return get_step_context().task.run.dependencies.get(pipeline_id)


class ResourceIterator:
    """The rows of one resource, without casting to their declared types. `spec` is the resource's descriptor."""

    def __init__(self, spec: Descriptor, batches: Iterator[Batch]) -> None:
        self.spec = spec
        self._resource_name = spec["name"]  # the step may rename it in `spec`
        self.field_names = [field["name"] for field in spec["schema"]["fields"]]
        self._batches = batches
        self._rows: Iterator[Row] | None = None

    def __iter__(self) -> Iterator[Row]:
        if self._rows is None:
            self._rows = iterate_rows(number_batches(self._batches, self._resource_name), typed=False)
        return self._rows

    def __next__(self) -> Row:
        return next(iter(self))

    next = __next__

    def get_unread_items(self) -> Iterable[Any]:
        """Return the remaining rows; or the batches, which avoids conversion, if iteration has not started."""
        return self._batches if self._rows is None else self._rows


def get_unread_items(rows: Iterable[Any]) -> Iterable[Any]:
    return rows.get_unread_items() if isinstance(rows, ResourceIterator) else rows


class ProcessorContext(ExitStack):
    """The result of `ingest`. It unpacks to three values, and as a context manager it calls `spew` on exit."""

    def __init__(self, parameters: dict[str, Any], datapackage: Descriptor, resource_iterator: Iterable[Any]) -> None:
        super().__init__()
        self.parameters = parameters
        self.datapackage = datapackage
        self.resource_iterator = resource_iterator
        self.stats: MutableMapping[str, Any] = {}

    # dpp 1.x returned a tuple, which processors index, slice and concatenate.
    def __iter__(self) -> Iterator[Any]:
        return iter((self.parameters, self.datapackage, self.resource_iterator))

    def __len__(self) -> int:
        return 3

    def __getitem__(self, index: int | slice) -> Any:
        return tuple(self)[index]

    def __add__(self, other: tuple[Any, ...]) -> tuple[Any, ...]:
        return (*self, *other)

    def __radd__(self, other: tuple[Any, ...]) -> tuple[Any, ...]:
        return (*other, *self)

    def __exit__(self, *exception_info: Any) -> None:
        try:
            if exception_info[0] is None and not get_step_context().stream.is_sent:
                spew(self.datapackage, self.resource_iterator, self.stats)
        finally:
            super().__exit__(*exception_info)


def ingest(debug: bool = False) -> ProcessorContext:
    guard_flow_dumps()
    package, contents = get_step_context().stream.receive()
    tracker = get_step_context().increments
    contents = list(map(tracker.watch_input, tracker.input_names, contents, tracker.inputs, strict=True))
    pending = list(map(ResourceIterator, get_streamed_resources(package), contents, strict=True))[::-1]
    # The generator keeps no reference to a yielded resource, so one that the step discards is skipped, not spooled.
    resources = (pending.pop() for _ in range(len(pending)))
    return ProcessorContext(get_step_context().task.parameters, package, resources)


def spew(
    dp: Descriptor,
    resources_iterator: Iterable[Iterable[Any]],
    stats: Any = None,
    finalizer: Callable[[], Any] | None = None,
) -> None:
    def finish_step() -> dict[str, Any]:
        finish_table_loads(get_step_context())
        final_stats = dict(stats or {})
        if finalizer:
            finalizer()
        return final_stats

    if get_step_context().stream.is_sent:
        raise SpecError("The step called spew() twice. Call it once.", code="invalid-processor")
    get_step_context().increments.watches_contents = True
    get_step_context().stream.send(thaw_mappings(dp), map(get_unread_items, resources_iterator), finish_step)


def process(
    modify_datapackage: Callable[..., Descriptor] | None = None,
    process_row: Callable[..., Any] | None = None,
    debug: bool = False,
) -> None:
    with ingest() as context:
        parameters = context.parameters
        stats = context.stats
        if modify_datapackage:
            context.datapackage = modify_datapackage(context.datapackage, parameters, stats)

        if process_row:
            context.resource_iterator = generic_process_resources(
                context.resource_iterator, parameters, stats, process_row
            )


def generic_process_resources(
    resource_iterator: Iterable[Any], parameters: dict[str, Any], stats: Any, process_row: Callable[..., Any]
) -> Iterator[Iterator[Any]]:
    def process_resource(resource_index: int, rows: Any) -> Iterator[Any]:
        return generic_process_resource(rows, rows.spec, resource_index, parameters, stats, process_row)

    return map(process_resource, count(), resource_iterator)


def generic_process_resource(
    rows: Iterable[Any],
    spec: Descriptor,
    resource_index: int,
    parameters: dict[str, Any],
    stats: Any,
    process_row: Callable[..., Any],
) -> Iterator[Any]:
    # dpp projects end pipelines with a `process_row` that only logs or posts each row, and has no return statement.
    may_return_none = StepContext.current is None or StepContext.current.task.output.is_last
    # This is `apply_function` inlined: an adapter for the additional arguments would add a call for each row.
    for row_index, row in enumerate(rows):
        try:
            result = process_row(row, row_index, spec, resource_index, parameters, stats)
        except Exception as error:
            record_item_location(error, row)
            raise
        if result is not None:
            yield result
        elif not may_return_none:
            validate_return_statement(process_row)
            may_return_none = True
