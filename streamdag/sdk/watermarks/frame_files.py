"""Temporary files of data frames. Unlike a spool, one outlives its process, so a later step can read it."""

import os
import struct
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

import polars as pl

_SIZE = struct.Struct("<Q")
_MAX_CHUNKS = 64


class FrameFile:
    def __init__(self, directory: Path) -> None:
        descriptor, self._path = tempfile.mkstemp(prefix="frames-", dir=directory)
        os.close(descriptor)

    def append(self, frame: pl.DataFrame) -> None:
        content = frame.write_ipc_stream(None, compression="lz4").getbuffer()
        with open(self._path, "ab") as file:
            file.writelines([_SIZE.pack(len(content)), content])

    def __iter__(self) -> Iterator[pl.DataFrame]:
        with open(self._path, "rb") as file:
            while prefix := file.read(_SIZE.size):
                yield pl.read_ipc_stream(file.read(*_SIZE.unpack(prefix)))


def combine_frames(frames: Iterable[pl.DataFrame], min_rows: int) -> Iterator[pl.DataFrame]:
    """Yield `frames` concatenated, so that all but the last have at least `min_rows` rows."""
    buffer = []
    row_count = 0
    for frame in filter(len, frames):
        buffer.append(frame)
        if (row_count := row_count + frame.height) >= min_rows:
            yield concatenate_frames(buffer)
            buffer, row_count = [], 0
    if buffer:
        yield concatenate_frames(buffer)


def concatenate_frames(frames: Iterable[pl.DataFrame]) -> pl.DataFrame:
    """A position column is absent from a frame that has no value in it, and may have integers in one of floats."""
    frame = pl.concat(frames, how="diagonal_relaxed")
    return frame.rechunk() if frame.n_chunks() > _MAX_CHUNKS else frame
