"""The rows that earlier runs have seen. A row's `index` is its number among the rows of all segments."""

from collections.abc import Callable, Iterable, Iterator, Sequence

import polars as pl

from streamdag.model.watermarks import DigestSegment
from streamdag.sdk.watermarks.positions import combine_masks
from streamdag.sdk.watermarks.row_digests import canonicalize_text
from streamdag.sdk.watermarks.segments import CELL_PREFIX, POSITION_PREFIX, list_offsets


class StoredRows:
    def __init__(self, segments: Sequence[DigestSegment], read: Callable[[DigestSegment], pl.DataFrame]) -> None:
        self.segments = segments
        self._read = read
        *self._offsets, row_count = list_offsets(segments)
        self.is_matched = combine_masks(row_count)  # this run has read it
        self.is_removed = combine_masks(row_count)  # it was corrected or migrated

    def read_rows(
        self, selects: Callable[[DigestSegment], bool], *, is_unmatched: bool = False
    ) -> Iterator[pl.DataFrame]:
        """Yield the rows of each segment that `selects` accepts, with their `index` and `is_rejected`."""
        for segment, offset in zip(self.segments, self._offsets, strict=True):
            if not selects(segment):
                continue
            is_matched = self.is_matched.slice(offset, segment.row_count)
            if not (is_unmatched and is_matched.all()):
                rows = self._read(segment).with_row_index(offset=offset).with_columns(is_rejected=segment.is_rejected)
                yield rows.filter(~is_matched) if is_unmatched else rows


def hash_rows(
    frame: pl.DataFrame, *, positions: Iterable[str] = (), cells: Iterable[str] = (), has_source: bool = False
) -> pl.Series:
    """Return a key of the named `positions` and `cells` of stored or read rows. It is valid only in this process."""
    parts = [frame[CELL_PREFIX + name] for name in cells]
    for name in positions:  # as text, because one run's integers may be another's floats
        values = frame.get_column(POSITION_PREFIX + name, default=pl.repeat(None, frame.height, eager=True))
        parts.append(canonicalize_text(values.cast(pl.String)))
    if has_source:
        parts.append(frame["source"])
    return pl.DataFrame({str(index): part for index, part in enumerate(parts)}).hash_rows()
