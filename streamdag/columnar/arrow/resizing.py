"""Resizing Arrow record batches by their decoded bytes."""

from collections.abc import Iterable, Iterator

import pyarrow as pa

_CELL_OVERHEAD_BYTES = 8


def resize_batches(batches: Iterable[pa.RecordBatch], max_bytes: int) -> Iterator[pa.RecordBatch]:
    """Yield the rows of `batches`, split and coalesced into batches of at most `max_bytes`, or of one row."""
    pending: list[pa.RecordBatch] = []
    pending_bytes = 0
    stored_schema = schema = None
    for batch in batches:
        if batch.schema != stored_schema:
            stored_schema = batch.schema
            schema = pa.schema(map(_remove_dictionaries, stored_schema))
        for part, part_bytes in _split_batch(batch if schema == stored_schema else batch.cast(schema), max_bytes):
            if pending and (pending_bytes + part_bytes > max_bytes or part.schema != pending[0].schema):
                yield _concatenate_batches(pending)
                pending = []
                pending_bytes = 0
            pending.append(part)
            pending_bytes += part_bytes
    if pending:
        yield _concatenate_batches(pending)


def _remove_dictionaries(column: pa.Field) -> pa.Field:
    """Return `column` without dictionary encoding, as a dictionary array's size does not bound its decoded size."""
    arrow_type = column.type
    if pa.types.is_dictionary(arrow_type):
        return column.with_type(arrow_type.value_type)
    if "dictionary<" not in str(arrow_type):
        return column
    if pa.types.is_struct(arrow_type):
        return column.with_type(pa.struct(map(_remove_dictionaries, arrow_type)))
    if pa.types.is_map(arrow_type):
        return column.with_type(pa.map_(*map(_remove_dictionaries, (arrow_type.key_field, arrow_type.item_field))))
    return column.with_type(pa.large_list(_remove_dictionaries(arrow_type.value_field)))


def _split_batch(batch: pa.RecordBatch, max_bytes: int) -> Iterator[tuple[pa.RecordBatch, int]]:
    overhead = _CELL_OVERHEAD_BYTES * batch.num_rows * batch.num_columns
    size = batch.get_total_buffer_size() + overhead
    if size > max_bytes:
        size = batch.nbytes + overhead  # slower, but it counts only the slice
    if size <= max_bytes or batch.num_rows <= 1:
        yield batch, size
        return
    middle = batch.num_rows // 2
    yield from _split_batch(batch.slice(0, middle), max_bytes)
    yield from _split_batch(batch.slice(middle), max_bytes)


def _concatenate_batches(batches: list[pa.RecordBatch]) -> pa.RecordBatch:
    return batches[0] if len(batches) == 1 else pa.concat_batches(batches)
