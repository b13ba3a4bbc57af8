"""Small tmpfs mounts in a private namespace, which only this process and its children see, and which ends with them."""

import ctypes
import errno
import os
from contextlib import contextmanager

_libc = ctypes.CDLL(None, use_errno=True)
_CLONE_NEWNS = 0x20000
_MS_RDONLY = 1
_MS_REMOUNT = 32
_MS_REC = 1 << 14
_MS_PRIVATE = 1 << 18
_MNT_DETACH = 2
_DEFAULT_SIZE_BYTES = 32 << 20


def enter_mount_namespace():
    """Move this process to a private mount namespace. Return False if it lacks the privilege."""
    return _libc.unshare(_CLONE_NEWNS) == 0 and _libc.mount(None, b"/", None, _MS_REC | _MS_PRIVATE, None) == 0


@contextmanager
def mount_directory(directory):
    directory.mkdir(exist_ok=True)
    _call_mount(directory, 0, _DEFAULT_SIZE_BYTES)
    try:
        yield
    finally:
        _libc.umount2(bytes(directory), _MNT_DETACH)


def limit_free_space(directory, free_page_count):
    """Shrink the mount to its used size plus `free_page_count`. Return False if a concurrent write exceeded that."""
    usage = os.statvfs(directory)
    page_count = max(1, usage.f_blocks - usage.f_bfree + free_page_count)
    return _try_remount(directory, 0, page_count * usage.f_frsize)


def remount_read_only(directory):
    """Return False if a file on the mount is open for writing."""
    return _try_remount(directory, _MS_RDONLY, _DEFAULT_SIZE_BYTES)


def reset_mount(directory):
    """Make the mount writable, with its default size."""
    _call_mount(directory, _MS_REMOUNT, _DEFAULT_SIZE_BYTES)


def _try_remount(directory, flags, size_bytes):
    try:
        _call_mount(directory, _MS_REMOUNT | flags, size_bytes)
    except OSError as error:
        if error.errno not in (errno.EBUSY, errno.EINVAL):
            raise
        return False
    return True


def _call_mount(directory, flags, size_bytes):
    if _libc.mount(b"faults", bytes(directory), b"tmpfs", ctypes.c_ulong(flags), b"size=%d" % size_bytes):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), directory)
