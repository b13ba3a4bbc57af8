"""Multiset operations on 64-bit hashes, in bounded memory: sorted runs are spilled, and read one key range at a time.

Each frame has a `key` and an `index`. The frames of `rows` also have a `source`, and list each source's rows together.
"""

import tempfile
from collections.abc import Iterable, Iterator
from itertools import pairwise
from pathlib import Path

import polars as pl
import pyarrow as pa

from streamdag.columnar.column import arrow_to_frame, from_arrow
from streamdag.errors import DataError
from streamdag.sdk.watermarks.frame_files import combine_frames

RUN_ROWS = 1_000_000
MAX_IDENTICAL_ROWS = 3_000_000  # they share one key range
_OCCURRENCE_MULTIPLIER = 0x9E3779B97F4A7C15


def match_keys(rows: Iterable[pl.DataFrame], others: Iterable[pl.DataFrame], directory: Path) -> Iterator[pl.DataFrame]:
    """Yield the join of the nth row of a key in each source with the nth row of that key in `others`.

    The columns of `others` have the prefix `other_`. `rows` is not read if `others` is empty.
    """
    with tempfile.TemporaryDirectory(dir=directory) as spill_directory:
        other_runs = _SortedRuns(others, Path(spill_directory, "others"))
        runs = _SortedRuns(rows if other_runs.row_count else (), Path(spill_directory, "rows"))
        for key_range in _split_key_space(runs.row_count + other_runs.row_count) if runs.row_count else ():
            left = _number_occurrences(runs.read_range(*key_range), ["key", "source"])
            right = _number_occurrences(other_runs.read_range(*key_range), ["key"])
            right = right.select(pl.all().name.prefix("other_"))
            yield left.join(right, left_on="key", right_on="other_key", maintain_order="left")


def find_copies(rows: Iterable[pl.DataFrame], directory: Path) -> Iterator[pl.Series]:
    """Yield the indexes of the rows that are the nth of a key in their source, if an earlier source has an nth."""
    with tempfile.TemporaryDirectory(dir=directory) as spill_directory:
        runs = _SortedRuns(rows, Path(spill_directory, "rows"))
        for key_range in _split_key_space(runs.row_count):
            frame = _number_occurrences(runs.read_range(*key_range), ["key", "source"])
            yield frame["index"].filter(~frame["key"].is_first_distinct())


def _split_key_space(row_count: int) -> Iterator[tuple[int, int]]:
    """Yield the lowest and the highest key of each range. Keys are uniform, so each has about `RUN_ROWS` rows."""
    if range_count := -(-row_count // RUN_ROWS):
        for start, end in pairwise((index << 64) // range_count for index in range(range_count + 1)):
            yield start, end - 1


def _number_occurrences(frame: pl.DataFrame, group_names: list[str]) -> pl.DataFrame:
    """Mix into each key the number of earlier rows of its group. The rows of a group are consecutive."""
    row_number = pl.int_range(pl.len(), dtype=pl.UInt64)
    is_first = pl.any_horizontal(pl.col(name).ne_missing(pl.col(name).shift()) for name in group_names)
    occurrence = row_number - pl.when(is_first).then(row_number).forward_fill()
    return frame.with_columns(pl.col("key") ^ (occurrence * pl.lit(_OCCURRENCE_MULTIPLIER, pl.UInt64)))


class _SortedRuns:
    def __init__(self, frames: Iterable[pl.DataFrame], path: Path) -> None:
        self._path = str(path)
        self._run_count = self.row_count = 0
        for run in combine_frames(frames, RUN_ROWS):
            self._write_run(run)

    def read_range(self, lowest: int, highest: int) -> pl.DataFrame:
        """Return the rows whose keys are in the closed range, by key and then in their original order."""
        parts = []
        row_count = 0
        for run_index in range(self._run_count):
            # Each run is unmapped again, so that its pages do not accumulate in the resident set.
            with pa.memory_map(f"{self._path}-{run_index}") as file:
                records = pa.ipc.open_file(file).get_batch(0)
                keys = from_arrow(records.column("key"))
                start = keys.search_sorted(pl.Series([lowest], dtype=pl.UInt64), "left")[0]
                length = keys.search_sorted(pl.Series([highest], dtype=pl.UInt64), "right")[0] - start
                if (row_count := row_count + length) > RUN_ROWS + MAX_IDENTICAL_ROWS:
                    message = f"A source with a `watermark` has more than {MAX_IDENTICAL_ROWS:,} identical rows."
                    raise DataError(f"{message} Add a column that distinguishes them.", code="limit-exceeded")
                copy = pa.ipc.read_record_batch(records.slice(start, length).serialize(), records.schema)
                parts.append(arrow_to_frame(copy))
        return pl.concat(parts).sort("key", maintain_order=True)

    def _write_run(self, frame: pl.DataFrame) -> None:
        run = frame.sort("key", maintain_order=True).rechunk().to_arrow()
        with pa.ipc.new_file(f"{self._path}-{self._run_count}", run.schema) as writer:
            writer.write_table(run)
        self._run_count += 1
        self.row_count += frame.height
