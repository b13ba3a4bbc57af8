"""Sums the counts of all histories, over xdist's workers too. pytest must be given this directory for that."""

from collections import Counter

import pytest
lazy from stateful.campaign_counts import list_problems

_counts = Counter()


def pytest_runtest_logreport(report):
    if report.when == "call":
        _counts.update(dict(report.user_properties).get("history_counts", {}))


def _is_complete(config):
    """Return whether this process has the counts of more than a repeated history."""
    return _counts["histories"] > 1 and not hasattr(config, "workerinput")


def pytest_sessionfinish(session):
    if _is_complete(session.config) and list_problems(_counts):
        session.exitstatus = pytest.ExitCode.TESTS_FAILED


def pytest_terminal_summary(terminalreporter, config):
    if _is_complete(config):
        terminalreporter.section("histories")
        for label, count in sorted(_counts.items(), key=lambda item: (":" in item[0], item[0])):
            terminalreporter.line(f"{count:7,}  {label}")
        for problem in list_problems(_counts):
            terminalreporter.line(problem, red=True)
