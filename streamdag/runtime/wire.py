"""The binary encoding of frames.

A frame is a prefix with its type and two sizes, then its metadata, then for a batch its Arrow bytes. The metadata is a
pickle of a record's fields and not of its class, so a cache entry does not depend on module paths.

A large batch goes through a slot of shared memory instead of the pipe. The reader copies it out and signals that the
slot is free, so no batch ever references the slot.
"""

import mmap
import os
import pickle
import struct
import threading
from contextlib import suppress
from enum import IntEnum
from typing import IO, Any, NamedTuple

import pyarrow as pa

from streamdag.columnar import ipc, pickling
from streamdag.columnar.batch import Batch
from streamdag.process.message_pipe import write_all
from streamdag.runtime.frames import BrokenStreamError, ResourceEnd, StreamHeader, StreamTrailer
from streamdag.sdk.quarantine import Quarantine

_PREFIX = struct.Struct("<BQQ")
_MIN_SLOT_BATCH_BYTES = 32 << 10


class _FrameType(IntEnum):
    """Cache entries store these values."""

    HEADER = 1
    BATCH = 2
    BATCH_IN_SLOT = 3
    RESOURCE_END = 4
    TRAILER = 5
    MESSAGE = 6  # a report or a secret that a wrapped step sends among its frames; never stored


class SharedMemorySlot(NamedTuple):
    """One end of the shared memory between two steps."""

    memory: mmap.mmap
    signal: int  # a pipe, to which the reader writes a byte when the memory is free


class FrameWriter:
    def __init__(
        self,
        descriptor: int,
        slot: SharedMemorySlot | None = None,
        *,
        compress: bool = False,
        closed_error: type[BaseException] = BrokenStreamError,
    ) -> None:
        """`closed_error` is raised if the reader has closed the pipe."""
        self._descriptor = descriptor
        self._slot = slot
        self._compress = compress
        self._closed_error = closed_error
        self._is_slot_full = False
        self._lock = threading.Lock()

    def send(self, frame: object) -> None:
        try:
            with self._lock:
                if isinstance(frame, Batch):
                    self._write_batch(*ipc.encode_batch(frame))
                else:
                    frame_type, content = _encode_record(frame)
                    self._write_metadata(frame_type, pickling.dumps(content), 0)
        except BrokenPipeError:
            raise self._closed_error from None

    def _write_batch(self, metadata: bytes, records: pa.RecordBatch) -> None:
        slot = self._slot
        if slot and _MIN_SLOT_BATCH_BYTES < ipc.write_records(records, pa.MockOutputStream()) <= len(slot.memory):
            if self._is_slot_full and not os.read(slot.signal, 1):
                raise BrokenStreamError
            size = ipc.write_records(records, pa.FixedSizeBufferWriter(pa.py_buffer(slot.memory)))
            self._is_slot_full = True
            self._write_metadata(_FrameType.BATCH_IN_SLOT, metadata, size)
        else:
            data = ipc.serialize_records(records, compress=self._compress)
            self._write_metadata(_FrameType.BATCH, metadata, len(data))
            write_all(self._descriptor, data)

    def _write_metadata(self, frame_type: _FrameType, metadata: bytes, data_size: int) -> None:
        write_all(self._descriptor, _PREFIX.pack(frame_type, len(metadata), data_size) + metadata)


class FrameReader:
    def __init__(self, file: IO[bytes], slot: SharedMemorySlot | None = None) -> None:
        self._file = file
        self._slot = slot

    def receive(self, *, skip_rows: bool = False) -> Any:
        """Return the next frame. With `skip_rows`, a batch has its length but no columns."""
        frame_type, metadata_size, data_size = _PREFIX.unpack(self._read_exactly(_PREFIX.size))
        metadata = self._read_exactly(metadata_size)
        if frame_type == _FrameType.BATCH:
            data = self._read_exactly(data_size)
        elif frame_type == _FrameType.BATCH_IN_SLOT and self._slot:
            data = pa.allocate_buffer(0 if skip_rows else data_size)
            pa.FixedSizeBufferWriter(data).write(memoryview(self._slot.memory)[: len(data)])
            with suppress(BrokenPipeError):  # the writer has exited; the rest of the stream shows whether it succeeded
                os.write(self._slot.signal, b".")
        else:
            return _decode_record(frame_type, pickle.loads(metadata))
        return ipc.decode_batch(metadata, None if skip_rows else data)

    def _read_exactly(self, size: int) -> bytes:
        data = self._file.read(size)
        if len(data) < size:
            raise BrokenStreamError
        return data


def _encode_record(frame: object) -> tuple[_FrameType, object]:
    match frame:
        case StreamHeader():
            return _FrameType.HEADER, vars(frame)
        case ResourceEnd():
            return _FrameType.RESOURCE_END, frame.row_count
        case StreamTrailer():
            return _FrameType.TRAILER, {**vars(frame), "quarantines": list(map(vars, frame.quarantines))}
    return _FrameType.MESSAGE, frame


def _decode_record(frame_type: int, content: Any) -> object:
    match frame_type:
        case _FrameType.HEADER:
            return StreamHeader(**content)
        case _FrameType.RESOURCE_END:
            return ResourceEnd(content)
        case _FrameType.TRAILER:
            quarantines = tuple(Quarantine(**fields) for fields in content.pop("quarantines"))
            return StreamTrailer(**content, quarantines=quarantines)
    return content
