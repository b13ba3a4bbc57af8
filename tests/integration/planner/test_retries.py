"""`retries` repeats only a failure that another attempt may not have."""

import pytest

from support.project import dump, load, set_types, step

pytestmark = pytest.mark.fused


@pytest.mark.parametrize(
    ("steps", "checks", "code"),
    [
        ([load(), set_types(a="date")], [], "cast-failed"),
        ([load(), set_types(absent="integer")], [], "unknown-field"),
        ([load()], [{"row_count": {"min": 2}}], "check-failed"),
        ([step("load", from_="sqlite:///empty.db", name="t", query="selct 1")], [], "database-error"),
    ],
)
def test_spec_or_data_error_is_not_retried(project, steps, checks, code):
    project.write("t.csv", "a\n1\n")
    project.write("empty.db", "")
    output = project.run(*steps, dump(), checks=checks, retries=3, status=1)
    assert f"[{code}]" in output
    assert len(project.run_json("logs", "p", "--list")) == 1
