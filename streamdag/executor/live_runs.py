"""The event subscriber that stores the progress of active runs, for a dashboard on any machine."""

import time
from contextlib import suppress
from dataclasses import replace

from streamdag.errors import StreamdagError
from streamdag.model.events import Event, LogMessage, ProgressEvent, RunResult, RunStarted, StepsStarted
from streamdag.model.service_records import LiveRun, LiveStep
from streamdag.state.repositories import State

_WRITE_INTERVAL_SECONDS = 1
_MAX_LOG_CHARACTERS = 20_000


class LiveRunRecorder:
    """A run that ends within a second is never written."""

    def __init__(self, state: State) -> None:
        self._state = state
        self._runs: dict[str, LiveRun] = {}
        self._written_labels: set[str] = set()

    def handle_event(self, event: Event) -> None:
        label = event.pipeline
        run = self._runs.get(label)
        match event:
            case RunStarted():
                now = time.time()
                self._runs[label] = LiveRun(run=event.run, started=now, at=now, reasons=tuple(event.reasons))
            case StepsStarted() if run:
                self._runs[label] = replace(run, steps=tuple(map(LiveStep, event.step_names)))
            case ProgressEvent() if run:
                steps = list(run.steps)
                steps[event.step_index] = LiveStep(steps[event.step_index].name, event.row_count, event.is_done)
                self._runs[label] = replace(run, steps=tuple(steps))
            case LogMessage() if run:
                self._runs[label] = replace(run, log=f"{run.log}{event.text}\n"[-_MAX_LOG_CHARACTERS:])
            case RunResult() if run:
                del self._runs[label]
                if label in self._written_labels:
                    self._written_labels.remove(label)
                    self._write({label: None})

    def flush(self) -> None:
        """Write the runs whose last write is at least a second old."""
        now = time.time()
        due_runs = {
            label: replace(run, at=now) for label, run in self._runs.items() if now - run.at >= _WRITE_INTERVAL_SECONDS
        }
        if due_runs:
            self._runs |= due_runs
            self._written_labels.update(due_runs)
            self._write({**due_runs})

    def _write(self, runs: dict[str, LiveRun | None]) -> None:
        with suppress(StreamdagError, OSError):  # only the dashboard reads these records
            self._state.live_runs.save_all(runs)
