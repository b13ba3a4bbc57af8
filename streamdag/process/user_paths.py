"""Distinguishing the user's code from that of Python, installed libraries and streamdag."""

import os
import sysconfig
from functools import cache
from importlib.util import find_spec
from types import FrameType


def is_user_path(path: str) -> bool:
    """Return whether `path` is outside the installed libraries, or belongs to a dpp plugin installed anywhere."""
    if "/datapackage_pipelines_" in path and "-info/" not in path:
        return True
    return not (path.startswith(_list_library_prefixes()) or "/site-packages/" in path or "/dist-packages/" in path)


def is_user_frame(frame: FrameType) -> bool:
    if frame.f_back is None or frame.f_globals.get("__name__") == "__main__":
        return True
    return is_user_path(frame.f_code.co_filename)


@cache
def _list_library_prefixes() -> tuple[str, ...]:
    processors = find_spec("streamdag.processors")
    directories = [
        os.path.dirname(os.path.dirname(__file__)),
        *((processors and processors.submodule_search_locations) or []),
        *map(sysconfig.get_path, ("stdlib", "platstdlib", "purelib", "platlib")),
        *("/proc", "/sys", "/dev"),
    ]
    prefixes = {path + os.sep for directory in directories for path in (directory, os.path.realpath(directory))}
    return ("<", *prefixes)  # generated code has a name such as <string>
