"""The digest segments of watermarks, which are too large for a watermark's record."""

import base64
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path

from streamdag.errors import ConflictError
from streamdag.model.watermarks import Watermark
from streamdag.state import open_store
from streamdag.state.repositories import State


class SegmentReader:
    """Reads segments in a step's process. It opens its own store, as a connection cannot be sent there."""

    def __init__(self, url: str | None, root: Path, project: str | None, instance: str) -> None:
        self._arguments = url, root, project, instance

    @cached_property
    def _state(self) -> State:
        return State(open_store(*self._arguments))

    def __call__(self, key: str) -> bytes:
        if (content := self._state.segments.get(key)) is None:
            message = f"State has lost the row digests {key!r} of this load's watermark. Run with --full-refresh."
            raise ConflictError(message, code="watermark-lost")
        return base64.b64decode(content)


def save_segments(state: State, pipeline_id: str, watermarks: Iterable[Watermark], directory: Path) -> None:
    """Store the segments of `watermarks` that are files in `directory`. This precedes any record that lists them."""
    if keys := [key for key in _list_keys(watermarks) if (directory / key).exists()]:
        # They are listed first, so that the segments of a run that is killed are removed later.
        state.segment_keys.save(pipeline_id, (*(state.segment_keys.get(pipeline_id) or ()), *keys))
        for key in keys:
            state.segments.save(key, base64.b64encode((directory / key).read_bytes()).decode())


def prune_segments(state: State, pipeline_id: str) -> None:
    """Delete the pipeline's segments that no record lists. The caller holds its lock, and it has no journal."""
    unused_keys = set(keys := state.segment_keys.get(pipeline_id) or ())
    unused_keys -= _list_keys((state.watermarks.get(pipeline_id) or {}).values())
    if unused_keys and (history := state.versions.get(pipeline_id)) and history.held:
        unused_keys -= _list_keys(history.held.version.watermarks.values())
    for watermarks in state.watermarks.get_all().values() if unused_keys else ():  # a renamed pipeline's, too
        unused_keys -= _list_keys(watermarks.values())
    if unused_keys:
        remaining_keys = tuple(key for key in keys if key not in unused_keys)
        changes = state.segments.build_changes(dict.fromkeys(unused_keys))
        state.commit([*changes, state.segment_keys.build_change(pipeline_id, remaining_keys or None)])


def _list_keys(watermarks: Iterable[Watermark]) -> set[str]:
    return {segment.key for watermark in watermarks for segment in watermark.segments}
