"""Reading a Parquet file in batches of a bounded decoded size, which may be thousands of times the stored size."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import polars as pl
import pyarrow as pa
import pyarrow.parquet

from streamdag.columnar.arrow.resizing import resize_batches
from streamdag.columnar.column import from_arrow
from streamdag.columnar.types.numeric import get_max_or_zero
from streamdag.errors import DataError

# The maximum decoded size of one read, assuming that it contains all large values of a row group.
_MAX_SKEWED_BYTES = 128 << 20
# The maximum decoded size of one read, assuming that every row has the longest value of each dictionary.
_MAX_DICTIONARY_BYTES = 32 << 20
# The row count of one read if the metadata gives no such bound.
_UNBOUNDED_READ_ROWS = 64
_MAX_READ_ROWS = 1 << 20
_VALUE_BYTES = 16


class ParquetBatchReader:
    def __init__(self, source: Any) -> None:
        """`source` is a seekable binary file, which the caller closes."""
        self._source = source
        self._metadata = pyarrow.parquet.read_metadata(source)
        # INT96 is read as nanoseconds by default, which overflow outside the years 1677 to 2262.
        self._file = self._open_file(coerce_int96_timestamp_unit="us")
        self.schema: pa.Schema = self._file.schema_arrow
        self._leaves = list(self._metadata.schema)
        self._leaf_column_names = [path[0] for path in self._file.reader.column_paths]

    def read_batches(self, max_bytes: int, names: Sequence[str] | None = None) -> Iterator[pa.RecordBatch]:
        """Yield the columns `names`, or all. An INT96 column has the unit ns in each batch that needs it."""
        names = self.schema.names if names is None else names
        return resize_batches(self._read_row_groups(max_bytes, names), max_bytes)

    def limit_row_count(self, row_count: int, max_bytes: int) -> int:
        """Return `row_count`, reduced until that many rows of any row group have a bounded decoded size."""
        for group in range(self._metadata.num_row_groups):
            row_count = min(row_count, self._get_read_row_count(group, range(len(self._leaves)), max_bytes))
        return row_count

    def _open_file(self, **options: Any) -> pyarrow.parquet.ParquetFile:
        return pyarrow.parquet.ParquetFile(
            self._source, metadata=self._metadata, buffer_size=1 << 20, pre_buffer=False, **options
        )

    def _read_row_groups(self, max_bytes: int, names: Sequence[str]) -> Iterator[pa.RecordBatch]:
        selected = set(names)
        leaf_indexes = [index for index, name in enumerate(self._leaf_column_names) if name in selected]
        int96_names = {self._leaf_column_names[index] for index in leaf_indexes if self._is_int96(index)}
        int96_indexes = [index for index in leaf_indexes if self._leaf_column_names[index] in int96_names]
        nanosecond_file = self._open_file() if int96_names else None
        for group in range(self._metadata.num_row_groups):
            row_count = min(_MAX_READ_ROWS, self._get_read_row_count(group, leaf_indexes, max_bytes))
            batches = self._file.reader.iter_batches(row_count, [group], leaf_indexes, use_threads=False)
            if nanosecond_file is None:
                yield from batches
                continue
            wrapped_batches = nanosecond_file.reader.iter_batches(row_count, [group], int96_indexes, use_threads=False)
            for batch, wrapped in zip(batches, wrapped_batches, strict=True):
                yield from _restore_nanoseconds(batch, wrapped)

    def _is_int96(self, leaf_index: int) -> bool:
        return bool(self._leaves[leaf_index].physical_type == "INT96")

    def _get_read_row_count(self, group: int, leaf_indexes: Sequence[int], max_bytes: int) -> int:
        row_group = self._metadata.row_group(group)
        if not row_group.num_rows:
            return max_bytes
        stored_bytes = dictionary_bytes = skewed_bytes = 0
        is_bounded = True
        for index in leaf_indexes:
            leaf = self._leaves[index]
            chunk = row_group.column(index)
            value_bytes = max(_VALUE_BYTES, leaf.length)
            entry_bytes = 0
            if leaf.physical_type == "BYTE_ARRAY":
                entry_bytes = self._get_max_entry_length(group, index) if chunk.has_dictionary_page else 0
                stored_bytes += chunk.total_uncompressed_size
                skewed_bytes += chunk.total_uncompressed_size
                is_bounded &= "DELTA_BYTE_ARRAY" not in chunk.encodings  # each value may repeat the one before
            stored_bytes += chunk.num_values * value_bytes
            dictionary_bytes += chunk.num_values * entry_bytes
            skewed_bytes += (chunk.num_values - row_group.num_rows) * (value_bytes + entry_bytes)
        fraction = min(max_bytes / max(1, stored_bytes), _MAX_DICTIONARY_BYTES / max(1, dictionary_bytes))
        row_count = max(1, fraction * row_group.num_rows)
        if is_bounded and skewed_bytes <= _MAX_SKEWED_BYTES:
            return int(row_count)
        return int(min(row_count, _UNBOUNDED_READ_ROWS))

    def _get_max_entry_length(self, group: int, leaf_index: int) -> int:
        """Return the maximum length in a column chunk's dictionary, which is read with the first non-null value."""
        chunk = self._metadata.row_group(group).column(leaf_index)
        dictionary_bytes = chunk.total_uncompressed_size
        if dictionary_bytes * chunk.num_values <= 1 << 20:
            return int(dictionary_bytes)
        for batch in self._dictionary_file.reader.iter_batches(
            _UNBOUNDED_READ_ROWS, [group], [leaf_index], use_threads=False
        ):
            entries = _get_leaf_array(batch.column(0))
            if not pa.types.is_dictionary(entries.type):  # a decimal, whose values are short
                return 0
            if len(entries.dictionary):
                return _get_max_length(entries.dictionary)
        return 0

    @cached_property
    def _dictionary_file(self) -> pyarrow.parquet.ParquetFile:
        indexes = [index for index, leaf in enumerate(self._leaves) if leaf.physical_type == "BYTE_ARRAY"]
        return self._open_file(read_dictionary=indexes, arrow_extensions_enabled=False)


