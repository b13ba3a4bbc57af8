"""The repositories of a project's state. This module defines every record type and every composite key."""

import time
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

from streamdag.model.run_inputs import FileDigest
from streamdag.model.run_records import Success, WindowRecord
from streamdag.process.locks import Lock
from streamdag.state import migrations
from streamdag.state.repository import Repository
from streamdag.state.store import RecordChange, Store

# Planning needs few of these, and each dataclass takes half a millisecond to define.
lazy from streamdag.model.events import RunResult
lazy from streamdag.model.journal import Journal
lazy from streamdag.model.load_marks import TargetRecord
lazy from streamdag.model.registrations import PipelineRegistration
lazy from streamdag.model.service_records import JobRecord, LiveRun, ScheduleTick
lazy from streamdag.model.upgrade_records import FileRewrite, LakeRewrite
lazy from streamdag.model.versions import RunLineage, VersionHistory
lazy from streamdag.model.watermarks import ProviderWatermarks, Watermark
lazy from streamdag.model.window_groups import WindowGroup

MAX_HISTORY_RUNS = 20
_LIVE_RUN_TIMEOUT_SECONDS = 15
_JOURNAL = "journal"


class State:
    """The state of one instance of one project. A repository's key is a pipeline id unless its docstring differs."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self.successes = Repository[Success](store, "success", Success, migrations.migrate_success)
        # The files that the last run read, while that run is a failure.
        self.failures = Repository[tuple[str, ...]](store, "failure", tuple[str, ...])
        self.logs = Repository[str](store, "log", str)  # by run id
        self.file_digests = Repository[FileDigest](store, "file", FileDigest)  # by path

    @cached_property
    def histories(self) -> Repository[tuple[RunResult, ...]]:
        """The most recent runs, the newest first."""
        return Repository(self.store, "history", tuple[RunResult, ...])

    @cached_property
    def watermarks(self) -> Repository[Mapping[str, Watermark]]:
        """A record maps the name of each load to its watermark."""
        return Repository(self.store, "watermark", Mapping[str, Watermark], migrations.migrate_watermarks)

    @cached_property
    def segments(self) -> Repository[str]:
        """The content of each `DigestSegment` in base64, by its key."""
        return Repository(self.store, "segment", str)

    @cached_property
    def segment_keys(self) -> Repository[tuple[str, ...]]:
        """The segments that each pipeline has stored."""
        return Repository(self.store, "segment_keys", tuple[str, ...])

    @cached_property
    def targets(self) -> Repository[TargetRecord]:
        return Repository(self.store, "target", TargetRecord)

    @cached_property
    def provider_watermarks(self) -> Repository[ProviderWatermarks]:
        return Repository(self.store, "provider_watermark", ProviderWatermarks, migrations.migrate_provider_watermarks)

    @cached_property
    def versions(self) -> Repository[VersionHistory]:
        return Repository(self.store, "versions", VersionHistory, migrations.migrate_version_history)

    @cached_property
    def lineage(self) -> Repository[RunLineage]:
        """The lineage of each pipeline's published version."""
        return Repository(self.store, "lineage", RunLineage, migrations.migrate_lineage)

    @cached_property
    def journals(self) -> Repository[Journal]:
        """The publication journals, by run id."""
        return Repository(self.store, _JOURNAL, Journal, migrations.migrate_journal)

    @cached_property
    def registrations(self) -> Repository[PipelineRegistration]:
        return Repository(self.store, "pipeline", PipelineRegistration)

    @cached_property
    def live_runs(self) -> Repository[LiveRun]:
        """The runs in progress, by pipeline label."""
        return Repository(self.store, "live", LiveRun)

    @cached_property
    def ticks(self) -> Repository[ScheduleTick]:
        return Repository(self.store, "tick", ScheduleTick)

    @cached_property
    def jobs(self) -> Repository[JobRecord]:
        """The records of distributed jobs, by job id."""
        return Repository(self.store, "ticket", JobRecord)

    @cached_property
    def file_rewrites(self) -> Repository[FileRewrite]:
        """The records of rewritten files, by path with symbolic links resolved."""
        return Repository(self.store, "rewritten_file", FileRewrite)

    @cached_property
    def lake_rewrites(self) -> Repository[LakeRewrite]:
        """The records of rewritten lake tables, by the path of the table's log directory."""
        return Repository(self.store, "rewritten_lake", LakeRewrite)

    @cached_property
    def window_groups(self) -> Repository[WindowGroup]:
        return Repository(self.store, "window_group", WindowGroup)

    def get_window_repository(self, pipeline_id: str) -> WindowRepository:
        return WindowRepository(self.store, pipeline_id)

    def commit(self, changes: Iterable[RecordChange], held_locks: Sequence[Lock] = ()) -> None:
        """Apply `changes` in one transaction, or none of them if one of `held_locks` was lost."""
        self.store.write(changes, held_locks)

    def has_journals(self) -> bool:
        return bool(self.store.get_all(_JOURNAL))

    def list_live_runs(self) -> dict[str, LiveRun]:
        """Return the runs in progress, by label. The record of a killed command times out."""
        oldest = time.time() - _LIVE_RUN_TIMEOUT_SECONDS
        return {label: run for label, run in self.live_runs.get_all().items() if run.at > oldest}

    def list_runs(self, pipeline_id: str) -> tuple[RunResult, ...]:
        """Return the most recent runs, the newest first."""
        return self.histories.get(pipeline_id) or ()

    def build_history_changes(self, result: RunResult, log: str) -> list[RecordChange]:
        """Return the changes that add or replace the run `result`, and delete the runs beyond `MAX_HISTORY_RUNS`."""
        runs = (result, *(run for run in self.list_runs(result.pipeline) if run.run != result.run))
        logs = {result.run: log, **{run.run: None for run in runs[MAX_HISTORY_RUNS:]}}
        return [self.histories.build_change(result.pipeline, runs[:MAX_HISTORY_RUNS]), *self.logs.build_changes(logs)]

    def get_version_aliases(self, pipeline_id: str, window_start: int | None) -> Mapping[str, str]:
        """Map the version of an output that an upgrade rewrote to the earlier version, which dependants compare."""
        return self._version_aliases.get(_build_run_key(pipeline_id, window_start)) or {}

    def build_alias_change(
        self, pipeline_id: str, window_start: int | None, aliases: Mapping[str, str]
    ) -> RecordChange:
        return self._version_aliases.build_change(_build_run_key(pipeline_id, window_start), aliases)

    def delete_runs(self) -> None:
        """Delete all run records, so that every pipeline is dirty. Watermarks remain, or rows would be loaded twice."""
        pipeline_ids = {*self.successes.list_keys(), *self.failures.list_keys()}
        windows = (self.get_window_repository(pipeline_id).records for pipeline_id in pipeline_ids)
        repositories: list[Repository[Any]] = [self.successes, self.failures, self.histories, *windows]
        changes = [repository.build_change(key, None) for repository in repositories for key in repository.list_keys()]
        changes += [self.logs.build_change(run.run, None) for runs in self.histories.get_all().values() for run in runs]
        self.commit(changes)

    def create_pipeline_lock(self, pipeline_id: str, window_start: int | None = None) -> Lock:
        """Return the lock that a run of the pipeline, or of one of its windows, holds."""
        return self.store.create_lock(f"pipeline:{_build_run_key(pipeline_id, window_start)}")

    def create_publishing_lock(self) -> Lock:
        """Return the lock that every publisher holds. While it is free, each journal belongs to a dead run."""
        return self.store.create_lock("publishing")

    @property
    def _version_aliases(self) -> Repository[Mapping[str, str]]:
        return Repository(self.store, "version_alias", Mapping[str, str])


class WindowRepository:
    """The window records of one pipeline, by each window's start."""

    def __init__(self, store: Store, pipeline_id: str) -> None:
        self.records = Repository[WindowRecord](store, f"window:{pipeline_id}", WindowRecord, migrations.migrate_window)

    def get(self, start: int) -> WindowRecord | None:
        return self.records.get(str(start))

    def get_all(self) -> dict[int, WindowRecord]:
        return {int(key): record for key, record in self.records.get_all().items()}

    def build_change(self, start: int, record: WindowRecord | None) -> RecordChange:
        return self.records.build_change(str(start), record)


def _build_run_key(pipeline_id: str, window_start: int | None) -> str:
    return pipeline_id if window_start is None else f"{pipeline_id}#{window_start}"
