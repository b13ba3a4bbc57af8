"""SQL and Arrow intervals as the values of a `duration` field."""

from datetime import timedelta
from typing import Any

lazy import isodate


def create_duration(months: int, remainder: timedelta) -> Any:
    """Return a timedelta, or an isodate.Duration if `months` is not 0. Parts of opposite signs raise ValueError."""
    if not months:
        return remainder
    if remainder and (months < 0) != (remainder < timedelta()):
        raise ValueError(
            f"the interval of {months} months and {format_duration(remainder)} has parts of opposite signs, "
            "which an ISO 8601 duration cannot hold. Cast it to text in a query."
        )
    return isodate.Duration(months=months) + remainder


def is_calendar_duration(value: Any) -> bool:
    """Return whether `value` is an isodate.Duration, without importing isodate."""
    return hasattr(value, "tdelta")


def format_duration(duration: Any) -> str:
    return str(isodate.duration_isoformat(duration))


def format_untyped_duration(value: Any) -> str | None:
    """Return the text of a duration in a field of another type, or None if `value` is not a duration.

    A timedelta is formatted as in a spreadsheet, 36:00:00 or -1:30:00, where `str` has days.
    """
    if not isinstance(value, timedelta):
        return format_duration(value) if is_calendar_duration(value) else None
    hours, remainder = divmod(abs(value), timedelta(hours=1))
    sign = "-" if value < timedelta() else ""
    return f"{sign}{hours}{str(remainder).removeprefix('0')}"
