"""Finding the times that the rows appended to a source file mention, without parsing the file."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

from streamdag.model.time_ranges import ALL_TIMES
from streamdag.model.time_windows import Window

_BLOCK_BYTES = 1 << 22
_MAX_LINE_BYTES = 1 << 16
_ISO_TIME = re.compile(rb"(\d{4}-\d\d-\d\d)(?:[T ](\d\d:\d\d)(?::[\d.]+)?(Z|[+-]\d\d(?::?\d\d)?)?)?")
# A date with its parts in another order, a month's name, a compact date, or a Unix time.
_OTHER_TIME = re.compile(
    rb"\d[-/.]\d\d?[-/.]\d\d|\b[A-Z][a-z]{2,8}[-/ ]\d\d?,? ?\d\d|\b(?:19|20)\d\d[01]\d[0-3]\d|\b1\d{9}(?:\d{3})*\b"
)


def find_appended_times(path: str, offset: int, timezone: str) -> set[Window]:
    """Return the times to which the rows of `path` after `offset` may belong. A new file's name counts as well.

    Rows with no time, as in a lookup table, may change any window. Times that are not in ISO format, and those in a
    new binary file, are presumed to be later than every applied window.
    """
    matches = set() if offset else set(_ISO_TIME.findall(os.fsencode(os.path.basename(path))))
    has_rows = has_other_times = False
    for block in _read_appended_lines(path, offset):
        if b"\0" in block:
            has_rows = offset > 0
            has_other_times = False
            break
        has_rows |= bool(block.strip()) if offset else b"\n" in block.strip()  # a new file may have only its header
        matches.update(_ISO_TIME.findall(block))
        has_other_times = has_other_times or bool(_OTHER_TIME.search(block))
    if has_rows and not (matches or has_other_times):
        return {ALL_TIMES}
    return {interval for match in matches for interval in _parse_intervals(*map(bytes.decode, match), zone=timezone)}


def _read_appended_lines(path: str, offset: int) -> Iterator[bytes]:
    """Yield blocks of whole lines. They start with the line at `offset`, if that was incomplete and has grown."""
    with open(path, "rb") as file:
        start = file.seek(max(0, offset - _MAX_LINE_BYTES))
        last_line = file.read(offset - start).rpartition(b"\n")[2]
        if file.read(1) not in b"\r\n":
            offset -= len(last_line)
        file.seek(offset)
        while block := file.read(_BLOCK_BYTES) + file.readline(_MAX_LINE_BYTES):
            yield block


def _parse_intervals(date: str, time: str, offset: str, *, zone: str) -> Iterator[Window]:
    """Yield the day or the minute. A step may read a time with no offset in UTC, or in the schedule's `zone`."""
    with suppress(ValueError, OverflowError):
        parsed = datetime.fromisoformat(f"{date}T{time or '00:00'}{offset}")
        for tzinfo in [parsed.tzinfo] if offset else [ZoneInfo(zone), UTC] if time else [ZoneInfo(zone)]:
            start = parsed.replace(tzinfo=tzinfo)
            end = start + (timedelta(minutes=1) if time else timedelta(days=1))
            yield Window(int(start.timestamp()), int(end.timestamp()))
