"""Rows that were corrected in place: a stored row has left its file, and an unknown row there has its position."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial

import polars as pl
import xxhash

from streamdag.columnar.batch import Batch
from streamdag.errors import DataError
from streamdag.model.descriptor import resolve_name_case
from streamdag.model.watermarks import DigestSegment, UnterminatedLine
from streamdag.sdk.watermarks.read_rows import KeyedBatch, RowGroup, set_bits, slice_mask
from streamdag.sdk.watermarks.row_digests import serialize_cells
from streamdag.sdk.watermarks.row_identity import RowMatcher
from streamdag.sdk.watermarks.stored_rows import hash_rows

_SEPARATOR = b"\x1f"


def describe_unterminated_line(rows: KeyedBatch, row_index: int) -> UnterminatedLine | None:
    """Return the record of the last of `rows`, which has `row_index` in its file, if no line break followed it."""
    if not (rows.layout.table and (names := rows.layout.table.list_unterminated_columns())):
        return None
    text = _SEPARATOR.join(_read_cells(rows.batch, len(rows.batch) - 1, names).values()).rstrip(_SEPARATOR)
    return UnterminatedLine(
        row_index=row_index,
        row_digest=rows.keys["digest"][-1],
        columns=tuple(names),
        length=len(text),
        text_digest=xxhash.xxh3_64_intdigest(text),
    )


class CorrectionFinder:
    def __init__(
        self, matcher: RowMatcher, merge_keys: Sequence[str] | None, identifier: str | None, *, skips_late_rows: bool
    ) -> None:
        """`merge_keys` is None if rows are appended. `identifier` is the column that most likely identifies a row."""
        self._matcher = matcher
        self._rows = matcher.rows
        self._stored = matcher.stored
        self._merge_keys = merge_keys
        self._identifier = identifier
        self._is_candidate = ~pl.col("is_untracked") & ~(pl.col("is_late") & skips_late_rows)

    def mark_completed_lines(self, lines: Mapping[str, UnterminatedLine]) -> None:
        """Mark each row that continues one of `lines`, by source. Its position may have been incomplete too."""
        for group in self._rows.groups.values():
            if not any(layout.name in lines for layout in group.layouts):
                continue
            first_indexes: dict[str, int] = {}
            for batch, keys, layout in group:
                first_index = first_indexes.setdefault(layout.name, keys["index"][0])
                if (line := lines.get(layout.name)) is None:
                    continue
                offset = first_index + line.row_index - keys["index"][0]
                if 0 <= offset < len(batch) and not self._rows.is_known[keys["index"][offset]]:
                    self._mark_completed_line(line, _read_cells(batch, offset, line.columns), keys.slice(offset, 1))

    def mark_corrected_rows(self) -> None:
        for group in self._rows.groups.values():
            self._mark_corrected_rows(group)

    def _mark_completed_line(self, line: UnterminatedLine, cells: dict[str, bytes], keys: pl.DataFrame) -> None:
        text = _SEPARATOR.join(cells.values())
        if xxhash.xxh3_64_intdigest(text[: line.length]) != line.text_digest:
            return
        names = [name.casefold() for name in cells]
        key_indexes = [names.index(key.casefold()) for key in self._merge_keys or () if key.casefold() in names]
        key_text = _SEPARATOR.join(list(cells.values())[: max(key_indexes, default=0) + 1])
        vanished = self._stored.read_rows(lambda _: True, is_unmatched=True)
        self._mark_pairs(
            [keys.with_columns(key=pl.lit(line.row_digest, pl.UInt64))],
            (frame.filter(pl.col("digest") == line.row_digest).with_columns(key="digest") for frame in vanished),
            is_merged=self._merge_keys is not None and len(key_text) <= line.length,
            cause="completes a last line that was loaded while it was being written",
        )

    def _mark_corrected_rows(self, group: RowGroup) -> None:
        candidate_sources: set[int] = set()
        late_sources: set[int] = set()
        retaining_sources: set[int] = set()  # those that still have a row that was seen before
        for keys in group.keys:
            candidates = keys.filter(self._rows.select_unknown(keys), self._is_candidate)
            candidate_sources.update(candidates["source"].head(1))
            late_sources.update(candidates.filter("is_late")["source"].head(1))
            retaining_sources.update(keys["source"].filter(slice_mask(self._rows.is_known, keys)).head(1))

        def pair_by(
            compute_key: Callable[[pl.DataFrame], pl.Series],
            sources: set[int],
            selects: Callable[[DigestSegment], bool],
            rows: Iterable[pl.DataFrame] | None = None,
        ) -> None:
            def add_keys(frames: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
                is_selected = pl.col("source").is_in(pl.Series(list(sources), dtype=pl.UInt64).implode())
                selected = (frame.filter(is_selected) for frame in frames)
                return (frame.with_columns(key=compute_key(frame)) for frame in selected if frame.height)

            if sources:
                candidates = map(self._filter_candidates, rows or self._rows.list_unknown_keys(group))
                vanished = add_keys(self._stored.read_rows(selects, is_unmatched=True))
                self._mark_pairs(add_keys(candidates), vanished, is_merged=self._merge_keys is not None)

        overlaps = group.positions.overlaps
        hash_positions = partial(hash_rows, positions=self._matcher.watermark_columns, has_source=True)
        pair_by(hash_positions, candidate_sources, lambda segment: segment.is_rejected and overlaps(segment))
        pair_by(hash_positions, candidate_sources & retaining_sources, overlaps)
        # A file that retains no row is a newer export, whose rows may share a position with the last one's.
        if (identifier := self._identifier) in group.columns:
            assert identifier
            pair_by(
                partial(hash_positions, cells=[identifier]),
                candidate_sources - retaining_sources,
                lambda segment: segment.has_cells and identifier in segment.columns and overlaps(segment),
                (
                    self._matcher.add_cell_digests(rows, [identifier]).filter(self._rows.select_unknown(rows.keys))
                    for rows in group
                ),
            )
        # The invalid cell of a rejected row may have been its position.
        late_rows = (keys.filter("is_late") for keys in self._rows.list_unknown_keys(group))
        pair_by(partial(hash_rows, has_source=True), late_sources, lambda segment: segment.is_rejected, late_rows)

    def _filter_candidates(self, keys: pl.DataFrame) -> pl.DataFrame:
        return keys.filter(self._is_candidate, ~self._rows.is_correction.gather(keys["index"]))

    def _mark_pairs(
        self,
        rows: Iterable[pl.DataFrame],
        vanished: Iterable[pl.DataFrame],
        *,
        is_merged: bool,
        cause: str = "replaces a loaded row with the same watermark value",
    ) -> None:
        """Mark `rows` as corrections of `vanished`. Unless `is_merged`, that of a loaded row is an error."""
        for pairs in self._matcher.pair_rows(rows, vanished):
            if not is_merged and len(indexes := pairs["index"].filter(~pairs["other_is_rejected"])):
                row = self._rows.describe_row(indexes.sort()[0], self._matcher.watermark_columns)
                raise DataError(
                    f"The table would have two versions of {row}, which {cause}. Run with --full-refresh.",
                    code="changed-row",
                )
            set_bits(self._rows.is_correction, pairs["index"])
            set_bits(self._stored.is_matched, pairs["other_index"])
            set_bits(self._stored.is_removed, pairs["other_index"])


def _read_cells(batch: Batch, index: int, names: Sequence[str]) -> dict[str, bytes]:
    row = batch.slice(index, 1).columns
    columns = {name: row.get(resolve_name_case(name, row)) for name in names}
    return {name: ((column and serialize_cells(column)[0]) or "").encode() for name, column in columns.items()}
