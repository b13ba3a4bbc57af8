"""Deciding which existing rows each load of a window replaces."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace

from streamdag.connectors.destination import get_table_destination
from streamdag.errors import StreamdagError
from streamdag.model.datasets import DatasetId
from streamdag.model.table_loads import TableLoad
from streamdag.model.time_windows import Window
from streamdag.planner.catalog import PipelineCatalog
from streamdag.spec.pipeline import Pipeline
from streamdag.spec.table_targets import redact_load, resolve_table_target

_VERSION_WITHOUT_OWNERS = "0.1.0"


def assign_replaced_rows(
    catalog: PipelineCatalog, pipeline: Pipeline, loads: Iterable[TableLoad], interval: Window
) -> Iterator[TableLoad]:
    """Yield `loads`, set to replace the rows of the windows of `pipeline` that start in `interval`."""
    assert pipeline.windows
    # Rows that start between the previous tick and `interval` are of an earlier schedule, which state may lack.
    if (previous_tick := pipeline.windows.get_previous_tick(interval.since)) < pipeline.windows.begin:
        interval = Window(previous_tick + 1, interval.until)
    loaded_tables = set()
    for load in loads:
        table = identify_table(pipeline, load)
        # A second load into one table must not delete the rows of the first.
        replaced = Window(interval.until, interval.until) if table in loaded_tables else interval
        loaded_tables.add(table)
        foreign_starts = _list_foreign_starts(catalog, pipeline, table)
        yield replace(load, window=replaced.format_utc(), foreign_window_starts=foreign_starts)


def identify_table(pipeline: Pipeline, load: TableLoad) -> DatasetId:
    return get_table_destination(load.destination).get_dataset_id(resolve_table_target(pipeline, redact_load(load)))


def _list_foreign_starts(catalog: PipelineCatalog, pipeline: Pipeline, table: DatasetId) -> tuple[str, ...]:
    """Return the starts of the windows whose rows in `table` have no owner, and are another pipeline's.

    In the version that wrote them, a window deleted the rows of every pipeline, so they are those of the last to run.
    """
    others = [
        other
        for other in catalog.graph.pipelines.values()
        if other.windows and other.id != pipeline.id and _has_loaded_table(catalog, other, table)
    ]
    own_times = _get_unowned_windows(catalog, pipeline) if others else {}
    starts = {
        start
        for other in others
        for start, applied_at in _get_unowned_windows(catalog, other).items()
        if applied_at > own_times.get(start, 0)
    }
    return tuple(Window(start, start).format_utc()[0] for start in sorted(starts))


def _has_loaded_table(catalog: PipelineCatalog, pipeline: Pipeline, table: DatasetId) -> bool:
    success = catalog.successes.get(pipeline.id)
    for load in success.table_loads if success else ():
        with suppress(StreamdagError):  # its address may need a variable that this command lacks
            if identify_table(pipeline, load) == table:
                return True
    return False


def _get_unowned_windows(catalog: PipelineCatalog, pipeline: Pipeline) -> dict[int, float]:
    """Return when each window whose rows have no owner was applied, by its start."""
    records = catalog.project.state.get_window_repository(pipeline.id).get_all()
    return {
        start: record.last_success.applied_at
        for start, record in records.items()
        if record.last_success and record.last_success.streamdag_version == _VERSION_WITHOUT_OWNERS
    }
