"""The compatibility layer that provides dpp's modules under the name `datapackage_pipelines`."""

import importlib
import os
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import ModuleType

_ALIAS = "datapackage_pipelines"
# The packages of dpp that are a single module here, with the names of their submodules.
_FLATTENED_PACKAGES = {
    "wrapper": ("wrapper", "input_processor"),
    "generators": ("generator_base", "schedules", "utilities"),
}


class _AliasFinder:
    """Resolves `datapackage_pipelines.x` to the same module object as `streamdag.dpp.x`."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name.partition(".")[0] != _ALIAS:
            return None
        if find_spec(__name__ + name.removeprefix(_ALIAS)) is None:
            raise ModuleNotFoundError(f"streamdag does not provide {name}", name=name)
        return ModuleSpec(name, self)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        alias = module.__name__
        target = sys.modules[alias] = importlib.import_module(__name__ + alias.removeprefix(_ALIAS))
        for submodule_name in _FLATTENED_PACKAGES.get(alias.partition(".")[2], ()):
            sys.modules[f"{alias}.{submodule_name}"] = target
            setattr(target, submodule_name, target)


def install() -> None:
    """Give the alias precedence over an installed dpp. Steps and generators need not call this; tests must."""
    if any(isinstance(finder, _AliasFinder) for finder in sys.meta_path):
        return
    sys.meta_path.insert(0, _AliasFinder())
    sys.path.insert(1, os.path.join(os.path.dirname(__file__), "alias"))
