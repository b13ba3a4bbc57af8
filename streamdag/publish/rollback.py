"""Publishing a retained version without running the pipeline."""

import time
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from streamdag.errors import ConflictError, StreamdagError
from streamdag.model.events import RunResult
from streamdag.model.run_records import Success
from streamdag.model.versions import HeldVersion, HoldReason, Version, VersionHistory
from streamdag.planner.planner import Planner
from streamdag.planner.target_records import flag_increments
from streamdag.planner.watermark_sync import has_loaded_rows
from streamdag.process.locks import hold_lock
from streamdag.publish.journal import generate_run_id, open_run_directory
from streamdag.publish.publisher import Publisher, StagedRun
from streamdag.publish.version_archive import VersionArchive
from streamdag.spec.pipeline import Pipeline


class _Restoration(NamedTuple):
    source: Success  # the run whose output is published
    version: Version  # what state records
    history: VersionHistory | None = None  # after publishing; by default, the stored history plus `version`


def roll_back_version(planner: Planner, pipeline: Pipeline, on_busy: Callable[[], None]) -> Version:
    """Publish the previous version, and return it. State keeps the last run's inputs, so the pipeline stays clean."""

    def select_version(history: VersionHistory) -> _Restoration:
        if len(history.retained) < 2:
            raise ConflictError(f"No earlier version of {pipeline.id} is retained.", code="no-version")
        current, previous, *older = history.retained
        increments = [load for load in current.success.table_loads if not load.is_overwrite]
        if increments and not previous.is_original:  # nothing else can restore an original
            raise ConflictError(
                f"{pipeline.id} cannot be rolled back: it added to the table {increments[0].table!r}, "
                "whose earlier rows are not retained.",
                code="irreversible-load",
            )
        overwrites = tuple(load for load in previous.success.table_loads if load.is_overwrite)
        source = replace(previous.success, table_loads=overwrites)
        success = replace(
            planner.successes.get(pipeline.id) or current.success,
            outputs=source.outputs,
            table_loads=source.table_loads,
            package_path=source.package_path,
            version=source.version,
            stats=source.stats,
        )
        retained = (replace(previous, success=source), *older)
        held = HeldVersion(current, HoldReason.ROLLED_BACK)
        version = replace(previous, success=success, lineage=previous.lineage or current.lineage)
        return _Restoration(source, version, VersionHistory(retained, held))

    return _restore_version(planner, pipeline, select_version, "a rollback to", on_busy)


def accept_held_version(planner: Planner, pipeline: Pipeline, on_busy: Callable[[], None]) -> Success:
    """Publish the version that a check rejected or a rollback replaced, and return it."""

    def select_version(history: VersionHistory) -> _Restoration:
        if not history.held:
            raise ConflictError(f"{pipeline.id} has no rejected run to accept.", code="no-version")
        version = history.held.version
        return _Restoration(version.success, version)

    return _restore_version(planner, pipeline, select_version, "accepting", on_busy).success


def _restore_version(
    planner: Planner,
    pipeline: Pipeline,
    select_version: Callable[[VersionHistory], _Restoration],
    action: str,
    on_busy: Callable[[], None],
) -> Version:
    project = planner.project
    result = RunResult(pipeline.id, "succeeded", run=generate_run_id(), started=time.time())
    with (
        hold_lock(project.state.create_pipeline_lock(pipeline.id), on_busy=on_busy) as lock,
        open_run_directory(project, result.run, time.sleep) as run_directory,
    ):
        planner.refresh(pipeline)
        archive = VersionArchive(project, pipeline.id)
        source, version, history = select_version(archive.read_history())
        result = replace(result, stats=source.stats, reasons=[f"{action} the run {source.run_id}"])
        try:
            run = StagedRun(version, *archive.stage_version(source, run_directory))
            # A run that streamdag 0.1.0 retained does not record which of its loads are increments.
            is_refresh = any(load.is_refresh for load in run.loads)
            watermarks = project.state.watermarks.get(pipeline.id) or {}
            if not is_refresh and has_loaded_rows(pipeline, watermarks):
                run = run._replace(loads=flag_increments(pipeline, run.loads, watermarks))
            Publisher(planner, pipeline, lock, time.sleep).publish(run, result, "", history=history)
        except OSError as error:
            raise StreamdagError(f"{error.filename}: {error.strerror}.", code="io-error") from None
    return replace(version, success=source)
