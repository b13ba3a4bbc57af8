"""The rule that state must agree with a table's marks and row count, for every destination and write mode.

Planning compares them. A transaction compares them again under the table's lock, and then gets the marks to commit.
"""

from collections.abc import Iterator, Mapping
from dataclasses import field, replace
from enum import StrEnum
from itertools import chain
from typing import NamedTuple

from streamdag.errors import ConflictError, format_count, format_list
from streamdag.model.load_marks import LoadMark, LoadRecord, TableState, TargetRecord, Writer
from streamdag.model.options import FullRefresh
from streamdag.model.record import frozen_record
from streamdag.model.table_loads import TableLoad, TableWrite
from streamdag.model.write_modes import WriteMode
from streamdag.storage.addresses import redact_address
from streamdag.storage.input_tracker import digest_value

type TableKey = tuple[str, str, str]


class Mismatch(StrEnum):
    """How a table differs from what state records. A value follows the table's name in a message."""

    DROPPED = "was dropped"
    EMPTIED = "was emptied"
    ROWS_DELETED = "has lost rows"
    EDITED = "was edited"
    OVERWRITTEN = "was overwritten"
    RESTORED = "was restored to an earlier load"
    NEVER_LOADED = "has none of the pipeline's earlier rows"
    STATE_MISSING = "has rows of the pipeline, but state has no record of them"
    STATE_OUTDATED = "has a later load of the pipeline than state records"
    RENAMED = "has rows that the pipeline loaded under another id or `project`"
    UNTRACKED_ROWS = "has rows that the pipeline loaded without its present `watermark` or `windows`"
    UNKNOWN_WRITER = "has rows of an unknown pipeline, which may be this one under another id or in another directory"


# The table has rows that the run would load again.
_DUPLICATING_MISMATCHES = (Mismatch.STATE_MISSING, Mismatch.STATE_OUTDATED, Mismatch.RENAMED)


@frozen_record(kw_only=True)
class LoadPolicy:
    """What the user asked of a run."""

    force: bool = False
    runs_if_clean: bool = True
    full_refresh: FullRefresh | None = None
    is_upgrade_only: bool = False  # the readers of its tables must not treat the rows as new data
    is_recovery: bool = False  # another table of the run has committed, so no load may be refused


class VerifiedLoad(NamedTuple):
    load: TableLoad  # the one to apply, whose `is_refresh` may have been cleared
    state: TableState | None  # before the load
    mismatch: Mismatch | None
    requires_mark: bool  # whether it must commit even if it changes no row
    is_marked: bool = False  # whether it does commit

    @property
    def retains_rows(self) -> bool:
        return self.state is not None and self.state.row_count != 0 and not self.load.replaces_table


