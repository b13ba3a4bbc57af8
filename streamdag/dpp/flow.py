"""Execution of a `flow:` step."""

from importlib import import_module

from streamdag.dpp.utilities.flow_utils import spew_flow
from streamdag.dpp.wrapper import ingest
from streamdag.errors import SpecError
from streamdag.registry import import_extra


def run_flow(module_name: str) -> None:
    import_extra("dataflows", "dataflows", "A `flow:` step")
    with ingest() as context:
        module = import_module(module_name)
        if not hasattr(module, "flow"):
            message = f"{module_name} has no function flow(parameters, datapackage, resources, stats)."
            raise SpecError(message, code="invalid-flow")
        if (flow := module.flow(*context, context.stats)) is None:
            raise SpecError(f"{module_name}.flow must return a Flow; got None.", code="invalid-flow")
        spew_flow(flow, context)
