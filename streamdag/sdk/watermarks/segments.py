"""The segments in which state stores the digests of a source's rows. Each is an immutable Parquet file.

A row has its `digest`, the digest of its `source`, a column for each position, and perhaps one for each cell's digest.
"""

import io
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import accumulate
from typing import Any

import polars as pl
import xxhash

from streamdag.model.step_task import RunScope
from streamdag.model.watermarks import SEGMENT_DIRECTORY, DigestSegment
from streamdag.sdk.watermarks.frame_files import concatenate_frames
from streamdag.sdk.watermarks.positions import combine_masks

SEGMENT_ROWS = 250_000
MAX_PARTIAL_SEGMENTS = 16  # of one layout; more are compacted
POSITION_PREFIX = "position:"
CELL_PREFIX = "cell:"
_MAX_RECENT_ROWS = 100_000
_MAX_RECENT_CELLS = 500_000

# The column names, whether the rows were rejected, whether they have positions, and whether they have cell digests.
type _Layout = tuple[tuple[str, ...], bool, bool, bool]


class PositionRange:
    """The lowest and the highest position in each column of some rows."""

    def __init__(self) -> None:
        self.lowest: dict[str, Any] = {}
        self.highest: dict[str, Any] = {}
        self.has_null_rows = False  # rows with no position in any column

    def extend(self, frame: pl.DataFrame) -> None:
        for name, values in get_positions(frame).items():
            lowest: Any = values.min()
            highest: Any = values.max()
            if lowest is not None:
                self.lowest[name] = min(lowest, self.lowest.get(name, lowest))
                self.highest[name] = max(highest, self.highest.get(name, highest))
        self.has_null_rows |= not select_positioned_rows(frame).all()

    def overlaps(self, other: PositionRange | DigestSegment) -> bool:
        if self.has_null_rows and other.has_null_rows:
            return True
        names = self.highest.keys() & other.highest.keys()
        return any(
            self.lowest[name] <= other.highest[name] and other.lowest[name] <= self.highest[name] for name in names
        )


def get_positions(frame: pl.DataFrame) -> dict[str, pl.Series]:
    names = (name for name in frame.columns if name.startswith(POSITION_PREFIX))
    return {name.removeprefix(POSITION_PREFIX): frame[name] for name in names}


def select_positioned_rows(frame: pl.DataFrame) -> pl.Series:
    return combine_masks(frame.height, (values.is_not_null() for values in get_positions(frame).values()))


def get_recent_row_limit(column_count: int) -> int:
    """Return the number of rows whose cells are digested too."""
    return max(1, min(_MAX_RECENT_ROWS, _MAX_RECENT_CELLS // max(column_count, 1)))


def sort_by_position(frame: pl.DataFrame) -> pl.DataFrame:
    """Sort `frame` by its first position. Nulls are last, as a row with no position never falls below a bound."""
    names = [POSITION_PREFIX + name for name in get_positions(frame)]
    return frame.sort(names[0], nulls_last=True, maintain_order=True) if names else frame


def read_segment(scope: RunScope, segment: DigestSegment) -> pl.DataFrame:
    path = scope.directory / SEGMENT_DIRECTORY / segment.key
    assert scope.read_segment
    return pl.read_parquet(path.read_bytes() if path.exists() else scope.read_segment(segment.key))


def list_offsets(segments: Sequence[DigestSegment]) -> list[int]:
    """Return the index of each segment's first row among the rows of all `segments`, and then their total."""
    return list(accumulate((segment.row_count for segment in segments), initial=0))


class SegmentWriter:
    """Writes new segments to the run's directory, from which the publisher copies them to state."""

    def __init__(self, scope: RunScope) -> None:
        self._scope = scope
        self._segments: list[DigestSegment] = []
        self._buffers: dict[_Layout, pl.DataFrame] = {}

    def add_rows(self, frame: pl.DataFrame, columns: tuple[str, ...], *, is_rejected: bool) -> None:
        has_cells = any(name.startswith(CELL_PREFIX) for name in frame.columns)
        is_positioned = select_positioned_rows(frame)
        for has_positions in (True, False):
            if (rows := frame.filter(is_positioned == has_positions)).height:
                layout = columns, is_rejected, has_positions, has_cells
                rows = concatenate_frames([self._buffers.pop(layout), rows]) if layout in self._buffers else rows
                while rows.height >= SEGMENT_ROWS:
                    self._write_segment(rows.head(SEGMENT_ROWS), layout)
                    rows = rows.slice(SEGMENT_ROWS)
                self._buffers[layout] = rows

    def finish(self, retained: Iterable[DigestSegment]) -> tuple[DigestSegment, ...]:
        """Return `retained` and the new segments. Where one layout has too many partial segments, they are merged."""
        self._segments[:0] = retained
        self._flush_buffers()
        for has_cells in (True, False):  # the first adds segments without cells
            for segments in list(self._list_fragmented_groups(has_cells)):
                self._segments = [segment for segment in self._segments if segment not in segments]
                self._merge_segments(segments)
                self._flush_buffers()
        return tuple(self._segments)

    def _list_fragmented_groups(self, has_cells: bool) -> Iterator[list[DigestSegment]]:
        groups: Mapping[object, list[DigestSegment]] = defaultdict(list)
        for segment in self._segments:
            if segment.has_cells == has_cells and segment.row_count < SEGMENT_ROWS:
                groups[segment.columns, segment.is_rejected, segment.has_null_rows].append(segment)
        for segments in groups.values():
            max_cell_rows = 4 * get_recent_row_limit(len(segments[0].columns))
            if len(segments) > MAX_PARTIAL_SEGMENTS or (has_cells and list_offsets(segments)[-1] > max_cell_rows):
                yield segments

    def _merge_segments(self, segments: Sequence[DigestSegment]) -> None:
        first = segments[0]
        frames: Iterable[pl.DataFrame] = (read_segment(self._scope, segment) for segment in segments)
        if first.has_cells:
            rows = sort_by_position(concatenate_frames(frames))
            older_count = max(0, rows.height - get_recent_row_limit(len(first.columns)))
            frames = [rows.head(older_count).drop(pl.selectors.starts_with(CELL_PREFIX)), rows.slice(older_count)]
        for frame in frames:
            self.add_rows(frame, first.columns, is_rejected=first.is_rejected)

    def _flush_buffers(self) -> None:
        for layout, rows in self._buffers.items():
            if rows.height:
                self._write_segment(rows, layout)
        self._buffers = {}

    def _write_segment(self, rows: pl.DataFrame, layout: _Layout) -> None:
        columns, is_rejected, _, has_cells = layout
        content = io.BytesIO()
        sort_by_position(rows).write_parquet(content, compression="zstd", compression_level=1, statistics=False)
        # With the run's id in the key, no run removes a segment that another has written and not yet published.
        key = f"{self._scope.directory.name}-{xxhash.xxh3_128_hexdigest(content.getbuffer())}"
        directory = self._scope.directory / SEGMENT_DIRECTORY
        directory.mkdir(exist_ok=True)
        (directory / key).write_bytes(content.getbuffer())
        positions = PositionRange()
        positions.extend(rows)
        self._segments.append(
            DigestSegment(
                key=key,
                row_count=rows.height,
                columns=columns,
                lowest=positions.lowest,
                highest=positions.highest,
                is_rejected=is_rejected,
                has_cells=has_cells,
            )
        )
