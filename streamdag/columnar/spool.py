"""Temporary files of batches."""

import os
import struct
import tempfile
import weakref
from collections.abc import Iterable, Iterator
from pathlib import Path

from streamdag.columnar import ipc
from streamdag.columnar.batch import Batch

_SIZES = struct.Struct("<QQ")  # of a batch's metadata and of its records


def append_batches(path: str, batches: Iterable[Batch]) -> Iterator[Batch]:
    """Yield each of `batches` after appending it to the file at `path`."""
    with open(path, "ab") as file:
        for batch in batches:
            metadata, records = ipc.encode_batch(batch)
            data = ipc.serialize_records(records)
            file.write(_SIZES.pack(len(metadata), len(data)) + metadata)
            file.write(data)
            file.flush()
            del records, data  # release the serialized copy while the consumer runs
            yield batch


def read_batches(path: str, batch_count: int) -> Iterator[Batch]:
    """Yield the first `batch_count` batches that `append_batches` wrote."""
    with open(path, "rb") as file:
        for _ in range(batch_count):
            metadata_size, data_size = _SIZES.unpack(file.read(_SIZES.size))
            yield ipc.decode_batch(file.read(metadata_size), file.read(data_size))


class Spool:
    """Batches that are buffered on disk, and can be read any number of times."""

    def __init__(self, batches: Iterable[Batch], directory: Path) -> None:
        descriptor, self._path = tempfile.mkstemp(prefix="spool-", dir=directory)
        os.close(descriptor)
        weakref.finalize(self, Path(self._path).unlink, missing_ok=True)
        self._batch_count = 0
        for _ in self.record_batches(batches):
            pass

    def record_batches(self, batches: Iterable[Batch]) -> Iterator[Batch]:
        """Yield each of `batches` after appending it."""
        for batch in append_batches(self._path, batches):
            self._batch_count += 1
            yield batch

    def __iter__(self) -> Iterator[Batch]:
        # As a generator, this keeps the spool, and so its file, alive until the last batch is read.
        yield from read_batches(self._path, self._batch_count)
