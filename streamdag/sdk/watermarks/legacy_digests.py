"""Rows that streamdag 0.1.0 loaded. Each of its digests is replaced by the current one when its row is next read."""

import base64
import struct
from array import array
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

import polars as pl

from streamdag.model.watermarks import BoundaryRows, Watermark
from streamdag.sdk.watermarks.legacy_values import Columns, list_legacy_readings
from streamdag.sdk.watermarks.positions import combine_masks, select_above_highest
from streamdag.sdk.watermarks.read_rows import KeyedBatch, RowGroup, set_bits, slice_mask
from streamdag.sdk.watermarks.row_digests import digest_rows
from streamdag.sdk.watermarks.row_identity import RowMatcher, create_dropped_column_error
from streamdag.sdk.watermarks.segments import get_positions


class LegacyRows:
    def __init__(self, watermark: Watermark, matcher: RowMatcher) -> None:
        self._watermark = watermark
        self._matcher = matcher
        self._rows = matcher.rows
        self._column_names = {name.casefold() for boundary in watermark.boundaries for name in boundary.columns}
        stored_digests = _decode_digests(watermark.boundaries)
        self._order = stored_digests.arg_sort()
        self._digests = stored_digests.gather(self._order)
        self._match_counts = array("I", [0]) * len(self._digests)  # at the first occurrence of each digest
        self._is_matched = combine_masks(len(self._digests))  # in the stored order

    def migrate_rows(self) -> tuple[BoundaryRows, ...]:
        """Mark the read rows that 0.1.0 loaded, and return the boundaries without their digests."""
        for group in self._rows.groups.values():
            for rows in group:
                self._migrate_batch(rows)
            self._validate_columns(group)
        return tuple(self._list_remaining_boundaries())

    def _select_candidates(self, keys: pl.DataFrame) -> pl.Series:
        columns = self._watermark.column_watermarks
        is_candidate = self._rows.select_unknown(keys) & ~keys["is_untracked"]
        # A number that 0.1.0 misread, such as 1.200 for 1200, may now be above its own watermark.
        if any(isinstance(column.highest, float) for column in columns.values()):
            return is_candidate
        return is_candidate & ~select_above_highest(get_positions(keys), columns, keys.height)

    def _migrate_batch(self, rows: KeyedBatch) -> None:
        if not (mask := self._select_candidates(rows.keys)).any():
            return
        rows = KeyedBatch(rows.batch.filter(mask), rows.keys.filter(mask), rows.layout)
        is_loaded = combine_masks(len(rows.batch))
        for reading in self._list_readings(self._matcher.normalize(rows), list(self._watermark.files)):
            indexes = (~is_loaded).arg_true()
            digests = digest_rows({name: column.take(indexes) for name, column in reading.items()})
            set_bits(is_loaded, indexes.filter(self._consume_digests(digests)))
            if is_loaded.all():
                break
        for status in (self._rows.is_known, self._rows.is_loaded, self._rows.is_migrated):
            set_bits(status, rows.keys["index"].filter(is_loaded))

    def _list_readings(self, columns: Columns, file_names: Collection[str]) -> Iterator[Columns]:
        """The current reading is first: of 'a' and ' a ', the table has the former."""
        yield columns
        yield from list_legacy_readings(columns, file_names)
        earlier_columns = {name: column for name, column in columns.items() if name.casefold() in self._column_names}
        if 0 < len(earlier_columns) < len(columns):
            yield from self._list_readings(earlier_columns, file_names)

    def _consume_digests(self, digests: pl.Series) -> list[bool]:
        """Return whether an unmatched stored digest equals each of `digests`, and mark it as matched."""
        matches, indexes = [], []
        starts, ends = (self._digests.search_sorted(digests, side) for side in ("left", "right"))
        for start, end in zip(starts, ends, strict=True):
            matches.append(start < end and start + self._match_counts[start] < end)
            if matches[-1]:
                indexes.append(start + self._match_counts[start])
                self._match_counts[start] += 1
        set_bits(self._is_matched, self._order.gather(indexes))
        return matches

    def _validate_columns(self, group: RowGroup) -> None:
        """Raise if a source that 0.1.0 read has lost a column, so that none of its rows is recognized."""
        if not (dropped_names := self._column_names - set(group.columns)) or self._is_matched.all():
            return
        recognized_names, undecided_names = set(), set()
        for layout, keys in zip(group.layouts, group.keys, strict=True):
            if slice_mask(self._rows.is_known, keys).any():
                recognized_names.add(layout.name)
            if self._select_candidates(keys).any():
                undecided_names.add(layout.name)
        file_names = tuple(self._watermark.files) or ("",)  # a database has none
        if names := sorted(name for name in undecided_names - recognized_names if name.startswith(file_names)):
            raise create_dropped_column_error(names[0], dropped_names)

    def _list_remaining_boundaries(self) -> Iterator[BoundaryRows]:
        offset = 0
        for boundary in self._watermark.boundaries:
            digests = _decode_digests([boundary])
            if len(remaining := digests.filter(~self._is_matched.slice(offset, len(digests)))):
                yield replace(
                    boundary, digests=base64.b64encode(struct.pack(f"<{len(remaining)}Q", *remaining)).decode()
                )
            offset += len(digests)


def _decode_digests(boundaries: Sequence[BoundaryRows]) -> pl.Series:
    content = b"".join(base64.b64decode(boundary.digests) for boundary in boundaries)
    return pl.Series(values=[digest for (digest,) in struct.iter_unpack("<Q", content)], dtype=pl.UInt64)
