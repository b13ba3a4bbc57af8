"""The rows that one run has read, spooled until each has a status. A row's `index` is its number among them all."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import polars as pl

from streamdag.columnar.batch import Batch
from streamdag.columnar.spool import Spool
from streamdag.errors import format_value
from streamdag.model.descriptor import resolve_name_case
from streamdag.sdk.watermarks.frame_files import FrameFile
from streamdag.sdk.watermarks.positions import combine_masks
from streamdag.sdk.watermarks.segments import PositionRange
from streamdag.sdk.watermarks.source_layouts import SourceLayout


class KeyedBatch(NamedTuple):
    batch: Batch
    # For each row: `index`, `source`, `digest`, its positions, `is_late`, and `is_untracked` (below the digest bounds).
    keys: pl.DataFrame
    layout: SourceLayout


class RowGroup:
    """The rows of the sources that have the same `columns`."""

    def __init__(self, columns: tuple[str, ...], directory: Path) -> None:
        self.columns = columns
        self.keys = FrameFile(directory)
        self.layouts: list[SourceLayout] = []  # of each batch
        self.positions = PositionRange()
        self._batches = Spool((), directory)

    def append(self, rows: KeyedBatch) -> None:
        list(self._batches.record_batches([rows.batch]))
        self.keys.append(rows.keys)
        self.layouts.append(rows.layout)
        self.positions.extend(rows.keys)

    def __iter__(self) -> Iterator[KeyedBatch]:
        return map(KeyedBatch, self._batches, self.keys, self.layouts, strict=True)


class ReadRows:
    def __init__(self, batches: Iterator[KeyedBatch], directory: Path) -> None:
        self.groups: dict[tuple[str, ...], RowGroup] = {}
        self._batch_columns = []
        self.row_count = 0
        for rows in batches:
            if (columns := rows.layout.columns) not in self.groups:
                self.groups[columns] = RowGroup(columns, directory)
            self.groups[columns].append(rows)
            self._batch_columns.append(columns)
            self.row_count += len(rows.batch)
        self.is_known = combine_masks(self.row_count)  # it is a row of an earlier run, or of an earlier source
        self.is_loaded = combine_masks(self.row_count)  # it is the first that matches a loaded row
        self.is_migrated = combine_masks(self.row_count)  # its digest replaces that of the loaded row
        self.is_correction = combine_masks(self.row_count)  # it is loaded even if it is late

    def __iter__(self) -> Iterator[KeyedBatch]:
        iterators = {columns: iter(group) for columns, group in self.groups.items()}
        return (next(iterators[columns]) for columns in self._batch_columns)

    def select_unknown(self, keys: pl.DataFrame) -> pl.Series:
        return ~slice_mask(self.is_known, keys)

    def select_late_arrivals(self, keys: pl.DataFrame) -> pl.Series:
        """Return the mask of the late rows that are known not to be loaded, except corrections."""
        is_late = keys["is_late"] & ~keys["is_untracked"]
        return is_late & self.select_unknown(keys) & ~slice_mask(self.is_correction, keys)

    def describe_row(self, index: int, column_names: Sequence[str]) -> str:
        """Return the source, the line and the cells `column_names` of the row at `index`."""
        batch, keys, layout = next(rows for rows in self if rows.keys["index"][-1] >= index)
        offset = index - keys["index"][0]
        cells = (batch.columns[resolve_name_case(name, batch.columns)].get_cell(offset) for name in column_names)
        values = ", ".join(f"{name} {format_value(cell)}" for name, cell in zip(column_names, cells, strict=True))
        line = batch.get_line_number(offset)
        return f"the row with {values} in {layout.name}" + (f", line {line}" if line else "")

    def list_unknown_keys(self, group: RowGroup) -> Iterator[pl.DataFrame]:
        return (keys.filter(self.select_unknown(keys)) for keys in group.keys)

    def rekey_unknown_rows(
        self, group: RowGroup, compute_key: Callable[[KeyedBatch], pl.Series]
    ) -> Iterator[pl.DataFrame]:
        """Yield the keys of the unknown rows of `group`, with a column `key` that is computed from their cells."""
        for batch, keys, layout in group:
            if (mask := self.select_unknown(keys)).any():
                rows = KeyedBatch(batch.filter(mask), keys.filter(mask), layout)
                yield rows.keys.with_columns(key=compute_key(rows))


def slice_mask(mask: pl.Series, keys: pl.DataFrame) -> pl.Series:
    """Return the part of `mask` for `keys`, which are the keys of a whole batch."""
    return mask.slice(keys["index"][0], keys.height)


def set_bits(mask: pl.Series, indexes: pl.Series) -> None:
    if len(indexes):
        mask.scatter(indexes.sort(), True)
