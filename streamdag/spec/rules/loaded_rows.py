"""How the rows of a watermarked load reach a table: through which steps, and whether they replace rows there."""

from collections.abc import Iterator, Mapping

from streamdag.model.identifiers import matches_name_pattern
from streamdag.model.step_task import ObservedLoad
from streamdag.model.table_loads import TableWrite
from streamdag.model.write_modes import WriteMode
from streamdag.spec.pipeline import Pipeline


def find_merge_keys(pipeline: Pipeline, load_position: int) -> tuple[str, ...] | None:
    """Return the declared keys of the merges that the load feeds, or None if its rows may be appended anywhere."""
    writes = [write for _, write in _list_table_writes(pipeline, load_position)]
    if not writes or any(write.mode is WriteMode.APPEND for write in writes):
        return None
    return tuple(key for write in writes for key in write.merge_keys)


def list_observed_loads(pipeline: Pipeline, position: int) -> dict[int, ObservedLoad]:
    """Return, by position, the watermarked loads whose rows leave the step at `position` before their first dump."""
    loads = {}
    for load_position, load in enumerate(pipeline.steps[: position + 1]):
        source = load.traits.source
        if not (source and source.watermark_columns):
            continue
        if _find_dump_position(pipeline, load_position) <= max(position, load_position + 1):
            continue  # the rows are dumped already, or no step can drop any
        names = {name: name for name in source.watermark_columns}
        for step in pipeline.steps[load_position + 1 : position + 1]:
            if not source.resource_name or step.traits.applies_to(source.resource_name):
                names = {column: _rename(name, step.traits.fields_renamed) for column, name in names.items()}
        resources = {write.resource for _, write in _list_table_writes(pipeline, load_position)}
        loads[load_position] = ObservedLoad(names, resources.pop() if len(resources) == 1 else None)
    return loads


def _rename(name: str, renames: Mapping[str, str]) -> str:
    return next((new_name for pattern, new_name in renames.items() if matches_name_pattern(pattern, name)), name)


def _find_dump_position(pipeline: Pipeline, load_position: int) -> int:
    """Return the position of the first table write. If there is none, the first step that may be a custom dump."""
    if first_write := next(_list_table_writes(pipeline, load_position), None):
        return first_write[0]
    later_steps = enumerate(pipeline.steps[load_position + 1 :], load_position + 1)
    dump_positions = (position for position, step in later_steps if step.runs_user_code or step.traits.datasets_written)
    return next(dump_positions, load_position)


def _list_table_writes(pipeline: Pipeline, load_position: int) -> Iterator[tuple[int, TableWrite]]:
    """Yield each later write, and its step's position, unless its resource is that of another source."""
    sources = (step.traits.source for position, step in enumerate(pipeline.steps) if position != load_position)
    other_resources = {source.resource_name for source in sources if source}
    for position, step in enumerate(pipeline.steps[load_position + 1 :], load_position + 1):
        yield from ((position, write) for write in step.traits.table_writes if write.resource not in other_resources)
