"""The reasons for which a pipeline or a window is dirty. `str` formats one for display; nothing parses that text."""

from enum import StrEnum, auto
from typing import NamedTuple

from streamdag.errors import format_count
from streamdag.redaction import redact


class Cause(StrEnum):
    NEVER_RUN = auto()
    NEVER_SUCCEEDED = auto()
    LAST_RUN_FAILED = auto()
    FINALIZE_INCOMPLETE = auto()
    STREAMDAG_UPGRADED = auto()
    SPEC_CHANGED = auto()
    STEP_CHANGED = auto()
    STEP_COUNT_CHANGED = auto()
    SETTING_CHANGED = auto()
    VARIABLE_CHANGED = auto()
    WATERMARK_CHANGED = auto()
    PROVIDER_WATERMARK_CHANGED = auto()
    PROVIDER_WATERMARK_OUTDATED = auto()
    ENVIRONMENT_CHANGED = auto()
    ANY_VARIABLE_CHANGED = auto()
    DISTRIBUTION_CHANGED = auto()
    INPUT_ADDED = auto()
    INPUT_CHANGED = auto()
    INPUT_DELETED = auto()
    INPUT_UNSTABLE = auto()
    INPUT_UNCHECKED = auto()
    MAX_AGE_EXPIRED = auto()
    SCHEDULE_DUE = auto()
    OUTPUT_DELETED = auto()
    OUTPUT_EDITED = auto()
    OUTPUT_OVERWRITTEN = auto()
    TABLE_CHANGED = auto()
    UNREADABLE = auto()
    UPSTREAM_CHANGED = auto()
    UPSTREAM_RAN = auto()
    UPSTREAM_DIRTY = auto()
    BLOCKED = auto()
    WINDOW_BLOCKED = auto()
    SHARED_INPUT_CHANGED = auto()
    MERGE_KEY_REMOVED = auto()


_TEMPLATES = {
    Cause.NEVER_RUN: "has never run",
    Cause.NEVER_SUCCEEDED: "has never succeeded",
    Cause.LAST_RUN_FAILED: "{detail}",
    Cause.FINALIZE_INCOMPLETE: "a dumper's `finalize` did not finish",
    Cause.STREAMDAG_UPGRADED: "streamdag's version changed",
    Cause.SPEC_CHANGED: "its spec changed",
    Cause.STEP_CHANGED: "its spec changed at step {detail}, {subject}",
    Cause.STEP_COUNT_CHANGED: "its spec changed: steps were added or removed",
    Cause.SETTING_CHANGED: "its `{subject}` changed",
    Cause.VARIABLE_CHANGED: "its variable {subject} changed",
    Cause.WATERMARK_CHANGED: "its watermark changed",
    Cause.PROVIDER_WATERMARK_CHANGED: "its provider's watermark was changed",
    Cause.PROVIDER_WATERMARK_OUTDATED: "its watermark has not reached its provider",
    Cause.ENVIRONMENT_CHANGED: "the variable {subject} changed",
    Cause.ANY_VARIABLE_CHANGED: "a variable changed, and its code may read any of them",
    Cause.DISTRIBUTION_CHANGED: "the version of {subject} changed",
    Cause.INPUT_ADDED: "{subject} is new",
    Cause.INPUT_CHANGED: "{subject} changed",
    Cause.INPUT_DELETED: "{subject} was deleted",
    Cause.INPUT_UNSTABLE: "{subject} changed during the last run",
    Cause.INPUT_UNCHECKED: "{subject} {detail}, and that cannot be checked: set `max_age` or `cache: true` to reuse it",
    Cause.MAX_AGE_EXPIRED: "{subject} {detail}, and `max_age` has passed",
    Cause.SCHEDULE_DUE: "{subject} {detail}, and its schedule has ticked",
    Cause.OUTPUT_DELETED: "its output {subject} was deleted",
    Cause.OUTPUT_EDITED: "its output {subject} was edited",
    Cause.OUTPUT_OVERWRITTEN: "its output {subject} was overwritten by {detail}",
    Cause.TABLE_CHANGED: "its table {subject} {detail}",
    Cause.UNREADABLE: "{detail}",
    Cause.UPSTREAM_CHANGED: "the output of {subject} changed",
    Cause.UPSTREAM_RAN: "{subject} has run since",
    Cause.UPSTREAM_DIRTY: "waits on {subject}",
    Cause.BLOCKED: "blocked: {detail}",
    Cause.WINDOW_BLOCKED: "{detail}",
    Cause.SHARED_INPUT_CHANGED: "an input that all windows share changed",
    Cause.MERGE_KEY_REMOVED: "a later window no longer has a key that it may have",
}


class Reason(NamedTuple):
    cause: Cause
    subject: str = ""  # the path, URL, table, step, setting, variable or pipeline that `cause` applies to
    detail: str = ""

    def __str__(self) -> str:
        return redact(_TEMPLATES[self.cause].format(subject=self.subject, detail=self.detail))


class WindowSummary(NamedTuple):
    """The windows of a pipeline that have one status other than `applied`."""

    status: str
    window_count: int
    first_start: str
    first_reason: Reason | None

    def __str__(self) -> str:
        status = "failed" if self.status == "error" else self.status
        start = f"the first, {self.first_start}" if self.window_count > 1 else self.first_start
        summary = f"{format_count(self.window_count, 'window')} {status} ({start})"
        reason = str(self.first_reason or "")
        return f"{summary}: {reason}" if reason else summary


type DirtyReason = Reason | WindowSummary
