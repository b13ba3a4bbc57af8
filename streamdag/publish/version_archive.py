"""The retained versions of a pipeline's output: hard links in one directory, each named by its digest."""

import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from streamdag.errors import ConflictError
from streamdag.model.run_records import Success
from streamdag.model.table_loads import TableLoad
from streamdag.model.versions import Version, VersionHistory
from streamdag.planner.project import Project
from streamdag.process.locks import hold_lock
from streamdag.storage.input_tracker import digest_file, digest_value
from streamdag.storage.staging import FileMove, create_staging_path

_CHECK_RESULT_INFIX = "-check-"


class VersionArchive:
    """The archive of one pipeline's retained versions. Only the holder of the pipeline's lock may change it."""

    def __init__(self, project: Project, pipeline_id: str) -> None:
        self._project = project
        self._pipeline_id = pipeline_id
        self._directory = project.state_directory / "versions" / digest_value(pipeline_id)[:16]

    def read_history(self) -> VersionHistory:
        return self._project.state.versions.get(self._pipeline_id) or VersionHistory()

    def get_file_path(self, digest: str) -> Path:
        return self._directory / digest

    def retain_files(
        self, history: VersionHistory, paths_by_digest: dict[str, str], is_intact: Callable[[str], bool]
    ) -> None:
        """Link each of the files that `history` needs, unless the archive has it and `is_intact(digest)` is true."""
        for digest in _list_required_digests(history) & paths_by_digest.keys():
            if not (is_intact(digest) and self.get_file_path(digest).exists()):
                self._create_directory()
                temporary_path = self._directory / "draft"
                temporary_path.unlink(missing_ok=True)
                _link_or_copy(Path(paths_by_digest[digest]), temporary_path)
                temporary_path.replace(self.get_file_path(digest))

    def get_check_result_path(self, run_id: str, check_number: int) -> Path:
        """Return the path for the table that a check returns."""
        self._create_directory()
        return self._directory / f"{run_id}{_CHECK_RESULT_INFIX}{check_number}.csv"

    def stage_version(self, success: Success, run_directory: Path) -> tuple[list[FileMove], list[TableLoad]]:
        """Stage the files and the rows of `success` for publishing."""
        self.verify_files(success, "published", include_increments=True)
        moves = []
        for path, digest in success.outputs.items():
            target = self._project.to_absolute_path(path)
            staged_path = create_staging_path(Path(target), run_directory)
            self._restore_file(digest, staged_path)
            moves.append(FileMove(str(staged_path), os.path.realpath(target), staged_path.stat().st_size, "", digest))
        loads = []
        for index, load in enumerate(success.table_loads):
            rows_path = run_directory / f"rows-{index}"
            self._restore_file(load.digest, rows_path)
            loads.append(replace(load, rows_path=str(rows_path)))
        return moves, loads

    def verify_files(self, success: Success, action: str, *, include_increments: bool) -> None:
        """Raise if a file of `success` is missing or modified. `action` is a past participle for the message."""
        for name, digest in _iter_files(success, include_increments=include_increments):
            path = self.get_file_path(digest)
            if not path.exists():
                directory = self._project.to_relative_path(self._directory)
                raise ConflictError(
                    f"That version cannot be {action}: its {name} is no longer in {directory}.", code="corrupt-version"
                )
            if digest_file(path) != digest:
                raise ConflictError(
                    f"That version cannot be {action}: its {name} was edited in place.", code="corrupt-version"
                )

    def prune(self, run_id: str) -> None:
        """Remove the files that no stored version needs, and check results other than of `run_id` and stored runs."""
        required_digests = _list_required_digests(self.read_history())
        run_ids = {run_id, *(result.run for result in self._project.state.list_runs(self._pipeline_id))}
        for path in self._directory.glob("[!.]*"):
            if path.name not in required_digests and path.name.partition(_CHECK_RESULT_INFIX)[0] not in run_ids:
                with suppress(OSError):  # pruning must not fail a published run
                    path.unlink()

    def delete(self) -> None:
        with hold_lock(self._project.state.create_pipeline_lock(self._pipeline_id)) as lock:
            self._project.state.versions.save(self._pipeline_id, None, [lock])
            shutil.rmtree(self._directory, ignore_errors=True)

    def _create_directory(self) -> None:
        self._directory.mkdir(mode=0o700, parents=True, exist_ok=True)

    def _restore_file(self, digest: str, staged_path: Path) -> None:
        _link_or_copy(self.get_file_path(digest), staged_path)
        os.utime(staged_path)  # for tools that detect changes by modification time


def push_version(history: VersionHistory, version: Version, max_earlier_versions: int) -> VersionHistory:
    """Return `history` after `version` is published. A version with the same output replaces its predecessor."""
    earlier = history.retained
    if earlier and earlier[0].success.version == version.success.version:
        earlier = earlier[1:]
    retained = [other for index, other in enumerate(earlier) if index < max_earlier_versions or other.is_original]
    if not (retained or max_earlier_versions):
        return VersionHistory()
    return VersionHistory((replace(version, watermarks={}), *retained))


def prune_unpublished(project: Project, pipeline_id: str, run_id: str, *, has_lock: bool) -> None:
    """Prune the files of a run that did not publish. If another run holds the pipeline's lock, that run prunes them."""
    lock = project.state.create_pipeline_lock(pipeline_id)
    if has_lock or lock.acquire():
        try:
            VersionArchive(project, pipeline_id).prune(run_id)
        finally:
            if not has_lock:
                lock.release()


def delete_all_versions(project: Project) -> int:
    """Delete the versions of every pipeline, and return the number of pipelines that had any."""
    pipeline_ids = project.state.versions.list_keys()
    for pipeline_id in pipeline_ids:
        VersionArchive(project, pipeline_id).delete()
    return len(pipeline_ids)


def _list_required_digests(history: VersionHistory) -> set[str]:
    files = [file for version in history.retained for file in _iter_files(version.success, include_increments=False)]
    if history.held:
        files += _iter_files(history.held.version.success, include_increments=True)
    return {digest for _, digest in files}


def _iter_files(success: Success, *, include_increments: bool) -> Iterator[tuple[str, str]]:
    """Yield each file's name and digest. An increment is rows to add to a table, retained only until they are added."""
    yield from success.outputs.items()
    for load in success.table_loads:
        if include_increments or load.is_overwrite:
            yield f"table {load.table!r}", load.digest


def _link_or_copy(source: Path, target: Path) -> None:
    try:
        os.link(source, target)
    except OSError:  # another filesystem, or one without hard links
        shutil.copy(source, target)
        with target.open("rb") as file:
            os.fsync(file.fileno())
