"""The physical plan: which steps run, with how much memory, in which processes and stages.

The processes of a stage run concurrently. The next stage starts after they exit, and reads their output from a file.
"""

from dataclasses import field
from enum import Enum, auto

from streamdag.model.options import RunOptions
from streamdag.model.record import frozen_record
from streamdag.model.step_task import EXEC_STEP, REPLAY_STEP, SINK_STEP, MemoryBudget, TypeHints
from streamdag.model.traits import StepTraits
from streamdag.spec.pipeline import Pipeline

_MIN_BATCH_BYTES = 256 << 10
_MAX_BATCH_BYTES = 4 << 20
_MEMORY_PER_BATCH_BYTE = 36  # measured: the memory that a step holds for each byte of text in a batch
# DuckDB's shares of the memory limit.
_SINK_ENGINE_SHARE = 0.5
_STEP_ENGINE_SHARE = 0.32
_MIN_ENGINE_BYTES = 100_000_000

# For each stage, and each process in it, the indexes of its steps.
type ProcessLayout = tuple[tuple[tuple[int, ...], ...], ...]


class StepRole(Enum):
    SPEC = auto()  # a step of the spec
    REPLAY = auto()  # sends a cache entry in place of the steps up to `resume_position`
    GATHER = auto()  # concatenates the streams of the partitions
    SINK = auto()  # checks keys, and reports the run's outputs


@frozen_record(kw_only=True)
class PhysicalStep:
    role: StepRole
    name: str
    budget: MemoryBudget
    position: int | None = None  # the index in the spec
    traits: StepTraits = field(default_factory=StepTraits)
    is_isolated: bool = False  # it runs user code or another program, so it needs its own process
    is_cached: bool = False
    validates_input: bool = False
    requests_split: bool = False  # it and all earlier steps may run once for each partition of the source
    # The optimizer sets these.
    type_hints: TypeHints | None = None
    is_fused: bool = False  # it is a thread in the process of the previous step
    starts_stage: bool = False


@frozen_record(kw_only=True)
class PhysicalPlan:
    steps: tuple[PhysicalStep, ...]  # the last is the sink
    partition_steps: tuple[PhysicalStep, ...] = ()  # these run first, once for each partition
    memory_limit: int
    requests_fusion: bool = False

    @property
    def sink(self) -> PhysicalStep:
        return self.steps[-1]


def create_unoptimized_plan(
    pipeline: Pipeline, options: RunOptions, resume_position: int | None = None
) -> PhysicalPlan:
    """Return one stage with a process for each step. `resume_position` is that of the cached step to resume after."""
    memory = options.memory
    # A long pipeline gets smaller batches, so that all its steps together stay within the limit.
    batch_bytes = memory // (_MEMORY_PER_BATCH_BYTE * (len(pipeline.steps) + 1))
    batch_bytes = max(_MIN_BATCH_BYTES, min(_MAX_BATCH_BYTES, batch_bytes))
    # At most two steps use DuckDB at once: one writes rows while the other reads them.
    # A load with a watermark may sort or group its rows for a merge.
    engine_count = max(1, min(2, sum(step.traits.spills or bool(step.watermark_name) for step in pipeline.steps)))
    engine_bytes = max(_MIN_ENGINE_BYTES, int(memory * _STEP_ENGINE_SHARE / engine_count**0.5))
    sink_budget = MemoryBudget(batch_bytes, int(memory * _SINK_ENGINE_SHARE))
    steps = [
        PhysicalStep(
            role=StepRole.SPEC,
            name=step.name,
            budget=MemoryBudget(batch_bytes, engine_bytes),
            position=position,
            traits=step.traits,
            is_isolated=step.runs_user_code or bool(step.wrapper) or step.processor.module == EXEC_STEP,
            is_cached=step.cache,
            validates_input=step.validate,
            requests_split=step.split,
        )
        for position, step in enumerate(pipeline.steps)
    ]
    if resume_position is not None:
        steps[: resume_position + 1] = [PhysicalStep(role=StepRole.REPLAY, name=REPLAY_STEP, budget=sink_budget)]
    steps.append(PhysicalStep(role=StepRole.SINK, name=SINK_STEP, budget=sink_budget))
    requests_fusion = options.fuse or pipeline.definition.fuse
    return PhysicalPlan(steps=tuple(steps), memory_limit=memory, requests_fusion=requests_fusion)


def get_process_layout(steps: tuple[PhysicalStep, ...]) -> ProcessLayout:
    stages: list[list[list[int]]] = []
    for index, step in enumerate(steps):
        if step.starts_stage or not stages:
            stages.append([[index]])
        elif step.is_fused:
            stages[-1][-1].append(index)
        else:
            stages[-1].append([index])
    return tuple(tuple(map(tuple, stage)) for stage in stages)
