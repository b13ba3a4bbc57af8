"""Publishing a run whose only cause is an upgrade, so that its dependants do not treat the output as new data."""

import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace

from streamdag import __version__
from streamdag.connectors.destination import get_table_destination
from streamdag.errors import StreamdagError
from streamdag.model.events import RunResult
from streamdag.model.run_inputs import RunInputs
from streamdag.model.run_records import Success, WindowSuccess
from streamdag.model.upgrade_records import FileSnapshot, TargetSnapshot
from streamdag.planner.planner import Planner
from streamdag.planner.upgrade_policy import is_idempotent
from streamdag.planner.upgrade_rewrites import list_commits
from streamdag.planner.window_plan import get_window_inputs
from streamdag.spec.pipeline import Pipeline
from streamdag.spec.table_targets import resolve_table_target
from streamdag.state.store import RecordChange
from streamdag.storage.addresses import DESCRIPTOR_FILE, is_zip
lazy from streamdag.publish.window_publication import WindowPublication


class UpgradeRun:
    """Compares a run that is about to publish with the last success of its pipeline or window."""

    def __init__(
        self,
        planner: Planner,
        pipeline: Pipeline,
        success: Success,
        result: RunResult,
        window: WindowPublication | None,
    ) -> None:
        self._project = planner.project
        self._state = planner.project.state
        self._fingerprints = planner.fingerprints
        self._pipeline = pipeline
        self._success = success
        window_record = self._window_record = window.record if window else None
        self._window_start = pipeline.window.since if pipeline.window else None
        self._current: Success | WindowSuccess = (window_record and window_record.last_success) or success
        self._last: Success | WindowSuccess | None
        if pipeline.window:
            last_record = self._state.get_window_repository(pipeline.id).get(pipeline.window.since)
            self._last = last_record.last_success if last_record else None
        else:
            self._last = planner.successes.get(pipeline.id)
        # A backfill has no reasons. It may follow a correction of a source that windows do not track.
        is_backfill = pipeline.window and not result.reasons
        is_restored = success.run_id != result.run  # by `rollback` or `accept`
        self.is_upgrade_only = (
            not (is_backfill or is_restored or (window and window.has_other_cause)) and self._has_no_other_cause()
        )

    def build_records(self) -> tuple[Success, list[RecordChange]]:
        """Return the success to store, and the changes that store the run under the version that dependants know."""
        pipeline_id = self._pipeline.id
        version = self._current.version
        changes = []
        aliases: Mapping[str, str]
        if self.is_upgrade_only and self._last:
            aliases = {version: self._last.version}
            changes.append(self._state.build_alias_change(pipeline_id, self._window_start, aliases))
        else:
            aliases = self._state.get_version_aliases(pipeline_id, self._window_start)
        current = replace(self._current, version=aliases.get(version, version))
        success = current if isinstance(current, Success) else self._success
        if isinstance(current, WindowSuccess):
            assert self._window_record and self._window_start is not None
            record = replace(self._window_record, last_success=current)
            changes.append(self._state.get_window_repository(pipeline_id).build_change(self._window_start, record))
        return success, [self._state.successes.build_change(pipeline_id, success), *changes]

    def take_snapshot(self, obsolete_paths: list[str]) -> TargetSnapshot:
        paths = [*self._success.outputs, *obsolete_paths]
        commits = {}
        for load in self._success.table_loads:
            storage = get_table_destination(load.destination).get_local_storage(
                resolve_table_target(self._pipeline, load)
            )
            if storage.commit_log_directory:
                directory = self._project.to_relative_path(storage.commit_log_directory)
                commits[directory] = tuple(list_commits(self._project, directory))
            if storage.data_file:
                paths.append(self._project.to_relative_path(storage.data_file))
        return TargetSnapshot({path: self._take_file_snapshot(path) for path in paths}, commits)

    def _take_file_snapshot(self, path: str) -> FileSnapshot:
        package_version = None
        if os.path.basename(path) == DESCRIPTOR_FILE or is_zip(path):
            with suppress(StreamdagError):  # nothing can depend on a package that is missing or unreadable
                package_version = self._fingerprints.packages.get_version(self._project.to_absolute_path(path), path)
        return FileSnapshot(self._fingerprints.digests.get_digest(path), package_version)

    def _has_no_other_cause(self) -> bool:
        last = self._last
        if not last or not is_idempotent(self._success) or last.upstream_versions != self._current.upstream_versions:
            return False
        is_same_spec, last_version, inputs = self._compare_spec(last)
        outputs = self._success.outputs
        if not is_same_spec or inputs.unchecked:
            return False
        if last_version == __version__ and not self._fingerprints.has_rewritten_file(self._pipeline, inputs, outputs):
            return False
        return not any(self._fingerprints.detect_input_changes(self._pipeline, inputs, outputs, ignore_rewrites=True))

    def _compare_spec(self, last: Success | WindowSuccess) -> tuple[bool, str, RunInputs]:
        """Return whether the spec is unchanged since `last`, and the streamdag version and the inputs of `last`."""
        if isinstance(last, WindowSuccess):
            assert isinstance(self._current, WindowSuccess)
            return last.spec_digest == self._current.spec_digest, last.streamdag_version, get_window_inputs(last)
        settings = replace(last.settings, streamdag_version=__version__)
        is_same_spec = last.step_digests == self._success.step_digests and settings == self._success.settings
        return is_same_spec, last.settings.streamdag_version, last.inputs
