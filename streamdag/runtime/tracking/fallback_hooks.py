"""Tracking native code where system calls cannot be observed. What no hook covers makes the step uncheckable."""

import functools
import os
import re
import sqlite3
import sys
from collections.abc import Callable, Collection
from importlib.machinery import EXTENSION_SUFFIXES
from typing import Any

import polars as pl

from streamdag.runtime.tracking.access_recorder import AccessRecorder
from streamdag.runtime.tracking.call_origin import Origin, find_origin

# Packages whose native code opens no file and no socket, other than through Python or the hooks below.
_OBSERVABLE_PACKAGES = frozenset(
    {"polars", "_polars_runtime_32", "_polars_runtime_64", "_polars_runtime_compat", "numpy", "streamdag"}
    | {"yaml", "_yaml", "pydantic_core", "markupsafe", "regex", "xxhash", "orjson", "ujson", "simplejson", "ijson"}
    | {"rpds", "charset_normalizer", "chardet", "zstandard", "sqlalchemy", "greenlet", "sqlglot", "wrapt"}
)
# These have native code under another package's name.
_NATIVE_CLIENTS = frozenset({"psycopg", "duckdb", "cffi"})
_FILE_FUNCTION = re.compile(r"\bread_\w+", re.IGNORECASE)


def describe_unobserved(library: str) -> str:
    return f"used {library}, whose native code streamdag cannot observe on this system"


def install_fallback_hooks(recorder: AccessRecorder) -> None:
    for name in dir(pl):
        if name.startswith(("read_", "scan_")) and "database" not in name:
            setattr(pl, name, _wrap_polars_reader(recorder, getattr(pl, name)))
    for owner, name in ((pl.SQLContext, "execute"), (pl.LazyFrame, "sql"), (pl.DataFrame, "sql")):
        setattr(owner, name, _wrap_polars_query(recorder, getattr(owner, name)))
    sqlite3.connect = sqlite3.dbapi2.connect = _wrap_sqlite_connect(recorder, sqlite3.connect)


def list_native_packages(imported_modules: Collection[str]) -> set[str]:
    """Return the installed packages of `imported_modules` that have loaded native code which no hook covers."""
    native_packages = set(_NATIVE_CLIENTS)
    for name, module in list(sys.modules.items()):
        if str(getattr(module, "__dict__", {}).get("__file__")).endswith(tuple(EXTENSION_SUFFIXES)):
            native_packages.add(name.partition(".")[0])
    packages = {name.partition(".")[0] for name in imported_modules} & sys.modules.keys()
    return (packages & native_packages) - _OBSERVABLE_PACKAGES - sys.stdlib_module_names


def _wrap_polars_reader(recorder: AccessRecorder, reader: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(reader)
    def track_and_read(*arguments: Any, **options: Any) -> Any:
        source = arguments[0] if arguments else options.get("source")
        for path in source if isinstance(source, list | tuple) else [source]:
            if isinstance(path, str) and "://" in path:
                recorder.tracker.unchecked.add("had polars read a URL")
            elif isinstance(path, str | os.PathLike):
                pattern = os.path.expanduser(path)
                if recorder.is_input_path(os.path.abspath(pattern)) and _is_called_by_user():
                    recorder.tracker.track_pattern(pattern)
        return reader(*arguments, **options)

    return track_and_read


def _wrap_polars_query(recorder: AccessRecorder, execute: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(execute)
    def check_and_execute(self: Any, query: str, **options: Any) -> Any:
        if _FILE_FUNCTION.search(query):
            recorder.tracker.unchecked.add(describe_unobserved("polars SQL"))
        return execute(self, query, **options)

    return check_and_execute


def _wrap_sqlite_connect(recorder: AccessRecorder, connect: Callable[..., Any]) -> Callable[..., Any]:
    def authorize_action(action: int, path: str | None, *_: object) -> int:
        if action == sqlite3.SQLITE_ATTACH:
            if path is None:  # it is a parameter or an expression
                recorder.tracker.unchecked.add(describe_unobserved("SQLite's ATTACH"))
            else:
                recorder.record_database(path)
        return sqlite3.SQLITE_OK

    @functools.wraps(connect)
    def connect_and_track(*arguments: Any, **options: Any) -> Any:
        connection = connect(*arguments, **options)
        connection.set_authorizer(authorize_action)
        return connection

    return connect_and_track


def _is_called_by_user() -> bool:
    return find_origin(sys._getframe(2))[0] in (Origin.USER, Origin.LIBRARY)
