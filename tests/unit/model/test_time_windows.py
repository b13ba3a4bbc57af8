import time
from itertools import pairwise

import pytest

from streamdag.model.time_windows import Schedule, Window

HOUR = 3600


@pytest.mark.parametrize(
    ("cron", "timezone", "begin", "end", "expected_hours"),
    [
        ("0 0 * * *", "Europe/Paris", "2024-03-30", "2024-04-02", [24, 23, 24]),
        ("0 0 * * *", "Europe/Paris", "2024-10-26", "2024-10-28", [24, 25]),
        ("0 * * * *", "America/New_York", "2024-11-03", "2024-11-04", [1] * 25),
        ("0 * * * *", "America/New_York", "2024-03-10", "2024-03-11", [1] * 23),
        ("30 2 * * *", "Europe/Paris", "2024-03-30", "2024-04-02", [23.5, 23.5]),
        ("30 2 * * *", "Europe/Paris", "2024-10-26", "2024-10-29", [24, 25]),
        ("0 0 * * *", "America/Santiago", "2024-09-08", "2024-09-10", [23, 24]),  # that day has no midnight
        ("0 0 * * *", "UTC", "2024-01-01T00:00:01", "2024-01-03T23:59", [24]),
    ],
)
def test_windows_are_contiguous_across_daylight_saving_changes(cron, timezone, begin, end, expected_hours):
    parse_timestamp = Schedule(cron, timezone).parse_timestamp
    windows = Schedule(cron, timezone, parse_timestamp(begin), parse_timestamp(end)).list_windows(time.time())
    assert all(previous.until == window.since for previous, window in pairwise(windows))
    assert [(window.until - window.since) / HOUR for window in windows] == expected_hours


def test_unfinished_window_is_not_listed():
    assert Schedule("0 * * * *", "UTC").list_windows(now=2 * HOUR - 1) == [Window(0, HOUR)]


@pytest.mark.parametrize("cron", ["0 0 * * *", "*/7 0,23 * * *", "59 23 * * *", "0 * * * *"])
def test_repeated_day_of_utc_ticks_equals_the_general_search(cron):
    for begin in (1_704_067_200, 1_704_067_200.5, 1_704_100_001):
        utc, alias = (Schedule(cron, zone, begin).list_windows(begin + 300_000) for zone in ("UTC", "Etc/UTC"))
        assert utc == alias != []
