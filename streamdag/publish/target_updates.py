"""Updating a pipeline's record of its tables, from what the transactions of a run found in them."""

from dataclasses import replace
from functools import cached_property

from streamdag.connectors.target_verification import LoadPolicy, TableKey, TargetVerifier, VerifiedLoad, get_table_key
from streamdag.model.journal import Journal
from streamdag.model.load_marks import LoadRecord, TargetRecord, Writer
from streamdag.model.run_records import Success
from streamdag.model.table_loads import TableLoad
from streamdag.planner.planner import Planner
from streamdag.planner.target_records import add_peers, build_load_record, create_verifier, has_steps_changed
from streamdag.spec.pipeline import Pipeline
from streamdag.state.store import RecordChange

_MAX_EARLIER_RECORDS = 100  # a table's name may depend on a variable or a window


class TargetUpdate:
    """Use it under the publishing lock, because another window of the pipeline may publish until then."""

    def __init__(self, planner: Planner, pipeline: Pipeline, success: Success, policy: LoadPolicy) -> None:
        self._planner = planner
        self._state = planner.project.state
        self._pipeline = pipeline
        self._success = success
        self._policy = policy
        self._verified_loads: dict[TableKey, VerifiedLoad] = {}
        self._has_record = bool(success.table_loads) or any(step.watermark_name for step in pipeline.steps)

    @cached_property
    def verifier(self) -> TargetVerifier:
        project = self._planner.project
        if not self._has_record:
            return TargetVerifier(writer=Writer(project.get_writer_id(self._pipeline.id), project.instance.name))
        return add_peers(create_verifier(project, self._pipeline, self._policy), self._planner.catalog)

    def record_load(self, verified: VerifiedLoad) -> None:
        self._verified_loads[get_table_key(verified.load)] = verified

    def update_journal(self, journal: Journal, run_id: str) -> Journal:
        """Return `journal` with the new record, and with each load as its transaction has prepared it."""
        loads = (replace(load, is_refresh=self._is_refresh(load)) for load in journal.table_loads)
        changes = (*journal.changes, *self.build_changes(run_id))
        return replace(journal, table_loads=tuple(loads), changes=changes, full_refresh=self._policy.full_refresh)

    def build_changes(self, run_id: str) -> list[RecordChange]:
        if not self._has_record:
            return []
        record = TargetRecord(self._build_load_records(run_id), self._get_invalidation_time(), self._has_older_rows())
        return [self._state.targets.build_change(self._pipeline.id, record)]

    def _is_refresh(self, load: TableLoad) -> bool:
        verified = self._verified_loads.get(get_table_key(load))
        return (verified.load if verified else load).is_refresh

    def _build_load_records(self, run_id: str) -> tuple[LoadRecord, ...]:
        records = {}
        watermarked_keys = set(map(get_table_key, filter(self.verifier.uses_watermark, self._success.table_loads)))
        for load in self._success.table_loads:
            verified = self._verified_loads.get(key := get_table_key(load))
            earlier = self.verifier.find_record(load)
            is_unchanged = earlier and verified and not verified.is_marked
            record = replace(earlier, write=load) if earlier and is_unchanged else build_load_record(load, run_id)
            records[key] = replace(record, has_watermark=key in watermarked_keys)
        # A table that a run with a watermark does not write misses that increment, so its record is void.
        earlier_records = () if self.verifier.has_watermark else self.verifier.record.loads
        retained = [record for record in earlier_records if get_table_key(record.write) not in records]
        return (*retained[-_MAX_EARLIER_RECORDS:], *records.values())

    def _get_invalidation_time(self) -> float:
        """A window that finds its table changed, or replaces it, invalidates the windows that are applied so far."""
        if not any(
            verified.load.window
            and (verified.load.is_refresh or (verified.mismatch and self.verifier.find_record(verified.load)))
            for verified in self._verified_loads.values()
        ):
            return self.verifier.record.invalidated_at
        records = self._state.get_window_repository(self._pipeline.id).get_all().values()
        return max((record.last_success.applied_at for record in records if record.last_success), default=0)

    def _has_older_rows(self) -> bool:
        if not any(load.retains_rows for load in self._verified_loads.values()) or self._policy.full_refresh:
            return False
        last = self._state.successes.get(self._pipeline.id)
        is_changed = last and has_steps_changed(last, self._success.step_digests, self._success.inputs.files.get)
        lookups = self._success.lookup_digests.items()
        is_lookup_changed = last and any(last.lookup_digests.get(name, digest) != digest for name, digest in lookups)
        return self.verifier.record.has_older_rows or bool(is_changed or is_lookup_changed)
