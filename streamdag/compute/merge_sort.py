"""The merge phase of an external sort."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import polars as pl


class SortedRunMerger:
    """Merges runs that are spilled to `directory`. A run is a sequence of frames that is sorted as a whole.

    Rows with equal keys come out in any order.
    """

    def __init__(self, directory: Path, descending_by_key: dict[str, bool]) -> None:
        self._directory = directory
        self._keys = list(descending_by_key)
        self._descending = list(descending_by_key.values())
        self._first_keys: list[pl.DataFrame] = []  # the keys of each frame's first row
        self._run_count = 0
        self._max_frame_rows = 1

    def add_run(self, run: Iterable[pl.DataFrame]) -> None:
        self._run_count += 1
        for frame in filter(len, run):
            spill_frame(frame, self._directory / str(len(self._first_keys)))
            first_row = frame.select(self._keys).head(1)
            # Copied, as a slice would keep the whole frame in memory.
            self._first_keys.append(pl.DataFrame(first_row.rows(), first_row.schema, orient="row"))
            self._max_frame_rows = max(self._max_frame_rows, frame.height)

    def merge_runs(self) -> Iterator[pl.DataFrame]:
        """Yield all rows in order.

        Frames are read in the order of their first rows, so no row on disk precedes the first row of the last one read.
        """
        frame_indexes = self._get_sort_order(pl.concat(self._first_keys)).to_list() if self._first_keys else []
        open_frames: list[pl.DataFrame] = []
        for start in range(0, len(frame_indexes), self._run_count):
            end = start + self._run_count
            open_frames += (read_and_delete_frame(self._directory / str(index)) for index in frame_indexes[start:end])
            rows = pl.concat(frame.with_columns(part=pl.lit(part)) for part, frame in enumerate(open_frames))
            order = self._get_sort_order(rows)
            if end < len(frame_indexes):
                order = order[: order.index_of(rows.height - open_frames[-1].height)]
            merged_rows = rows[order]
            yield from merged_rows.drop("part").iter_slices(self._max_frame_rows)
            merged_counts = dict(merged_rows["part"].value_counts().rows())
            remainders = (frame.slice(merged_counts.get(part, 0)) for part, frame in enumerate(open_frames))
            open_frames = [frame for frame in remainders if frame.height]

    def _get_sort_order(self, frame: pl.DataFrame) -> pl.Series:
        """Return the row indexes of a stable sort, so that the rows merged from a frame are always a prefix of it."""
        order = pl.arg_sort_by(self._keys, descending=self._descending, nulls_last=True, maintain_order=True)
        return frame.select(order).to_series()


def spill_frame(frame: pl.DataFrame, path: Path) -> Path:
    frame.write_ipc_stream(path, compression="lz4")
    return path


def read_and_delete_frame(path: Path) -> pl.DataFrame:
    frame = pl.read_ipc_stream(path)
    path.unlink()
    return frame
