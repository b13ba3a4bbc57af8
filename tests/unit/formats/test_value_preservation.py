"""Readers and writers preserve every value that no step changes."""

import json
from datetime import timedelta
from decimal import Decimal

import pytest

from streamdag.columnar.casting import format_cell_text
from streamdag.columnar.durations import create_duration
from streamdag.columnar.field import Field
from streamdag.columnar.types import FIELD_TYPES
from streamdag.formats.table import chunk_rows
from support.formats import load_json, read_jsonl
from support.project import dump, load, raises_error, step

# The values of a column, and its inferred type.
JSON_COLUMNS = {
    "version": (["1.10", "1.1", None], "string"),
    "code": (["12345", "7", "0"], "string"),
    "word": (["true", "false", "true"], "string"),
    "padded": ([" a ", "", None], "string"),
    "local_date": (["31/01/2020", "01/02/2020", None], "string"),
    "partial_date": (["2020-01-31", "", None], "string"),
    "date": (["2020-01-31", "2021-02-28", None], "date"),
    "instant": (["2020-01-31T10:00:00Z", "2020-01-31T10:00:00.120+05:30", None], "datetime"),
    "time": (["10:00:00", "23:59:59.5", None], "time"),
    "integer": ([1, 10**30, None], "integer"),
    "number": ([1, 2.5, None], "number"),
    "boolean": ([True, False, None], "boolean"),
    "number_or_string": ([1, "1", ""], "any"),
    "number_or_boolean": ([1, True, None], "any"),
    "nested": ([{"a": None}, [True], "text"], "any"),
}


@pytest.mark.parametrize("file_name", ["t.json", "t.jsonl"])
@pytest.mark.parametrize("repeat_count", [1, 100])
def test_json_values_keep_their_types(project, file_name, repeat_count):
    rows = [{name: values[index] for name, (values, _) in JSON_COLUMNS.items()} for index in range(3)] * repeat_count
    project.run(load_json(project, rows, file_name), dump(format="jsonl"))
    assert json.dumps(read_jsonl(project), sort_keys=True) == json.dumps(rows, sort_keys=True)
    field_types = {field["name"]: field["type"] for field in project.read_schema()["fields"]}
    assert field_types == {name: field_type for name, (_, field_type) in JSON_COLUMNS.items()}


def test_json_strings_stay_strings_in_arrays_and_globs(project):
    project.write("in/year=2020/a.json", '[["code"], ["1.10"]]')
    project.write("in/year=2021/b.json", '[{"code": "2"}]')
    project.run(step("load", from_="in", name="t", suffixes=[".json"]), dump(format="jsonl"))
    assert read_jsonl(project) == [{"code": "1.10", "year": 2020}, {"code": "2", "year": 2021}]


def test_csv_quotes_an_empty_string(project):
    project.run(load_json(project, [{"a": "", "b": "", "c": None}, {"a": None, "b": "x", "c": "y"}]), dump())
    assert project.read_output() == 'a,b,c\n"","",\n,x,y\n'
    assert [field.get("missingValues") for field in project.read_schema()["fields"]] == [None, [], None]
    with raises_error("unserializable-value", "'only'", "missingValues"):
        project.run(load_json(project, [{"only": ""}, {"only": None}]), dump())


def test_concatenation_distinguishes_empty_strings_from_nulls(project):
    project.write("u.csv", "id,note\n1,\n")
    concatenate = step("concatenate", target={"name": "t", "path": "t.csv"}, fields={"id": [], "note": []})
    project.run(load("u"), load_json(project, [{"id": 2, "note": ""}]), concatenate, dump(format="jsonl"))
    assert read_jsonl(project) == [{"id": 1, "note": None}, {"id": 2, "note": ""}]


