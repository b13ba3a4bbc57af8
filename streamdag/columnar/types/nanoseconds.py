"""Python datetimes and times that keep the digits past the microsecond, so that a row function can pass them on."""

import re
from datetime import datetime, time
from typing import Any, SupportsIndex

_EXTRA_DIGITS = re.compile(r"(?<=\d)[.,]\d{6}(\d*[1-9])")


class _ExtraDigits:
    # Empty in a value that is derived from this one, as by arithmetic or `replace`.
    extra_digits = ""

    def isoformat(self, *arguments: Any, **options: Any) -> str:
        format_base = super().isoformat  # type: ignore[misc]
        if arguments or options or not self.extra_digits:
            return str(format_base(*arguments, **options))
        return re.sub(r"\.\d{6}", lambda match: match[0] + self.extra_digits, format_base(timespec="microseconds"))

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[Any, ...]:
        return (*super().__reduce_ex__(protocol), vars(self))


class NanosecondDateTime(_ExtraDigits, datetime):
    pass


class NanosecondTime(_ExtraDigits, time):
    pass


def keep_extra_digits[Value](value: Value, text: str) -> Value:
    """Return `value`, which was parsed from the ISO 8601 `text`, with any digits that parsing truncated."""
    if not (isinstance(value, datetime | time) and (match := _EXTRA_DIGITS.search(text))):
        return value
    value_class = NanosecondDateTime if isinstance(value, datetime) else NanosecondTime
    result: Any = value_class.fromisoformat(value.isoformat())
    result.extra_digits = match[1]
    return result  # type: ignore[no-any-return]
