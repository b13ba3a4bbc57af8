"""The publishing protocol: prepare every destination, write the journal, commit, and record the run.

Any later command completes a journal that a killed run left.
"""

import os
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from streamdag.errors import StreamdagError
from streamdag.model.run_inputs import FileDigest
from streamdag.model.table_loads import TableLoad, WindowMerge
from streamdag.planner.digest_cache import FileDigestCache
from streamdag.planner.project import Project
from streamdag.planner.upgrade_rewrites import UpgradeRewrites
from streamdag.process.locks import FileLock, Lock, Wait, hold_lock
from streamdag.publish.ownership import validate_instance_ownership
from streamdag.spec.discovery import discover_pipelines
from streamdag.spec.pipeline import Pipeline
from streamdag.spec.table_targets import redact_load, resolve_table_target
from streamdag.state.store import RecordChange
from streamdag.storage.input_tracker import get_file_signature
lazy from streamdag.connectors.destination import TransactionContext
lazy from streamdag.connectors.filesystem.destination import Destination as FilesystemDestination
lazy from streamdag.connectors.filesystem.destination import FileChanges
lazy from streamdag.connectors.target_verification import LoadPolicy
lazy from streamdag.model.journal import Journal, JournalMove
lazy from streamdag.model.upgrade_records import TargetSnapshot
lazy from streamdag.planner.target_records import create_verifier
lazy from streamdag.publish.target_updates import TargetUpdate
lazy from streamdag.publish.transactions import clean_up_destinations, open_table_transactions, register_cleanup
lazy from streamdag.publish.version_archive import prune_unpublished
lazy from streamdag.storage.staging import FileMove, remove_staging_directories

# A file in a run's directory, with the pipeline's id, while the version archive may hold unreferenced files of the run.
RETENTION_MARKER = "keeping"

type _TargetUpdate = TargetUpdate  # a NamedTuple would evaluate the annotation, and with it the lazy import


class Publication(NamedTuple):
    pipeline: Pipeline
    moves: list[FileMove]
    loads: list[TableLoad]
    targets: _TargetUpdate
    obsolete_paths: list[str]
    changes: list[RecordChange]  # committed to state after every destination
    is_unchanged: Callable[[str, str], bool]  # whether a path is known to have a digest
    take_snapshot: Callable[[], TargetSnapshot] | None = None  # set if an upgrade is the only cause of the run
    log_notice: Callable[[str], None] = lambda text: None
    # Returns the changes that depend on what the tables had. It is called under the publishing lock.
    build_window_changes: Callable[[list[WindowMerge]], list[RecordChange]] | None = None


def generate_run_id() -> str:
    return f"{time.strftime('%Y%m%dT%H%M%S', time.gmtime())}-{os.urandom(4).hex()}"


def get_run_directory(project: Project, run_id: str) -> Path:
    return project.state_directory / "runs" / run_id


@contextmanager
def open_run_directory(project: Project, run_id: str, wait: Wait) -> Iterator[Path]:
    """Create and lock the temporary directory of a run. It is removed on exit, or else by a later command."""
    directory = get_run_directory(project, run_id)
    directory_lock = FileLock(directory)
    with hold_lock(project.state.create_publishing_lock(), wait):
        _recover(project, wait)
        directory.mkdir(parents=True)
        directory_lock.acquire()
    try:
        yield directory
    finally:
        with suppress(StreamdagError, OSError):
            if project.state.journals.get(run_id) is None:  # a journal needs the staged files
                _remove_run_directory(project, directory, time.sleep, has_pipeline_lock=True)
        directory_lock.release()


def publish(project: Project, run_id: str, publication: Publication, pipeline_lock: Lock, wait: Wait) -> None:
    """Commit the tables of a run, then its files, and then record the run in state."""
    with hold_lock(project.state.create_publishing_lock(), wait) as publishing_lock:
        _recover(project, wait)
        window_merges: list[WindowMerge] = []

        def build_window_changes() -> list[RecordChange]:
            return publication.build_window_changes(window_merges) if publication.build_window_changes else []

        context = TransactionContext(
            run_id,
            publication.targets.verifier,
            lambda: wait(0),
            wait,
            fails_on_violation=_fails_on_violation(publication.pipeline),
            log_notice=publication.log_notice,
            report_load=publication.targets.record_load,
            report_window_merge=window_merges.append,
        )
        locks = [pipeline_lock, publishing_lock]
        with FilesystemDestination().open_transactions([_list_file_changes(project, publication)], context) as [files]:
            validate_instance_ownership(project, (move.target for move in publication.moves))
            files = files.exclude_unchanged(publication.is_unchanged)
            files.prepare()
            if not (files.changes.moves or publication.obsolete_paths or publication.loads):
                changes = [*publication.changes, *publication.targets.build_changes(run_id), *build_window_changes()]
                project.state.commit(changes, locks)
                return
            journal = _build_journal(project, publication, files.changes)
            targets = [resolve_table_target(publication.pipeline, load) for load in publication.loads]
            register_cleanup(targets, get_run_directory(project, run_id))
            with open_table_transactions(targets, context) as tables:
                tables.prepare()
                journal = publication.targets.update_journal(journal, run_id)
                journal = replace(journal, changes=(*journal.changes, *build_window_changes()))
                project.state.journals.save(run_id, journal, locks)
                try:
                    tables.commit()
                except StreamdagError as error:
                    outcome = (
                        "If any table has its rows, the next command publishes the rest. If none has, nothing changes."
                    )
                    raise StreamdagError(f"{error}\n{outcome}", code=error.code) from None
            files.commit()
            _record_run(project, run_id, journal)