def test_unpivoted_and_joined_text_keeps_empty_strings(project):
    join = step("add_computed_field", fields=[{"operation": "join", "target": "both", "source": ["a", "b"]}])
    columns = [{"name": "a|b", "keys": {}}]
    unpivot = step("unpivot", unpivot=columns, extraKeyFields=[], extraValueField={"name": "value", "type": "string"})
    project.run(load_json(project, [{"a": "", "b": None}]), join, unpivot, dump(format="jsonl"))
    assert read_jsonl(project) == [{"both": "", "value": ""}, {"both": "", "value": None}]


def test_text_operations_receive_nested_values_as_json(project):
    rows = [{"value": {"ok": True}}, {"value": 1.5}, {"value": ["old", None]}]
    compute = step("add_computed_field", fields=[{"operation": "format", "target": "text", "with": "{value}"}])
    replace = step("find_replace", fields=[{"name": "value", "patterns": [{"find": "old", "replace": "new"}]}])
    project.run(load_json(project, rows), compute, replace, dump(format="jsonl"))
    assert read_jsonl(project) == [
        {"value": {"ok": True}, "text": '{"ok": true}'},
        {"value": 1.5, "text": "1.5"},
        {"value": '["new", null]', "text": '["old", null]'},
    ]


def test_concatenation_keeps_the_types_of_json_values(project):
    project.write("u.json", '[{"v": true}, {"v": 5}]')
    concatenate = step("concatenate", target={"name": "t", "path": "t.csv"}, fields={"v": []})
    project.run(step("load", from_="u.json"), load_json(project, [{"v": "5"}]), concatenate, dump(format="jsonl"))
    assert json.dumps(read_jsonl(project)) == '[{"v": true}, {"v": 5}, {"v": "5"}]'


@pytest.mark.parametrize(("cell", "expected"), [("-$5.10", "-5.10"), ("-€ 7", "-7"), ("-US$.5", "-0.5")])
def test_sign_before_a_currency_symbol_is_kept(cell, expected):
    assert Field({"name": "v", "type": "number", "bareNumber": False}).parse_literal(cell) == Decimal(expected)


def test_duration_with_months_is_written_in_iso_form():
    duration = create_duration(14, timedelta(days=2))
    assert format_cell_text(duration) == FIELD_TYPES["any"].serialize(duration, None) == "P14M2D"


def load_package(project, file_name, content, fields):
    project.write(f"source/{file_name}", content)
    project.write_package("source", {"name": "t", "path": file_name, "schema": {"fields": fields}})
    return step("load_resource", url="source")


def test_field_without_type_keeps_json_values(project):
    source = load_package(project, "t.json", '[{"v": 1}, {"v": "1"}]', [{"name": "v"}])
    project.run(source, dump(format="jsonl"))
    assert read_jsonl(project) == [{"v": 1}, {"v": "1"}]


def test_infinity_has_the_standard_text(project):
    project.run(load_package(project, "t.csv", "v\ninf\n-Infinity\nNaN\n", [{"name": "v", "type": "number"}]), dump())
    assert project.read_output() == "v\nINF\n-INF\nNaN\n"


@pytest.mark.parametrize("items", [["x,y", "z"], [], [""]])
def test_list_that_csv_would_change_is_rejected(project, items):
    source = load_package(project, "t.json", json.dumps([{"tags": items}]), [{"name": "tags", "type": "list"}])
    with raises_error("unserializable-value", "'tags'"):
        project.run(source, dump())
    project.run(source, dump(format="jsonl"))
    assert read_jsonl(project) == [{"tags": items}]


def test_default_resource_name_is_ascii(project):
    project.write("Städte 2020.csv", "id\n1\n")
    project.run(step("load", from_="Städte 2020.csv"), dump())
    assert project.read_output("stadte_2020") == "id\n1\n"


def test_chunks_are_bounded_by_text_length():
    rows = [(1, "x" * 1_000_000, Decimal(1))] * 100
    assert 1 < max(map(len, chunk_rows(rows))) <= 20
    assert sum(map(len, chunk_rows(rows))) == 100
