"""Resolution of a step's `run` or `flow` to a file, in dpp's search order."""

import os
import re
from collections.abc import Iterator
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from streamdag.errors import SpecError, find_closest_match
from streamdag.registry import ExtensionType, find_package_directory, list_plugins

STANDARD_PACKAGE = ExtensionType.PROCESSOR.builtin_package
PROCESSOR_ALIASES: dict[str, str] = import_module(STANDARD_PACKAGE).ALIASES
_PLUGIN_DIRECTORY = ExtensionType.PROCESSOR.plugin_directory


class Processor(NamedTuple):
    script: Path
    module: str | None  # the import name of a standard processor


def resolve_processor(name: str, spec_directory: Path, root: Path) -> Processor:
    """Search `spec_directory`, a dpp plugin, DPP_PROCESSOR_PATH, the standard processors, and a streamdag plugin.

    streamdag's plugins come last, because listing their entry points is slow.
    """
    dotted_name = name.lstrip(".")
    parts = dotted_name.split(".")
    standard_directory = find_package_directory(STANDARD_PACKAGE)
    if parent_count := max(0, len(name) - len(dotted_name) - 1):
        search_paths = [(spec_directory.joinpath(*[".."] * parent_count), parts)]
    else:
        search_paths = list(_iter_search_paths(parts, spec_directory, root))
    for directory, relative_parts in search_paths:
        if os.path.isfile(script := os.path.join(directory, *relative_parts) + ".py"):
            module = f"{STANDARD_PACKAGE}.{dotted_name}" if directory == standard_directory else None
            return Processor(Path(os.path.normpath(script)), module)
    if (standard_name := PROCESSOR_ALIASES.get(name)) and standard_directory:
        return Processor(standard_directory / f"{standard_name}.py", f"{STANDARD_PACKAGE}.{standard_name}")
    if len(parts) > 1 and parts[0] in list_plugins() and (plugin := find_package_directory(list_plugins()[parts[0]])):
        search_paths.append((plugin / _PLUGIN_DIRECTORY, parts[1:]))
        if (plugin_script := plugin.joinpath(_PLUGIN_DIRECTORY, *parts[1:]).with_suffix(".py")).is_file():
            return Processor(plugin_script, None)
    candidates = [
        name.removesuffix(parts[-1]) + script.stem
        for directory, relative_parts in search_paths
        for script in directory.joinpath(*relative_parts[:-1]).glob("[!_]*.py")
    ]
    if match := find_closest_match(name.removesuffix(".py"), candidates):
        advice = f"Did you mean {match!r}?"
    else:
        advice = f"It is not a standard processor, and the spec's directory has no {'/'.join(parts)}.py."
    raise SpecError(f"Unknown processor {name!r}. {advice}", code="unknown-processor")


def resolve_flow(name: str, spec_directory: Path) -> Path:
    """Return the path that the module `name` would have in `spec_directory`. It may also be an installed module."""
    stem = spec_directory.joinpath(*name.split("."))
    package = name.partition(".")[0]
    is_local = os.path.isfile(f"{stem}.py") or os.path.isdir(stem)
    if not (is_local or (package and find_spec(package)) or "PYTHONPATH" in os.environ):
        match = find_closest_match(name, (path.stem for path in spec_directory.glob("*.py")))
        advice = f" Did you mean {match!r}?" if match else ""
        raise SpecError(f"Unknown flow {name!r}.{advice}", code="unknown-flow")
    return Path(f"{stem}.py")


def _iter_search_paths(parts: list[str], spec_directory: Path, root: Path) -> Iterator[tuple[Path, list[str]]]:
    """Yield each directory to search, with the parts of the processor's name that are relative to it."""
    yield spec_directory, parts
    if len(parts) > 1 and (plugin := find_package_directory(f"datapackage_pipelines_{parts[0]}")):
        yield plugin / _PLUGIN_DIRECTORY, parts[1:]
    for entry in filter(None, re.split("[:;]", os.environ.get("DPP_PROCESSOR_PATH", ""))):
        yield root / entry, parts
    if standard_directory := find_package_directory(STANDARD_PACKAGE):
        yield standard_directory, parts
