"""Publishing a staged run, together with its records in state and its files in the version archive."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from streamdag.connectors.target_verification import LoadPolicy
from streamdag.model.events import RunResult
from streamdag.model.run_records import Success
from streamdag.model.table_loads import TableLoad
from streamdag.model.versions import HeldVersion, HoldReason, Version, VersionHistory
from streamdag.planner.planner import Planner
from streamdag.process.locks import Lock, Wait
from streamdag.publish.journal import RETENTION_MARKER, Publication, get_run_directory, publish
from streamdag.publish.originals import OriginalContent
from streamdag.publish.ownership import TargetGuard
from streamdag.publish.target_updates import TargetUpdate
from streamdag.publish.upgrade_runs import UpgradeRun
from streamdag.publish.version_archive import VersionArchive, push_version
from streamdag.spec.pipeline import Pipeline
from streamdag.state.store import RecordChange
from streamdag.storage.addresses import DESCRIPTOR_FILE
from streamdag.storage.staging import FileMove
lazy from streamdag.model.watermarks import SEGMENT_DIRECTORY
lazy from streamdag.publish.window_publication import WindowPublication
lazy from streamdag.state.segments import prune_segments, save_segments


class StagedRun(NamedTuple):
    version: Version
    moves: list[FileMove]
    loads: list[TableLoad]

    @property
    def success(self) -> Success:
        return self.version.success


class Publisher:
    def __init__(
        self,
        planner: Planner,
        pipeline: Pipeline,
        lock: Lock,
        wait: Wait,
        log_notice: Callable[[str], None] = lambda text: None,
    ) -> None:
        """`lock` is the pipeline's lock, which the caller holds."""
        self._planner = planner
        self._project = planner.project
        self._state = planner.project.state
        self._digests = planner.fingerprints.digests
        self._pipeline = pipeline
        self._lock = lock
        self._wait = wait
        self._log_notice = log_notice
        self._archive = VersionArchive(planner.project, pipeline.id)

    def publish(
        self,
        run: StagedRun,
        result: RunResult,
        log: str,
        *,
        window: WindowPublication | None = None,
        extra_changes: Sequence[RecordChange] = (),
        history: VersionHistory | None = None,
        policy: LoadPolicy | None = None,
    ) -> Success:
        """Publish `run`, and return its success as stored. `window` is required for a pipeline with windows.

        `extra_changes` are committed with the run's records. By default, `history` is the stored one plus `run`.
        """
        state = self._state
        pipeline_id = self._pipeline.id
        TargetGuard(self._planner, self._pipeline).validate_publication(run.moves, run.loads)
        original_paths: Mapping[str, str] = {}
        if history is None:
            original = OriginalContent(self._planner, self._pipeline, self._archive.read_history())
            if not window:
                # Only a run has a policy. `accept` publishes despite an objection, as --force does.
                run = self._stage_original(original, run, result.run, force=policy is None or policy.force)
            keep_versions = self._pipeline.definition.keep_versions
            history = push_version(original.add_to_history(run.success), run.version, keep_versions)
            original_paths = original.paths_by_digest
        self._retain_files(run, history, result.run, original_paths)
        upgrade_run = UpgradeRun(self._planner, self._pipeline, run.success, result, window)
        success, run_changes = upgrade_run.build_records()
        changes = [
            *run_changes,
            state.failures.build_change(pipeline_id, None),
            state.lineage.build_change(pipeline_id, run.version.lineage),
            state.versions.build_change(pipeline_id, history if history.retained or history.held else None),
            *state.build_history_changes(result, log),
            *self._digests.build_changes(),
            *extra_changes,
        ]
        if any(load.is_refresh and not load.is_overwrite for load in run.loads):
            changes.append(state.watermarks.build_change(pipeline_id, run.version.watermarks or None))
        elif run.version.watermarks:
            watermarks = {**(state.watermarks.get(pipeline_id) or {}), **run.version.watermarks}
            changes.append(state.watermarks.build_change(pipeline_id, watermarks))
        obsolete_paths = window.list_obsolete_paths() if window else self._list_obsolete_paths(success, run.version)
        policy = replace(policy or LoadPolicy(), is_upgrade_only=upgrade_run.is_upgrade_only)
        take_snapshot = partial(upgrade_run.take_snapshot, obsolete_paths) if upgrade_run.is_upgrade_only else None
        publication = Publication(
            self._pipeline,
            run.moves,
            run.loads,
            TargetUpdate(self._planner, self._pipeline, success, policy),
            obsolete_paths,
            changes,
            self._digests.is_unchanged,
            take_snapshot,
            self._log_notice,
            window.build_changes if window else None,
        )
        publish(self._project, result.run, publication, self._lock, self._wait)
        self._prune_archive(result.run)
        if run.version.watermarks:
            prune_segments(state, pipeline_id)
        return success

    def retain_rejected(self, run: StagedRun, result: RunResult) -> None:
        """Retain a run that a check rejected, for `diff` and `accept`."""
        history = replace(self._archive.read_history(), held=HeldVersion(run.version, HoldReason.REJECTED))
        self._retain_files(run, history, result.run)
        self._state.versions.save(self._pipeline.id, history, [self._lock])
        self._prune_archive(result.run)
        if run.version.watermarks:
            prune_segments(self._state, self._pipeline.id)

    def _stage_original(self, original: OriginalContent, run: StagedRun, run_id: str, *, force: bool) -> StagedRun:
        """Add to `original` what `run` would overwrite, and return `run` with the loads to apply."""
        original.find_files(run.moves)
        directory = get_run_directory(self._project, run_id)
        return run._replace(
            loads=[original.back_up_table(load, directory, self._wait, force=force) for load in run.loads]
        )

    def _retain_files(
        self, run: StagedRun, history: VersionHistory, run_id: str, original_paths: Mapping[str, str] = frozendict()
    ) -> None:
        self._prune_archive(run_id)  # removes the files of an earlier run that failed to publish
        if watermarks := run.version.watermarks.values():
            directory = get_run_directory(self._project, run_id) / SEGMENT_DIRECTORY
            save_segments(self._state, self._pipeline.id, watermarks, directory)
        if history.retained or history.held:
            self._get_marker_path(run_id).write_bytes(os.fsencode(self._pipeline.id))
        outputs = run.success.outputs.items()
        intact_digests = {digest for path, digest in outputs if self._digests.is_unchanged(path, digest)}
        # A dump that was restored from the cache has no staged file, but its published file is identical.
        paths_by_digest = {digest: self._project.to_absolute_path(path) for path, digest in outputs}
        paths_by_digest |= {move.digest: move.staged for move in run.moves}
        paths_by_digest |= {load.digest: load.rows_path for load in run.loads}
        self._archive.retain_files(history, {**original_paths, **paths_by_digest}, intact_digests.__contains__)

    def _prune_archive(self, run_id: str) -> None:
        self._archive.prune(run_id)
        self._get_marker_path(run_id).unlink(missing_ok=True)

    def _get_marker_path(self, run_id: str) -> Path:
        return get_run_directory(self._project, run_id) / RETENTION_MARKER

    def _list_obsolete_paths(self, success: Success, version: Version) -> list[str]:
        """Return the files that the last run published in a package which `success` replaces without them.

        An original `version` replaces every package. A file that was edited, or that another pipeline also publishes,
        is not obsolete.
        """
        last = self._planner.successes.get(self._pipeline.id)
        if not last:
            return []
        directories = [os.path.dirname(path) for path in last.outputs if os.path.basename(path) == DESCRIPTOR_FILE]
        other_outputs = [other.outputs for other in self._planner.successes.values() if other is not last]
        obsolete_paths = []
        for path in last.outputs.keys() - success.outputs.keys() - success.inputs.files.keys():
            parents = [directory for directory in directories if not directory or path.startswith(f"{directory}/")]
            is_replaced = parents and os.path.join(max(parents, key=len), DESCRIPTOR_FILE) in success.outputs
            is_shared = any(path in outputs for outputs in other_outputs)
            is_removed = (is_replaced or version.is_original) and not is_shared
            if is_removed and self._digests.get_digest(path) == last.outputs[path]:
                obsolete_paths.append(path)
        return obsolete_paths
