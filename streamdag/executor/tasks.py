"""Binding the steps of a physical plan to one run: its directory, its upstream packages and its watermarks."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from streamdag.executor.step_cache import StepCache
from streamdag.model.step_task import (
    EXEC_STEP,
    FLOW_STEP,
    ExecProgram,
    FlowProgram,
    MemoryBudget,
    OutputOptions,
    ProcessorProgram,
    Program,
    RunScope,
    SourceOptions,
    StepTask,
)
from streamdag.model.watermarks import Watermark
from streamdag.planner.physical_plan import PhysicalStep
from streamdag.planner.planner import Planner
from streamdag.publish.journal import recover_project
from streamdag.spec.pipeline import Pipeline
from streamdag.spec.rules.incremental import get_overwrite_policy
from streamdag.spec.rules.loaded_rows import find_merge_keys, list_observed_loads
from streamdag.spec.rules.merges import get_merge_rule
from streamdag.state import DEFAULT_INSTANCE


def create_run_scope(planner: Planner, pipeline: Pipeline, run_directory: Path) -> RunScope:
    instance = None if pipeline.instance.name == DEFAULT_INSTANCE else pipeline.instance.name
    last = planner.successes.get(pipeline.id)
    own_outputs = pipeline.find_own_outputs(map(planner.project.to_absolute_path, last.outputs if last else ()))
    dependencies = _get_upstream_package_paths(planner, pipeline)
    scope = RunScope(run_directory, dependencies, instance, is_own_output=own_outputs.contains_path)
    if any(step.watermark_name for step in pipeline.steps):
        scope = replace(scope, read_segment=planner.project.create_segment_reader())
    if not pipeline.window:
        return scope
    return replace(scope, window=pipeline.window.format_utc(), window_owner=planner.project.get_writer_id(pipeline.id))


def create_base_task(pipeline: Pipeline, position: int, scope: RunScope, budget: MemoryBudget) -> StepTask:
    """Return the task of the step or check at `position` in `pipeline.all_steps`, as its spec alone defines it."""
    step = pipeline.all_steps[position]
    program: Program
    if step.processor.module == FLOW_STEP:
        program = FlowProgram(step.command[0], step.processor.script)
    elif step.processor.module == EXEC_STEP:
        program = ExecProgram(step.command)
    else:
        program = ProcessorProgram(step.processor.script, step.processor.module, step.code)
    return StepTask(
        scope,
        budget,
        program,
        name=step.name,
        position=position,
        parameters=step.parameters,
        traits=step.traits,
        is_user_code=step.runs_user_code,
        wrapper=step.wrapper,
        validates_input=step.validate,
        declared_inputs=step.inputs,
    )


def create_step_task(
    pipeline: Pipeline, step: PhysicalStep, scope: RunScope, watermarks: Mapping[str, Watermark], cache: StepCache
) -> StepTask:
    """Return the task of `step`, which is a step of the spec."""
    position = step.position
    assert position is not None
    watermark = watermarks.get(pipeline.steps[position].watermark_name or "")
    return replace(
        create_base_task(pipeline, position, scope, step.budget),
        source=SourceOptions(
            watermark=watermark,
            merge_rule=get_merge_rule(pipeline, position),
            merge_keys=find_merge_keys(pipeline, position) if pipeline.steps[position].watermark_name else None,
            type_hints=step.type_hints,
        ),
        output=OutputOptions(
            overwrite_policy=get_overwrite_policy(pipeline, position),
            copy_path=cache.create_staging_path(position, scope.directory) if step.is_cached else None,
            is_cached=step.is_cached,
            observed_loads=list_observed_loads(pipeline, position),
        ),
    )


def _get_upstream_package_paths(planner: Planner, pipeline: Pipeline) -> dict[str, str | None]:
    """Map each upstream pipeline, by its id and by its name in the spec, to the descriptor that it publishes."""
    graph = planner.graph
    paths = {}
    upstream_ids = graph.declared_dependencies[pipeline.id] | graph.foreign_key_parents[pipeline.id]
    for name, upstream_id in upstream_ids.items():
        paths[name] = paths[upstream_id] = planner.upstream.get_package_path(upstream_id, pipeline.window)
    for name, (upstream_id, instance) in graph.cross_instance_references[pipeline.id].items():
        instance_planner = planner.get_instance_planner(instance)
        recover_project(instance_planner.project)
        instance_planner.reload()
        exists = upstream_id in instance_planner.graph.pipelines
        paths[name] = instance_planner.upstream.get_package_path(upstream_id) if exists else None
    return paths
