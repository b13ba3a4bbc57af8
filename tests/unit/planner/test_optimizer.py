"""The optimizer's rules, on steps that have only traits."""

import random

import pytest

from streamdag.model.step_task import MemoryBudget, TypeHints
from streamdag.model.traits import DatasetRead, SourceTraits, StepTraits, TypeDeclarations
from streamdag.planner.optimizer import RULES, optimize_plan
from streamdag.planner.physical_plan import PhysicalPlan, PhysicalStep, StepRole, get_process_layout

SOURCE = {
    "traits": StepTraits(
        datasets_read=[DatasetRead("in/*.csv")], source=SourceTraits(is_partitionable=True, accepts_type_hints=True)
    )
}
STANDARD = {}
USER = {"is_isolated": True}
SPILLING = {"traits": StepTraits(spills=True)}
TYPES = {"a": {"type": "number"}, "b": {"type": "integer"}, "c": {"type": "date", "format": "%Y"}, "d": None}


def declare_types(types):
    return {"traits": StepTraits(resources="t", declared_types=TypeDeclarations(types=types))}


def create_plan(*steps, memory_limit=10**9, batch_bytes=256 << 10, requests_fusion=False):
    budget = MemoryBudget(batch_bytes, 100_000_000)
    spec_steps = (
        PhysicalStep(role=StepRole.SPEC, name="step", budget=budget, position=position, **fields)
        for position, fields in enumerate(steps)
    )
    sink = PhysicalStep(role=StepRole.SINK, name="sink", budget=budget)
    return PhysicalPlan(steps=(*spec_steps, sink), memory_limit=memory_limit, requests_fusion=requests_fusion)


def plan_layout(*steps, disabled_rules=(), **options):
    """Return the step indexes of each process of each stage. The last index is the sink's."""
    plan = optimize_plan(create_plan(*steps, **options), disabled_rules)
    return [[list(process) for process in stage] for stage in get_process_layout(plan.steps)]


def get_source_hints(*steps):
    return optimize_plan(create_plan(*steps)).steps[0].type_hints


def test_short_pipeline_has_a_process_for_each_step():
    steps = [SOURCE, SOURCE, STANDARD, USER, USER, STANDARD]
    assert plan_layout(*steps, batch_bytes=4 << 20) == [[[index] for index in range(7)]]


def test_fusion_joins_only_standard_steps():
    assert plan_layout(SOURCE, STANDARD, USER, USER, STANDARD, requests_fusion=True) == [[[0, 1], [2], [3], [4, 5]]]


def test_cached_step_is_the_last_in_its_process():
    assert plan_layout(SOURCE, {"is_cached": True}, STANDARD, requests_fusion=True) == [[[0, 1], [2, 3]]]


def test_steps_are_fused_without_a_request_if_their_processes_exceed_the_memory():
    assert plan_layout(*[STANDARD] * 50) == [[list(range(51))]]


def test_stages_bound_the_memory_if_fusion_is_disabled():
    stages = plan_layout(*[STANDARD] * 50, disabled_rules=["fusion"])
    assert [len(stage) for stage in stages] == [33, 18]


def test_two_spilling_steps_share_a_stage_only_if_duckdb_has_memory_for_both():
    assert len(plan_layout(SOURCE, SPILLING, SPILLING)) == 1
    assert plan_layout(SOURCE, SPILLING, SPILLING, memory_limit=200_000_000) == [[[0], [1]], [[2], [3]]]


@pytest.mark.parametrize("seed", range(5))
def test_stages_are_bounded_and_user_code_shares_no_process(seed):
    generator = random.Random(seed)
    weights = [generator.random() ** 4 for _ in range(3)]
    steps = generator.choices([SOURCE, STANDARD, USER], weights, k=1000)
    user_indexes = {index for index, step in enumerate(steps) if step is USER}
    stages = plan_layout(*steps)
    assert [index for stage in stages for process in stage for index in process] == list(range(1001))
    for stage in stages:
        assert len(stage) <= 15
        assert sum(map(len, stage)) <= 100
        assert all(len(process) == 1 or user_indexes.isdisjoint(process) for process in stage)


def test_types_are_pushed_into_the_preceding_source():
    assert get_source_hints(SOURCE, declare_types(TYPES)) == TypeHints("t", TypeDeclarations(types=TYPES))


@pytest.mark.parametrize(
    "steps",
    [
        [SOURCE, STANDARD, declare_types(TYPES)],
        [SOURCE, {**declare_types(TYPES), "validates_input": True}],
        [{"traits": StepTraits(source=SourceTraits())}, declare_types(TYPES)],
        [{**SOURCE, "is_cached": True}, declare_types({"b": {"type": "integer"}})],
    ],
    ids=["not adjacent", "validated input", "hints not accepted", "cached source"],
)
def test_types_are_not_pushed_down(steps):
    assert get_source_hints(*steps) is None


def test_cached_source_gets_only_types_whose_format_it_must_infer():
    hints = get_source_hints({**SOURCE, "is_cached": True}, declare_types(TYPES))
    assert hints.declarations.types == {"a": {"type": "number"}}


def test_steps_up_to_the_last_split_run_for_each_partition():
    split = {"requests_split": True}
    plan = optimize_plan(create_plan(SOURCE, split, split, STANDARD, requests_fusion=True))
    assert [step.position for step in plan.partition_steps] == [0, 1, 2]
    assert [step.role for step in plan.steps] == [StepRole.GATHER, StepRole.SPEC, StepRole.SINK]
    assert get_process_layout(plan.partition_steps) == get_process_layout(plan.steps) == (((0, 1, 2),),)


def test_type_hints_cross_the_split():
    plan = optimize_plan(create_plan({**SOURCE, "requests_split": True}, declare_types(TYPES)))
    assert plan.partition_steps[0].type_hints.declarations.types == TYPES


def test_source_that_is_not_partitionable_is_not_split():
    assert optimize_plan(create_plan(STANDARD, {"requests_split": True})).partition_steps == ()


@pytest.mark.parametrize("disabled_rule", RULES)
def test_each_rule_can_be_disabled_independently(disabled_rule):
    steps = [SOURCE, {**declare_types(TYPES), "requests_split": True}, *[USER] * 20]
    plan = optimize_plan(create_plan(*steps, requests_fusion=True), [disabled_rule])
    all_steps = (*plan.partition_steps, *plan.steps)
    effects = {
        "type_pushdown": any(step.type_hints for step in all_steps),
        "splitting": bool(plan.partition_steps),
        "fusion": any(step.is_fused for step in all_steps),
        "stages": any(step.starts_stage for step in all_steps),
    }
    assert effects == {rule: rule != disabled_rule for rule in RULES}


def test_unknown_rule_is_rejected():
    with pytest.raises(ValueError, match="fusoin"):
        optimize_plan(create_plan(SOURCE), ["fusoin"])
