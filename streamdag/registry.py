"""Discovery of built-in and plugin extensions, by name or URL scheme."""

import pkgutil
from collections.abc import Iterator
from contextlib import contextmanager
from enum import Enum
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
lazy from importlib.metadata import entry_points
lazy from traceback import walk_tb

from streamdag.errors import StreamdagError

ENTRY_POINT_GROUP = "streamdag.plugins"


class ExtensionType(Enum):
    """An extension is one module. Each value is its directory in a plugin, and the import names of the built-ins."""

    PROCESSOR = ("processors", "streamdag.processors.*")
    READER = ("readers", "streamdag.formats.readers.*")
    WRITER = ("writers", "streamdag.formats.writers.*")
    SOURCE = ("sources", "streamdag.connectors.*.source")
    DESTINATION = ("destinations", "streamdag.connectors.*.destination")
    CHECK = ("checks", "streamdag.checks.builtin.*")
    STORE = ("stores", "streamdag.state.stores.*")
    PROVIDER = ("providers", "streamdag.metadata.providers.*")
    STEP_API = ("step_apis", "streamdag.*.step_api")  # another tool's API for user code
    FRONT_END = ("front_ends", "streamdag.*.front_end")  # a compiler from another notation to pipelines

    def __init__(self, plugin_directory: str, builtin_pattern: str) -> None:
        self.plugin_directory = plugin_directory
        self.builtin_pattern = builtin_pattern
        self.builtin_package = builtin_pattern.partition(".*")[0]


@cache
def list_plugins() -> dict[str, str]:
    """Return the package of each installed plugin, by plugin name. This is slow, so built-ins are tried first."""
    return {entry_point.name: entry_point.module for entry_point in entry_points(group=ENTRY_POINT_GROUP)}


@cache
def find_package_directory(package: str) -> Path | None:
    """Return the directory of `package` without importing it, or None if it is not installed."""
    is_valid_name = package.replace(".", "_").replace("-", "_").isidentifier()
    spec = find_spec(package) if is_valid_name else None
    return Path(next(iter(spec.submodule_search_locations))) if spec and spec.submodule_search_locations else None


def list_extensions(
    extension_type: ExtensionType, *, with_plugins: bool = True, preferred_name: str = ""
) -> Iterator[tuple[str, str]]:
    """Yield the name and the import name of each extension, built-ins first, without importing it.

    `preferred_name` precedes the other plugin modules, so that finding it imports none that may be broken.
    """
    yield from _list_modules(extension_type.builtin_pattern)
    if with_plugins:
        patterns = (f"{package}.{extension_type.plugin_directory}.*" for package in list_plugins().values())
        modules = (module for pattern in patterns for module in _list_modules(pattern))
        yield from sorted(modules, key=lambda module: module[0] != preferred_name)


def import_builtin(extension_type: ExtensionType, name: str) -> ModuleType:
    """Import and return the built-in extension `name`, which must exist."""
    return import_module(dict(list_extensions(extension_type, with_plugins=False))[name])


def find_extension(extension_type: ExtensionType, name: str) -> ModuleType | None:
    """Import and return the extension that is named `name`, or that has `name` in its `ALSO`."""
    if module_name := dict(list_extensions(extension_type, with_plugins=False)).get(name):
        return import_module(module_name)
    return next((module for module, names in _import_extensions(extension_type, name) if name in names), None)


def list_extension_names(extension_type: ExtensionType) -> list[str]:
    """Return every name that `find_extension` accepts."""
    return [name for _, names in _import_extensions(extension_type) for name in names]


def import_extra(module: str, extra: str, purpose: str) -> ModuleType:
    """Import the optional library `module`. If it is missing, the error names `purpose` and the `extra` to install."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        advice = f'In a clone of streamdag, run: pip install ".[{extra}]"'
        message = f"{purpose} needs {error.name}, from the extra {extra!r}. {advice}"
        raise StreamdagError(message, code="missing-extra") from None


def is_plugin_module(module_name: str) -> bool:
    return module_name.partition(".")[0] != __package__


@contextmanager
def convert_plugin_errors(module_name: str) -> Iterator[None]:
    """Raise any exception of a plugin's module as a StreamdagError, which is redacted and fails only one pipeline."""
    try:
        yield
    except Exception as error:
        if isinstance(error, StreamdagError) or not is_plugin_module(module_name):
            raise
        locations = [
            f", line {line}"
            for frame, line in walk_tb(error.__traceback__)
            if frame.f_globals.get("__name__") == module_name
        ]
        message = f"The plugin module {module_name}{''.join(locations[-1:])}: {type(error).__name__}: {error}"
        raise StreamdagError(message, code="plugin-error") from None


def _import_extensions(
    extension_type: ExtensionType, preferred_name: str = ""
) -> Iterator[tuple[ModuleType, list[str]]]:
    for name, module_name in list_extensions(extension_type, preferred_name=preferred_name):
        with convert_plugin_errors(module_name):
            module = import_module(module_name)
        yield module, [name, *getattr(module, "ALSO", ())]


@cache
def _list_modules(pattern: str) -> list[tuple[str, str]]:
    package, _, suffix = pattern.partition(".*")
    if not (directory := find_package_directory(package)):
        return []
    if suffix:
        names = sorted(path.parent.name for path in directory.glob(f"*/{suffix.removeprefix('.')}.py"))
    else:
        names = [module.name for module in pkgutil.iter_modules([directory]) if not module.name.startswith("_")]
    return [(name, f"{package}.{name}{suffix}") for name in names]
