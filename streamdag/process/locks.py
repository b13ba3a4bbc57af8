"""Exclusive locks that are released when their process exits."""

import fcntl
import os
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

_POLL_SECONDS = 0.02
# Sleeps for a number of seconds. It may raise, to cancel the wait.
Wait = Callable[[float], None]


class Lock(ABC):
    """An exclusive lock that is released when its process exits."""

    @abstractmethod
    def acquire(self) -> bool:
        """Acquire the lock without blocking, and return whether that succeeded."""

    @abstractmethod
    def release(self) -> None: ...


class FileLock(Lock):
    """An `flock` on a file or a directory."""

    def __init__(self, path: Path, *, create: bool = False) -> None:
        self._path = path
        self._flags = os.O_RDWR | os.O_CREAT if create else os.O_RDONLY
        self._fd: int | None = None

    def acquire(self) -> bool:
        fd = os.open(self._path, self._flags, 0o666)
        try:
            fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(fd)
            return False
        self._fd = fd
        return True

    def release(self) -> None:
        if self._fd is not None:
            os.close(self._fd)
            self._fd = None


@contextmanager
def hold_lock(lock: Lock, wait: Wait = time.sleep, on_busy: Callable[[], None] = lambda: None) -> Iterator[Lock]:
    """Hold `lock` inside the block. If another process has it, call `on_busy` once and poll with `wait`."""
    if not lock.acquire():
        on_busy()
        while not lock.acquire():
            wait(_POLL_SECONDS)
    try:
        yield lock
    finally:
        lock.release()
