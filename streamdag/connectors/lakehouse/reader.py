"""The rows of a lake table, as batches."""

from collections.abc import Iterator

import pyarrow as pa

from streamdag.columnar.arrow.decoding import decode_record_batch, describe_stored_column
from streamdag.columnar.arrow.resizing import resize_batches
from streamdag.columnar.batch import Batch
from streamdag.columnar.column import Column
from streamdag.columnar.types.numeric import WORKING_SCALE, strip_trailing_zeros
from streamdag.connectors.lakehouse.table import LakeTable, translate_lake_errors
from streamdag.formats.table import Table


class LakeTableReader(Table):
    has_typed_strings = True

    def __init__(self, table: LakeTable, block_bytes: int) -> None:
        assert table.schema is not None
        self._table = table
        self._block_bytes = block_bytes
        self.source_name = table.name
        self.column_names = table.schema.names
        self.declared_fields = {column.name: describe_stored_column(column) for column in table.schema}
        # streamdag chose that scale, so the trailing zeros are not significant.
        self._padded_names = [
            column.name for column in table.schema if getattr(column.type, "scale", 0) >= WORKING_SCALE
        ]

    def read_batches(self) -> Iterator[Batch]:
        with translate_lake_errors(f"Cannot read {self.source_name}"):
            yield from map(self._decode_batch, resize_batches(self._table.scan_rows(), self._block_bytes))

    def _decode_batch(self, record_batch: pa.RecordBatch) -> Batch:
        batch = decode_record_batch(record_batch)
        return batch.replace_columns(
            {name: Column(strip_trailing_zeros(batch.columns[name].data), "number") for name in self._padded_names}
        )
