"""The events that a run sends to the command that started it. `pipeline` is an id, or the label of a window."""

from collections.abc import Callable
from dataclasses import field, replace
from typing import Any, Literal, NamedTuple, TypedDict

from streamdag.errors import StreamdagError
from streamdag.model.record import frozen_record
from streamdag.redaction import redact

# `clean`: it did not need to run. `skipped`: an upstream pipeline failed. `blocked`: a contract is not met yet, which
# is not a failure. `stopped`: it was cancelled.
RunStatus = Literal["succeeded", "clean", "failed", "skipped", "blocked", "stopped"]


class RunStarted(NamedTuple):
    pipeline: str
    reasons: list[str]
    run: str


class StepsStarted(NamedTuple):
    pipeline: str
    step_names: list[str]


class ProgressEvent(NamedTuple):
    pipeline: str
    step_index: int  # in the last `StepsStarted`
    row_count: int
    is_done: bool = False


class LogMessage(NamedTuple):
    pipeline: str
    text: str
    notice: bool = False  # shown even without --verbose


class PartitionsAvailable(NamedTuple):
    """A run has listed the partitions of its source, which any worker may process."""

    pipeline: str
    run: str
    partition_count: int


class CheckResult(TypedDict):
    name: str
    status: Literal["passed", "warned", "failed"]
    message: str
    table: str | None  # the path of the table that the check returned


@frozen_record
class RunResult:
    """`logs --json` and the dashboard's API return these fields."""

    pipeline: str
    status: RunStatus
    error: str = ""
    stats: dict[str, Any] = field(default_factory=dict)
    run: str = ""
    started: float = 0.0
    seconds: float = 0.0
    reasons: list[str] = field(default_factory=list)
    rows: list[tuple[str, int]] = field(default_factory=list)  # each step's name and output row count
    step_seconds: list[float] = field(default_factory=list)  # the CPU time of each of those steps
    checks: list[CheckResult] = field(default_factory=list)
    window: str = ""  # the window's start, in a run of one window
    error_code: str | None = None  # the stable code of `error`

    @property
    def success(self) -> bool:
        return self.status in ("succeeded", "clean", "blocked")


Event = RunStarted | StepsStarted | ProgressEvent | LogMessage | PartitionsAvailable | RunResult
type EventHandler = Callable[[Event], None]


def get_error_code(error: BaseException) -> str | None:
    """Return the `error_code` of a run that ended with `error`. A cancellation has none."""
    if isinstance(error, StreamdagError):
        return error.code
    return "io-error" if isinstance(error, OSError) else None


def redact_event[AnyEvent: Event](event: AnyEvent) -> AnyEvent:
    """Return `event` without known secrets in its free text. Ids, step names and paths are keys, and stay."""
    if isinstance(event, LogMessage):
        return event._replace(text=redact(event.text))
    if isinstance(event, RunStarted):
        return event._replace(reasons=redact(event.reasons))
    if isinstance(event, RunResult):
        checks = [CheckResult(**{**check, "message": redact(check["message"])}) for check in event.checks]
        return replace(
            event, error=redact(event.error), stats=redact(event.stats), reasons=redact(event.reasons), checks=checks
        )
    return event
