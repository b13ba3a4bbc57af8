"""Fusion: adjacent standard steps share a process, on request or if a process for each would not fit in memory."""

from dataclasses import replace
from itertools import pairwise

from streamdag.planner.optimizer.memory import PROCESS_BYTES, estimate_step_sizes, get_stage_memory_limit
from streamdag.planner.physical_plan import PhysicalPlan, PhysicalStep


def fuse_steps(plan: PhysicalPlan) -> PhysicalPlan:
    return replace(plan, steps=_fuse(plan, plan.steps), partition_steps=_fuse(plan, plan.partition_steps))


def _fuse(plan: PhysicalPlan, steps: tuple[PhysicalStep, ...]) -> tuple[PhysicalStep, ...]:
    unfused_size = sum(estimate_step_sizes(steps)) + PROCESS_BYTES * len(steps)
    if not plan.requests_fusion and unfused_size <= get_stage_memory_limit(plan):
        return steps
    later_steps = (replace(step, is_fused=_can_share_process(previous, step)) for previous, step in pairwise(steps))
    return (*steps[:1], *later_steps)


def _can_share_process(previous: PhysicalStep, step: PhysicalStep) -> bool:
    """Return whether `step` can run in the same process as `previous`.

    A cached step is the last in its process, because it must finish even if a later step fails.
    """
    return not (previous.is_isolated or step.is_isolated or previous.is_cached)
