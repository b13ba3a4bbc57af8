"""Linux's seccomp user notifications: a filter suspends a thread's system calls until a listener has inspected them.

Run as a module, this resumes every call of the listener on stdin, until no process has the filter.
"""

import ctypes
import errno
import fcntl
import os
import re
import select
import struct
import sys
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cache
from typing import NamedTuple

from streamdag.process.supervision import build_module_command


class Architecture(NamedTuple):
    audit_id: int
    seccomp_number: int


ARCHITECTURES = {"x86_64": Architecture(0xC000003E, 317), "aarch64": Architecture(0xC00000B7, 277)}

_MIN_KERNEL = (5, 8)  # a listener reports that its filter is unused
_KILLABLE_WAIT_KERNEL = (5, 19)
_PR_SET_NO_NEW_PRIVS = 38
_SET_MODE_FILTER = 1
_FLAG_SPEC_ALLOW, _FLAG_NEW_LISTENER, _FLAG_WAIT_KILLABLE = 1 << 2, 1 << 3, 1 << 5
_ALLOW, _NOTIFY, _FAIL = 0x7FFF0000, 0x7FC00000, 0x00050000
_LOAD, _JUMP_IF_EQUAL, _JUMP_IF_SET, _RETURN = 0x20, 0x15, 0x45, 0x06
_NUMBER_OFFSET, _ARCHITECTURE_OFFSET, _ARGUMENTS_OFFSET = 0, 4, 16
_IO_URING_SETUP = 425
_IOCTL_RECEIVE, _IOCTL_SEND, _IOCTL_SET_FLAGS = 0xC0502100, 0xC0182101, 0x40082104
_CONTINUE = _SYNCHRONOUS_WAKE_UP = 1
_NOTIFICATION = struct.Struct("=QI4xiI8x6Q")
_RESPONSE = struct.Struct("=QqiI")
_PAGE_BYTES = 4096  # a divisor of every page size, and the limit of a path
_EXIT_TIMEOUT_MS = 50


class Exemption(NamedTuple):
    """A call is not reported if the low 32 bits of an argument equal `value`, or with `is_mask` share a bit with it."""

    argument_index: int
    value: int
    is_mask: bool = False


class Notification(NamedTuple):
    id: int
    thread_id: int
    number: int
    audit_id: int
    arguments: tuple[int, ...]


def get_architecture_name() -> str | None:
    """Return the key of this process in `ARCHITECTURES`, or None if its system has no usable notifications."""
    machine = os.uname().machine
    is_supported = sys.platform == "linux" and sys.maxsize > 2**32 and _get_kernel_version() >= _MIN_KERNEL
    return machine if is_supported and machine in ARCHITECTURES else None


def install_filter(architecture: Architecture, calls: Mapping[int, Iterable[Exemption]]) -> int:
    """Report the `calls` of this thread, and of the threads and processes that it starts. Return the listener.

    Raise OSError if the kernel refuses, as it does under a filter that already has a listener.
    """
    instructions = _build_program(architecture, calls)
    code = ctypes.create_string_buffer(b"".join(struct.pack("=HBBI", *instruction) for instruction in instructions))
    program = struct.pack("HP", len(instructions), ctypes.addressof(code))
    flags = _FLAG_NEW_LISTENER | _FLAG_SPEC_ALLOW
    if _get_kernel_version() >= _KILLABLE_WAIT_KERNEL:
        flags |= _FLAG_WAIT_KILLABLE
    libc = _load_libc()
    arguments = map(ctypes.c_long, (architecture.seccomp_number, _SET_MODE_FILTER, flags))
    _check_result(libc.prctl(*map(ctypes.c_long, (_PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0))))
    return _check_result(libc.syscall(*arguments, program))


