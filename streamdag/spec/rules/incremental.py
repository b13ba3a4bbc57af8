"""The rules for a pipeline that processes a subset of its rows in each run: by watermark, or by window."""

import os
from collections.abc import Collection, Iterator
from contextlib import suppress

from streamdag.errors import StreamdagError
from streamdag.model.config.diagnostics import Diagnostic, KeyPath
from streamdag.model.overwrite_policy import UNSAFE_OVERWRITE, OverwritePolicy
from streamdag.model.time_windows import PLACEHOLDER_WINDOW
from streamdag.model.write_modes import WriteMode
from streamdag.spec.pipeline import Pipeline
from streamdag.spec.rules.merges import find_increment_errors
from streamdag.storage.addresses import expand_address


def list_complete_resources(pipeline: Pipeline) -> set[str]:
    """Return the names of the resources that are known to be loaded without a watermark."""
    sources = filter(None, (step.traits.source for step in pipeline.steps))
    return {source.resource_name for source in sources if source.resource_name and not source.watermark_columns}


def get_overwrite_policy(pipeline: Pipeline, position: int) -> OverwritePolicy:
    """Return the policy of the step at `position`. The spec is validated against it, and the step enforces it."""
    window = None
    if pipeline.windows:
        since, until = map(pipeline.windows.format_timestamp, pipeline.window or PLACEHOLDER_WINDOW)
        window = (since, until)
    watermark = next(filter(None, (step.watermark_name for step in pipeline.steps[:position])), None)
    return OverwritePolicy(watermark, frozenset(list_complete_resources(pipeline) if watermark else ()), window)


def find_incremental_errors(pipeline: Pipeline, window_references: Collection[KeyPath]) -> Iterator[Diagnostic]:
    """Yield the errors of `pipeline` for invalid watermarks, invalid caching and unsafe overwrites.

    `window_references` has the key path of each use of `${window.since}` and `${window.until}`.
    """
    watermark_names: list[str] = []
    depends_on_window = any(reference[0] == "environment" for reference in window_references)
    for index, step in enumerate(pipeline.steps):
        key_path = ("pipeline", index)
        depends_on_window |= any(reference[:2] == key_path for reference in window_references)
        if name := step.watermark_name:
            for message in _find_watermark_errors(pipeline, index, is_duplicate=name in watermark_names):
                yield Diagnostic(key_path, "invalid-watermark", message)
            yield from find_increment_errors(pipeline, index)
            watermark_names.append(name)
        if step.cache and (watermark_names or depends_on_window):
            message = "A step cannot be cached if its rows depend on a watermark or a window."
            yield Diagnostic(key_path, "invalid-cache", message)
        if (watermark_names or pipeline.windows) and (violation := _find_overwrite_violation(pipeline, index)):
            yield Diagnostic(key_path, UNSAFE_OVERWRITE, violation)


def _find_overwrite_violation(pipeline: Pipeline, position: int) -> str | None:
    policy = get_overwrite_policy(pipeline, position)
    traits = pipeline.steps[position].traits
    for write in traits.file_writes:
        target = write.address
        with suppress(StreamdagError):  # the step reports an undefined variable
            target = expand_address(target, pipeline.step_environment)
        # With no declared mode, a database or a lake table is checked when the step runs.
        is_overwrite = write.mode is WriteMode.OVERWRITE if write.mode else _is_regular_file_path(pipeline, target)
        if is_overwrite and (violation := policy.find_package_violation(target)):
            return violation
    return policy.find_table_violation(write.resource for write in traits.table_writes if write.is_overwrite)


def _is_regular_file_path(pipeline: Pipeline, target: str) -> bool:
    path = os.path.join(pipeline.directory, target)
    has_extension = bool(os.path.splitext(target)[1])
    return "://" not in target and not os.path.isdir(path) and (has_extension or os.path.isfile(path))


def _find_watermark_errors(pipeline: Pipeline, position: int, *, is_duplicate: bool) -> Iterator[str]:
    if is_duplicate:
        yield "Two loads with a watermark need a different `name` each."
    if (source := pipeline.steps[position].traits.source) and source.row_limit:
        yield f"The `watermark` would advance past the rows that the limit of {source.row_limit:,} leaves unread."
    if pipeline.windows:
        yield "A pipeline with `windows` cannot have a `watermark`, because each window must be repeatable."
