import json
from typing import get_args

import pytest

from streamdag.distributed.protocol import JobMessage, JobReport, LeaseReport
from streamdag.model.events import (
    Event,
    LogMessage,
    PartitionsAvailable,
    ProgressEvent,
    RunResult,
    RunStarted,
    StepsStarted,
)
from streamdag.model.time_windows import Window
from streamdag.planner.window_plan import WindowState

EVENTS = {
    "run_started": RunStarted("./p", ["t.csv changed"], "run-1"),
    "steps_started": StepsStarted("./p", ["load", "sink"]),
    "progress": ProgressEvent("./p", 1, 500, is_done=True),
    "log": LogMessage("./p", "text \udcff", notice=True),
    "partitions_available": PartitionsAvailable("./p", "run-1", 4),
    "Result": RunResult("./p", "failed", "message", {"count": 1}, rows=[("load", 2)], error_code="cast-failed"),
}
ENVELOPE = {"command_id": "c", "job_id": "c-1", "instance": "default", "pipeline_id": "./p"}


def test_every_event_type_is_covered():
    assert set(map(type, EVENTS.values())) == set(get_args(Event))


@pytest.mark.parametrize("tag", EVENTS)
def test_event_round_trips_under_its_fixed_tag(tag):
    text = JobReport("c-1", "e", EVENTS[tag]).encode()
    assert json.loads(text)[2][0] == tag
    decoded = JobReport.decode(text).content
    assert (type(decoded), decoded) == (type(EVENTS[tag]), EVENTS[tag])


def test_job_message_round_trips_through_json():
    window = WindowState(Window(0, 3600), "pending")
    message = JobMessage(**ENVELOPE, variables={"a": [1]}, command_line_variables=("a",), window=window, force=True)
    assert JobMessage.decode(json.loads(json.dumps(message.encode()))) == message


def test_message_of_protocol_1_is_decoded_far_enough_to_report_the_mismatch():
    value = {"protocol": 1, "command": "c", "ticket": "c-1", "instance": "default", "pipeline": "./p", "window": [0, 1]}
    assert JobMessage.decode(value) == JobMessage(protocol=1, **ENVELOPE)


def test_reports_of_protocol_1_that_carry_the_mismatch_are_decoded():
    assert JobReport.decode('["c-1", "e", "taken"]').content is LeaseReport.ACQUIRED
    result = ["Result", {"pipeline": "./p", "status": "failed", "error": "another release"}]
    assert JobReport.decode(json.dumps(["c-1", "e", result])).content == RunResult("./p", "failed", "another release")
