"""Joins many small frames to one large frame."""

from functools import cached_property
from typing import Literal

import polars as pl

_MAX_UNINDEXED_SIZE_RATIO = 2


class JoinIndex:
    """A sorted index of the hashes of the columns `on` of `frame`.

    polars would hash the whole frame for each join, so each join receives only the rows with matching hashes.
    """

    def __init__(self, frame: pl.DataFrame, on: list[str]) -> None:
        self._frame = frame.unique(on)
        self._on = on

    def join(self, rows: pl.DataFrame, how: Literal["semi", "anti", "left"]) -> pl.DataFrame:
        """Join `rows` to the indexed frame, preserving their order. Nulls match each other."""
        is_large = self._frame.height > _MAX_UNINDEXED_SIZE_RATIO * rows.height
        candidates = self._find_candidates(rows) if is_large else self._frame
        return rows.join(candidates, on=self._on, how=how, nulls_equal=True, maintain_order="left")

    def _find_candidates(self, rows: pl.DataFrame) -> pl.DataFrame:
        row_indexes, hashes = self._hash_index
        probes = rows.select(self._on).cast(self._frame.select(self._on).schema).hash_rows().unique().sort()
        ranges = pl.int_ranges(hashes.search_sorted(probes, "left"), hashes.search_sorted(probes, "right"), eager=True)
        return self._frame[row_indexes.gather(ranges.explode(empty_as_null=False))]

    @cached_property
    def _hash_index(self) -> tuple[pl.Series, pl.Series]:
        """The row indexes in the order of their hashes, and the sorted hashes."""
        hashes = self._frame.select(self._on).hash_rows()
        row_indexes = hashes.arg_sort()
        return row_indexes, hashes.gather(row_indexes)
