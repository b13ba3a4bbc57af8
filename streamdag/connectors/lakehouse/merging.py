"""Merging a load into a lake table by copy on write: a data file with a deleted or updated row is rewritten."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import polars as pl
import pyarrow as pa

from streamdag.compute.table_merge import TableMerge
from streamdag.connectors.destination import TransactionContext
from streamdag.connectors.lakehouse.columns import convert_to_arrow, convert_to_frame, read_staged_frames
from streamdag.connectors.lakehouse.key_checks import check_keys
from streamdag.connectors.lakehouse.pruning import select_overlapping_files
from streamdag.connectors.lakehouse.table import LakeTable, TableChange
from streamdag.model.table_loads import TableLoad
from streamdag.model.write_modes import WriteMode

_ROW_INDEX = "streamdag:index"


def plan_merge(
    table: LakeTable, load: TableLoad, change: TableChange, files: list[Any], context: TransactionContext
) -> tuple[TableChange, Iterator[pa.Table]]:
    """Return `change` with those of `files` that `load` affects, and the rows that replace them."""
    merge = _FileMerge(table, load, change)
    change = replace(change, removed_files=merge.list_affected_files(files))
    if load.window and load.merge_keys:
        context.report_window_merge(merge.rows.window_merge)
    if table.must_rewrite_all(change):
        change = replace(change, removed_files=files)
    removed_ids = set(map(id, change.removed_files))
    return change, check_keys(
        table,
        load,
        change,
        context,
        rewritten_rows=(rows for file in change.removed_files for rows in merge.read_retained_rows(file)),
        new_rows=(convert_to_arrow(frame, change.schema) for frame in merge.rows.iterate_new_rows() if frame.height),
        unchanged_files=[file for file in files if id(file) not in removed_ids],
    )


class _FileMerge:
    """Applies a `TableMerge` to data files."""

    def __init__(self, table: LakeTable, load: TableLoad, change: TableChange) -> None:
        self._table = table
        self._load = load
        self._change = change
        self.rows = TableMerge(load, load.merge_keys, partial(read_staged_frames, load, change.schema))

    def list_affected_files(self, files: Sequence[Any]) -> list[Any]:
        load = self._load
        if not (self.rows.scanned_columns and (load.row_count or load.window)):
            return []
        if not load.window:
            files = select_overlapping_files(self._table, files, [self.rows.staged_keys], load.merge_keys)
        # SCD2 and a window need every match in a file; otherwise the scan stops at the first.
        combine: Any = sum if load.window or load.mode is WriteMode.SCD2 else any
        return [file for file in files if combine(map(self.rows.scan_existing_rows, self._read_scanned_columns(file)))]

    def read_retained_rows(self, file: Any) -> Iterator[pa.Table]:
        """Yield the rows of `file` that remain. Unless their values or types change, they stay Arrow arrays."""
        schema = self._change.schema
        can_filter = self._load.mode is not WriteMode.SCD2 and self.rows.scanned_columns
        is_retained = None
        offset = 0
        for batch in self._table.read_data_file(file, schema.names):
            if can_filter and _get_types(batch.schema) == _get_types(schema):
                is_retained = self._find_retained_rows(file) if is_retained is None else is_retained
                retained = batch.select(schema.names).filter(is_retained.slice(offset, batch.num_rows).to_arrow())
                yield pa.Table.from_arrays(retained.columns, schema=schema)
            else:
                frame = convert_to_frame(batch, self._change, schema.names)
                yield convert_to_arrow(self.rows.get_retained_rows(frame), schema)
            offset += batch.num_rows

    def _find_retained_rows(self, file: Any) -> pl.Series:
        """Return whether each row of `file` remains. Batches of only the key columns make fewer, larger joins."""
        masks = []
        for frame in self._read_scanned_columns(file):
            indexes = self.rows.get_retained_rows(frame.with_row_index(_ROW_INDEX))[_ROW_INDEX]
            masks.append(pl.repeat(False, frame.height, eager=True).scatter(indexes, True))
        return pl.concat(masks, rechunk=True)

    def _read_scanned_columns(self, file: Any) -> Iterator[pl.DataFrame]:
        names = self.rows.scanned_columns
        return (convert_to_frame(batch, self._change, names) for batch in self._table.read_data_file(file, names))


def _get_types(schema: pa.Schema) -> dict[str, pa.DataType]:
    return dict(zip(schema.names, schema.types, strict=True))
