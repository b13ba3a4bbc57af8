"""Concatenates columns and batches in any encoding."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import polars as pl

from streamdag.columnar.batch import Batch
from streamdag.columnar.column import ABSENT, PICKLED, Column


def concatenate_columns(columns: Sequence[Column]) -> Column:
    populated = [
        column for column in columns if column.encoding == PICKLED or column.data.null_count() < len(column)
    ] or columns[:1]
    if len({(column.encoding, column.data.dtype) for column in populated}) > 1:
        return Column.from_python([value for column in columns for value in column.to_python(absent=ABSENT)])
    template = populated[0]
    parts = [
        column
        if (column.encoding, column.data.dtype) == (template.encoding, template.data.dtype)
        else template.create_nulls(len(column))
        for column in columns
    ]
    return Column(pl.concat([part.data for part in parts], rechunk=True), template.encoding)


def concatenate_batches(batches: Sequence[Batch]) -> Batch:
    first = batches[0]
    if len(batches) == 1:
        return first
    columns = {
        name: concatenate_columns([batch.columns.get(name) or Column.repeat(ABSENT, len(batch)) for batch in batches])
        for name in dict.fromkeys(name for batch in batches for name in batch.columns)
    }
    lines = [batch.lines for batch in batches if batch.lines is not None and batch.source == first.source]
    row_ids = [batch.row_ids for batch in batches if batch.row_ids is not None]
    all_lines, all_ids = (pl.concat(parts) if len(parts) == len(batches) else None for parts in (lines, row_ids))
    return replace(first, columns=columns, length=sum(map(len, batches)), lines=all_lines, row_ids=all_ids)


def interleave_columns(columns: Sequence[Column]) -> Column:
    """Return the first cell of each of `columns`, then the second cell of each, and so on."""
    row_count = len(columns[0])
    indexes = pl.int_range(len(columns) * row_count, eager=True)
    return concatenate_columns(columns).take(indexes % len(columns) * row_count + indexes // len(columns))


def replace_masked_cells(column: Column, replacements: Column, mask: pl.Series) -> Column:
    """Return `column` with the next cell of `replacements` at each index where `mask` is true."""
    if len(replacements) == len(column):
        return replacements
    replacement_indexes = mask.cum_sum().cast(pl.Int64) + len(column) - 1
    indexes = replacement_indexes.zip_with(mask, pl.int_range(len(column), eager=True))
    return concatenate_columns([column, replacements]).take(indexes)


class FrameSlicer:
    """Reads a stream of frames in slices of any length."""

    def __init__(self, frames: Iterable[pl.DataFrame]) -> None:
        self._frames = iter(frames)
        self._buffer = next(self._frames, pl.DataFrame())

    def read_rows(self, length: int, max_bytes: float = math.inf) -> pl.DataFrame:
        """Return the next `length` rows; or fewer, but at least one, if they would exceed `max_bytes`."""
        while self._buffer.height < length and (self._buffer.is_empty() or self._buffer.estimated_size() < max_bytes):
            self._buffer = pl.concat([self._buffer, next(self._frames)])
        rows = self._buffer.head(length)
        self._buffer = self._buffer.slice(length)
        return rows

    def read_remaining(self) -> Iterator[pl.DataFrame]:
        if self._buffer.height:
            yield self._buffer
        yield from self._frames
