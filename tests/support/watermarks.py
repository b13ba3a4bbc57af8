"""Runs of a watermarked load, in process and without a pipeline."""

from collections import Counter
from itertools import count
from types import SimpleNamespace

from streamdag.columnar.batch import Batch
from streamdag.columnar.column import Column
from streamdag.model.step_task import MemoryBudget, ObservedLoad, RunScope, SourceOptions, StepTask
from streamdag.model.watermarks import SEGMENT_DIRECTORY
from streamdag.sdk.context import StepContext
from streamdag.sdk.watermarks.row_filter import WatermarkFilter, WatermarkOptions
from streamdag.sdk.watermarks.row_observer import RowObserver
from streamdag.sdk.watermarks.source_layouts import create_layout
from streamdag.sdk.watermarks.staged_watermark import complete_watermark
from support.records import round_trip

BATCH_ROWS = 20


class WatermarkedLoad:
    """The watermark is on the column `at`, unless `columns` is given."""

    def __init__(self, directory, columns=("at",), field_type="integer", typed_names=(), merge_keys=None, **options):
        self.watermark = None
        self.options = WatermarkOptions(columns, **options)
        self.typed_names = typed_names
        self.segment_reads = []  # the keys that the last run read
        self._directory = directory
        self._field_type = field_type
        self._merge_keys = merge_keys
        self._run_numbers = count()

    def create_filter(self):
        self._run_directory = self._directory / f"run{next(self._run_numbers)}"
        self._run_directory.mkdir(parents=True)
        source = SourceOptions(self.watermark, merge_keys=self._merge_keys)
        scope = RunScope(self._run_directory, read_segment=self._read_segment)
        task = StepTask(scope, MemoryBudget(1 << 20, 1 << 28), position=0, source=source)
        self.context = StepContext(task, SimpleNamespace(), lambda text: None)
        return WatermarkFilter(self.context, self.options)

    def run(self, files, keeps_row=None):
        """Return the new rows of `files`, which maps names to lists of rows. `keeps_row` is a later filter."""
        self.segment_reads.clear()
        files = {name: rows for name, rows in files.items() if rows}
        names = list(dict.fromkeys([*(name for rows in files.values() for name in rows[0]), *self.options.columns]))
        batches = [
            _build_batch(rows[offset : offset + BATCH_ROWS], names, source)
            for source, rows in files.items()
            for offset in range(0, len(rows), BATCH_ROWS)
        ]
        layouts = [create_layout(source, rows[0]) for source, rows in files.items()]
        types = dict.fromkeys(self.options.columns, self._field_type)
        schema = {"fields": [{"name": name, "type": types.get(name, "any")} for name in names]}
        sent = list(self.create_filter().filter_new_rows("t", batches, layouts, schema, {}, self.typed_names))
        task = self.context.task
        observer = RowObserver(
            task.replace_output(observed_loads={0: ObservedLoad({})}), Counter(count_of_rejected_rows=1)
        )
        observe_batch = observer.observe_resource({"name": "t", "schema": schema})
        new_rows = []
        for batch in sent:
            for index in range(len(batch)):
                new_rows.append({name: batch.columns[name].get_cell(index) for name in files[batch.source][0]})
                if keeps_row and keeps_row(new_rows[-1]):
                    observe_batch(batch.slice(index, 1))
        observers = [observer] if keeps_row else []
        self.watermark = round_trip(complete_watermark(self.context.outputs.watermark, observers, task.run))
        return new_rows

    def _read_segment(self, key):
        self.segment_reads.append(key)
        return next(self._directory.glob(f"*/{SEGMENT_DIRECTORY}/{key}")).read_bytes()


def _build_batch(rows, names, source):
    return Batch({name: Column.from_python([row.get(name) for row in rows]) for name in names}, len(rows), source)
