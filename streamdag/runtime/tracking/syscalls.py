"""The system calls that reveal a step's inputs, and the requests that a step sends to their observer."""

from enum import Enum, StrEnum, auto
from typing import NamedTuple

from streamdag.process.seccomp import Exemption

# The kernel ignores the directory of an absolute path. With this one, the filter does not report a `stat`.
UNREPORTED_DIRECTORY_FD = -0x5D46
# A request calls `access` on this prefix, a `Request`, a slash and an argument. It is ordered with other calls.
REQUEST_PREFIX = "/proc/streamdag/"

_AT_EMPTY_PATH = 0x1000


class Request(StrEnum):
    CONNECT = auto()  # the argument is the working directory
    IGNORE = auto()  # the argument is the path of the thread's next call, which is not an input
    PAUSE_THREAD = auto()
    PAUSE_PROCESS = auto()
    RESUME = auto()
    EXPORT = auto()  # the argument is the file to which the observer pickles its `AccessRecorder`


class Operation(Enum):
    OPEN = auto()  # the flags follow the path
    OPEN_WITH_STRUCT = auto()  # a pointer to the flags follows the path
    STAT = auto()
    ACCESS = auto()
    READ_LINK = auto()
    LIST = auto()
    WRITE = auto()
    MAKE_DIRECTORY = auto()
    EXECUTE = auto()
    CONNECT = auto()
    CHANGE_ROOT = auto()


class Syscall(NamedTuple):
    operation: Operation
    x86_64: int
    aarch64: int | None
    argument_indexes: tuple[int, ...]  # of its paths, its socket address or its file descriptor
    is_relative_to_fd: bool = False  # a directory's file descriptor precedes each path
    exemptions: tuple[Exemption, ...] = ()


def _list_stat_exemptions(flags_index: int) -> tuple[Exemption, ...]:
    return Exemption(0, UNREPORTED_DIRECTORY_FD), Exemption(flags_index, _AT_EMPTY_PATH, is_mask=True)


_SYSCALLS = {
    "open": Syscall(Operation.OPEN, 2, None, (0,)),
    "openat": Syscall(Operation.OPEN, 257, 56, (1,), True),
    "openat2": Syscall(Operation.OPEN_WITH_STRUCT, 437, 437, (1,), True),
    "stat": Syscall(Operation.STAT, 4, None, (0,)),
    "lstat": Syscall(Operation.STAT, 6, None, (0,)),
    "newfstatat": Syscall(Operation.STAT, 262, 79, (1,), True, _list_stat_exemptions(3)),
    "statx": Syscall(Operation.STAT, 332, 291, (1,), True, _list_stat_exemptions(2)),
    "access": Syscall(Operation.ACCESS, 21, None, (0,)),
    "faccessat": Syscall(Operation.ACCESS, 269, 48, (1,), True),
    "faccessat2": Syscall(Operation.ACCESS, 439, 439, (1,), True),
    "readlink": Syscall(Operation.READ_LINK, 89, None, (0,)),
    "readlinkat": Syscall(Operation.READ_LINK, 267, 78, (1,), True),
    "getdents": Syscall(Operation.LIST, 78, None, (0,)),
    "getdents64": Syscall(Operation.LIST, 217, 61, (0,)),
    "creat": Syscall(Operation.WRITE, 85, None, (0,)),
    "truncate": Syscall(Operation.WRITE, 76, 45, (0,)),
    "unlink": Syscall(Operation.WRITE, 87, None, (0,)),
    "unlinkat": Syscall(Operation.WRITE, 263, 35, (1,), True),
    "rmdir": Syscall(Operation.WRITE, 84, None, (0,)),
    "rename": Syscall(Operation.WRITE, 82, None, (0, 1)),
    "renameat": Syscall(Operation.WRITE, 264, 38, (1, 3), True),
    "renameat2": Syscall(Operation.WRITE, 316, 276, (1, 3), True),
    "mkdir": Syscall(Operation.MAKE_DIRECTORY, 83, None, (0,)),
    "mkdirat": Syscall(Operation.MAKE_DIRECTORY, 258, 34, (1,), True),
    "execve": Syscall(Operation.EXECUTE, 59, 221, (0,)),
    "execveat": Syscall(Operation.EXECUTE, 322, 281, (1,), True),
    "connect": Syscall(Operation.CONNECT, 42, 203, (1,)),
    "sendto": Syscall(Operation.CONNECT, 44, 206, (4,), False, (Exemption(4, 0),)),
    "chroot": Syscall(Operation.CHANGE_ROOT, 161, 51, ()),
    "pivot_root": Syscall(Operation.CHANGE_ROOT, 155, 41, ()),
    "setns": Syscall(Operation.CHANGE_ROOT, 308, 268, ()),
}


def index_syscalls(architecture_name: str) -> dict[int, Syscall]:
    """Return the system calls that the architecture has, by number."""
    return {number: call for call in _SYSCALLS.values() if (number := getattr(call, architecture_name)) is not None}
