"""The digests that a run adds to a watermark, staged until it is known which rows have reached the dump."""

from collections.abc import Mapping
from enum import IntEnum
from pathlib import Path
from typing import Any

import polars as pl

from streamdag.columnar.column import Column
from streamdag.sdk.watermarks.frame_files import FrameFile, concatenate_frames
from streamdag.sdk.watermarks.row_digests import digest_cells, serialize_cells
from streamdag.sdk.watermarks.segments import CELL_PREFIX, POSITION_PREFIX, get_recent_row_limit, sort_by_position

_MAX_RECENT_BYTES = 32 << 20


class RowOutcome(IntEnum):
    SENT = 0  # a later step may still reject it
    MIGRATED = 1  # it was loaded with another digest
    SKIPPED = 2


class RowRecorder:
    def __init__(self, order_column: str, directory: Path) -> None:
        """The rows that are highest in the watermark column `order_column` get a digest of each cell."""
        self.row_files: dict[tuple[str, ...], FrameFile] = {}  # by the rows' columns
        self._position_name = POSITION_PREFIX + order_column
        self._directory = directory
        self._recent_rows = pl.DataFrame()  # with each cell's text, as few of them are digested in the end
        self._min_recent_position: Any = None

    def add_rows(self, keys: pl.DataFrame, cells: Mapping[str, Column], columns: tuple[str, ...]) -> None:
        """Record the rows of `keys`, which have an `outcome`."""
        if columns not in self.row_files:
            self.row_files[columns] = FrameFile(self._directory)
        self.row_files[columns].append(keys.drop("is_late", "is_untracked"))
        texts = {CELL_PREFIX + name.casefold(): serialize_cells(column) for name, column in cells.items()}
        rows = keys.select("index", pl.selectors.by_name(self._position_name, require_all=False), **texts)
        if self._min_recent_position is not None and self._position_name in rows.columns:
            rows = rows.filter((pl.col(self._position_name) >= self._min_recent_position).fill_null(True))
        self._recent_rows = rows = concatenate_frames([self._recent_rows, rows])
        if rows.height > 2 * get_recent_row_limit(len(texts)) or rows.estimated_size() > 2 * _MAX_RECENT_BYTES:
            self._trim_recent_rows()

    def write_cell_digests(self) -> FrameFile:
        """Return a file with at most one frame: the `index` and the cell digests of the recent rows."""
        file = FrameFile(self._directory)
        if self._recent_rows.height:
            self._trim_recent_rows()
            cells = self._recent_rows.select(pl.selectors.starts_with(CELL_PREFIX))
            file.append(self._recent_rows.select("index", *(digest_cells(text).alias(text.name) for text in cells)))
        return file

    def _trim_recent_rows(self) -> None:
        rows = self._recent_rows
        byte_limit = int(rows.height * _MAX_RECENT_BYTES // max(rows.estimated_size(), 1))
        limit = max(1, min(get_recent_row_limit(rows.width - 2), byte_limit))
        if rows.height > limit:
            self._recent_rows = rows = sort_by_position(rows).tail(limit).rechunk()
            if self._position_name in rows.columns:
                self._min_recent_position = rows[self._position_name][0]
