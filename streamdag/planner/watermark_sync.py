"""Reading a pipeline's watermarks for a run, and synchronizing them with a dataflow's provider.

State is authoritative, because it is committed with the rows. The provider is updated afterwards, so it may lag. State
therefore records the values that the provider can hold without an external edit; any other value is an operator's.
"""

import json
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, Self
from weakref import WeakKeyDictionary

from streamdag.errors import StreamdagError
from streamdag.model.descriptor import resolve_name_case
from streamdag.model.watermarks import ProviderWatermarks, Watermark
from streamdag.planner.project import Project
from streamdag.planner.reasons import Cause, Reason
from streamdag.spec.pipeline import Pipeline
from streamdag.state.store import RecordChange
lazy from streamdag.metadata.watermarks import (
    WatermarkValues,
    build_watermark_from_provider,
    get_highest_values,
    parse_provider_watermark,
)

# By provider: the records in state, and the provider's watermarks as read immediately afterwards.
_PROVIDER_SNAPSHOTS: WeakKeyDictionary[Any, tuple[dict[str, ProviderWatermarks], dict[str, str]]] = WeakKeyDictionary()


def load_initial_watermarks(project: Project, pipeline: Pipeline) -> Mapping[str, Watermark]:
    """Return the watermarks that a run starts from, by load name. The caller holds the pipeline's lock."""
    if sync := _ProviderSync.create(project, pipeline):
        sync.pull()
    if not any(step.watermark_name for step in pipeline.steps):
        return {}
    return project.state.watermarks.get(pipeline.id) or {}


def has_loaded_rows(pipeline: Pipeline, watermarks: Mapping[str, Watermark]) -> bool:
    """Return whether a run from `watermarks` omits rows that were loaded. A provider's values alone do not count."""
    active = filter(None, (watermarks.get(step.watermark_name or "") for step in pipeline.steps))
    return any(watermark.has_rows for watermark in active)


def push_provider_watermark(
    project: Project, pipeline: Pipeline, run_id: str, log_notice: Callable[[str], None]
) -> None:
    """Update the provider after publishing. The caller still holds the pipeline's lock."""
    try:
        if (sync := _ProviderSync.create(project, pipeline)) and not sync.push(run_id):
            log_notice("The provider's watermark was changed during the run. The next run starts from it.")
    except StreamdagError as error:
        log_notice(f"The rows are published, and the next run will give the provider their watermark. {error}")


def detect_provider_mismatch(project: Project, pipeline: Pipeline) -> Reason | None:
    """Return a reason to run if the watermarks of state and of the provider differ."""
    if not (sync := _ProviderSync.create(project, pipeline)):
        return None
    if sync.was_provider_edited():
        return Reason(Cause.PROVIDER_WATERMARK_CHANGED)
    return Reason(Cause.PROVIDER_WATERMARK_OUTDATED) if sync.is_provider_outdated() else None


class _ProviderSync:
    """A watermark that is stored both locally, in state, and remotely, by a provider."""

    def __init__(self, project: Project, pipeline: Pipeline, load_name: str) -> None:
        self._state = project.state
        self._pipeline_id = pipeline.id
        self._load_name = load_name
        self._flow = pipeline.dataflow.flow
        self._open_provider = pipeline.dataflow.provider.open
        self._watermark = (self._state.watermarks.get(pipeline.id) or {}).get(load_name)
        self._record = self._state.provider_watermarks.get(pipeline.id) or ProviderWatermarks()

    @classmethod
    def create(cls, project: Project, pipeline: Pipeline) -> Self | None:
        """Create the watermark synchronizer of `pipeline`, or return None if it has no watermark to synchronize.

        Only the provider's own instance synchronizes. If two did, each would skip the rows that the other loaded.
        """
        if not (pipeline.dataflow and pipeline.steps and pipeline.dataflow.provider.instance == project.instance.name):
            return None
        load_name = pipeline.steps[0].watermark_name
        return cls(project, pipeline, load_name) if load_name else None

    def pull(self) -> None:
        """Replace the local watermark with the provider's, if an operator has edited that."""
        with self._open_provider() as provider:
            remote = parse_provider_watermark(provider.get_watermark(self._flow.dataflow_id))
        if remote in self._record.known_values:
            return
        changes = [self._build_change(remote)]
        if remote is not None and self._is_external_edit(remote):
            is_idempotent = self._flow.destination.load_type in ("merge_upsert", "scd2")
            columns = self._flow.source.watermark_columns
            watermark = build_watermark_from_provider(remote, columns, self._watermark, reloads_boundary=is_idempotent)
            changes.append(self._state.watermarks.build_change(self._pipeline_id, {self._load_name: watermark}))
        self._state.commit(changes)

    def push(self, run_id: str) -> bool:
        """Give the provider the local watermark. Return False, and change nothing, if an operator has edited it."""
        if not self.is_provider_outdated():
            return True
        local = self._get_local_values()
        with self._open_provider() as provider:
            remote = parse_provider_watermark(provider.get_watermark(self._flow.dataflow_id))
            if self._is_external_edit(remote):
                return False
            if remote != local:
                # The update may succeed even if its response is lost, so both outcomes must be known values.
                earlier = (values for values in self._record.known_values if values != local)
                self._state.commit([self._build_change(*earlier, local)])
                provider.update_watermark(
                    self._flow.dataflow_id, json.dumps(local), job_id=self._pipeline_id, dataflow_run_id=run_id
                )
        self._state.commit([self._build_change(local)])
        return True

    def was_provider_edited(self) -> bool:
        """Return whether the dataflow's watermark was edited externally in the provider, or cannot be parsed.

        A provider is queried once for all its dataflows. That snapshot is ignored for one that has run since.
        """
        if self._open_provider not in _PROVIDER_SNAPSHOTS:
            records = self._state.provider_watermarks.get_all()
            values = {}
            with suppress(StreamdagError), self._open_provider() as provider:  # a run reports the error
                values = provider.get_watermarks()
            _PROVIDER_SNAPSHOTS[self._open_provider] = records, values
        records, values = _PROVIDER_SNAPSHOTS[self._open_provider]
        if records.get(self._pipeline_id, ProviderWatermarks()).updated_ns != self._record.updated_ns:
            return False
        try:
            return self._is_external_edit(parse_provider_watermark(values.get(self._flow.dataflow_id)))
        except StreamdagError:
            return True

    def is_provider_outdated(self) -> bool:
        local = self._get_local_values()
        return bool(local) and self._record.known_values != (local,)

    def _is_external_edit(self, remote: WatermarkValues | None) -> bool:
        """Return whether `remote`, the provider's watermark, is an external edit.

        A missing watermark is not an edit, because a lost file is as likely as a request to load every row again.
        """
        if remote is None or remote in self._record.known_values:
            return False
        return not remote or remote != self._get_local_values()

    def _get_local_values(self) -> WatermarkValues:
        """Return the highest values. A column that has had no value yet keeps the one that the provider gave."""
        if not self._watermark:
            return {}
        pending = self._watermark.provider_values
        remote = next(iter(self._record.known_values), None) or {}
        unchanged = {name: value for name, value in remote.items() if resolve_name_case(name, pending) in pending}
        return unchanged | get_highest_values(self._watermark)

    def _build_change(self, *known_values: WatermarkValues | None) -> RecordChange:
        record = ProviderWatermarks(known_values, time.time_ns())
        return self._state.provider_watermarks.build_change(self._pipeline_id, record)