def recover_project(project: Project) -> None:
    """Complete or discard the journals and the run directories of killed runs."""
    if project.state.has_journals() or any((project.state_directory / "runs").glob("*")):
        with hold_lock(project.state.create_publishing_lock()):
            _recover(project, time.sleep)


def _fails_on_violation(pipeline: Pipeline) -> bool:
    return pipeline.definition.constraints == "fail"


def _list_file_changes(project: Project, publication: Publication) -> FileChanges:
    """Return the moves and obsolete paths of `publication`. Of several moves to one target, only the last applies."""
    last_moves = {project.to_relative_path(move.target): move for move in publication.moves}
    moves = tuple(
        JournalMove(project.to_relative_path(move.staged), target, move.digest, os.stat(move.staged).st_mtime_ns)
        for target, move in last_moves.items()
    )
    return FileChanges(project.root, moves, tuple(publication.obsolete_paths))


def _build_journal(project: Project, publication: Publication, file_changes: FileChanges) -> Journal:
    return Journal(
        pipeline_id=publication.pipeline.id,
        pipeline_directory=project.to_relative_path(publication.pipeline.directory),
        moves=file_changes.moves,
        table_loads=tuple(redact_load(load, project.to_relative_path(load.rows_path)) for load in publication.loads),
        obsolete_paths=file_changes.obsolete_paths,
        changes=tuple(publication.changes),
        snapshot=publication.take_snapshot() if publication.take_snapshot else None,
    )


def _record_run(project: Project, run_id: str, journal: Journal) -> None:
    """Commit the journal's changes to state, and delete the journal, atomically."""
    changes = list(journal.changes)
    for move in journal.moves:
        signature = get_file_signature(str(project.root / move.target_path))
        if signature and signature[2] == move.modified_ns:  # the target is still the staged file
            changes.append(
                project.state.file_digests.build_change(move.target_path, FileDigest(tuple(signature), move.digest))
            )
    if journal.snapshot:
        changes += UpgradeRewrites(project, FileDigestCache(project)).build_changes(journal.snapshot)
    project.state.commit([*changes, project.state.journals.build_change(run_id, None)])


def _recover(project: Project, wait: Wait) -> None:
    """Complete or discard the interrupted publication of each journal in `project`.

    The caller holds the publishing lock, so every journal is that of a killed run.
    """
    for run_id, journal in sorted(project.state.journals.get_all().items()):
        pipeline = _find_pipeline(project, journal)
        verifier = create_verifier(project, pipeline, LoadPolicy(full_refresh=journal.full_refresh, is_recovery=True))
        context = TransactionContext(run_id, verifier, wait=wait, fails_on_violation=_fails_on_violation(pipeline))
        file_changes = FileChanges(project.root, journal.moves, journal.obsolete_paths)
        with FilesystemDestination().open_transactions([file_changes], context) as [files]:
            # This comes first, because preparing a table again replaces the record of its uncommitted files.
            clean_up_destinations(get_run_directory(project, run_id), wait)
            if not journal.table_loads or _complete_table_commits(project, pipeline, journal, context):
                files.commit()
                _record_run(project, run_id, journal)
            else:
                project.state.journals.save(run_id, None)
    for directory in (project.state_directory / "runs").glob("*/"):
        with suppress(FileNotFoundError):  # its run has just ended
            if (directory_lock := FileLock(directory)).acquire():
                try:
                    _remove_run_directory(project, directory, wait, has_pipeline_lock=False)
                finally:
                    directory_lock.release()


def _complete_table_commits(
    project: Project, pipeline: Pipeline, journal: Journal, context: TransactionContext
) -> bool:
    """If a table of `journal` has committed, commit the others and return True. Otherwise the run changed nothing."""
    loads = [replace(load, rows_path=project.to_absolute_path(load.rows_path)) for load in journal.table_loads]
    try:
        with open_table_transactions([resolve_table_target(pipeline, load) for load in loads], context) as tables:
            if tables.is_partly_committed:
                tables.prepare()
                tables.commit()
            return tables.is_partly_committed
    except StreamdagError as error:
        message = f"{journal.pipeline_id} was stopped while it published, and must be recovered first. {error}"
        raise StreamdagError(message, code="recovery-failed") from None


def _find_pipeline(project: Project, journal: Journal) -> Pipeline:
    """Return the pipeline of `journal`; or, if it has no loads or is no longer in a spec, one with no steps."""
    for pipeline in discover_pipelines(project.root, project.instance) if journal.table_loads else ():
        if pipeline.id == journal.pipeline_id:
            return pipeline
    return Pipeline(journal.pipeline_id, project.root / journal.pipeline_directory, str)


def _remove_run_directory(project: Project, directory: Path, wait: Wait, *, has_pipeline_lock: bool) -> None:
    """Clean up the run's external files, then remove `directory`, which lists them, if the cleanup succeeded."""
    if (marker := directory / RETENTION_MARKER).exists():
        prune_unpublished(project, os.fsdecode(marker.read_bytes()), directory.name, has_lock=has_pipeline_lock)
    if all([remove_staging_directories(directory), clean_up_destinations(directory, wait)]):
        shutil.rmtree(directory, ignore_errors=True)
