"""Attributing a call to user code, a library or streamdag, by the frames of its stack."""

import os
import sysconfig
from collections.abc import Iterator
from enum import Enum, auto
from functools import cache
from types import CodeType, FrameType

import streamdag
from streamdag.process.user_paths import is_user_frame

_STREAMDAG_PREFIX = os.path.join(os.path.dirname(streamdag.__file__), "")


class Origin(Enum):
    USER = auto()  # user code, directly or through the standard library
    LIBRARY = auto()  # an installed library that user code called
    IMPORT = auto()  # the import system, or a library's top-level code
    STREAMDAG = auto()


def find_origin(frame: FrameType, *, skip_imports: bool = False) -> tuple[Origin, FrameType]:
    """Return the origin of the call that `frame` makes, and the first frame outside the standard library."""
    library_frame = None
    while not is_user_frame(frame):
        origin = _classify_file(frame.f_code.co_filename)
        if origin is Origin.STREAMDAG or (origin is Origin.IMPORT and not skip_imports):
            return origin, frame
        if origin is Origin.LIBRARY:
            library_frame = library_frame or frame
            if "/dataflows/" in frame.f_code.co_filename:  # streamdag iterates over the user's flow
                break
        assert frame.f_back
        frame = frame.f_back
    return (Origin.LIBRARY, library_frame) if library_frame else (Origin.USER, frame)


def is_importing_library(frame: FrameType | None) -> bool:
    """Return whether a frame of the import system precedes every frame of user code, from `frame` outwards."""
    while frame and not is_user_frame(frame):
        if _classify_file(frame.f_code.co_filename) is Origin.IMPORT:
            return True
        frame = frame.f_back
    return False


def is_library_call(frame: FrameType) -> bool:
    """Return whether `frame` works for a library that user code called or imported, and not for the import system."""
    while not (origin := _classify_file(frame.f_code.co_filename)) and frame.f_back:
        frame = frame.f_back
    return origin is Origin.LIBRARY and find_origin(frame, skip_imports=True)[0] is Origin.LIBRARY


def is_library_frame(frame: FrameType) -> bool:
    return _classify_file(frame.f_code.co_filename) is Origin.LIBRARY


def iter_attribute_names(code: CodeType) -> Iterator[str]:
    """Yield the global and attribute names that `code` and its nested functions use."""
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from iter_attribute_names(constant)


@cache
def _classify_file(filename: str) -> Origin | None:
    """Return the origin of code that is not the user's, or None for the standard library."""
    if filename.startswith("<frozen importlib") or "/importlib/metadata/" in filename:
        return Origin.IMPORT
    if filename.startswith(_STREAMDAG_PREFIX):
        return Origin.STREAMDAG
    if "-packages/" in filename:
        return Origin.LIBRARY
    return None if filename.startswith(("<", sysconfig.get_path("stdlib"))) else Origin.STREAMDAG
