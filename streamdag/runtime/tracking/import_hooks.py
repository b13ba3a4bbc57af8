"""Tracking the modules that user code imports: local ones by content, and installed ones by version."""

import builtins
import importlib
import os
import sys
from collections.abc import Callable, Sequence
from importlib import machinery
from types import FrameType
from typing import Any

from streamdag.process.user_paths import is_user_frame, is_user_path
from streamdag.runtime.tracking.call_origin import Origin, find_origin
from streamdag.storage.distributions import (
    find_owner,
    index_distributions,
    list_distributions,
    list_search_path,
    normalize_name,
)
from streamdag.storage.input_tracker import InputTracker

# Warnings, tracebacks and `find_origin` skip the frames of this file name.
_IMPORT_SYSTEM_FILENAME = "<frozen importlib._bootstrap>"
# An upgrade of streamdag, which provides dpp's API, has its own policy.
_UNVERSIONED_PACKAGES = sys.stdlib_module_names | {"streamdag", "datapackage_pipelines", "__main__"}


class ImportTracker:
    def __init__(self, tracker: InputTracker, *, shares_libraries: bool) -> None:
        """`shares_libraries` is whether the planner finds the same distributions as this process."""
        self.module_names: set[str] = set()  # those that user code imported, directly or through a library
        self._tracker = tracker
        self._missing_names: set[str] = set()
        self._python_path = os.environ.get("PYTHONPATH")
        entries = filter(None, (self._python_path or "").split(os.pathsep))
        self._python_path_prefixes = tuple(os.path.abspath(entry) + os.sep for entry in entries)
        self._working_prefix = os.getcwd() + os.sep
        self._search_path = list_search_path(os.environ, os.getcwd()) if shares_libraries else ()

    def install_hooks(self) -> None:
        _bypass_local_bytecode(self._tracker)
        sys.meta_path.append(_MissingModuleFinder(self._tracker, self._missing_names))
        # No finder is asked for a module that the runner has already imported.
        original_import = builtins.__import__
        original_import_module = importlib.import_module

        def import_statement(
            name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
        ) -> Any:
            if not level:
                self._record_import(name, fromlist or (), sys._getframe().f_back)
            return original_import(name, globals, locals, fromlist, level)

        def import_module(name: str, package: str | None = None) -> Any:
            self._record_import(name, (), sys._getframe().f_back)
            return original_import_module(name, package)

        builtins.__import__ = _hide_frames(import_statement)
        importlib.import_module = _hide_frames(import_module)

    def track_loaded_modules(self) -> None:
        """Track the files of the local modules, and the distributions of the modules that user code imported."""
        source_paths = {name: path for name in list(sys.modules) if (path := _get_source_path(name))}
        source_paths.pop("__mp_main__", None)  # multiprocessing's alias of streamdag's own script
        local_paths = set(filter(is_user_path, source_paths.values()))
        for package in {_find_package(name) for name in self.module_names}:
            if package and _get_source_path(package) not in local_paths and not self._track_distribution(package):
                local_paths.update(path for name, path in source_paths.items() if f"{name}.".startswith(f"{package}."))
        for name in self._missing_names:
            if name not in index_distributions(self._search_path):
                self._tracker.distributions[name] = None
        for path in local_paths:
            self._tracker.track_file(path)
            if path.startswith(self._python_path_prefixes) and not path.startswith(self._working_prefix):
                self._tracker.track_variable("PYTHONPATH", self._python_path)

    def _record_import(self, name: str, attributes: Sequence[str], caller: FrameType | None) -> None:
        if not isinstance(name, str) or name.partition(".")[0] in _UNVERSIONED_PACKAGES:
            return
        if name in self.module_names and _get_source_path(name):  # a namespace package has many distributions
            return
        if caller and find_origin(caller, skip_imports=True)[0] is not Origin.STREAMDAG:
            self.module_names.update([name, *(f"{name}.{attribute}" for attribute in attributes)])

    def _track_distribution(self, package: str) -> bool:
        """Track the version of the distribution that installed `package`. Return False if there is none."""
        path = _get_source_path(package) or ""
        directory, *names = path.rsplit("/", package.count(".") + 1 + os.path.basename(path).startswith("__init__."))
        if not (distribution := find_owner(list_distributions(directory), "/".join(names))):
            return False
        if index_distributions(self._search_path).get(distribution.name) == distribution:
            self._tracker.distributions[distribution.name] = distribution.version
        else:
            self._tracker.track_file(distribution.metadata_path)
        return True


def _hide_frames[Function: Callable[..., Any]](function: Function) -> Function:
    function.__code__ = function.__code__.replace(co_filename=_IMPORT_SYSTEM_FILENAME)
    return function


def _get_source_path(module_name: str) -> str | None:
    path = getattr(sys.modules.get(module_name), "__dict__", {}).get("__file__")
    return path if isinstance(path, str) and os.path.isabs(path) else None


def _find_package(module_name: str) -> str | None:
    """Return the outermost loaded module of `module_name` that is not a namespace package."""
    names = module_name.split(".")
    return next(filter(_get_source_path, (".".join(names[: index + 1]) for index in range(len(names)))), None)


def _bypass_local_bytecode(tracker: InputTracker) -> None:
    """Install an import hook that compiles local modules from source and records their files in `tracker`.

    Python validates bytecode by the source's size and its mtime in seconds, and so can miss an edit.
    """

    class SourceOnlyLoader(machinery.SourceFileLoader):
        def get_code(self, name: str) -> Any:
            tracker.track_file(self.path)
            return self.source_to_code(self.get_data(self.path), self.path)

    create_finder = machinery.FileFinder.path_hook(
        (machinery.ExtensionFileLoader, machinery.EXTENSION_SUFFIXES), (SourceOnlyLoader, machinery.SOURCE_SUFFIXES)
    )

    def create_local_finder(directory: str) -> Any:
        if not is_user_path(os.path.abspath(directory) + os.sep):
            raise ImportError(directory)  # Python then tries its default path hook
        return create_finder(directory)

    sys.path_hooks.insert(0, create_local_finder)
    for directory in list(sys.path_importer_cache):
        if is_user_path(os.path.abspath(directory) + os.sep):
            del sys.path_importer_cache[directory]


class _MissingModuleFinder:
    """The last finder. It tracks a module that user code failed to import, as it may be created or installed."""

    def __init__(self, tracker: InputTracker, missing_names: set[str]) -> None:
        self._missing_names = missing_names
        self._tracker = tracker

    def find_spec(self, name: str, path: Sequence[str] | None, *_: Any) -> None:
        caller = sys._getframe(1)
        while caller.f_back and "importlib" in caller.f_code.co_filename:
            caller = caller.f_back
        if is_user_frame(caller):
            for directory in path or sys.path[:1]:
                for suffix in (".py", "/__init__.py"):
                    self._tracker.track_file(os.path.join(directory, name.rpartition(".")[2] + suffix))
            if path is None:
                self._missing_names.add(normalize_name(name))
