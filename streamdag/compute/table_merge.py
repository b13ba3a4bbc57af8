"""Applying a load to the rows of a table, for lake tables and for the view of any table that checks get."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import datetime
from functools import cached_property

import polars as pl

from streamdag.compute.join_index import JoinIndex
from streamdag.model.table_loads import TableLoad, WindowMerge
from streamdag.model.write_modes import (
    IS_CURRENT,
    VALID_FROM,
    VALID_TO,
    WINDOW_COLUMNS,
    WINDOW_OWNER,
    WINDOW_SINCE,
    WriteMode,
)


class TableMerge:
    """Implements every mode except overwrite. Only the keys of the staged rows are held in memory.

    Pass all existing rows to `scan_existing_rows` before calling `get_retained_rows` or `iterate_new_rows`.
    """

    def __init__(
        self, load: TableLoad, key_columns: Sequence[str], read_staged: Callable[[], Iterable[pl.DataFrame]]
    ) -> None:
        """`key_columns` represent the merge keys of `load`. `read_staged` must return at least one frame."""
        self._load = load
        self._key_columns = list(key_columns)
        self._read_staged = read_staged
        self._is_scd2 = load.mode is WriteMode.SCD2
        self._match_columns = [*key_columns, VALID_FROM] if self._is_scd2 else self._key_columns
        self.staged_keys = self._concat_keys(read_staged()) if key_columns else pl.DataFrame()
        self._matched_rows: list[pl.DataFrame] = []
        # The columns that `scan_existing_rows` requires.
        self.scanned_columns = list(self._match_columns)
        if load.window:
            self.scanned_columns += [name for name in WINDOW_COLUMNS if name in load.columns.keys() - key_columns]
        self.window_merge = WindowMerge()  # of the rows that have been scanned
        self._superseded_keys: list[pl.DataFrame] = []  # the staged keys that later windows have

    def scan_existing_rows(self, existing: pl.DataFrame) -> bool:
        """Return whether the load deletes or updates any of the `existing` rows."""
        outside_window = self._remove_window_rows(existing)
        has_window_rows = outside_window.height < existing.height
        if not self._key_columns:
            return has_window_rows
        if self._load.window:
            self._compare_window_keys(existing)
            outside_window = outside_window.remove(self._is_in_later_window)
        known_columns = {*self._load.columns, *self._match_columns, *WINDOW_COLUMNS}
        absent_columns = [name for name in existing.columns if name not in known_columns]
        matched = self._key_index.join(outside_window.select(*self._match_columns, *absent_columns), "semi")
        if self._is_scd2 or (absent_columns and self._load.identity_columns):
            self._matched_rows.append(matched)
        return has_window_rows or not matched.is_empty()

    def get_retained_rows(self, existing: pl.DataFrame) -> pl.DataFrame:
        """Return those of the `existing` rows that remain after the load."""
        existing = self._remove_window_rows(existing)
        return self._set_validity(self._match_index.join(existing, "anti") if self._key_columns else existing)

    def iterate_new_rows(self) -> Iterator[pl.DataFrame]:
        """Yield the rows that the load inserts. An updated row retains its values in columns that the load lacks."""
        is_last = None
        if self._load.identity_columns:
            is_last = self.staged_keys.select(pl.struct(pl.all()).is_last_distinct()).to_series()
        absent_columns = (
            set(self._matched_rows[0].columns).difference(self._match_columns) if self._matched_rows else ()
        )
        retained_values = JoinIndex(pl.concat(self._matched_rows), self._match_columns) if absent_columns else None
        offset = 0
        for frame in self._read_staged():
            rows = frame if is_last is None else frame.filter(is_last.slice(offset, frame.height))
            offset += frame.height
            rows = self._remove_superseded_rows(rows)
            if retained_values:
                rows = retained_values.join(rows.drop(absent_columns, strict=False), "left")
            yield self._set_validity(rows)

    @cached_property
    def _key_index(self) -> JoinIndex:
        return JoinIndex(self.staged_keys.select(self._key_columns), self._key_columns)

    @cached_property
    def _match_index(self) -> JoinIndex:
        if not (self._is_scd2 or self._superseded_keys):
            return self._key_index
        return JoinIndex(self._remove_superseded_rows(self.staged_keys), self._match_columns)

    @cached_property
    def _superseded_index(self) -> JoinIndex:
        return JoinIndex(pl.concat(self._superseded_keys), self._key_columns)

    @cached_property
    def _is_own_row(self) -> pl.Expr:
        """Whether a window of the load's pipeline wrote the row."""
        if not self._load.window_owner:
            return pl.lit(True)
        foreign_starts = list(map(datetime.fromisoformat, self._load.foreign_window_starts))
        is_foreign = pl.col(WINDOW_SINCE).is_in(pl.Series(foreign_starts, dtype=pl.Datetime("us", "UTC")).implode())
        return (pl.col(WINDOW_OWNER) == self._load.window_owner).fill_null(~is_foreign)

    @cached_property
    def _is_in_window(self) -> pl.Expr:
        return self._is_own_row & pl.col(WINDOW_SINCE).is_between(*self._load.window_bounds, closed="left")

    @cached_property
    def _is_in_later_window(self) -> pl.Expr:
        return self._is_own_row & (pl.col(WINDOW_SINCE) >= self._load.window_bounds[1])

    @cached_property
    def _validity_index(self) -> JoinIndex:
        versions = self._concat_keys([self.staged_keys, *self._matched_rows]).unique().sort(VALID_FROM)
        valid_to = pl.col(VALID_FROM).shift(-1).over(self._key_columns)
        validity = versions.with_columns(valid_to.alias(VALID_TO), valid_to.is_null().alias(IS_CURRENT))
        return JoinIndex(validity, self._match_columns)

    def _concat_keys(self, frames: Iterable[pl.DataFrame]) -> pl.DataFrame:
        return pl.concat(frame.select(self._match_columns) for frame in frames)

    def _remove_window_rows(self, existing: pl.DataFrame) -> pl.DataFrame:
        return existing.remove(self._is_in_window) if self._load.window else existing

    def _remove_superseded_rows(self, staged: pl.DataFrame) -> pl.DataFrame:
        return self._superseded_index.join(staged, "anti") if self._superseded_keys else staged

    def _compare_window_keys(self, existing: pl.DataFrame) -> None:
        own_rows = existing.select(self.scanned_columns).filter(self._is_own_row)
        matched = self._key_index.join(own_rows, "semi")
        if (later_rows := matched.filter(self._is_in_later_window)).height:
            self._superseded_keys.append(later_rows.select(self._key_columns).unique())
        starts = matched[WINDOW_SINCE].unique()
        has_removed_keys = matched.filter(self._is_in_window).height < own_rows.filter(self._is_in_window).height
        self.window_merge = WindowMerge(
            self.window_merge.replaced_starts.union(starts.filter(starts < self._load.window_bounds[0])),
            bool(self._superseded_keys),
            self.window_merge.has_removed_keys or has_removed_keys,
        )

    def _set_validity(self, rows: pl.DataFrame) -> pl.DataFrame:
        """For each merge key in the load, end the validity of each SCD2 version where the next version starts."""
        if not self._is_scd2:
            return rows
        validity = self._validity_index.join(rows.select(self._match_columns), "left")
        is_updated = validity[IS_CURRENT].is_not_null()
        return rows.with_columns(validity[name].zip_with(is_updated, rows[name]) for name in (VALID_TO, IS_CURRENT))
