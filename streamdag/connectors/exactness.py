"""The errors for a value that a column's type would change."""

from streamdag.errors import DataError, format_value
from streamdag.model.table_loads import ValueProfile


class InexactValueError(DataError):
    """Storing a value in a column would change it."""

    code = "inexact-value"


def create_inexact_error(name: str, column_type: object, value: object, advice: str = "") -> InexactValueError:
    advice = advice or "Round the values, or alter the column."
    return InexactValueError(
        f"Column {name!r} is {column_type}, which cannot hold {format_value(value)} exactly. {advice}"
    )


def validate_temporal_values(name: str, profile: ValueProfile, column_type: object, *, has_time_zone: bool) -> None:
    """Raise if a timestamp or time column with microsecond precision would change a value in `profile`."""
    if has_time_zone and profile.naive_value:
        advice = "That value has no offset, and would gain one. Give every value an offset, or store the field as text."
        raise create_inexact_error(name, column_type, profile.naive_value, advice)
    if profile.nanosecond_value:
        advice = "Its precision is microseconds. Round the values, or declare the field a string and store it as text."
        raise create_inexact_error(name, column_type, profile.nanosecond_value, advice)
