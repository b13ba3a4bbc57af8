"""Serialization of a batch as Arrow IPC bytes, with metadata for what Arrow does not represent."""

import pickle

import polars as pl
import pyarrow as pa

from streamdag.columnar import pickling
from streamdag.columnar.batch import Batch
from streamdag.columnar.column import Column, from_arrow

_STRING_VIEW_BYTES = 16
_MAX_UNUSED_BYTES = 1 << 16


def encode_batch(batch: Batch) -> tuple[bytes, pa.RecordBatch]:
    """Return the metadata and the records of `batch`."""
    series = [column.data for column in batch.columns.values()]
    extras = {name: extra for name, extra in (("lines", batch.lines), ("row_ids", batch.row_ids)) if extra is not None}
    series += extras.values()
    encodings = [column.encoding for column in batch.columns.values()]
    metadata = pickling.dumps((len(batch), list(batch.columns), encodings, batch.source, list(extras)))
    return metadata, pa.RecordBatch.from_arrays(list(map(_to_arrow, series)), names=[""] * len(series))


def _to_arrow(series: pl.Series) -> pa.Array:
    array = series.to_arrow(compat_level=pl.CompatLevel.newest())
    # A slice of string views references all buffers of its parent; the older layout copies only the slice.
    size = array.get_total_buffer_size() - _MAX_UNUSED_BYTES
    view_bytes = _STRING_VIEW_BYTES * len(series)
    if size > view_bytes and size > 2 * (series.estimated_size() + view_bytes):
        return series.to_arrow(compat_level=pl.CompatLevel.oldest())
    return array


def write_records(records: pa.RecordBatch, sink: pa.NativeFile, *, compress: bool = False) -> int:
    """Write `records` to `sink`, and return their size in bytes."""
    options = pa.ipc.IpcWriteOptions(compression="lz4" if compress else None, use_threads=False)
    with pa.ipc.new_stream(sink, records.schema, options=options) as writer:
        writer.write_batch(records)
    return int(sink.tell())


def serialize_records(records: pa.RecordBatch, *, compress: bool = False) -> memoryview:
    sink = pa.BufferOutputStream()
    write_records(records, sink, compress=compress)
    return memoryview(sink.getvalue()).cast("B")


def decode_batch(metadata: bytes, data: bytes | memoryview | pa.Buffer | None) -> Batch:
    """Return the batch that `encode_batch` encoded. If `data` is None, it has its length but no columns."""
    length, names, encodings, source, extra_names = pickle.loads(metadata)
    if data is None:
        return Batch({}, length)
    series = list(map(from_arrow, pa.ipc.open_stream(pa.py_buffer(data)).read_next_batch().columns))
    columns = dict(zip(names, map(Column, series, encodings, strict=False), strict=True))
    extras = dict(zip(extra_names, series[len(columns) :], strict=True))
    return Batch(columns, length, source, extras.get("lines"), extras.get("row_ids"))
