"""Type pushdown: a source skips inference for the fields whose types the next step declares."""

from dataclasses import replace
from itertools import pairwise

from streamdag.model.descriptor import FORMAT_PROPERTIES
from streamdag.model.step_task import TypeHints
from streamdag.planner.physical_plan import PhysicalPlan, PhysicalStep

_TYPES_WITH_INFERRED_FORMAT = ("number", "date", "datetime")


def push_down_types(plan: PhysicalPlan) -> PhysicalPlan:
    steps = (replace(step, type_hints=_get_type_hints(step, next_step)) for step, next_step in pairwise(plan.steps))
    return replace(plan, steps=(*steps, plan.sink))


def _get_type_hints(step: PhysicalStep, next_step: PhysicalStep) -> TypeHints | None:
    source = step.traits.source
    declarations = next_step.traits.declared_types
    if not (source and source.accepts_type_hints) or declarations is None or next_step.validates_input:
        return None
    if step.is_cached:
        # The hints are part of the cache key, and an entry should survive edits to the next step. So only the types
        # whose format the source must still infer are pushed down.
        types = {
            pattern: properties
            for pattern, properties in declarations.types.items()
            if properties
            and properties.get("type") in _TYPES_WITH_INFERRED_FORMAT
            and properties.keys().isdisjoint(FORMAT_PROPERTIES)
        }
        if not types:
            return None
        declarations = replace(declarations, types=types)
    return TypeHints(next_step.traits.resources, declarations)
