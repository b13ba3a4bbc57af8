"""Which ticks of each pipeline's schedule have been handled. All schedulers of a store share these records."""

import time
from collections.abc import Iterable

from streamdag.model.config.time_validators import get_next_tick
from streamdag.model.events import RunResult
from streamdag.model.service_records import ScheduleTick
from streamdag.spec.pipeline import Pipeline
from streamdag.state.repositories import State


def get_next_ticks(state: State, pipelines: Iterable[Pipeline]) -> dict[str, float]:
    """Return the time of each scheduled pipeline's first unhandled tick. A new or edited schedule starts now."""
    records = state.ticks.get_all()
    crontabs = {pipeline.id: pipeline.definition.crontab for pipeline in pipelines if pipeline.definition.crontab}
    new_records = {
        pipeline_id: ScheduleTick(crontab, time.time())
        for pipeline_id, crontab in crontabs.items()
        if pipeline_id not in records or records[pipeline_id].crontab != crontab
    }
    state.ticks.save_all(new_records)
    records |= new_records
    return {pipeline_id: get_next_tick(crontab, records[pipeline_id].at) for pipeline_id, crontab in crontabs.items()}


class TickClaim:
    """The holder of `lock` runs the pipeline for all its ticks up to `tick_time`, and then its dependants."""

    def __init__(self, state: State, pipeline: Pipeline, tick_time: float) -> None:
        self.lock = state.store.create_lock(f"tick:{pipeline.id}")
        self._state = state
        self._pipeline = pipeline
        self._crontab = str(pipeline.definition.crontab)
        self._tick_time = tick_time

    def is_due(self) -> bool:
        record = self._state.ticks.get(self._pipeline.id)
        return record is not None and record.crontab == self._crontab and not self._covers_ticks(record.at)

    def find_covering_run(self) -> RunResult | None:
        """Return a finished run that started after the last tick: a manual run, or that of a scheduler that died."""
        runs = () if self._pipeline.windows else self._state.list_runs(self._pipeline.id)
        return next((run for run in runs if run.status != "stopped" and self._covers_ticks(run.started)), None)

    def complete(self, result: RunResult | None) -> None:
        """Mark the ticks as handled, unless `result` is an unrecorded failure: that run lost the state or its lock."""
        recorded_run_ids = {"", *(run.run for run in self._state.list_runs(self._pipeline.id))}
        is_unrecorded = result and result.status == "failed" and result.run not in recorded_run_ids
        if not is_unrecorded and self.is_due():
            self._state.ticks.save(self._pipeline.id, ScheduleTick(self._crontab, self._tick_time))
        self.lock.release()

    def _covers_ticks(self, timestamp: float) -> bool:
        return get_next_tick(self._crontab, timestamp) > self._tick_time
