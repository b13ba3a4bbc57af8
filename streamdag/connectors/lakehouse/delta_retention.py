"""The retention periods in a Delta table's properties, which other writers may set in any form that Spark accepts."""

import math
import re
from collections.abc import Mapping
from datetime import timedelta

from streamdag.errors import ConflictError

_FILE_RETENTION = "delta.deletedFileRetentionDuration"
LOG_RETENTION = "delta.logRetentionDuration"
_TERM = r"(\d+(?:\.\d+)?)\s+(week|day|hour|minute|second|millisecond|microsecond)s?"


def get_file_retention_hours(configuration: Mapping[str, str]) -> int:
    """Return how long the table retains a removed data file, rounded up; or 0 if it does not set that."""
    text = configuration.get(_FILE_RETENTION, "0 hours")
    if not re.fullmatch(rf"(?:interval)?(?:\s*{_TERM})+", text.strip().lower()):
        message = f"Its {_FILE_RETENTION} is {text!r}. Set it to a duration such as 'interval 30 days'."
        raise ConflictError(message, code="unsupported")
    terms = (timedelta(**{f"{unit}s": float(count)}) for count, unit in re.findall(_TERM, text.lower()))
    return math.ceil(sum(terms, timedelta()) / timedelta(hours=1))


def is_log_retention_misread(configuration: Mapping[str, str]) -> bool:
    """Return whether deltalake cannot parse the retention of the table's log. It then removes commits after 30 days."""
    if LOG_RETENTION not in configuration or configuration.get("delta.enableExpiredLogCleanup") == "false":
        return False
    return not re.fullmatch(r"interval \d+ (?:week|day|hour|minute|second)s?", configuration[LOG_RETENTION])
