"""Which rows of a watermarked load leave a step. A row that none of them drops has reached the dump."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import polars as pl

from streamdag.columnar.batch import Batch
from streamdag.columnar.field import Field, parse_schema_fields
from streamdag.model.descriptor import Descriptor, resolve_name_case
from streamdag.model.step_task import StepTask
from streamdag.model.traits import Execution
from streamdag.sdk.watermarks.frame_files import FrameFile
from streamdag.sdk.watermarks.positions import find_highest_position

_INDEX_RANGE = 1 << 32  # a row's id has the position of its load in the pipeline, and then its index


def create_row_ids(load_position: int, indexes: pl.Series) -> pl.Series:
    return indexes.cast(pl.UInt64) + load_position * _INDEX_RANGE


def get_row_indexes(load_position: int, row_ids: pl.Series) -> pl.Series:
    return (row_ids.filter(row_ids // _INDEX_RANGE == load_position) % _INDEX_RANGE).cast(pl.UInt32)


@dataclass
class ResourceObservation:
    row_count: int = 0
    lacks_row_ids: bool = False  # a step has built new rows, as a query does
    highest: dict[str, Any] = field(default_factory=dict)  # the position of each observed field, by its name


class RowObserver:
    """Observes the output of one step. It is sent to the sink in the stream's trailer."""

    def __init__(self, task: StepTask, counters: Counter[str]) -> None:
        """`counters` are those of the step, which it updates while it runs."""
        self._counters = counters
        self._is_row_wise = task.traits.execution is Execution.ROW_WISE and not task.traits.source
        self.observed_loads = task.output.observed_loads
        self.is_user_code = task.is_user_code
        self.row_ids = FrameFile(task.run.directory)
        self.resources: dict[str, ResourceObservation] = {}

    @property
    def rejects_rows(self) -> bool:
        """Whether a row that the step drops is in no table. Otherwise a merge may need it with its group."""
        return self._is_row_wise or bool(self._counters["count_of_rejected_rows"])

    def observe_resource(self, resource: Descriptor) -> Callable[[Batch], None]:
        """Return the function to call with each batch of `resource`."""
        fields = parse_schema_fields(resource["schema"])
        names = {name for load in self.observed_loads.values() for name in load.field_names.values()}
        observed = {name: match for name in names if (match := fields.get(resolve_name_case(name, fields)))}
        return partial(
            self._observe_batch, self.resources.setdefault(resource["name"], ResourceObservation()), observed
        )

    def _observe_batch(self, observation: ResourceObservation, fields: Mapping[str, Field], batch: Batch) -> None:
        observation.row_count += len(batch)
        if not len(batch):
            return
        if batch.row_ids is not None:
            self.row_ids.append(batch.row_ids.drop_nulls().to_frame())
        observation.lacks_row_ids |= batch.row_ids is None or batch.row_ids.has_nulls()
        for name, column_field in fields.items():
            column = batch.columns.get(column_field.name)
            if column and (highest := find_highest_position(column, column_field)) is not None:
                observation.highest[name] = max(highest, observation.highest.get(name, highest))
