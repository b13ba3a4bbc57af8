"""Tracking the environment variables that user code reads."""

import functools
import os
import sys
from collections.abc import Iterator
from types import CodeType, FrameType
from typing import Any

from streamdag.process.user_paths import is_user_frame
from streamdag.runtime.tracking.call_origin import Origin, find_origin, is_library_call, is_library_frame
from streamdag.runtime.tracking.environment_copies import find_copied_variables, list_string_literals
from streamdag.storage.credentials import register_variable
from streamdag.storage.environment import ALL_VARIABLES, get_variable_value, is_volatile_variable
from streamdag.storage.input_tracker import InputTracker

# Library functions that read a variable for their caller. `repl` is a nested function of `expandvars`.
_ACCESSOR_NAMES = ("get", "getenv", "getenvb", "expandvars", "expanduser", "repl", "__contains__", "pop", "setdefault")
_MAX_CACHED_VARIABLES = 1024


def track_environment(tracker: InputTracker) -> None:
    """Make `os.environ` track each variable that user code reads, and register any secret that is read."""
    initial_values = dict(os.environ)
    register_once = functools.lru_cache(_MAX_CACHED_VARIABLES)(register_variable)  # it may be read for each row
    iteration_sites: set[tuple[CodeType, int]] = set()  # the instructions that iterate over the variables

    def track_variable(name: str) -> None:
        tracker.track_variable(name, get_variable_value(initial_values, name))

    def track_lookup(name: str, caller: FrameType) -> None:
        origin, frame = find_origin(caller)
        if origin is Origin.STREAMDAG or (frame.f_code, frame.f_lasti) in iteration_sites:
            return
        while caller.f_code.co_name in _ACCESSOR_NAMES and not is_user_frame(caller):
            caller = caller.f_back or caller
        if origin is Origin.IMPORT:  # a library's own lookups count, and not those of `locale`, `sysconfig` or a copy
            is_copying = (caller.f_code, caller.f_lasti) in iteration_sites
            if is_copying or not (is_library_frame(caller) and is_library_call(caller)):
                return
        is_direct = is_user_frame(caller)
        if is_direct and ALL_VARIABLES in tracker.variables:  # it may be looking up each key in turn
            is_direct = name in list_string_literals(caller)
        if is_direct or not is_volatile_variable(name):
            track_variable(name)

    def track_iteration(caller: FrameType) -> None:
        origin, frame = find_origin(caller)
        if origin is Origin.IMPORT:  # libraries copy the variables for other purposes
            _, library_frame = find_origin(caller, skip_imports=True)
            iteration_sites.add((library_frame.f_code, library_frame.f_lasti))
        if origin not in (Origin.USER, Origin.LIBRARY) or (frame.f_code, frame.f_lasti) in iteration_sites:
            return
        iteration_sites.add((frame.f_code, frame.f_lasti))
        if _is_finding_proxies(caller, frame):
            return
        names = find_copied_variables(frame)
        if names is None:
            literals = list_string_literals(frame) if origin is Origin.USER else set()
            names = {ALL_VARIABLES, *filter(is_volatile_variable, literals & initial_values.keys())}
        for name in names:
            track_variable(name)

    class TrackedEnvironment(os._Environ[Any]):
        def __iter__(self) -> Iterator[Any]:
            track_iteration(sys._getframe(1))
            return super().__iter__()

        def __len__(self) -> int:
            if is_user_frame(sys._getframe(1)):
                track_iteration(sys._getframe(1))
            return super().__len__()

        def __repr__(self) -> str:
            track_iteration(sys._getframe(1))
            return f"environ({dict(self)!r})"  # the inherited method bypasses __getitem__

        def __getitem__(self, key: Any) -> Any:
            if (name := os.fsdecode(key)) not in tracker.variables:
                track_lookup(name, sys._getframe(1))
            value = super().__getitem__(key)
            register_once(name, os.fsdecode(value))
            return value

    os.environ.__class__ = os.environb.__class__ = TrackedEnvironment


def _is_finding_proxies(caller: FrameType, origin_frame: FrameType) -> bool:
    """Return whether `urllib` is the caller. It searches every name for proxy settings before each request."""
    while caller is not origin_frame and caller.f_back:
        if caller.f_globals.get("__name__") == "urllib.request":
            return True
        caller = caller.f_back
    return False
