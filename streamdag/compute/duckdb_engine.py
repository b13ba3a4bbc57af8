"""DuckDB for operations that need all rows at once. It stays within a memory limit by spilling to disk."""

import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain, islice
from pathlib import Path
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, NamedTuple

import polars as pl
import pyarrow as pa
lazy import duckdb

from streamdag.columnar.batch import Batch
from streamdag.columnar.column import arrow_to_frame
from streamdag.compute.merge_sort import SortedRunMerger, read_and_delete_frame, spill_frame
from streamdag.compute.row_packing import MAX_INLINE_BYTES, RowPacker
from streamdag.errors import DataError

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection, DuckDBPyRelation

# With less memory for each thread, DuckDB fails instead of spilling.
_MEMORY_PER_THREAD = 125_000_000
# One sort can handle `memory_limit` bytes for each multiple of this amount in `memory_limit`.
_MEMORY_PER_SORT_MULTIPLE = 64_000_000
# One fetch has at most this many rows, and at most the bytes of this many batches if every row has the maximum size.
_MAX_FETCHED_ROWS = 8192
_MAX_FETCHED_BATCHES = 8


class DuckDBEngine(NamedTuple):
    directory: Path
    memory_limit: int
    batch_bytes: int = 4 << 20

    @contextmanager
    def connect(self, **settings: Any) -> Iterator[DuckDBPyConnection]:
        with self._create_spill_directory() as spill_directory:
            defaults: dict[str, Any] = {
                "memory_limit": f"{self.memory_limit}B",
                "temp_directory": spill_directory,
                "threads": max(1, min(self.memory_limit // _MEMORY_PER_THREAD, os.cpu_count() or 1)),
                "autoinstall_known_extensions": False,
                "python_enable_replacements": False,
            }
            try:
                with duckdb.connect(config=defaults | settings) as database:
                    yield database
            except RuntimeError as error:
                if str(error) == "Query interrupted":  # DuckDB's translation of Ctrl-C
                    raise KeyboardInterrupt from None
                raise
            except (duckdb.OutOfMemoryException, OSError) as error:
                # While a result is being read, the error arrives through pyarrow as an OSError.
                if isinstance(error, OSError) and not str(error).startswith("Out of Memory Error"):
                    raise
                raise DataError(
                    f"The operation exceeds its memory limit of {self.memory_limit / 1e6:.0f} MB, even with spilling "
                    "to disk. Raise --memory.",
                    code="out-of-memory",
                ) from None

    def run_query(self, query: str, **tables: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
        """Yield the result of `query`, which must read each of `tables` once. Yield nothing if one has no frames."""
        inputs = {name: _InputTable(frames) for name, frames in tables.items()}
        if any(table.first_frame is None for table in inputs.values()):
            return
        with self.connect() as database:
            try:
                for name, table in inputs.items():
                    database.register(name, table.open_stream())
                database.execute("set arrow_output_version = '1.4'; set produce_arrow_string_view = true")
                max_row_bytes = MAX_INLINE_BYTES + sum(table.row_bytes for table in inputs.values())
                for records in fetch_record_batches(database.sql(query), max_row_bytes, self.batch_bytes):
                    _raise_input_error(inputs.values())
                    yield arrow_to_frame(records)
            finally:
                _raise_input_error(inputs.values())

    def sort_batches(
        self, keyed_batches: Iterable[tuple[list[pl.Series], Batch]], *, descending: bool = False
    ) -> Iterator[Batch]:
        """Yield the rows of `keyed_batches` in the order of their keys, with nulls last. The sort is stable."""
        keyed_batches = iter(keyed_batches)
        if (first := next(keyed_batches, None)) is None:
            return
        packer = RowPacker(self.directory, keeps_row_ids=first[1].row_ids is not None)
        key_names = [f"key{index}" for index in range(len(first[0]))]
        frames = (
            packer.pack(batch).with_columns(map(pl.Series.alias, keys, key_names, strict=True))
            for keys, batch in chain([first], keyed_batches)
        )
        descending_by_key = {**dict.fromkeys(key_names, descending), "row_position": False}
        for frame in self._sort_frames(add_row_positions(frames), descending_by_key):
            yield from map(packer.unpack, packer.split(frame, self.batch_bytes))

    def run_sorted_query(
        self, query: str, sort_columns: list[str], **tables: Iterable[pl.DataFrame]
    ) -> Iterator[pl.DataFrame]:
        """Yield the result of `query` in the order of `sort_columns`, and without those columns.

        The result is spilled to disk first, so that the query and the sort do not need memory at the same time.
        """
        with self._create_spill_directory() as directory:
            frames = self.run_query(query, **tables)
            paths = [spill_frame(frame, Path(directory, str(index))) for index, frame in enumerate(frames)]
            yield from self._sort_frames(map(read_and_delete_frame, paths), dict.fromkeys(sort_columns, False))

    def _sort_frames(
        self, frames: Iterator[pl.DataFrame], descending_by_key: dict[str, bool]
    ) -> Iterator[pl.DataFrame]:
        order = ", ".join(
            f"{name} {'desc' if descending else 'asc'} nulls last" for name, descending in descending_by_key.items()
        )
        query = f"from unsorted order by {order}"
        chunks = _SortChunks(frames, self.max_sort_bytes)
        result = self.run_query(query, unsorted=chunks.read_chunk())
        # DuckDB consumes the whole chunk before it returns a row, and only then is `has_more` valid.
        result = chain(list(islice(result, 1)), result)
        with self._create_spill_directory() as directory:
            if chunks.has_more:
                merger = SortedRunMerger(Path(directory), descending_by_key)
                merger.add_run(result)
                while chunks.has_more:
                    merger.add_run(self.run_query(query, unsorted=chunks.read_chunk()))
                result = merger.merge_runs()
            yield from (frame.drop(descending_by_key) for frame in result)

    def _create_spill_directory(self) -> tempfile.TemporaryDirectory[str]:
        return tempfile.TemporaryDirectory(prefix="overflow-", dir=self.directory, ignore_cleanup_errors=True)

    @property
    def max_sort_bytes(self) -> int:
        """The input size limit of one sort. DuckDB merges all runs in one pass, and needs a few blocks of each."""
        return self.memory_limit * max(1, self.memory_limit // _MEMORY_PER_SORT_MULTIPLE)


class _SortChunks:
    """Splits `frames` into chunks of about `max_bytes`."""

    def __init__(self, frames: Iterator[pl.DataFrame], max_bytes: int) -> None:
        self._frames = frames
        self._max_bytes = max_bytes
        self._next_frame = next(frames, None)

    @property
    def has_more(self) -> bool:
        return self._next_frame is not None

    def read_chunk(self) -> Iterator[pl.DataFrame]:
        byte_count = 0.0
        while self._next_frame is not None and byte_count < self._max_bytes:
            byte_count += self._next_frame.estimated_size()
            yield self._next_frame
            self._next_frame = next(self._frames, None)


def add_row_positions(frames: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """Yield `frames` with a column `row_position`, which counts from 0 across all of them."""
    start = 0
    for frame in frames:
        yield frame.with_columns(row_position=pl.int_range(start, start + frame.height))
        start += frame.height


def align_frames_with_batches(
    batches: Iterable[Batch], frames: Iterable[pl.DataFrame]
) -> Iterator[tuple[Batch, pl.DataFrame]]:
    """Yield each of `batches` with the rows of `frames` that refer to it.

    `frames` are sorted by the column `row`, which counts from 1. The added column `index` is the index in the batch.
    """
    frames = iter(frames)
    start = 0
    pending = next(frames, pl.DataFrame(schema={"row": pl.Int64}))
    for batch in batches:
        end = start + len(batch)
        while (pending.is_empty() or pending["row"][-1] <= end) and (frame := next(frames, None)) is not None:
            pending = pl.concat([pending, frame])
        count = pending["row"].search_sorted(end, "right")
        yield batch, pending[:count].with_columns(index=pl.col("row") - start - 1)
        pending = pending[count:]
        start = end


def fetch_record_batches(result: DuckDBPyRelation, max_row_bytes: int, batch_bytes: int) -> Iterator[pa.RecordBatch]:
    """Yield the rows of `result` in batches of about `batch_bytes`, however much their sizes vary.

    DuckDB fetches a fixed number of rows at a time, so that number is derived from `max_row_bytes`.
    """
    row_count = min(_MAX_FETCHED_ROWS, max(1, _MAX_FETCHED_BATCHES * batch_bytes // max_row_bytes))
    pending: list[pa.RecordBatch] = []
    pending_bytes = 0
    for records in result.to_arrow_reader(row_count):
        pending.append(records)
        pending_bytes += records.get_total_buffer_size()
        if pending_bytes >= batch_bytes:
            yield pa.concat_batches(pending) if len(pending) > 1 else records
            pending = []
            pending_bytes = 0
    if pending:
        yield pa.concat_batches(pending)


class _InputTable:
    """Streams frames into DuckDB. It records any error from `frames`, which DuckDB would replace with its own."""

    def __init__(self, frames: Iterable[pl.DataFrame]) -> None:
        self._frames = iter(frames)
        self.first_frame = next(self._frames, None)
        self.error: BaseException | None = None
        self.row_bytes = 1

    def open_stream(self) -> object:
        assert self.first_frame is not None
        self.row_bytes = (
            int(self.first_frame.estimated_size()) // max(1, self.first_frame.height) + 8 * self.first_frame.width
        )
        reader = pa.RecordBatchReader.from_batches(
            _to_arrow(self.first_frame.head(0)).schema, self._iterate_record_batches()
        )
        # If DuckDB received the reader itself, it would make pyarrow read far ahead.
        return SimpleNamespace(__arrow_c_stream__=reader.__arrow_c_stream__, schema=reader.schema)

    def _iterate_record_batches(self) -> Iterator[pa.RecordBatch]:
        try:
            for frame in chain([self.first_frame], self._frames):
                yield from _to_arrow(frame).to_batches()
        except BaseException as error:
            self.error = error


def _to_arrow(frame: Any) -> pa.Table:
    return frame.to_arrow(compat_level=pl.CompatLevel.newest())


def _raise_input_error(inputs: Iterable[_InputTable]) -> None:
    for table in inputs:
        if table.error:
            raise table.error
