"""Tracking `os.stat` and the tests that are built on it, which raise no audit event."""

import functools
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from types import CodeType, FrameType
from typing import Any

from streamdag.runtime.tracking.access_recorder import AccessRecorder, make_absolute
from streamdag.runtime.tracking.call_origin import Origin, find_origin, iter_attribute_names
from streamdag.runtime.tracking.syscalls import UNREPORTED_DIRECTORY_FD
from streamdag.storage.path_status import (
    CONTENT_ATTRIBUTES,
    EXISTENCE_ATTRIBUTES,
    LINK_ATTRIBUTES,
    PERMISSION_ATTRIBUTES,
)

# What the standard library's functions reveal of the `stat` that they call.
_ATTRIBUTES_BY_FUNCTION = {
    **dict.fromkeys(("exists", "isfile", "isdir", "is_file", "is_dir", "_isdir", "samefile"), EXISTENCE_ATTRIBUTES),
    **dict.fromkeys(("lexists", "islink", "is_symlink", "_lexists", "realpath", "ismount"), LINK_ATTRIBUTES),
    "getsize": ("type", "st_size"),
    "getmtime": ("type", "st_mtime_ns"),
    "getctime": ("type", "st_ctime_ns"),
}
_STANDARD_MODULES = ("genericpath", "posixpath", "pathlib", "glob")
_INCIDENTAL_MODULES = ("linecache", "shutil", "tempfile", "inspect")
_RARE_ATTRIBUTES = ("st_ctime", "st_uid", "st_gid", "st_ino", "st_nlink")
_MAX_RECENT_CALLS = 4096
_SUPPORT_SETS = (os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks, os.supports_effective_ids)


def track_statuses(recorder: AccessRecorder, is_paused: Callable[[], bool], *, is_observed: bool) -> None:
    """Replace the functions of `os` that read a path's status. With `is_observed`, the filter skips each `stat`."""
    original_stat = os.stat
    recent_calls: set[object] = set()  # a path may be tested for each row

    def record_call(path: str, caller: FrameType, attributes: tuple[str, ...] | None) -> None:
        origin, frame = find_origin(caller)
        if origin is Origin.STREAMDAG or origin is Origin.IMPORT:
            return
        if (call := (path, attributes, id(caller.f_code), id(frame.f_code), frame.f_lasti)) in recent_calls:
            return
        if len(recent_calls) == _MAX_RECENT_CALLS:
            recent_calls.clear()
        recent_calls.add(call)
        module = caller.f_globals.get("__name__")
        if attributes is None and module in _STANDARD_MODULES:
            is_path_info = caller.f_code.co_name == "_stat" and caller.f_back
            attributes = _ATTRIBUTES_BY_FUNCTION.get((is_path_info or caller).f_code.co_name)
        if attributes is None and (origin is Origin.LIBRARY or module in _INCIDENTAL_MODULES):
            recorder.record_library_stat(path)
        else:
            attributes = attributes or _list_stat_attributes(frame.f_code)
            recorder.record_status(path, attributes, by_library=origin is Origin.LIBRARY)

    def wrap_function(function: Callable[..., Any], attributes: tuple[str, ...] | None = None) -> Callable[..., Any]:
        is_hidden = is_observed and attributes is None
        defaults = {"follow_symlinks": False} if function is os.lstat else {}

        @functools.wraps(function)
        def track_and_call(path: Any, *arguments: Any, **options: Any) -> Any:
            if not isinstance(path, (str, bytes, os.PathLike)) or options.get("dir_fd") is not None:
                return function(path, *arguments, **options)
            text = os.fsdecode(path)
            if text and not is_paused():
                with suppress(FileNotFoundError):  # the working directory was removed
                    record_call(make_absolute(text), sys._getframe(1), attributes)
            if not (is_hidden and text) or arguments:
                return function(path, *arguments, **options)
            try:
                absolute_path = text if text[0] == "/" else f"/proc/self/cwd/{text}"
                return original_stat(absolute_path, **{**defaults, **options, "dir_fd": UNREPORTED_DIRECTORY_FD})
            except OSError as error:
                error.filename = os.fspath(path)
                raise

        track_and_call.__module__ = "os"  # for pickle
        for functions in _SUPPORT_SETS:
            if function in functions:
                functions.add(track_and_call)
        return track_and_call

    os.stat = wrap_function(os.stat)
    os.lstat = wrap_function(os.lstat)
    if not is_observed:
        os.access = wrap_function(os.access, PERMISSION_ATTRIBUTES)
        os.readlink = wrap_function(os.readlink, LINK_ATTRIBUTES)


def track_directory_entries(recorder: AccessRecorder, directory: str, caller: FrameType) -> None:
    """Track the status of each entry of `directory` if the user code that scans it may call `DirEntry.stat`."""
    origin, frame = find_origin(caller)
    if origin is Origin.USER and frame is caller and "stat" in iter_attribute_names(frame.f_code):
        for name in recorder.tracker.track_listing(directory):
            recorder.record_status(os.path.join(directory, name), _list_stat_attributes(frame.f_code))


@functools.cache
def _list_stat_attributes(code: CodeType) -> tuple[str, ...]:
    """Return what `code` may learn from a `stat`. Copying a file changes the rare attributes, so it must name them."""
    names = {name.removesuffix("_ns") for name in iter_attribute_names(code)}
    rare_attributes = (name for name in _RARE_ATTRIBUTES if name in names)
    return (*CONTENT_ATTRIBUTES, "link", "st_mode", *rare_attributes)