class Listener:
    """The receiving end of a filter. Once it is closed, the filtered calls fail with ENOSYS."""

    def __init__(self, fd: int) -> None:
        self.fd = fd
        self._poller = select.poll()
        self._poller.register(fd, select.POLLIN)
        self._buffer = ctypes.create_string_buffer(_PAGE_BYTES)
        self._local_vector = struct.pack("PN", ctypes.addressof(self._buffer), _PAGE_BYTES)
        with suppress(OSError):  # since Linux 6.6, this switches to the other process without a scheduling delay
            fcntl.ioctl(fd, _IOCTL_SET_FLAGS, _SYNCHRONOUS_WAKE_UP)

    def receive(self, timeout_ms: int | None = 0) -> Notification | None:
        """Return a suspended call, if there is one. Raise EOFError when no process has the filter."""
        for _, events in self._poller.poll(timeout_ms):
            if not events & select.POLLIN:
                raise EOFError
            data = bytearray(_NOTIFICATION.size)
            try:
                fcntl.ioctl(self.fd, _IOCTL_RECEIVE, data)
            except FileNotFoundError:  # a signal has interrupted the call
                return None
            values = _NOTIFICATION.unpack(data)
            return Notification(values[0], values[1], values[2], values[3], values[4:])
        return None

    def resume(self, notification: Notification, *, skip_call: bool = False) -> None:
        """Let the kernel execute the call, or with `skip_call` make it return 0."""
        with suppress(FileNotFoundError):  # the thread was killed
            fcntl.ioctl(self.fd, _IOCTL_SEND, _RESPONSE.pack(notification.id, 0, 0, 0 if skip_call else _CONTINUE))

    def read_memory(self, thread_id: int, address: int, size: int) -> bytes:
        remote_vector = struct.pack("PN", address, min(size, _PAGE_BYTES))
        count = _check_result(_load_libc().process_vm_readv(thread_id, self._local_vector, 1, remote_vector, 1, 0))
        return ctypes.string_at(self._buffer, count)

    def read_string(self, thread_id: int, address: int) -> str:
        data = self.read_memory(thread_id, address, _PAGE_BYTES - address % _PAGE_BYTES)
        if b"\0" not in data:  # the next page is not mapped unless the string continues there
            data += self.read_memory(thread_id, address + len(data), _PAGE_BYTES)
        return os.fsdecode(data.partition(b"\0")[0])

    def close(self) -> None:
        """Close the listener. If a daemon still has the filter, start a process that resumes its calls."""
        if not any(events & select.POLLHUP for _, events in self._poller.poll(_EXIT_TIMEOUT_MS)):
            file_actions = [
                (os.POSIX_SPAWN_DUP2, self.fd, 0),
                (os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0),
                (os.POSIX_SPAWN_DUP2, 1, 2),
            ]
            command = build_module_command(__name__)
            os.posix_spawn(command[0], command, os.environ, file_actions=file_actions, setpgroup=0)
        os.close(self.fd)


def _build_program(architecture: Architecture, calls: Mapping[int, Iterable[Exemption]]) -> list[tuple[int, ...]]:
    """Return BPF instructions. Each has an operation, the jump offsets for true and false, and an operand."""
    program: list[tuple[int, ...]] = [
        (_LOAD, 0, 0, _ARCHITECTURE_OFFSET),
        (_JUMP_IF_EQUAL, 1, 0, architecture.audit_id),
        (_RETURN, 0, 0, _NOTIFY),
        (_LOAD, 0, 0, _NUMBER_OFFSET),
        # io_uring opens files without a system call. Its users fall back on ordinary calls, as they do under Docker.
        (_JUMP_IF_EQUAL, 0, 1, _IO_URING_SETUP),
        (_RETURN, 0, 0, _FAIL | errno.ENOSYS),
    ]
    for number, exemptions in calls.items():
        block = []
        for exemption in exemptions:
            block += [
                (_LOAD, 0, 0, _ARGUMENTS_OFFSET + 8 * exemption.argument_index),
                (_JUMP_IF_SET if exemption.is_mask else _JUMP_IF_EQUAL, 0, 1, exemption.value & 0xFFFFFFFF),
                (_RETURN, 0, 0, _ALLOW),
            ]
        program += [(_JUMP_IF_EQUAL, 0, len(block) + 1, number), *block, (_RETURN, 0, 0, _NOTIFY)]
    return [*program, (_RETURN, 0, 0, _ALLOW)]


def _get_kernel_version() -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", os.uname().release)[:2]))


@cache
def _load_libc() -> ctypes.CDLL:
    libc = ctypes.CDLL(None, use_errno=True)
    vector_types = (ctypes.c_char_p, ctypes.c_ulong)
    libc.process_vm_readv.argtypes = (ctypes.c_int, *vector_types, *vector_types, ctypes.c_ulong)
    return libc


def _check_result(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


if __name__ == "__main__":
    os.chdir("/")
    listener = Listener(0)
    with suppress(EOFError):
        while True:
            if suspended_call := listener.receive(timeout_ms=None):
                listener.resume(suspended_call)
