"""Sets of times, as sorted and disjoint half-open intervals."""

from bisect import bisect_right
from collections.abc import Iterable
from operator import attrgetter

from streamdag.model.time_windows import Window

type TimeRanges = tuple[Window, ...]

ALL_TIMES = Window(-(2**52), 2**52)


def unite_ranges(intervals: Iterable[Window]) -> TimeRanges:
    ranges: list[Window] = []
    for interval in sorted(intervals):
        if ranges and interval.since <= ranges[-1].until:
            ranges[-1] = Window(ranges[-1].since, max(ranges[-1].until, interval.until))
        else:
            ranges.append(interval)
    return tuple(ranges)


def invert_ranges(intervals: Iterable[Window]) -> TimeRanges:
    bounds = [ALL_TIMES.since, *(bound for interval in unite_ranges(intervals) for bound in interval), ALL_TIMES.until]
    return tuple(Window(since, until) for since, until in zip(bounds[::2], bounds[1::2], strict=True) if since < until)


def subtract_ranges(intervals: Iterable[Window], removed: Iterable[Window]) -> TimeRanges:
    return invert_ranges([*invert_ranges(intervals), *removed])


def has_overlap(ranges: TimeRanges, window: Window) -> bool:
    index = bisect_right(ranges, window.since, key=attrgetter("until"))
    return index < len(ranges) and ranges[index].since < window.until