@frozen_record(kw_only=True)
class TargetVerifier:
    """Verifies the tables of one pipeline."""

    writer: Writer
    record: TargetRecord = field(default_factory=TargetRecord)
    policy: LoadPolicy = field(default_factory=LoadPolicy)
    legacy_writer_id: str = ""  # the id that streamdag 0.1.0 gave the pipeline
    known_run_ids: frozenset[str] = frozenset()  # the pipeline's runs in state
    former_run_ids: frozenset[str] = frozenset()  # the last runs of the pipelines in state that no spec defines
    source_digest: str = ""
    peers: Mapping[str, str] = frozendict()  # the project's other pipelines, by writer id and by run id
    has_watermark: bool = False
    complete_resources: frozenset[str] = frozenset()  # those that are loaded without a watermark
    refresh_command: str = "`streamdag run --full-refresh`"
    reset_command: str = "`streamdag watermark --reset`"

    def find_record(self, write: TableWrite) -> LoadRecord | None:
        """Return the last load into the table of `write`. A table that was copied to a new address keeps its record."""
        key = get_table_key(write)
        records = {get_table_key(record.write): record for record in self.record.loads}
        return records.get(key) or next((record for other, record in records.items() if other[:2] == key[:2]), None)

    def uses_watermark(self, write: TableWrite) -> bool:
        return self.has_watermark and not write.is_overwrite and write.resource not in self.complete_resources

    def find_mismatch(self, write: TableWrite, state: TableState | None) -> Mismatch | None:
        """Compare the record of `write` with the `state` of its table, which is None if the table does not exist."""
        record = self.find_record(write)
        if state is None:
            return Mismatch.DROPPED if record else None
        if not state.is_known:
            return None
        if write.is_overwrite:
            return _compare_overwrite(record, state) if record else None
        own_marks = list(filter(self._is_own_mark, state.marks))
        if not record:
            return Mismatch.STATE_MISSING if own_marks else None
        if not own_marks:
            has_legacy_mark = any(mark.pipeline is None for mark in state.marks)
            return None if has_legacy_mark and not record.is_exact else Mismatch.OVERWRITTEN
        mark = max(own_marks, key=lambda mark: (mark.run_id == record.run_id, mark.run_id))
        if write.window and mark.pipeline is not None and mark.writer_id != self.writer.id:
            return Mismatch.RENAMED  # the rows of its windows have the earlier writer id
        if mark.run_id != record.run_id:
            if mark.run_id not in self.known_run_ids and _get_run_time(mark.run_id) >= _get_run_time(record.run_id):
                return Mismatch.STATE_OUTDATED
            if record.is_exact:
                return Mismatch.RESTORED
        is_below_minimum = state.row_count is not None and state.row_count < record.min_row_count
        if mark.has_lost_rows or _has_lost_rows(state) or (mark.row_count is None and is_below_minimum):
            return Mismatch.EMPTIED if state.row_count == 0 else Mismatch.ROWS_DELETED
        return None

    def verify_load(self, load: TableLoad, state: TableState | None) -> VerifiedLoad:
        """Raise if `load` must not be applied to a table in `state`. The caller holds the table's lock."""
        self._validate_instance(load, state)
        mismatch = self.find_mismatch(load, state)
        if load.is_increment and not self.find_record(load):
            mismatch = self._find_unrecorded_mismatch(load, state)
        elif state and not (mismatch or load.is_overwrite or self.find_record(load)):
            mismatch = self._find_predecessor(load, state)
        if not mismatch and state and state.row_count != 0 and self._follows_untracked_load(load):
            mismatch = Mismatch.UNTRACKED_ROWS
        if load.is_refresh:
            load = replace(load, is_refresh=self._replaces_rows(load, state))
        elif mismatch and not self.policy.is_recovery and not self._can_continue(load, state, mismatch):
            raise self._create_mismatch_error(load, mismatch)
        record = self.find_record(load)
        is_same_load = record is not None and (not load.is_overwrite or record.digest == load.digest)
        is_current = state is not None and state.is_known and is_same_load and not mismatch
        return VerifiedLoad(load, state, mismatch, requires_mark=not is_current or bool(self.policy.full_refresh))

    def build_marks(self, verified: VerifiedLoad, run_id: str, row_count: int | None) -> tuple[LoadMark, ...]:
        """Return the marks that replace all those of the table, which has `row_count` rows after the load."""
        load = verified.load
        state = verified.state
        refresh = self.policy.full_refresh
        earlier_samples = (mark.sample_digest for mark in (state.marks if state else ()) if self._is_own_mark(mark))
        marks = [
            LoadMark(
                self.writer.id,
                self.writer.instance,
                run_id,
                load.digest,
                self.writer.project,
                self.writer.pipeline,
                self.source_digest,
                next(chain(_digest_staged_lines(load), earlier_samples), None),
                refresh.id if refresh else None,
                has_lost_rows=self.policy.is_recovery and load.is_increment and bool(verified.mismatch),
                data_version=self._get_data_version(verified, run_id),
            )
        ]
        foreign_row_count: int | None = 0
        if state and not load.replaces_table:
            foreign_row_count = _count_foreign_rows(state)
            marks += [
                mark._replace(has_lost_rows=mark.has_lost_rows or _has_lost_rows(state))
                for mark in state.marks
                if not self._is_own_mark(mark)
            ]
        return tuple(mark._replace(row_count=row_count, foreign_row_count=foreign_row_count) for mark in marks)

    def _get_data_version(self, verified: VerifiedLoad, run_id: str) -> str:
        """Return the id of the last run that changed the rows, with a digest of the columns."""
        load = verified.load
        marks = verified.state.marks if verified.state and not verified.mismatch else ()
        mark = next(filter(self._is_own_mark, marks), None)
        if mark and self.policy.is_upgrade_only:
            return mark.data_version or mark.run_id
        if load.is_overwrite:
            is_unchanged = mark and mark.digest == load.digest
        else:
            is_unchanged = not (load.row_count or load.window or load.is_refresh)
        changed_run_id = (mark.data_version or mark.run_id).partition(":")[0] if mark and is_unchanged else run_id
        return f"{changed_run_id}:{digest_value(list(load.columns.items()))[:8]}"

    def _is_own_mark(self, mark: LoadMark) -> bool:
        is_recorded = mark.run_id in self.known_run_ids or any(mark.run_id == load.run_id for load in self.record.loads)
        return is_recorded or mark.writer_id in (self.writer.id, self.legacy_writer_id)

    def _get_peer(self, mark: LoadMark) -> str | None:
        return self.peers.get(mark.writer_id) or self.peers.get(mark.run_id)

    def _is_orphan(self, mark: LoadMark) -> bool:
        """Return whether `mark` may be of this project, but is of none of its other pipelines."""
        return mark.project in (None, self.writer.project) and not self._get_peer(mark)

    def _is_predecessor(self, mark: LoadMark, load: TableLoad) -> bool:
        """Return whether `mark` is of this pipeline under an earlier id, as state or the staged rows show."""
        if not self._is_orphan(mark):
            return False
        has_same_sources = mark.source_digest in (None, self.source_digest)
        if mark.project or mark.run_id in self.former_run_ids:
            if has_same_sources:
                return True
        elif not has_same_sources:
            return False
        return mark.sample_digest is not None and mark.sample_digest in _digest_staged_lines(load)

    def _may_be_predecessor(self, mark: LoadMark, load: TableLoad) -> bool:
        """Return whether the staged rows cannot rule `mark` out: it has no sample, or one of another window."""
        is_same_window_source = bool(load.window) and mark.source_digest == self.source_digest
        return self._is_orphan(mark) and (mark.pipeline is None or is_same_window_source)

    def _find_predecessor(self, load: TableLoad, state: TableState) -> Mismatch | None:
        if any(self._is_predecessor(mark, load) for mark in state.marks):
            return Mismatch.RENAMED
        return Mismatch.UNKNOWN_WRITER if any(self._may_be_predecessor(mark, load) for mark in state.marks) else None

    def _follows_untracked_load(self, load: TableLoad) -> bool:
        """Return whether `load` appends by a watermark or a window that did not record the table's last load."""
        if load.mode is not WriteMode.APPEND or load.is_quarantine or not (record := self.find_record(load)):
            return False
        return not record.write.window if load.window else self.uses_watermark(load) and not record.has_watermark

    def _find_unrecorded_mismatch(self, load: TableLoad, state: TableState | None) -> Mismatch | None:
        """Return the mismatch of an increment into a table that has no record. 0.1.0's `init` leaves only the mark."""
        own_marks = list(filter(self._is_own_mark, state.marks)) if state else []
        if (state and not state.is_known) or any(mark.pipeline is None for mark in own_marks):
            return None
        if own_marks:
            return Mismatch.STATE_MISSING
        return None if load.is_quarantine else Mismatch.NEVER_LOADED

    def _can_continue(self, load: TableLoad, state: TableState | None, mismatch: Mismatch) -> bool:
        """Return whether `load` neither omits nor duplicates a row despite `mismatch`, or the user has accepted it."""
        is_forced = self.policy.force and not (load.mode is WriteMode.APPEND and mismatch in _DUPLICATING_MISMATCHES)
        if load.is_increment:
            return is_forced or (self.record.is_rewound and state is not None)
        if load.mode is not WriteMode.APPEND or state is None or state.row_count == 0:
            return True
        if load.window:
            return is_forced or mismatch not in (Mismatch.RENAMED, Mismatch.UNKNOWN_WRITER, Mismatch.UNTRACKED_ROWS)
        if self.uses_watermark(load):
            return is_forced or self.record.is_rewound
        # A plain append adds its rows whenever the user runs it, but not because state was lost.
        is_repeated = load.row_count > 0 and any(mark.digest == load.digest for mark in state.marks)
        return self.policy.force or (self.policy.runs_if_clean and not is_repeated)

    def _replaces_rows(self, load: TableLoad, state: TableState | None) -> bool:
        """Return whether the full refresh `load` replaces the table. Raise if that would delete others' rows."""
        refresh = self.policy.full_refresh
        if load.is_overwrite or state is None:
            return True
        other_marks = [
            mark for mark in state.marks if not (self._is_own_mark(mark) or self._is_predecessor(mark, load))
        ]
        has_own_rows = len(other_marks) < len(state.marks)
        is_replaced = refresh is not None and any(mark.refresh_id == refresh.id for mark in state.marks)
        if is_replaced and (load.window or not has_own_rows):
            return False
        if state.row_count == 0 or self.policy.is_recovery:
            return True
        # Each pipeline commits separately, so another's rows would be lost if its own refresh then failed.
        selected_ids = refresh.pipeline_ids if refresh and self.policy.force and not is_replaced else ()
        unselected = [mark for mark in other_marks if self._get_peer(mark) not in selected_ids]
        if self.policy.force:
            unselected = [mark for mark in unselected if not self._is_orphan(mark)]
        foreign_row_count = _count_foreign_rows(state)
        has_earlier_id = any(self._is_orphan(mark) and not self._is_own_mark(mark) for mark in state.marks)
        if load.window and (unselected or foreign_row_count != 0) and not has_earlier_id:
            return False  # the load deletes its pipeline's rows by their owner, and the schema stays
        if foreign_row_count or (foreign_row_count is None and not self.policy.force):
            rows = format_count(foreign_row_count, "row") if foreign_row_count else "any rows"
            raise ConflictError(
                f"--full-refresh would delete {rows} that streamdag did not write from the table "
                f"{load.qualified_name!r}. To replace them too, empty or drop the table first.",
                code="shared-table",
            )
        if not unselected:
            return True
        if not has_own_rows and not any(self._may_be_predecessor(mark, load) for mark in unselected):
            return False  # there is nothing to replace
        advice = "Drop the table first; or select all its writers and add --force, which reloads them one at a time."
        if any(map(self._is_orphan, unselected)):
            advice += " --force deletes the rows of a pipeline that is not in this project."
        raise ConflictError(
            f"--full-refresh would delete the rows of {format_list(sorted(map(self._describe_writer, unselected)))} "
            f"from the table {load.qualified_name!r}. {advice}",
            code="shared-table",
        )

    def _describe_writer(self, mark: LoadMark) -> str:
        if name := self._get_peer(mark):
            return name
        if mark.pipeline is None:
            return f"the pipeline of run {mark.run_id}"
        return f"{mark.pipeline} of the project {mark.project}" if mark.project else mark.pipeline

    def _validate_instance(self, load: TableLoad, state: TableState | None) -> None:
        if state and (others := {mark.instance for mark in state.marks} - {self.writer.instance}):
            raise ConflictError(
                f"The table {load.qualified_name!r} belongs to the instance {min(others)!r}, so "
                f"{self.writer.instance!r} cannot write it. Put ${{instance}} in its name or path; "
                "or, to transfer it, drop the table.",
                code="instance-conflict",
            )

    def _create_mismatch_error(self, load: TableLoad, mismatch: Mismatch) -> ConflictError:
        is_missing = mismatch in (Mismatch.DROPPED, Mismatch.NEVER_LOADED)
        is_duplicating = mismatch in (*_DUPLICATING_MISMATCHES, Mismatch.UNTRACKED_ROWS) or not load.is_increment
        consequence = "load rows twice" if is_duplicating else "leave it incomplete"
        sentences = [
            f"The table {load.qualified_name!r} {mismatch}, so this run could {consequence}.",
            f"To replace the pipeline's rows, run {self.refresh_command}.",
        ]
        if is_missing:
            sentences.append(f"To load every row again, run {self.reset_command} first.")
        if mismatch is Mismatch.UNKNOWN_WRITER:
            sentences.append("That needs --force too. If the rows are another pipeline's, add only --force.")
        elif mismatch in _DUPLICATING_MISMATCHES:
            sentences.append(
                "Or restore its state and its id. If the rows are another project's, set `project` in streamdag.yaml."
            )
        else:
            sentences.append("To accept the table as it is, add --force.")
        return ConflictError(" ".join(sentences), code="missing-target" if is_missing else "target-mismatch")


