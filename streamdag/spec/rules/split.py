"""The rules for the steps up to a `split`, which run once for each file."""

from collections.abc import Iterator, Sequence

from streamdag.model.config.diagnostics import Diagnostic
from streamdag.model.traits import Execution
from streamdag.spec.pipeline import Pipeline
from streamdag.spec.step import Step


def count_split_steps(pipeline: Pipeline) -> int:
    """Return the number of steps that run once for each file."""
    return max((number for number, step in enumerate(pipeline.steps, 1) if step.split), default=0)


def find_split_errors(pipeline: Pipeline) -> Iterator[Diagnostic]:
    for index, step in enumerate(pipeline.steps[: count_split_steps(pipeline)]):
        if step.cache:
            yield Diagnostic(("pipeline", index), "invalid-cache", "Only a step after the `split` can be cached.")
        elif message := _find_transform_error(step, pipeline.steps[:index]) if index else _find_source_error(step):
            yield Diagnostic(("pipeline", index), "invalid-split", message)


def _find_source_error(step: Step) -> str | None:
    source = step.traits.source
    if not (source and source.is_partitionable):
        return "A pipeline with a `split` must start with a step that loads a glob."
    if source.watermark_columns:
        return "A load that is split by file cannot have a `watermark`."
    return "A load that is split by file cannot have a row limit." if source.row_limit else None


def _find_transform_error(step: Step, earlier_steps: Sequence[Step]) -> str | None:
    traits = step.traits
    if traits.concatenates_resources and any(earlier.traits.copies_resources for earlier in earlier_steps):
        reason = "would interleave the copies of a resource file by file"
    elif traits.execution is Execution.BLOCKING or traits.datasets_written:
        reason = "needs all the rows"
    elif traits.source:
        reason = "would read its source again for each file"
    else:
        return None
    return f"{step.name} {reason}, so it must come after the step with `split`."
