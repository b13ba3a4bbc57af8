"""A pipeline's `windows`, and the contracts of its dependencies."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, timedelta
from itertools import count, islice, pairwise, takewhile
from typing import Any, NamedTuple
lazy from zoneinfo import ZoneInfo

lazy from cronsim import CronSim

from streamdag.errors import SpecError, format_value
from streamdag.model.config.diagnostics import Diagnostics, KeyPath
from streamdag.model.config.time_validators import CrontabValidator
from streamdag.model.config.validators import ANY_VALUE, STRING, EnumValidator, RecordValidator

MAX_WINDOWS = 200_000
_SECONDS_PER_DAY = 86_400
CONTRACT_LEVEL_VALIDATOR = EnumValidator(["exists", "exact", "encapsulate", "window", "through", "whole"])
WINDOWED_CONTRACT_LEVELS = ("exact", "encapsulate", "through")
WINDOWS_VALIDATOR = RecordValidator(
    {"cron": CrontabValidator(), "begin": ANY_VALUE, "end": ANY_VALUE, "timezone": STRING}, ["cron", "begin"]
)
# The search for ticks extends to both sides of `begin`, and must stay within the range of `datetime`.
_MIN_BEGIN = -62_104_060_800  # the year 2
_MAX_BEGIN = 221_845_392_000  # the year 9000


class Window(NamedTuple):
    """A half-open interval of Unix timestamps."""

    since: int
    until: int

    def format_utc(self) -> tuple[str, str]:
        """Return the bounds as table loads have them."""
        return datetime.fromtimestamp(self.since, UTC).isoformat(), datetime.fromtimestamp(self.until, UTC).isoformat()


# It supplies `${window.since}` and `${window.until}` when a definition is read for no particular window.
PLACEHOLDER_WINDOW = Window(946_684_800, 946_771_200)


class Contract(NamedTuple):
    upstream: str  # as the spec names it
    level: str | None
    fresh_within: float | None
    project: str | None
    key_path: KeyPath


class Schedule(NamedTuple):
    cron: str
    timezone: str
    begin: float = 0
    end: float | None = None

    def list_windows(self, now: float) -> list[Window]:
        """Return the windows that have ended by `now`."""
        last_timestamp = now if self.end is None else min(now, self.end)
        ticks = list(islice(takewhile(lambda tick: tick <= last_timestamp, self._iter_ticks()), MAX_WINDOWS + 2))
        if len(ticks) > MAX_WINDOWS + 1:
            message = f"A pipeline may have at most {MAX_WINDOWS:,} windows. Set a later `begin`."
            raise SpecError(message, code="limit-exceeded")
        return [Window(*bounds) for bounds in pairwise(ticks)]

    def get_previous_tick(self, timestamp: int) -> int:
        """Return the last tick of `cron` before `timestamp`, even if that is before `begin`."""
        ticks = CronSim(self.cron, datetime.fromtimestamp(timestamp, ZoneInfo(self.timezone)), reverse=True)
        return next((int(tick.timestamp()) for tick in ticks), timestamp - 1)

    def has_windows(self, windows: Sequence[Window]) -> bool:
        """Return whether each of the sorted `windows` runs from a tick to the next, regardless of `begin` and `end`."""
        candidates = pairwise(self._replace(begin=windows[0].since)._iter_ticks()) if windows else iter(())
        return all(next((pair for pair in candidates if pair[0] >= window.since), None) == window for window in windows)

    def format_timestamp(self, timestamp: float) -> str:
        return datetime.fromtimestamp(timestamp, ZoneInfo(self.timezone)).isoformat()

    def format_range(self, since: float, until: float) -> str:
        return f"{self.format_timestamp(since)} to {self.format_timestamp(until)}"

    def parse_timestamp(self, raw_value: object) -> float:
        """Parse an ISO date or datetime. One without an offset is in the schedule's time zone."""
        try:
            parsed = datetime.fromisoformat(str(raw_value))
        except ValueError:
            message = f"{format_value(raw_value)} is not a date or a datetime, such as 2024-01-31 or 2024-01-31T06:00."
            raise SpecError(message, code="invalid-value") from None
        return (parsed if parsed.tzinfo else parsed.replace(tzinfo=ZoneInfo(self.timezone))).timestamp()

    def _iter_ticks(self) -> Iterator[int]:
        # Start a day early: a tick that a daylight saving change skips occurs at the first instant after the gap.
        zone = UTC if self.timezone == "UTC" else ZoneInfo(self.timezone)  # cronsim is faster with that constant
        midnight = datetime.fromtimestamp(self.begin, zone).replace(hour=0, minute=0, second=0, microsecond=0, fold=0)
        timestamps = (int(tick.timestamp()) for tick in CronSim(self.cron, midnight - timedelta(days=1)))
        if zone is UTC and self.cron.split()[-3:] == ["*"] * 3:  # every day has the same ticks, so one is enough
            first_day = list(takewhile(lambda tick: tick <= midnight.timestamp(), timestamps))
            timestamps = (tick + shift for shift in count(0, _SECONDS_PER_DAY) for tick in first_day)
        return (timestamp for timestamp in timestamps if timestamp >= self.begin)


def parse_schedule(raw_value: Any, diagnostics: Diagnostics) -> Schedule | None:
    """Return the schedule for the value of `windows`, or None if errors were added to `diagnostics`."""
    strict_diagnostics = Diagnostics(rejects_unknown_keys=True)
    settings = WINDOWS_VALIDATOR.validate(raw_value, ("windows",), strict_diagnostics)
    diagnostics.errors += strict_diagnostics.errors
    if strict_diagnostics.errors:
        return None
    schedule = Schedule(settings["cron"], settings.get("timezone", "UTC"))
    try:
        ZoneInfo(schedule.timezone)
    except KeyError, ValueError, OSError:
        message = f"Unknown time zone {schedule.timezone!r}. Use a name such as Europe/Paris."
        diagnostics.add_error(("windows", "timezone"), "invalid-value", message)
        return None
    key = "begin"
    try:
        begin = schedule.parse_timestamp(settings[key])
        if not _MIN_BEGIN <= begin < _MAX_BEGIN:
            raise ValueError("`begin` must be after the year 1, and before 9000.")
        key = "end"
        end = None if settings.get(key) is None else schedule.parse_timestamp(settings[key])
        if end is not None and end <= begin:
            raise ValueError("`end` must be after `begin`.")
    except (SpecError, ValueError, OSError) as error:
        diagnostics.add_error(("windows", key), "invalid-value", str(error))
        return None
    return schedule._replace(begin=begin, end=end)
