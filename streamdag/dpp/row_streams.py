"""An adapter from Python iterators of rows to the stream that a step reads."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from streamdag.columnar.rows import BatchBuilder
from streamdag.model.descriptor import Descriptor
from streamdag.runtime.frames import ResourceEnd, StreamHeader, StreamTrailer


class RowStreamReader:
    """Returns the frames of `package`. `contents` has the rows of each streamed resource, and is read in order."""

    def __init__(
        self, package: Descriptor, contents: Iterable[Iterable[Any]], batch_bytes: int, stats: dict[str, Any]
    ) -> None:
        """`stats` is read after the last row."""
        self._frames = _generate_frames(package, contents, batch_bytes, stats)

    def receive(self, *, skip_rows: bool = False) -> Any:
        return next(self._frames)


def select_streamed_rows(flow_resources: Iterable[Any], has_rows: Sequence[bool]) -> Iterator[Any]:
    """Yield the row iterators of a flow's streamed resources. Those of the others are exhausted, as a flow requires."""
    for index, rows in enumerate(flow_resources):
        if index >= len(has_rows) or has_rows[index]:
            yield rows
        else:
            deque(rows, maxlen=0)


def _generate_frames(
    package: Descriptor, contents: Iterable[Iterable[Any]], batch_bytes: int, stats: dict[str, Any]
) -> Iterator[object]:
    yield StreamHeader(package)
    for rows in contents:
        row_count = 0
        for batch in BatchBuilder(rows, batch_bytes):
            row_count += len(batch)
            yield batch
        yield ResourceEnd(row_count)
    yield StreamTrailer(stats)
