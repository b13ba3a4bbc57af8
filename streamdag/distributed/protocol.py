"""The JSON that a command sends to workers, and the reports that they send back.

So that a worker of another release can report the mismatch, these never change: the keys in `_ENVELOPE_KEYS`, the
layout of a report, the values of `LeaseReport`, and the tag of `RunResult`.
"""

import json
from collections.abc import Mapping
from enum import StrEnum
from typing import Any, NamedTuple, Self

from streamdag.model.codec import decode_record, encode_record
from streamdag.model.descriptor import to_json
from streamdag.model.events import (
    Event,
    LogMessage,
    PartitionsAvailable,
    ProgressEvent,
    RunResult,
    RunStarted,
    StepsStarted,
)
from streamdag.model.options import FullRefresh
from streamdag.model.record import frozen_record
from streamdag.planner.window_plan import WindowState

PROTOCOL_VERSION = 2
_ENVELOPE_KEYS = {
    "protocol": "protocol",
    "command_id": "command",
    "job_id": "ticket",
    "instance": "instance",
    "pipeline_id": "pipeline",
}
_EVENT_TAGS: dict[type[Event], str] = {
    RunStarted: "run_started",
    StepsStarted: "steps_started",
    ProgressEvent: "progress",
    LogMessage: "log",
    PartitionsAvailable: "partitions_available",
    RunResult: "Result",
}
_EVENT_TYPES = {tag: event_type for event_type, tag in _EVENT_TAGS.items()}


@frozen_record(kw_only=True)
class JobMessage:
    """The message that asks a worker to run a job.

    It contains no path and no code: a worker runs only the specs of its own project.
    """

    protocol: int = PROTOCOL_VERSION
    command_id: str
    job_id: str
    instance: str
    pipeline_id: str
    queue_position: int = 0
    variables: Mapping[str, Any] = frozendict()
    command_line_variables: tuple[str, ...] = ()  # the names of those that are unparsed text from `--var`
    runs_if_clean: bool = False
    force: bool = False
    full_refresh: FullRefresh | None = None
    use_cache: bool = True
    fuse: bool = False
    window: WindowState | None = None
    tick_time: float | None = None
    assisted_run_id: str | None = None

    def encode(self) -> dict[str, Any]:
        fields = encode_record(self)
        return {key: fields.pop(name) for name, key in _ENVELOPE_KEYS.items()} | {"job": fields}

    @classmethod
    def decode(cls, value: dict[str, Any]) -> Self:
        """Decode the message `value`, or only its envelope if it has another protocol version."""
        fields = value["job"] if value["protocol"] == PROTOCOL_VERSION else {}
        return decode_record(fields | {name: value[key] for name, key in _ENVELOPE_KEYS.items()}, cls)


class LeaseReport(StrEnum):
    ACQUIRED = "taken"
    RELEASED = "left"


class JobReport(NamedTuple):
    job_id: str
    execution_id: str  # a job that is resent has several executions
    content: LeaseReport | Event

    def encode(self) -> str:
        content = self.content
        value = content if isinstance(content, LeaseReport) else [_EVENT_TAGS[type(content)], encode_record(content)]
        return to_json([self.job_id, self.execution_id, value], ensure_ascii=True)

    @classmethod
    def decode(cls, text: str) -> Self:
        job_id, execution_id, value = json.loads(text)
        content = LeaseReport(value) if isinstance(value, str) else decode_record(value[1], _EVENT_TYPES[value[0]])
        return cls(job_id, execution_id, content)


def get_reports_key(command_id: str) -> str:
    """Return the key of the Redis list of the command's reports."""
    return f"streamdag:reports:{command_id}"


def get_command_lock_name(command_id: str) -> str:
    """Return the name of the lease that the command `command_id` holds while it waits for its jobs."""
    return f"command:{command_id}"


def get_job_lock_name(job_id: str) -> str:
    """Return the name of the lease that a worker holds while it executes the job `job_id`."""
    return f"ticket:{job_id}"
