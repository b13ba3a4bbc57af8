import pytest

from streamdag.planner.planner import PlanEntry
from streamdag.planner.reasons import Cause, Reason, WindowSummary


def test_every_cause_has_a_message():
    assert all(str(Reason(cause, "subject", "detail")) for cause in Cause)


@pytest.mark.parametrize(
    ("summary", "expected"),
    [
        (WindowSummary("pending", 1, "T0", None), "1 window pending (T0)"),
        (
            WindowSummary("error", 2, "T0", Reason(Cause.LAST_RUN_FAILED, detail="{x}")),
            "2 windows failed (the first, T0): {x}",
        ),
    ],
)
def test_window_summary(summary, expected):
    assert str(summary) == expected


def test_blocked_status_depends_on_the_cause_and_not_on_the_text():
    assert PlanEntry("./p", [Reason(Cause.BLOCKED, detail="./u has never been applied")], []).is_blocked
    assert not PlanEntry("./p", [Reason(Cause.INPUT_CHANGED, "blocked: a file name")], []).is_blocked
