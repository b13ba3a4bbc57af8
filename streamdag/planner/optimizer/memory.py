"""Estimates of the memory that steps use, from the proportional set sizes of long pipelines."""

from collections.abc import Sequence

from streamdag.planner.physical_plan import PhysicalPlan, PhysicalStep

PROCESS_BYTES = 15_000_000
# The rest is for the command, the runner, the libraries that all processes share, and DuckDB.
_STAGE_MEMORY_SHARE = 0.6
_USER_CODE_BYTES = 65_000_000  # enough to import pandas
_STEP_BYTES = 2_000_000
_SOURCE_BYTES = 8_000_000
_BATCHES_PER_STEP = 3
_BATCHES_PER_SOURCE = 12
_DESCRIPTOR_BYTES_PER_SOURCE = 16_000  # in each later step


def get_stage_memory_limit(plan: PhysicalPlan) -> float:
    return plan.memory_limit * _STAGE_MEMORY_SHARE


def estimate_step_sizes(steps: Sequence[PhysicalStep]) -> list[int]:
    """Return the bytes that each of `steps` uses, excluding `PROCESS_BYTES`."""
    sizes = []
    source_count = 0
    for step in steps:
        size = _STEP_BYTES + _BATCHES_PER_STEP * step.budget.batch_bytes
        if step.traits.datasets_read:
            source_count += 1
            size += _SOURCE_BYTES + _BATCHES_PER_SOURCE * step.budget.batch_bytes
        if step.is_isolated:
            size += _USER_CODE_BYTES
        sizes.append(size + _DESCRIPTOR_BYTES_PER_SOURCE * source_count)
    return sizes
