"""The attributes of a path that a step can learn without opening it."""

import os
import stat
from collections.abc import Iterable
from enum import StrEnum, auto

# `type` follows symbolic links, and `link` is a link's target. Any other attribute is a field of `os.stat_result`.
EXISTENCE_ATTRIBUTES = ("type",)
LINK_ATTRIBUTES = ("type", "link")
PERMISSION_ATTRIBUTES = ("type", "st_mode")
CONTENT_ATTRIBUTES = ("type", "st_size", "st_mtime_ns")


class PathType(StrEnum):
    FILE = auto()
    DIRECTORY = auto()
    PIPE = auto()
    OTHER = auto()


_TYPES = {stat.S_IFREG: PathType.FILE, stat.S_IFDIR: PathType.DIRECTORY, stat.S_IFIFO: PathType.PIPE}


def read_path_status(path: str, attributes: Iterable[str]) -> dict[str, str | int | None]:
    """Return the value of each of `attributes`. It is None if `path` does not exist, or for `link` is not a link."""
    try:
        status = os.stat(path)
    except OSError:
        status = None
    values: dict[str, str | int | None] = {}
    for name in attributes:
        if name == "link":
            values[name] = os.readlink(path) if os.path.islink(path) else None
        elif name == "type":
            values[name] = status and _TYPES.get(stat.S_IFMT(status.st_mode), PathType.OTHER).value
        else:
            values[name] = status and getattr(status, name)
    return values


def add_parent_directories(paths: Iterable[str]) -> set[str]:
    all_paths: set[str] = set()
    for path in paths:
        while path and path not in all_paths:
            all_paths.add(path)
            path = os.path.dirname(path)
    return all_paths
