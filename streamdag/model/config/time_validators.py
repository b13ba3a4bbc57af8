"""Validators for durations and cron expressions."""

import math
import re
from datetime import UTC, datetime
from typing import Any

lazy from cronsim import CronSim, CronSimError

from streamdag.model.config.diagnostics import Diagnostics, KeyPath
from streamdag.model.config.validators import Validator

_SECONDS_PER_UNIT = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}
_NUMBER_PATTERN = r"\d+(?:\.\d+)?"
_QUANTITY_PATTERN = rf"({_NUMBER_PATTERN}) ?(ms|[smhdw]) ?"
DURATION_PATTERN = rf"{_NUMBER_PATTERN}|(?:{_QUANTITY_PATTERN})+"
_CRON_MACROS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
}


class DurationValidator(Validator):
    """Converts a duration to seconds."""

    expected = "a duration, such as 90s, 30m or 1d"

    def matches_type(self, value: Any) -> bool:
        return value is not None

    def validate(self, value: Any, key_path: KeyPath, diagnostics: Diagnostics) -> Any:
        text = str(value)
        if not re.fullmatch(DURATION_PATTERN, text):
            return self._report_type_error(value, key_path, diagnostics)
        quantities = re.findall(_QUANTITY_PATTERN, f"{text}s" if text[-1].isdigit() else text)
        seconds = sum(float(amount) * _SECONDS_PER_UNIT[unit] for amount, unit in quantities)
        return seconds if math.isfinite(seconds) else self._report_type_error(value, key_path, diagnostics)


class CrontabValidator(Validator):
    """Converts a cron expression or macro to five fields in the standard order."""

    expected = "a five-field cron expression that matches some time, such as '0 6 * * *'"

    def validate(self, value: Any, key_path: KeyPath, diagnostics: Diagnostics) -> Any:
        fields = _CRON_MACROS.get(str(value), str(value)).split()
        if len(fields) != 5:
            return self._report_type_error(value, key_path, diagnostics)
        if re.search("mon|tue|wed|thu|fri|sat|sun", fields[2], re.IGNORECASE):  # dpp has the weekday third
            fields.append(fields.pop(2))
        crontab = " ".join(fields)
        try:
            has_tick = math.isfinite(get_next_tick(crontab, 0))
        except CronSimError, ValueError:
            has_tick = False
        return crontab if has_tick else self._report_type_error(value, key_path, diagnostics)


def get_next_tick(crontab: str, after: float) -> float:
    """Return the first timestamp later than `after` that matches `crontab` in UTC, or infinity if there is none."""
    tick = next(CronSim(crontab, datetime.fromtimestamp(after, UTC)), None)
    return tick.timestamp() if tick else math.inf
