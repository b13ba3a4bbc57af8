"""The position of each iteration over rows, for error messages. Tracking it runs no code per row."""

from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from operator import length_hint

from streamdag.columnar.batch import Batch

# An iteration that is abandoned is never closed, so the count is bounded.
_open_cursors: deque[RowCursor] = deque(maxlen=16)


class RowCursor:
    """An iteration over the row indexes of one batch. It keeps none of the batch's columns."""

    def __init__(self, batch: Batch) -> None:
        self._batch = replace(batch, columns={})
        self._indexes = iter(range(batch.length))

    def open(self) -> Iterator[int]:
        _open_cursors.append(self)
        return self._indexes

    def close(self) -> None:
        with suppress(ValueError):  # newer cursors have evicted it
            _open_cursors.remove(self)

    @property
    def current_index(self) -> int:
        return self._batch.length - length_hint(self._indexes) - 1

    def describe_row(self, index: int) -> str:
        return f"resource {self._batch.resource!r}, {self._batch.describe_row(index)}"


def describe_current_row() -> str | None:
    """Return the location of the row that the innermost unfinished iteration yielded last, if there is one."""
    if not _open_cursors:
        return None
    cursor = _open_cursors[-1]
    return cursor.describe_row(cursor.current_index)
