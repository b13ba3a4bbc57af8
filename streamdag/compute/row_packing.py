"""Packs batches with any columns into frames of one schema, so that DuckDB can reorder their rows losslessly."""

import os
import tempfile
import weakref
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import polars as pl

from streamdag.columnar.batch import Batch
from streamdag.columnar.column import PICKLED, Column
from streamdag.columnar.concatenation import concatenate_batches
from streamdag.columnar.types.base import map_masked_cells

# The name, encoding and polars type of each column, and whether the cells are in base64.
_Layout = tuple[tuple[tuple[Any, str, pl.DataType], ...], bool]
_LOSSLESS_TEXT_DTYPES = (pl.String, pl.Int64, pl.Float64, pl.Boolean, pl.Date)
_SEPARATOR = "\x1f"
_NULL = "\x1e"
# DuckDB buffers 2,048 rows regardless of their size, so a larger row is written to a file and replaced by a reference.
MAX_INLINE_BYTES = 2048
_REFERENCE_PREFIX = 2 * _NULL  # no row starts with it, as a separator follows each null


class RowPacker:
    """Joins each row's cells into one string, as DuckDB would use 16 bytes for each separate cell.

    If a cell of a batch contains `_SEPARATOR` or `_NULL`, all cells of that batch are encoded in base64.
    """

    def __init__(self, directory: Path | None = None, *, keeps_row_ids: bool = False) -> None:
        self._keeps_row_ids = keeps_row_ids
        self._directory = directory
        self._overflow: IO[bytes] | None = None
        self._layout_ids: dict[tuple[_Layout, str | None], int] = {}  # by layout and source file

    def pack(self, batch: Batch) -> pl.DataFrame:
        columns = {name: _to_packable_column(column) for name, column in batch.columns.items()}
        texts = [_to_text(column.data) for column in columns.values()] or [pl.repeat("", len(batch), eager=True)]
        cells = _join_cells(texts)
        if is_base64 := _has_reserved_characters(cells, texts):
            cells = _join_cells([text.cast(pl.Binary).bin.encode("base64") for text in texts])
        cells = map_masked_cells(cells, cells.str.len_bytes() > MAX_INLINE_BYTES, self._write_overflow)
        layout = tuple((name, column.encoding, column.data.dtype) for name, column in columns.items()), is_base64
        layout_id = self._layout_ids.setdefault((layout, batch.source), len(self._layout_ids))
        frame = pl.DataFrame(
            {
                "layout": pl.repeat(layout_id, len(batch), dtype=pl.UInt32, eager=True),
                "line": pl.Series(dtype=pl.Int64).clear(len(batch)) if batch.lines is None else batch.lines,
                "cells": cells,
            }
        )
        return frame.with_columns(row_id=pl.lit(batch.row_ids).cast(pl.UInt64)) if self._keeps_row_ids else frame

    def split(self, frame: pl.DataFrame, max_bytes: int) -> Iterator[pl.DataFrame]:
        """Yield slices of `frame` whose referenced rows total about `max_bytes` at most."""
        if self._overflow is None:
            yield frame
            return
        sizes = frame["cells"].str.extract(rf"^{_REFERENCE_PREFIX}\d+:(\d+)$").cast(pl.Int64).fill_null(0)
        offset = 0
        for length in (sizes.cum_sum() // max_bytes).rle().struct.field("len"):
            yield frame.slice(offset, length)
            offset += length

    def unpack(self, frame: pl.DataFrame) -> Batch:
        layouts = list(self._layout_ids)
        layout_ids = frame["layout"].unique().to_list() or [0]
        if len({layouts[layout_id][0] for layout_id in layout_ids}) == 1:
            layout, source = layouts[layout_ids[0]]
            lines = frame["line"] if len(layout_ids) == 1 and source else None
            cells = frame["cells"]
            if self._overflow:
                cells = map_masked_cells(cells, cells.str.starts_with(_REFERENCE_PREFIX), self._read_overflow)
            return Batch(
                _split_cells(cells, layout), frame.height, source, lines, frame.get_column("row_id", default=None)
            )
        parts = frame.with_row_index("row_index").partition_by("layout")
        original_order = pl.concat([part["row_index"] for part in parts]).arg_sort()
        return concatenate_batches(list(map(self.unpack, parts))).take(original_order)

    def _write_overflow(self, cells: str) -> str:
        if self._overflow is None:
            self._overflow = tempfile.TemporaryFile(dir=self._directory)  # noqa: SIM115
            weakref.finalize(self, self._overflow.close)
        offset = self._overflow.tell()
        size = self._overflow.write(cells.encode())
        self._overflow.flush()
        return f"{_REFERENCE_PREFIX}{offset}:{size}"

    def _read_overflow(self, reference: str) -> str:
        assert self._overflow
        offset, size = map(int, reference.removeprefix(_REFERENCE_PREFIX).split(":"))
        return os.pread(self._overflow.fileno(), size, offset).decode()


def _join_cells(texts: list[pl.Series]) -> pl.Series:
    frame = pl.DataFrame(
        {str(index): text.fill_null(_NULL) if text.has_nulls() else text for index, text in enumerate(texts)}
    )
    return frame.select(pl.concat_str(pl.all(), separator=_SEPARATOR)).to_series()


def _has_reserved_characters(cells: pl.Series, texts: list[pl.Series]) -> bool:
    """Return whether `cells` have more separators or null markers than joining `texts` has added."""
    data = cells.str.join().item().encode()
    null_count = data.count(_NULL.encode()) if _NULL.encode() in data else 0  # a search is faster than a count
    expected_counts = ((len(texts) - 1) * len(cells), sum(text.null_count() for text in texts))
    return (data.count(_SEPARATOR.encode()), null_count) != expected_counts


def _split_cells(cells: pl.Series, layout: _Layout) -> dict[Any, Column]:
    column_layouts, is_base64 = layout
    has_nulls = cells.str.contains(_NULL, literal=True).any()
    texts = cells.str.split_exact(_SEPARATOR, max(0, len(column_layouts) - 1)).struct.unnest().get_columns()
    columns = {}
    for (name, encoding, dtype), text in zip(column_layouts, texts, strict=False):
        if has_nulls and (is_null := text == _NULL).any():
            text = text.set(is_null, None)
        if is_base64:
            text = text.str.decode("base64").cast(pl.String)
        columns[name] = Column(_from_text(text, dtype), encoding)
    return columns


def _to_packable_column(column: Column) -> Column:
    is_packable = column.encoding == PICKLED or column.data.dtype in _LOSSLESS_TEXT_DTYPES
    return column if is_packable else Column.from_python(column.to_python())


def _to_text(data: pl.Series) -> pl.Series:
    if data.dtype == pl.Binary:
        return data.bin.encode("base64")
    return (data.cast(pl.Int32) if data.dtype in (pl.Boolean, pl.Date) else data).cast(pl.String)


def _from_text(text: pl.Series, dtype: pl.DataType) -> pl.Series:
    if dtype == pl.Binary:
        return text.str.decode("base64")
    return (text.cast(pl.Int32) if dtype in (pl.Boolean, pl.Date) else text).cast(dtype)
