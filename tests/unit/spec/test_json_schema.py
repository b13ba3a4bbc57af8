import json

import pytest
import yaml
from jsonschema import Draft7Validator

from streamdag.spec.discovery import discover_pipelines
from streamdag.spec.json_schema import SCHEMA_FILE, serialize_spec_schema
from streamdag.spec.variables import Instance
from support.examples import list_example_specs
from support.project import REPOSITORY

SCHEMA_TEXT = serialize_spec_schema()
VALIDATOR = Draft7Validator(json.loads(SCHEMA_TEXT))
EXAMPLES = dict(list_example_specs())
VALID_KEYS = [
    "pipeline: [{run: dump_to_path, parameters: {out-path: a}}, {run: dump.to_path, parameters: {out_path: b}}]",
    "pipeline: [{run: dump_to_zip, parameters: {out-file: a.zip, counters: {resource-rowcount: null}}}]",
    "pipeline: [{run: load, parameters: {from: a.csv, name: 2018, limit-rows: '${var.n}', strip: '${var.flag}'}}]",
    "pipeline: [{run: set_types, parameters: {types: {a: {type: '${var.kind}'}, b: null}, max_errors: 1.5%}}]",
    "pipeline: [{run: custom, parameters: {anything: [1]}}, {run: load, code: pass}, {exec: [cat]}, {run: printer}]",
    "timeout: 1h30m",
    "timeout: ${var.n}s",
    "schedule: {crontab: '@daily'}",
    "checks: [no_removed_fields, {sql: select 1}, {row_count: {min: 1, on-failure: warn}}, {run: custom, against: a}]",
]
INVALID_KEYS = [
    "pipeline: {run: load}",
    "pipeline: [{rnu: load}]",
    "pipeline: [{run: load}]",
    "pipeline: [{run: load, parameters: {name: a}}]",
    "pipeline: [{run: load, paramters: {from: a.csv}}]",
    "pipeline: [{run: load, parameters: {from: a.csv, limit-rows: many}}]",
    "pipeline: [{run: dump_to_path, parameters: {outpath: out}}]",
    "pipeline: [{run: dump.to_sql, parameters: {tables: {t: {resource-name: t, mode: apend}}}}]",
    "pipeline: [{run: set_types, parameters: {types: {a: {type: int}}}}]",
    "pipeline: [{run: set_types, parameters: {types: {a: integer}}}]",
    "pipeline: [{run: printer, cache: maybe}]",
    "dependancies: []",
    "timeout: soon",
    "schedule: {crontab: '0 6 * *'}",
    "windows: {cron: '@daily'}",
    "checks: [row_cont]",
    "checks: [{row_count: {max_drop: some}}]",
    "checks: [{null_share: {max: 5}}]",
]


def list_schema_errors(spec):
    """Validate `spec` as an editor does, which parses a date as a string."""
    return [error.message for error in VALIDATOR.iter_errors(json.loads(json.dumps(spec, default=str)))]


def test_committed_schema_is_up_to_date():
    Draft7Validator.check_schema(json.loads(SCHEMA_TEXT))
    assert (REPOSITORY / "docs" / SCHEMA_FILE).read_text().splitlines() == SCHEMA_TEXT.splitlines()


def test_parameter_has_description_and_default():
    out_path = json.loads(SCHEMA_TEXT)["definitions"]["run.dump_to_path"]["properties"]["out_path"]
    assert (out_path["description"], out_path["default"]) == ("The output directory", ".")


@pytest.mark.parametrize("name", EXAMPLES)
def test_example_spec_is_valid(name):
    assert list_schema_errors(EXAMPLES[name]) == []


@pytest.mark.parametrize("keys", [*VALID_KEYS, *INVALID_KEYS])
def test_schema_agrees_with_validators(project, keys):
    project.write_script("custom", "def check(new, old): pass")
    variables = {"n": 1, "flag": True, "kind": "year"}
    spec = {"p": {"vars": variables, "pipeline": [{"run": "printer"}], **yaml.safe_load(keys)}}
    [pipeline] = discover_pipelines(project.root, Instance(), spec)
    assert [bool(pipeline.errors), bool(list_schema_errors(spec))] == [keys in INVALID_KEYS] * 2, (
        pipeline.errors,
        list_schema_errors(spec),
    )
