"""`datapackage_pipelines.lib`: the standard processors, for projects to extend or to use in a flow."""

import sys
from collections.abc import Mapping, Sequence
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import ModuleType
from typing import Any

from streamdag.registry import import_extra
from streamdag.spec.resolution import PROCESSOR_ALIASES, STANDARD_PACKAGE
lazy from streamdag.dpp.standard_flows import build_flow


class _FlowModuleFinder:
    """Creates a module with the function `flow` for each standard processor that has no file in this package."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if not name.startswith(f"{__name__}."):
            return None
        processor_name = name.removeprefix(f"{__name__}.")
        module_name = f"{STANDARD_PACKAGE}.{PROCESSOR_ALIASES.get(processor_name, processor_name)}"
        return find_spec(module_name) and ModuleSpec(name, self, loader_state=module_name)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        assert module.__spec__
        module_name = module.__spec__.loader_state

        def flow(parameters: Mapping[str, Any], stats: Any = None) -> Any:
            """Return a Flow that runs the processor. dpp's dumps take `stats`; here the flow reports them itself."""
            import_extra("dataflows", "dataflows", "A flow")
            return build_flow(module_name, parameters)

        vars(module)["flow"] = flow


sys.meta_path.append(_FlowModuleFinder())
