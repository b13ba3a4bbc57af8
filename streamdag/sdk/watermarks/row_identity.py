"""Which of the rows that a run has read are known: from an earlier run, or from an earlier file of this run.

Each file is matched on its own, as a multiset, so a row's count is its maximum over the files. Rows with different
columns are compared on those that both have.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path

import polars as pl

from streamdag.columnar.column import Column
from streamdag.errors import DataError, format_list
from streamdag.model.watermarks import DigestSegment
from streamdag.sdk.watermarks.key_matching import find_copies, match_keys
from streamdag.sdk.watermarks.read_rows import KeyedBatch, ReadRows, RowGroup, set_bits
from streamdag.sdk.watermarks.row_digests import digest_cells, serialize_cells
from streamdag.sdk.watermarks.segments import CELL_PREFIX
from streamdag.sdk.watermarks.stored_rows import StoredRows, hash_rows


class RowMatcher:
    def __init__(
        self,
        rows: ReadRows,
        stored: StoredRows,
        watermark_columns: Sequence[str],
        normalize: Callable[[KeyedBatch], dict[str, Column]],
        digest: Callable[[dict[str, Column]], pl.Series],
        directory: Path,
        *,
        is_merged: bool,
        is_upsert: bool,
    ) -> None:
        """`normalize` returns the columns of a batch in the form that `digest` takes.

        If `is_merged`, a row that gains columns in its source is sent again. If `is_upsert`, also from another source.
        """
        self._is_merged = is_merged
        self._is_upsert = is_upsert
        self.rows = rows
        self.stored = stored
        self.watermark_columns = watermark_columns
        self.normalize = normalize
        self._digest = digest
        self._directory = directory

    def match_stored_rows(self, *, skips_late_rows: bool) -> None:
        for group in self.rows.groups.values():
            column_sets = {segment.columns for segment in self.stored.segments if group.positions.overlaps(segment)}
            for columns in sorted(column_sets, key=lambda columns: (columns != group.columns, -len(columns), columns)):
                self._match_columns(group, columns, skips_late_rows)

    def mark_copies(self) -> None:
        """Mark each row that an earlier source with the same columns has too."""
        for group in self.rows.groups.values():
            if len({layout.name for layout in group.layouts}) > 1:
                keys = (keys.select("index", "source", key="digest") for keys in self.rows.list_unknown_keys(group))
                for indexes in find_copies(keys, self._directory):
                    set_bits(self.rows.is_known, indexes)

    def mark_copies_with_other_columns(self) -> None:
        """Mark each row that an earlier source has too, with more columns or with fewer."""
        groups = list(self.rows.groups.values())
        for count, group in enumerate(groups):
            for earlier in groups[:count]:
                if self._is_upsert and len(group.columns) > len(earlier.columns):
                    continue
                if _is_nested(group.columns, earlier.columns) and group.positions.overlaps(earlier.positions):
                    compute_key = partial(self.digest_columns, min(group.columns, earlier.columns, key=len))
                    rows, others = (self.rows.rekey_unknown_rows(item, compute_key) for item in (group, earlier))
                    for pairs in self.pair_rows(rows, (frame.with_columns(is_rejected=False) for frame in others)):
                        set_bits(self.rows.is_known, pairs["index"])

    def pair_rows(self, rows: Iterable[pl.DataFrame], others: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
        """Yield `match_keys` of read rows and stored rows, which each have a `key`."""
        return match_keys(
            (frame.select("key", "index", "source") for frame in rows),
            (frame.select("key", "index", "source", "is_rejected") for frame in others),
            self._directory,
        )

    def digest_columns(self, names: Sequence[str], rows: KeyedBatch) -> pl.Series:
        """Return the digests that `rows` would have with only the columns `names`, which are case-folded."""
        return self._digest({name: cells for name, cells in self.normalize(rows).items() if name.casefold() in names})

    def add_cell_digests(self, rows: KeyedBatch, names: Sequence[str]) -> pl.DataFrame:
        columns = {name.casefold(): column for name, column in self.normalize(rows).items()}
        return rows.keys.with_columns(
            digest_cells(serialize_cells(columns[name])).alias(CELL_PREFIX + name) for name in names
        )

    def _match_columns(self, group: RowGroup, columns: tuple[str, ...], skips_late_rows: bool) -> None:
        """Match the unknown rows of `group` with the stored rows that have `columns`."""

        def read_stored(*has_cells: bool, is_unmatched: bool = False) -> Iterator[pl.DataFrame]:
            def selects(segment: DigestSegment) -> bool:
                is_candidate = segment.columns == columns and segment.has_cells in has_cells
                return is_candidate and group.positions.overlaps(segment)

            return self.stored.read_rows(selects, is_unmatched=is_unmatched)

        def key_by_digest(frames: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
            return (frame.with_columns(key="digest") for frame in frames)

        if columns == group.columns:
            unknown_keys = key_by_digest(self.rows.list_unknown_keys(group))
            self._mark_matches(unknown_keys, key_by_digest(read_stored(True, False)), migrates=False)
            return
        if not (dropped_names := set(columns) - set(group.columns)):
            rows = self.rows.rekey_unknown_rows(group, partial(self.digest_columns, columns))
            self._mark_matches(rows, key_by_digest(read_stored(True, False)), reloads=self._is_merged)
            return
        common_names = [name for name in columns if name not in dropped_names]
        is_nested = _is_nested(columns, group.columns)
        if not is_nested and len(common_names) <= len(self.watermark_columns):
            return
        # Two files that each have a column of their own are not versions of one table.
        hash_cells = partial(hash_rows, cells=common_names, has_source=not is_nested)
        self._mark_matches(
            self.rows.rekey_unknown_rows(group, lambda rows: hash_cells(self.add_cell_digests(rows, common_names))),
            (frame.with_columns(key=hash_cells(frame)) for frame in read_stored(True)),
        )

        # The older rows have no cell digests. They match if the dropped cells were empty, or else by their number.
        def key_by_position(frames: Iterable[pl.DataFrame], has_source: bool) -> Iterator[pl.DataFrame]:
            hash_positions = partial(hash_rows, positions=self.watermark_columns, has_source=has_source)
            return (frame.with_columns(key=hash_positions(frame)) for frame in frames)

        self._mark_matches(key_by_digest(self.rows.list_unknown_keys(group)), key_by_digest(read_stored(False)))
        unmatched = key_by_position(read_stored(False, is_unmatched=True), has_source=True)
        counted_count = self._mark_matches(key_by_position(self.rows.list_unknown_keys(group), True), unmatched)
        is_undecided = ~pl.col("is_untracked") & ~(pl.col("is_late") & skips_late_rows)
        remaining = (keys.filter(is_undecided) for keys in self.rows.list_unknown_keys(group))
        others = read_stored(False, is_unmatched=not counted_count)
        for pairs in self.pair_rows(key_by_position(remaining, not is_nested), key_by_position(others, not is_nested)):
            if pairs.height:
                name = next(layout.name for layout in group.layouts if layout.source_id == pairs["source"][0])
                raise create_dropped_column_error(name, dropped_names)

    def _mark_matches(
        self, rows: Iterable[pl.DataFrame], others: Iterable[pl.DataFrame], migrates: bool = True, reloads: bool = False
    ) -> int:
        """Return the number of matches. With `migrates`, a row replaces the stored row of its own source.

        With `reloads`, the rows have columns that the loaded rows lack, and are corrections of them.
        """
        match_count = 0
        for pairs in self.pair_rows(rows, others):
            stored_indexes = pairs["other_index"]
            is_first = stored_indexes.is_first_distinct() & ~self.stored.is_matched.gather(stored_indexes)
            loaded = pairs.filter(is_first & ~pairs["other_is_rejected"])
            known = pairs["index"]
            if reloads:
                is_same_source = pl.col("source") == pl.col("other_source")
                corrected = loaded.filter(is_same_source | self._is_upsert)
                set_bits(self.rows.is_correction, corrected["index"])
                set_bits(self.stored.is_removed, corrected.filter(is_same_source)["other_index"])
                known = known.filter(~known.is_in(corrected["index"].implode()))
                loaded = loaded.join(corrected, on="index", how="anti")
            set_bits(self.rows.is_known, known)
            set_bits(self.rows.is_loaded, loaded["index"])
            set_bits(self.stored.is_matched, stored_indexes)
            if migrates:
                migrated = loaded.filter(pl.col("source") == pl.col("other_source"))
                set_bits(self.rows.is_migrated, migrated["index"])
                set_bits(self.stored.is_removed, migrated["other_index"])
            match_count += pairs.height
        return match_count


def create_dropped_column_error(source_name: str, dropped_names: Iterable[str]) -> DataError:
    return DataError(
        f"{source_name} has no column {format_list(sorted(dropped_names))}, and without it its new rows cannot be "
        "distinguished from loaded rows with the same watermark value. Restore the column, or run with --full-refresh.",
        code="ambiguous-rows",
    )


def _is_nested(first: Sequence[str], second: Sequence[str]) -> bool:
    return set(first) <= set(second) or set(second) <= set(first)
