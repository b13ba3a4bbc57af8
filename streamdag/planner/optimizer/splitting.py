"""Splitting: the steps up to the last one with `split` run once for each partition of the source."""

from dataclasses import replace

from streamdag.model.step_task import GATHER_STEP
from streamdag.planner.physical_plan import PhysicalPlan, PhysicalStep, StepRole


def split_by_partition(plan: PhysicalPlan) -> PhysicalPlan:
    """Return `plan` with the steps through the last that requests a split run per partition, if the source allows it.

    The spec's validation has ensured that those steps do not need all the rows.
    """
    step_count = max((number for number, step in enumerate(plan.steps, 1) if step.requests_split), default=0)
    source = plan.steps[0].traits.source
    if not step_count or not (source and source.is_partitionable):
        return plan
    gather = PhysicalStep(role=StepRole.GATHER, name=GATHER_STEP, budget=plan.sink.budget)
    return replace(plan, partition_steps=plan.steps[:step_count], steps=(gather, *plan.steps[step_count:]))
