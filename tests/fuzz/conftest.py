"""Seeded fuzzing. STREAMDAG_TEST_FUZZ=100 tries a hundred times as many cases."""

import os
import random
import signal
import socket
import traceback

import pytest

_CASE_TIMEOUT_SECONDS = 5  # of CPU time


class CaseTimeout(BaseException):
    pass


def _raise_timeout(*_):
    raise CaseTimeout


@pytest.fixture
def fuzz(monkeypatch):
    """Return a function that calls `run_case` with seeded generators, and reports the first seed of each failure."""
    for owner, name in ((socket, "getaddrinfo"), (socket.socket, "connect")):
        monkeypatch.setattr(owner, name, lambda *_, **__: pytest.fail("Reading must not reach the network."))

    def run_cases(case_count, run_case):
        failures = {}
        for seed in range(case_count * int(os.environ.get("STREAMDAG_TEST_FUZZ", 1))):
            signal.setitimer(signal.ITIMER_VIRTUAL, _CASE_TIMEOUT_SECONDS)
            try:
                run_case(random.Random(seed))
            except (Exception, CaseTimeout) as error:
                frames = [
                    frame for frame in traceback.extract_tb(error.__traceback__) if "/lib/python" not in frame.filename
                ]
                failure_key = (type(error), frames[-1].filename, frames[-1].lineno)
                failures.setdefault(
                    failure_key, f"Seed {seed}: {error!r:.600}\n{''.join(traceback.format_list(frames[-2:]))}"
                )
            finally:
                signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        if failures:
            pytest.fail("\n".join(failures.values()), pytrace=False)

    previous_handler = signal.signal(signal.SIGVTALRM, _raise_timeout)
    yield run_cases
    signal.signal(signal.SIGVTALRM, previous_handler)
