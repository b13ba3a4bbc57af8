"""The conflicts between the datasets that specs declare. `publish/ownership.py` checks those that only a run names."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from streamdag.errors import format_list
from streamdag.model.datasets import DatasetId
from streamdag.model.table_loads import TableWrite
from streamdag.spec.datasets import DatasetOutput
from streamdag.spec.diagnostics import SpecDiagnostic
from streamdag.spec.pipeline import Pipeline

DUPLICATE_TARGET = "duplicate-target"
OVERWRITES_INPUT = "overwrites-input"
SECOND_WRITER_ADVICE = (
    "Give each writer its own target. Several pipelines can write one table only if each has `windows`, "
    "or a `mode` that appends or merges."
)
SELF_READ_ADVICE = "Write to another table, or use the `mode` merge_upsert to update its rows."

type _Writer = tuple[Pipeline, DatasetOutput]


def find_dataset_conflicts(pipelines: Iterable[Pipeline]) -> dict[str, list[SpecDiagnostic]]:
    """Return the errors of each pipeline that replaces a table that it reads, or shares a replaced dataset."""
    errors = defaultdict(list)
    writers_by_dataset: dict[DatasetId, list[_Writer]] = defaultdict(list)
    for pipeline in pipelines:
        for output in pipeline.datasets.outputs:
            writers_by_dataset[output.id].append((pipeline, output))
            replaces_table = output.replaces and isinstance(output.write, TableWrite)
            if replaces_table and output.id in pipeline.datasets.input_ids:
                message = f"This step would replace {output.describe()}, which the pipeline reads. {SELF_READ_ADVICE}"
                errors[pipeline.id].append(_create_diagnostic(pipeline, output, OVERWRITES_INPUT, message))
    for writers in writers_by_dataset.values():
        for group in _iter_conflicting_groups(writers) if len(writers) > 1 else ():
            names = format_list([f"{pipeline.id} (step {output.step_index + 1})" for pipeline, output in group])
            for pipeline, output in group:
                message = f"{output.describe()} is replaced, and has several writers: {names}. {SECOND_WRITER_ADVICE}"
                errors[pipeline.id].append(_create_diagnostic(pipeline, output, DUPLICATE_TARGET, message))
    return errors


def _iter_conflicting_groups(writers: list[_Writer]) -> Iterator[list[_Writer]]:
    """Yield the groups of `writers`, of one dataset, in which one would remove what another writes."""
    if any(output.replaces for _, output in writers):
        # User code may only add a file to the directory of its pipeline's dump. The run checks the files' names.
        steps = [pipeline.steps[output.step_index] for pipeline, output in writers if output.is_directory]
        is_one_pipeline = len({pipeline.id for pipeline, _ in writers}) == 1
        if not (is_one_pipeline and sum(step.runs_user_code for step in steps) >= len(writers) - 1):
            yield writers
        return
    windowed_writers = defaultdict(list)  # each first deletes the rows of the window
    for pipeline, output in writers:
        if pipeline.windows and isinstance(output.write, TableWrite):
            windowed_writers[pipeline.id].append((pipeline, output))
    yield from (group for group in windowed_writers.values() if len(group) > 1)


def _create_diagnostic(pipeline: Pipeline, output: DatasetOutput, code: str, message: str) -> SpecDiagnostic:
    return SpecDiagnostic(code, f"{pipeline.format_location(('pipeline', output.step_index))}: {message}")