def _get_leaf_array(array: pa.Array) -> pa.Array:
    """Return the only leaf of a column that was read with one leaf selected."""
    if isinstance(array, pa.ExtensionArray):
        return _get_leaf_array(array.storage)
    if pa.types.is_struct(array.type):
        return _get_leaf_array(array.field(0))
    return _get_leaf_array(array.values) if pa.types.is_nested(array.type) else array


def _get_max_length(entries: pa.Array) -> int:
    return get_max_or_zero(from_arrow(entries).cast(pl.Binary).bin.size())


def _restore_nanoseconds(batch: pa.RecordBatch, wrapped: pa.RecordBatch) -> Iterator[pa.RecordBatch]:
    """Yield the rows of `batch` with the nanoseconds of their INT96 timestamps restored from `wrapped`.

    `batch` has the values in microseconds, and `wrapped` the same values in nanoseconds modulo 2**64.
    """
    restored = batch
    for name, nanoseconds in zip(wrapped.schema.names, wrapped.columns, strict=True):
        microseconds = batch.column(name)
        if microseconds.cast(nanoseconds.type, safe=False).equals(nanoseconds):
            continue
        try:
            microseconds.cast(nanoseconds.type)
        except pa.ArrowInvalid:
            if batch.num_rows == 1:
                raise DataError(
                    f"Column {name!r} has an INT96 timestamp with nanoseconds outside the years 1677 to 2262, "
                    "which cannot be read exactly. Write the file with microsecond timestamps.",
                    code="value-out-of-range",
                ) from None
            middle = batch.num_rows // 2
            yield from _restore_nanoseconds(batch.slice(0, middle), wrapped.slice(0, middle))
            yield from _restore_nanoseconds(batch.slice(middle), wrapped.slice(middle))
            return
        restored = restored.set_column(batch.schema.get_field_index(name), name, nanoseconds)
    yield restored
