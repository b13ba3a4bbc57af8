"""A plan reports an invalid check or window definition as a spec error."""

import pytest

from streamdag.planner.planner import Planner
from streamdag.planner.project import Project
from support.project import dump, load, step

DAILY = {"cron": "@daily", "begin": "2024-01-01"}
ADD_UNTIL = step("add_computed_field", fields=[{"target": "t", "operation": "constant", "with": "${window.until}"}])


def assert_spec_error(project, definition, code, *values):
    project.write_pipelines(p={"pipeline": [load()], **definition}, u=[load()])
    [entry] = Planner(Project(project.root)).plan(["./p"])
    [error] = entry.diagnostics
    assert error.code == code, error
    assert error.message.startswith("pipeline-spec.yaml, line ")
    assert all(value in error.message for value in values), error


@pytest.mark.parametrize(
    ("check", "code", "values"),
    [
        ({"row_cont": {}}, "unknown-check", ["'row_cont'", "'row_count'"]),
        ({"row_count": {"max_drop": 0.1}}, "invalid-value", ["'max_drop'", "0.1", "5%"]),
        ({"row_count": {"maximum": 1}}, "unknown-key", ["'maximum'"]),
        ({"drift": {"field": "a", "max": 5}}, "invalid-value", ["'max'", "5%"]),
        ({"no_type_changes": {}, "level": "warn"}, "unknown-key", ["'level'"]),
        ({"run": "absent"}, "unknown-check", ["'absent'"]),
    ],
)
def test_invalid_check(in_process, check, code, values):
    assert_spec_error(in_process, {"pipeline": [load(), dump()], "checks": [check]}, code, *values)


@pytest.mark.parametrize(
    ("definition", "code", "value"),
    [
        ({"windows": DAILY, "pipeline": [load(), dump()]}, "unsafe-overwrite", "${window.since}"),
        ({"windows": DAILY | {"begin": "0001-01-01"}}, "invalid-value", "year 1"),
        ({"windows": DAILY | {"end": "soon"}}, "invalid-value", "'soon'"),
        ({"windows": DAILY | {"timezone": "Paris"}}, "invalid-value", "'Paris'"),
        ({"windows": DAILY, "pipeline": [{**ADD_UNTIL, "cache": True}]}, "invalid-cache", "cached"),
        ({"windows": DAILY, "dependencies": [{"pipeline": "./u", "contract": "exact"}]}, "invalid-dependency", "./u"),
        ({"pipeline": [ADD_UNTIL]}, "unknown-variable", "${window.until}"),
    ],
)
def test_invalid_windows(in_process, definition, code, value):
    assert_spec_error(in_process, definition, code, value)
