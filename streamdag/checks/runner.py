"""The entry point of a check's process. Its result is a `CheckOutcome`; any other exception fails the step."""

import os
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import polars as pl

from streamdag.checks.tables import Tables
from streamdag.checks.versions.reader import open_version_pair
from streamdag.checks.versions.table import VersionTable
from streamdag.columnar.batch import Batch, bind_batches, limit_batches
from streamdag.columnar.casting import to_text_column
from streamdag.columnar.frames import describe_frame_schema, iterate_frame_batches, to_lazy_frame
from streamdag.errors import CheckFailed, SpecError, format_suggestion, format_value
from streamdag.model.descriptor import Descriptor
from streamdag.model.step_results import CheckOutcome, CheckTableSummary
from streamdag.model.version_locations import CheckRequest
from streamdag.sdk.context import StepContext
from streamdag.sdk.dumps.package_dump import write_csv_table
from streamdag.sdk.tracebacks import describe_exception

MAX_RETAINED_ROWS = 100_000
_MAX_PREVIEW_ROWS = 5
_MAX_PREVIEW_FIELDS = 12


class ResultRows(NamedTuple):
    """A check's result table as batches, for a check that has no frame."""

    schema: Descriptor
    batches: Iterator[Batch]


def run_check(context: StepContext, request: CheckRequest, namespace: dict[str, Any]) -> None:
    """Call the function `check` in `namespace`, which holds the globals of the check's module."""
    if not callable(check := namespace.get("check")):
        raise SpecError("The file must define a function check(new, old).", code="invalid-check")
    failure = None
    result: Any = None
    try:
        result = check(*_open_versions(context, request), **context.task.parameters)
    except CheckFailed as error:
        failure = str(error)
        result = error.table
    except AssertionError as error:
        failure = describe_exception(error, str(context.task.script), is_standard=False)
    if type(result).__name__ == "bool":  # also matches numpy's boolean
        failure = None if result else "The check returned False."
        result = None
    rows = None if result is None else _to_result_rows(result)
    if rows and failure is None and {field["type"] for field in rows.schema["fields"]} == {"boolean"}:
        # The author intended a pass or a failure, but a returned table always passes.
        message = "The check returned a table of booleans. Reduce it to True or False, as with .item()."
        raise SpecError(message, code="invalid-check-result")
    context.outputs.result = CheckOutcome(failure, _save_result(rows, context, request) if rows else None)
    context.stream.send({"resources": []}, [], dict)


def _open_versions(context: StepContext, request: CheckRequest) -> tuple[Tables, Tables]:
    with context.pause_input_tracking():
        new, old = open_version_pair(request.new, request.old, context.engine)
    if not (new or old):
        raise SpecError("There is no table to check, because the pipeline dumps none.", code="nothing-to-check")
    if unknown := [name for name in request.tables if name not in new and name not in old]:
        message = f"There is no table {unknown[0]!r} to check. {format_suggestion(unknown[0], new)}"
        raise SpecError(message, code="unknown-resource")
    return (
        Tables(_select_tables(new, request.tables), "new", context.engine, context.pause_input_tracking),
        Tables(_select_tables(old, request.tables), "old", context.engine, context.pause_input_tracking),
    )


def _select_tables(tables: dict[str, VersionTable], names: Sequence[str]) -> dict[str, VersionTable]:
    """Empty `names` selects all. A resource's name also selects its other dumps, such as `NAME#2`."""
    return {
        name: table for name, table in tables.items() if not names or name in names or name.rpartition("#")[0] in names
    }


def _to_result_rows(result: Any) -> ResultRows:
    if isinstance(result, ResultRows):
        return result
    if not isinstance(result, pl.LazyFrame | dict) and not hasattr(result, "__arrow_c_stream__"):
        message = f"A check must return a table, True, False or None; got {format_value(result)}."
        raise SpecError(message, code="invalid-check-result")
    if type(result).__name__ == "Series":  # of polars or pandas
        message = "The check returned a series. Reduce it to True or False, as with .all()."
        raise SpecError(message, code="invalid-check-result")
    frame = to_lazy_frame(result)
    return ResultRows(describe_frame_schema(frame), iterate_frame_batches(frame))


def _save_result(rows: ResultRows, context: StepContext, request: CheckRequest) -> CheckTableSummary | None:
    if not rows.schema["fields"]:
        return None
    resource = {"name": "result", "schema": rows.schema}
    preview_lines: list[str] = []

    def collect_preview(batch: Batch) -> Batch:
        preview_lines.extend(_format_rows(batch.slice(0, _MAX_PREVIEW_ROWS - len(preview_lines))))
        return batch

    batches = map(collect_preview, bind_batches(limit_batches(rows.batches, MAX_RETAINED_ROWS), resource))
    move = write_csv_table(resource, batches, context.stage_file(request.result_path), context.run_directory)
    os.replace(move.staged, move.target)
    row_count = resource["count_of_rows"]
    assert isinstance(row_count, int)
    return CheckTableSummary(row_count, is_truncated=row_count == MAX_RETAINED_ROWS, preview_lines=tuple(preview_lines))


def _format_rows(batch: Batch) -> Iterator[str]:
    columns = {name: to_text_column(batch.get_column(name)).data for name in batch.names[:_MAX_PREVIEW_FIELDS]}
    for index in range(len(batch)):
        yield ", ".join(f"{name} = {format_value(cells[index], 40)}" for name, cells in columns.items())
