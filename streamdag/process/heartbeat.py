"""Heartbeat files, for the health check of a container."""

import os
import time
from pathlib import Path

_INTERVAL_SECONDS = 2
_last_write_times: dict[str, float] = {}


def write_heartbeat(service: str) -> None:
    """Touch the file `service` in the directory STREAMDAG_HEARTBEATS, if that variable is set."""
    directory = os.environ.get("STREAMDAG_HEARTBEATS")
    if directory and time.time() - _last_write_times.get(service, 0) > _INTERVAL_SECONDS:
        _last_write_times[service] = time.time()
        Path(directory, service).touch()
