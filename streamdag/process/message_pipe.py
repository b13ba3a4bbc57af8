"""Length-prefixed pickled messages on a pipe."""

import os
import pickle
import struct
import threading
from contextlib import suppress
from typing import Any

_LENGTH = struct.Struct("<Q")


def write_all(fd: int, data: bytes | memoryview) -> None:
    view = memoryview(data)
    while view:
        view = view[os.write(fd, view) :]


class MessageSender:
    def __init__(self, fd: int) -> None:
        self._fd = fd
        self._lock = threading.Lock()

    def send(self, message: Any) -> None:
        data = pickle.dumps(message)
        # The sender detects that the other process has exited by EOF on a pipe that it reads.
        with self._lock, suppress(BrokenPipeError):
            write_all(self._fd, _LENGTH.pack(len(data)) + data)


class MessageReceiver:
    def __init__(self) -> None:
        self._buffer = bytearray()

    def feed(self, data: bytes) -> list[Any]:
        """Append `data` to the buffer, and return the messages that are now complete."""
        self._buffer += data
        messages = []
        while len(self._buffer) >= _LENGTH.size:
            end = _LENGTH.size + _LENGTH.unpack_from(self._buffer)[0]
            if len(self._buffer) < end:
                break
            messages.append(pickle.loads(self._buffer[_LENGTH.size : end]))
            del self._buffer[:end]
        return messages
