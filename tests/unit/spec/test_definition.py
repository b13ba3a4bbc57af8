"""Reading definitions, and the errors in them."""

from dataclasses import FrozenInstanceError
from textwrap import indent

import pytest

from streamdag.model.time_windows import Window
from streamdag.spec.settings import read_settings
from support.project import load, raises_error, step
from support.specs import NO_OP, assert_spec_error, build_graph, read_pipeline


@pytest.mark.parametrize(
    ("text", "code", "values"),
    [
        ("- run: filtr", "unknown-processor", ["line 4", "'filtr'", "'filter'"]),
        ("- run: load\n  parameters:\n    form: t.csv", "unknown-key", ["line 6", "'form'", "'from'"]),
        ("- run: load\n  parameters: {from: a, header: 2}", "unknown-key", ["line 5", "'header'", "'headers'"]),
        ("- run: load", "missing-key", ["line 4", "'from'"]),
        ("- run: load\n  parameters: {from: a, strip: maybe}", "invalid-value", ["line 5", "'strip'", "'maybe'"]),
        ("- run: printer\n  paramters: {}", "unknown-key", ["'parameters'"]),
        (
            "- run: set_types\n  parameters:\n    types:\n      a: {type: interger}",
            "invalid-value",
            ["line 7", "'type'", "'interger'"],
        ),
        ("- run: set_types\n  parameters: {types: {a: {tpye: date}}}", "unknown-key", ["'type'"]),
        (
            "- run: add_computed_field\n  parameters: {fields: [{operation: summ, target: a}]}",
            "invalid-value",
            ["'sum'"],
        ),
        ("- run: dump_to_path\n  parameters: {out-paht: a}", "unknown-key", ["'out-path'"]),
        ("- printer", "invalid-value", ["line 4", "'pipeline'", "'printer'"]),
        ("- {run: printer, exec: cat}", "invalid-step", ["line 4", "'exec'"]),
        ("- exec: '\"'", "invalid-step", ["`exec`"]),
        ("- code: 'import streamdag as'", "invalid-script", ["<code>, line 1"]),
        ("- flow: a", "unknown-flow", ["'a'"]),
        ("- run: printer\n  run: filter", "invalid-yaml", ["line 5", "'run'"]),
        ("- &a [*a]", "invalid-yaml", ["contain itself"]),
        ("- " + "[" * 100_000, "invalid-yaml", ["nested at most"]),
    ],
    ids=lambda value: str(value)[:40],
)
def test_invalid_step(project, text, code, values):
    project.write("pipeline-spec.yaml", f"p:\n  pipeline:\n  - run: printer\n{indent(text, '  ')}\n")
    [pipeline] = build_graph(project).pipelines.values()
    assert_spec_error(pipeline.errors, code, "pipeline-spec.yaml", *values)


@pytest.mark.parametrize(
    ("keys", "code", "values"),
    [
        ({"retrys": 1}, "unknown-key", ["'retries'"]),
        ({"timeout": "soon"}, "invalid-value", ["'timeout'", "'soon'"]),
        ({"title": "${var.name}"}, "unknown-variable", ["'name'"]),
        ({"hooks": ["example"]}, "invalid-value", ["https://"]),
        ({"dependencies": [{}]}, "invalid-dependency", ["'datapackage'"]),
        ({"dependencies": ["./a"]}, "invalid-value", ["'./a'"]),
        ({"dependencies": [{"datapackage": "a", "contract": "whole"}]}, "invalid-dependency", ["`pipeline`"]),
        ({"windows": {"cron": "@daily", "begin": "2024-01-01", "step": 1}}, "unknown-key", ["'step'"]),
        ({"windows": {"cron": "@daily", "begin": "2024-01-01", "timezone": "Paris"}}, "invalid-value", ["'Paris'"]),
        ({"windows": {"cron": "@daily", "begin": "2024-01-02", "end": "2024-01-01"}}, "invalid-value", ["`end`"]),
        ({"checks": [{"row_count": {"colour": 1}}]}, "unknown-key", ["'colour'"]),
        ({"checks": [{"row_count": "5"}]}, "invalid-value", ["'row_count'"]),
    ],
)
def test_invalid_pipeline_key(project, keys, code, values):
    assert_spec_error(read_pipeline(project, NO_OP, **keys).errors, code, *values)


def test_unknown_key_that_is_no_misspelling_is_only_reported(project):
    pipeline = read_pipeline(project, step("printer", colour="red"), owner="ann")
    assert pipeline.diagnostics == ((), (("owner",), ("pipeline", 0, "parameters", "colour")))


def test_unknown_key_in_settings_is_an_error(project):
    project.write("streamdag.yaml", "instances:\n  prod:\n    colour: red\n")
    with raises_error("unknown-key", "streamdag.yaml, line 3", "'colour'", "'vars'"):
        read_settings(project.root)


def test_discovery_order_ids_and_ignore_rules(project):
    for directory in (".", "a/b", "docs", "a/docs", "a/tests", ".hidden"):
        project.write_pipelines(directory, x=[NO_OP])
    project.write(".dpp_spec_ignore", "test*\n/docs\n")
    assert list(build_graph(project).pipelines) == ["./x", "./a/b/x", "./a/docs/x"]


def test_duplicate_id_is_an_error(project):
    project.write_pipelines(**{"a/x": [NO_OP]})
    project.write_pipelines("a", x=[NO_OP])
    assert_spec_error(build_graph(project).pipelines["./a/x"].errors, "duplicate-pipeline", "a/pipeline-spec.yaml")


def test_binding_a_window_returns_a_new_immutable_pipeline(project):
    pipeline = read_pipeline(project, load("${window.since}"), windows={"cron": "@daily", "begin": "2024-01-01"})
    bound = pipeline.bind_window(Window(1704067200, 1704153600))
    assert bound.steps[0].parameters["name"] == "2024-01-01T00:00:00+00:00"
    assert pipeline.window is None
    with pytest.raises(FrozenInstanceError):
        bound.window = None
