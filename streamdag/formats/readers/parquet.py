"""Parquet, with the column types that the file declares."""

from collections.abc import Iterator
from contextlib import contextmanager

import pyarrow as pa

from streamdag.columnar.arrow.decoding import decode_record_batch, describe_stored_column
from streamdag.columnar.batch import Batch
from streamdag.errors import DataError, StreamdagError, format_list
from streamdag.formats.table import ReadRequest, Table, validate_column_count
from streamdag.model.descriptor import find_duplicates
from streamdag.storage.resolver import LocalFile
lazy from streamdag.formats.parquet.batch_reader import ParquetBatchReader

ALSO = ("pq",)


class _ParquetTable(Table):
    has_typed_strings = True

    def __init__(self, source: LocalFile, block_bytes: int) -> None:
        self._path, self.source_name = source
        self._block_bytes = block_bytes
        with self._open_reader() as reader:
            self.column_names = reader.schema.names
            self.declared_fields = {column.name: describe_stored_column(column) for column in reader.schema}
        validate_column_count(self.source_name, len(self.column_names))
        if duplicates := find_duplicates(self.column_names):
            raise DataError(
                f"{self.source_name} has more than one column named {format_list(duplicates)}.", code="duplicate-header"
            )

    def read_batches(self) -> Iterator[Batch]:
        with self._open_reader() as reader:
            yield from map(decode_record_batch, reader.read_batches(self._block_bytes))

    @contextmanager
    def _open_reader(self) -> Iterator[ParquetBatchReader]:
        try:
            with self._path.open("rb") as file:
                yield ParquetBatchReader(file)
        except (pa.ArrowException, OSError) as error:
            raise DataError(f"{self.source_name} cannot be read as Parquet: {error}", code="corrupt-file") from None
        except StreamdagError as error:
            raise DataError(f"{self.source_name}: {error}", code=error.code) from None


def read(source: LocalFile, request: ReadRequest) -> Iterator[Table]:
    yield _ParquetTable(source, request.block_bytes)
