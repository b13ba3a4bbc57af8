"""The files that were rewritten only because streamdag was upgraded.

A new version may publish different bytes from the same inputs. That is not new data, so a pipeline that appends those
files to a table must not run again. These records let change detection distinguish such a rewrite from other changes.
"""

import os

from streamdag.planner.digest_cache import FileDigestCache
from streamdag.planner.project import Project
from streamdag.state.store import RecordChange
from streamdag.storage.input_tracker import digest_value, list_glob_matches
lazy from streamdag.model.upgrade_records import FileRewrite, LakeRewrite, TargetSnapshot

_COMMIT_PATTERN = "*.json"


def list_commits(project: Project, log_directory: str) -> list[str]:
    return list_glob_matches(project.to_absolute_path(log_directory), _COMMIT_PATTERN)


class UpgradeRewrites:
    def __init__(self, project: Project, digests: FileDigestCache) -> None:
        self._project = project
        self._state = project.state
        self._digests = digests

    def explains_change(self, path: str, earlier_digest: str | None) -> bool:
        """Return whether only rewrites have changed `path` since it had `earlier_digest`."""
        if file_rewrite := self._get_file_rewrite(path, self._digests.get_digest(path)):
            return earlier_digest in file_rewrite.earlier_digests
        directory, name = os.path.split(path)
        lake_rewrite = self._state.lake_rewrites.get(directory)
        if earlier_digest is not None or not lake_rewrite or name not in lake_rewrite.added_commits:
            return False
        return lake_rewrite.listing_digest == digest_value(list_commits(self._project, directory))

    def get_package_version(self, path: str) -> str | None:
        """Return the version that the package at `path` had before it was rewritten, if it was."""
        rewrite = self._get_file_rewrite(path, self._digests.get_digest(path))
        return rewrite.package_version if rewrite else None

    def build_changes(self, snapshot: TargetSnapshot) -> list[RecordChange]:
        """Return the records of what was published since `snapshot`. Consecutive rewrites of a target accumulate."""
        changes = []
        for path, file in snapshot.files.items():
            if (digest := self._digests.get_digest(path)) != file.digest:
                previous = self._get_file_rewrite(path, file.digest)
                earlier_digests = (*(previous.earlier_digests if previous else ()), file.digest)
                file_rewrite = FileRewrite(earlier_digests, digest, file.package_version)
                changes.append(self._state.file_rewrites.build_change(path, file_rewrite))
        for directory, earlier_commits in snapshot.commits.items():
            commits = list_commits(self._project, directory)
            added_commits = sorted(set(commits) - set(earlier_commits))
            previous_lake = self._state.lake_rewrites.get(directory)
            if previous_lake and previous_lake.listing_digest == digest_value(list(earlier_commits)):
                added_commits += previous_lake.added_commits
            lake_rewrite = LakeRewrite(tuple(added_commits), digest_value(commits))
            changes.append(self._state.lake_rewrites.build_change(directory, lake_rewrite))
        return changes

    def _get_file_rewrite(self, path: str, digest: str | None) -> FileRewrite | None:
        """Return the rewrite of `path` that resulted in `digest`."""
        rewrite = self._state.file_rewrites.get(self._project.resolve_links(path))
        return rewrite if rewrite and rewrite.digest == digest else None