def get_table_key(write: TableWrite) -> TableKey:
    return write.destination, write.qualified_name, redact_address(write.address)


def _compare_overwrite(record: LoadRecord, state: TableState) -> Mismatch | None:
    if not any(mark.digest == record.digest for mark in state.marks):
        return Mismatch.OVERWRITTEN
    return Mismatch.EDITED if state.has_updated_rows or state.row_count not in (None, record.min_row_count) else None


def _has_lost_rows(state: TableState) -> bool:
    """Return whether rows were deleted since the last load. Rows that another program added are not a mismatch."""
    if state.has_removed_rows:
        return True
    return state.row_count is not None and any(state.row_count < (mark.row_count or 0) for mark in state.marks)


def _count_foreign_rows(state: TableState) -> int | None:
    """Return the number of rows that streamdag did not write. Those that precede a mark of 0.1.0 count as its own."""
    if state.row_count is None or not state.is_known:
        return None
    if not state.marks:
        return state.row_count
    mark = max(state.marks, key=lambda mark: mark.row_count or 0)
    if mark.row_count is None:
        return 0
    return min(state.row_count, (mark.foreign_row_count or 0) + max(state.row_count - mark.row_count, 0))


def _digest_staged_lines(load: TableLoad) -> Iterator[str]:
    if load.row_count:
        with open(load.rows_path, "rb") as lines:
            yield from (digest_value(line)[:16] for line in lines)


def _get_run_time(run_id: str) -> str:
    return run_id.partition("-")[0]
