"""A step's input. Resources arrive in order, but may be read in any order, or not at all."""

import weakref
from collections.abc import Iterator
from pathlib import Path

from streamdag.columnar.batch import Batch
from streamdag.columnar.spool import Spool
from streamdag.model.descriptor import get_streamed_resources
from streamdag.runtime.frames import BrokenStreamError, FrameSource, ResourceEnd, StreamHeader, StreamTrailer


class StreamReader:
    def __init__(self, source: FrameSource | None, spool_directory: Path) -> None:
        """The first step has no `source`, and receives an empty package."""
        self._source = source
        self._spool_directory = spool_directory
        self.header: StreamHeader = source.receive() if source else StreamHeader()
        self.row_count = 0
        self._resource_count = len(get_streamed_resources(self.header.package))
        self._current_index = 0
        self._current_row_count = 0
        self._spools: dict[int, Spool] = {}
        self._iterators: list[weakref.ref[Iterator[Batch]]] = []

    def list_resources(self) -> list[Iterator[Batch]]:
        """Return the batches of each streamed resource. The rows of an iterator that is released are skipped."""
        iterators = [self.read_resource(index) for index in range(self._resource_count)]
        self._iterators = [weakref.ref(iterator) for iterator in iterators]
        return iterators

    def read_resource(self, index: int) -> Iterator[Batch]:
        self._advance_to(index)
        yield from self._read_remaining(index)
        yield from self._spools.pop(index, ())

    def read_trailer(self) -> StreamTrailer:
        """Skip all unread rows, and return the trailer."""
        self._iterators = []
        self._advance_to(self._resource_count)
        return self._source.receive() if self._source else StreamTrailer()

    def _advance_to(self, index: int) -> None:
        while (current := self._current_index) < index:
            if self._iterators and self._iterators[current]() is not None:
                self._spools[current] = Spool(self._read_remaining(current), self._spool_directory)
            for _ in self._read_remaining(current, skip_rows=True):
                pass

    def _read_remaining(self, index: int, *, skip_rows: bool = False) -> Iterator[Batch]:
        while self._source and self._current_index == index:
            frame = self._source.receive(skip_rows=skip_rows)
            if isinstance(frame, ResourceEnd):
                if frame.row_count != self._current_row_count:
                    raise BrokenStreamError
                self._current_index = index + 1
                self._current_row_count = 0
            else:
                self._current_row_count += len(frame)
                self.row_count += len(frame)
                yield frame
