"""Stages: steps that do not fit in memory together run one group after another."""

from collections.abc import Iterator
from dataclasses import replace

from streamdag.planner.optimizer.memory import PROCESS_BYTES, estimate_step_sizes, get_stage_memory_limit
from streamdag.planner.physical_plan import PhysicalPlan, PhysicalStep

_ENGINE_MEMORY_SHARE = 0.5
# Each step has two pipes to the runner, whose limit is often 1,024 file descriptors.
_MAX_STEPS_PER_STAGE = 100


def divide_into_stages(plan: PhysicalPlan) -> PhysicalPlan:
    return replace(
        plan,
        steps=tuple(_mark_stage_starts(plan, plan.steps)),
        partition_steps=tuple(_mark_stage_starts(plan, plan.partition_steps)),
    )


def _mark_stage_starts(plan: PhysicalPlan, steps: tuple[PhysicalStep, ...]) -> Iterator[PhysicalStep]:
    stage_size = step_count = 0
    has_spilling_step = False
    for step, step_size in zip(steps, estimate_step_sizes(steps), strict=True):
        stage_size += step_size if step.is_fused else step_size + PROCESS_BYTES
        # At most two steps use DuckDB at once: one writes rows while the other reads them.
        exceeds_engine_share = 2 * step.budget.engine_bytes > plan.memory_limit * _ENGINE_MEMORY_SHARE
        is_full = (
            stage_size > get_stage_memory_limit(plan)
            or step_count == _MAX_STEPS_PER_STAGE
            or (step.traits.spills and has_spilling_step and exceeds_engine_share)
        )
        if is_full and step_count:
            step = replace(step, starts_stage=True, is_fused=False)
            stage_size = step_size + PROCESS_BYTES
            step_count = 0
            has_spilling_step = False
        step_count += 1
        has_spilling_step |= step.traits.spills
        yield step
