"""`streamdag watermark`."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import click

from streamdag.cli.current_project import create_planner, select_one_pipeline
from streamdag.cli.options import add_instance_options, add_pipeline_argument
from streamdag.cli.output import print_json, print_lock_wait_notice, print_text
from streamdag.errors import UsageError, format_count, format_suggestion, format_value
from streamdag.model.run_records import WatermarkStatus
from streamdag.model.watermarks import Watermark
from streamdag.planner.project import Project
from streamdag.planner.target_records import read_target_record
from streamdag.planner.watermark_sync import detect_provider_mismatch, load_initial_watermarks
from streamdag.process.locks import hold_lock
from streamdag.publish.journal import recover_project
from streamdag.spec.pipeline import Pipeline
from streamdag.state.segments import prune_segments


@click.command("watermark", epilog="Example: streamdag watermark ./orders --replay 2024-01-01")
@add_pipeline_argument
@click.option("--resource", help="Select only the watermark of this load.")
@click.option("--reset", is_flag=True, help="Delete the watermark, so that the next run loads every row.")
@click.option("--replay", metavar="[COLUMN=]VALUE", multiple=True, help="Make the next run reload from this value.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@add_instance_options
def manage_watermarks(
    pipeline_id: str, resource: str | None, reset: bool, replay: tuple[str, ...], as_json: bool
) -> None:
    """Show, rewind or reset the watermarks of a pipeline's incremental loads."""
    planner = create_planner()
    pipeline = select_one_pipeline(planner, pipeline_id)
    names = _select_watermark_names(pipeline, resource)
    if reset and replay:
        raise UsageError("--reset and --replay are mutually exclusive.", code="invalid-argument")
    if reset:
        _update_watermarks(planner.project, pipeline, names, lambda _: None)
    elif replay:
        _update_watermarks(planner.project, pipeline, names, lambda watermark: _rewind_watermark(watermark, replay))
    watermarks = planner.project.state.watermarks.get(pipeline.id) or {}
    if as_json:
        print_json({name: _serialize_watermark(watermarks[name]) if name in watermarks else None for name in names})
        return
    print_text("\n".join(line for name in names for line in _format_watermark(name, watermarks.get(name))))
    if reason := detect_provider_mismatch(planner.project, pipeline):
        click.echo(f"{pipeline.id} needs a run: {reason}.")


def _select_watermark_names(pipeline: Pipeline, resource: str | None) -> list[str]:
    names = [step.watermark_name for step in pipeline.steps if step.watermark_name]
    if not names:
        raise UsageError(f"{pipeline.id} has no load with a watermark.", code="unknown-resource")
    if resource and resource not in names:
        message = f"{pipeline.id} has no load with a watermark named {resource!r}. {format_suggestion(resource, names)}"
        raise UsageError(message, code="unknown-resource")
    return [resource] if resource else names


def _update_watermarks(
    project: Project, pipeline: Pipeline, names: list[str], update: Callable[[Watermark], Watermark | None]
) -> None:
    """Apply `update` to the stored watermarks in `names`, and mark the pipeline dirty. A result of None deletes one."""
    state = project.state
    with hold_lock(state.create_pipeline_lock(pipeline.id), on_busy=print_lock_wait_notice) as lock:
        recover_project(project)
        load_initial_watermarks(project, pipeline)  # otherwise the provider's value would override this update
        watermarks = dict(state.watermarks.get(pipeline.id) or {})
        for name in watermarks.keys() & names:
            if (updated := update(watermarks[name])) is None:
                del watermarks[name]
            else:
                watermarks[name] = updated
        changes = [state.watermarks.build_change(pipeline.id, watermarks or None)]
        target_record = replace(read_target_record(project, pipeline.id), is_rewound=True)
        changes.append(state.targets.build_change(pipeline.id, target_record))
        if success := state.successes.get(pipeline.id):
            settings = replace(success.settings, watermark_status=WatermarkStatus.REWOUND)
            changes.append(state.successes.build_change(pipeline.id, replace(success, settings=settings)))
        state.commit(changes, [lock])
        prune_segments(state, pipeline.id)


def _rewind_watermark(watermark: Watermark, replay_values: tuple[str, ...]) -> Watermark:
    """Return `watermark` with a lower bound from each of `replay_values`, which have the form [COLUMN=]VALUE."""
    columns = dict(watermark.column_watermarks)
    if watermark.provider_values and not columns:
        message = "The next run starts from the provider's watermark. Change it in the provider."
        raise UsageError(message, code="invalid-argument")
    for replay_value in replay_values:
        name, text = replay_value.split("=", 1) if "=" in replay_value else ("", replay_value)
        if not name and len(columns) == 1:
            [name] = columns
        if name not in columns:
            message = f"--replay must name a watermark column, as COLUMN=VALUE. {format_suggestion(name, columns)}"
            raise UsageError(message, code="unknown-field")
        column = columns[name]
        try:
            position = column.position_type.parse_position(text)
        except ValueError:
            message = f"--replay must have the watermark's type, {column.position_type}; got {format_value(text)}."
            raise UsageError(message, code="invalid-argument") from None
        if position > column.highest:
            message = (
                f"--replay {format_value(text)} is past the watermark, {column.highest_value}, and would skip rows."
            )
            raise UsageError(message, code="invalid-argument")
        columns[name] = replace(column, lower_bound=position)
    return replace(watermark, column_watermarks=columns).forget_rows()


def _serialize_watermark(watermark: Watermark) -> dict[str, object]:
    columns = {
        name: {"highest": column.highest_value, "from": column.lower_bound_value}
        for name, column in watermark.column_watermarks.items()
    }
    return {"columns": columns, "files": len(watermark.files)}


def _format_watermark(name: str, watermark: Watermark | None) -> Iterator[str]:
    if not watermark:
        yield f"{name}: none, so the next run loads every row"
        return
    yield f"{name}, {format_count(len(watermark.files), 'file')} read" if watermark.files else name
    for column_name, column in watermark.column_watermarks.items():
        yield f"  {column_name}: up to {column.highest_value}; the next run looks from {column.lower_bound_value}"
    for column_name, value in watermark.provider_values.items():
        yield f"  {column_name}: up to {value}, as its provider says"
