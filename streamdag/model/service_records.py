"""The records through which commands, the dashboard, schedulers and workers coordinate."""

from streamdag.model.events import RunResult
from streamdag.model.record import frozen_record


@frozen_record
class LiveStep:
    name: str
    rows: int = 0
    done: bool = False


@frozen_record
class LiveRun:
    """A run in progress. The dashboard's API returns these fields."""

    run: str
    started: float
    at: float  # the time of the last write
    reasons: tuple[str, ...]
    steps: tuple[LiveStep, ...] = ()
    log: str = ""  # its tail


def parse_run_label(label: str) -> tuple[str, str]:
    """Return the pipeline id and the window's start, if any, from a `label` of the form `ID` or `ID [START]`."""
    pipeline_id, _, window = label.rpartition(" [")
    return (pipeline_id, window[:-1]) if window[:4].isdigit() and window[10:11] == "T" else (label, "")


@frozen_record
class ScheduleTick:
    """Every tick of `crontab` up to the time `at` has been handled."""

    crontab: str
    at: float


@frozen_record
class JobRecord:
    """Exists until a distributed job is settled or cancelled. The commit that publishes the run sets `result`."""

    at: float  # the time of the last write
    result: RunResult | None = None
