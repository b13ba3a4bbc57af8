"""The log of a run, within a size limit."""

from collections import deque

_MAX_CHARACTERS = 500_000  # at each end


class RunLog:
    """Retains the head and the tail of a log that exceeds the limit."""

    def __init__(self) -> None:
        self._head: list[str] = []
        self._tail: deque[str] = deque()
        self._head_size = 0
        self._tail_size = 0
        self._is_truncated = False

    def append(self, text: str) -> None:
        if self._head_size < _MAX_CHARACTERS:
            self._head.append(text)
            self._head_size += len(text)
            return
        self._tail.append(text)
        self._tail_size += len(text)
        while self._tail_size > _MAX_CHARACTERS and len(self._tail) > 1:
            self._tail_size -= len(self._tail.popleft())
            self._is_truncated = True

    def __str__(self) -> str:
        marker = ["[the middle of the log is truncated]"] if self._is_truncated else []
        return "\n".join([*self._head, *marker, *self._tail])
