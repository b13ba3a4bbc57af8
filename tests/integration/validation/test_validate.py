import csv
import json
import random
from collections import defaultdict

import frictionless
import pytest

from streamdag import DataPackage
from streamdag.validation import package_validator
from support.project import assert_error, dump, load, step

PARENT_SCHEMA = {
    "fields": [
        {"name": "id", "type": "integer"},
        {"name": "code", "type": "string", "constraints": {"unique": True, "pattern": "c[0-9]+", "maxLength": 5}},
        {"name": "born", "type": "date", "format": "%d/%m/%Y", "constraints": {"required": True}},
    ],
    "primaryKey": ["id"],
}
CHILD_SCHEMA = {
    "fields": [
        {"name": "id", "type": "integer"},
        {"name": "part", "type": "string", "constraints": {"enum": ["a", "b"]}},
        {"name": "parent", "type": "integer"},
        {"name": "price", "type": "number", "constraints": {"minimum": 0, "maximum": 100}},
        {"name": "paid", "type": "boolean"},
    ],
    "primaryKey": ["id", "part"],
    "foreignKeys": [{"fields": ["parent"], "reference": {"resource": "parents", "fields": ["id"]}}],
}
# A table, a column index and a replacement cell. Some of the replacements are valid.
CELL_MUTATIONS = [
    *(("parents", 1, cell) for cell in ("c1", "x", "c123456", "")),
    *(("parents", 2, cell) for cell in ("", "31/02/2020", "2020-01-01")),
    *(("parents", 0, cell) for cell in ("1", "01", "999")),
    *(("children", 0, cell) for cell in ("1", "one", "1.5")),
    ("children", 1, "c"),
    *(("children", 2, cell) for cell in ("", "0", "+1", "77777")),
    *(("children", 3, cell) for cell in ("-0.01", "100.0", "100.001", "1e1", "ten", "")),
    *(("children", 4, cell) for cell in ("yes", "TRUE", "")),
]


def write_tables(project, **tables):
    resources = []
    for name, (schema, rows) in tables.items():
        with open(project / f"{name}.csv", "w", newline="") as file:
            csv.writer(file).writerows([[field["name"] for field in schema["fields"]], *rows])
        resources.append({"name": name, "path": f"{name}.csv", "schema": schema})
    project.write("datapackage.json", json.dumps({"resources": resources}))
    return project / "datapackage.json"


def get_invalid_rows(result):
    rows_by_table = defaultdict(set)
    for name, table in result.table_results.items():
        for issue in table.errors:
            rows_by_table[name].update(issue.rows)
    for violation in result.fk_violations:
        rows_by_table[violation.child_table].update(violation.rows)
    return rows_by_table


@pytest.mark.parametrize("seed", range(60))
def test_result_and_invalid_rows_match_frictionless(project, seed, monkeypatch):
    rng = random.Random(seed)
    monkeypatch.setattr(package_validator, "_BATCH_BYTES", rng.choice([200, 1 << 20]))
    parents = [[n, f"c{n}", f"{rng.randint(1, 28)}/1/2020"] for n in range(1, 30)]
    children = [[n, "a", rng.randint(1, 29), f"{rng.random() * 100:.2f}", "true"] for n in range(1, 60)]
    tables = {"children": (CHILD_SCHEMA, children), "parents": (PARENT_SCHEMA, parents)}
    if seed % 2:
        rng.shuffle(children)
    for name, column, cell in rng.sample(CELL_MUTATIONS, rng.randint(0, 5)):
        rng.choice(tables[name][1])[column] = cell
    if seed % 5 == 0:
        rng.choice(children).pop()
    path = write_tables(project, **tables)
    actual = DataPackage.from_descriptor(path).validate()
    expected = frictionless.Package(str(path)).validate()
    assert actual.passes == expected.valid
    # frictionless counts the header as a row.
    expected_rows = {
        task.name: {error.row_number - 1 for error in task.errors} for task in expected.tasks if task.errors
    }
    assert get_invalid_rows(actual) == expected_rows


@pytest.mark.parametrize(
    ("keys", "rows", "is_valid"),
    [
        ({"primaryKey": ["a", "b"]}, [[1, ""]], False),
        (
            {"foreignKeys": [{"fields": ["a", "b"], "reference": {"resource": "", "fields": ["b", "a"]}}]},
            [[1, ""]],
            True,
        ),
        ({}, [["", ""]], True),
        ({}, [[1, 2], [], [3, 4]], True),
        ({}, [[1, 2, ""]], True),
    ],
)
def test_documented_differences_from_frictionless(project, keys, rows, is_valid):
    path = write_tables(project, t=({"fields": [{"name": "a"}, {"name": "b"}], **keys}, rows))
    assert DataPackage.from_descriptor(path).validate().passes == is_valid
    assert frictionless.Package(str(path)).validate().valid != is_valid


def test_invalid_cell_in_a_parent_row_causes_no_orphans(project):
    path = write_tables(
        project, parents=(PARENT_SCHEMA, [[1, "c1", "never"]]), children=(CHILD_SCHEMA, [[1, "a", 1, 1, "true"]])
    )
    assert get_invalid_rows(DataPackage.from_descriptor(path).validate()) == {"parents": {1}}


@pytest.mark.parametrize("duplicate_index", [None, 0, 23, 24, 25, 199])
def test_duplicate_among_ascending_keys_is_found_at_any_index(project, duplicate_index, monkeypatch):
    monkeypatch.setattr(package_validator, "_BATCH_BYTES", 100)
    rows = [[n] for n in range(100, 300)]
    if duplicate_index is not None:
        rows.insert(duplicate_index, rows[duplicate_index])
    path = write_tables(project, t=({"fields": [{"name": "id", "type": "integer"}], "primaryKey": "id"}, rows))
    expected = {} if duplicate_index is None else {"t": {duplicate_index + 2}}
    assert get_invalid_rows(DataPackage.from_descriptor(path).validate()) == expected


def test_validate_command_prints_text_and_json_reports(project):
    parents = [[1, "c1", "1/1/2020"]]
    children = [[n, "a", 1, 1, "true"] for n in range(20)]
    write_tables(project, parents=(PARENT_SCHEMA, parents), children=(CHILD_SCHEMA, children))
    assert project.run_command("validate").splitlines()[-1] == "The package is valid."
    for row in children[2:]:
        row[2:4] = [7, "free"]
    write_tables(project, parents=(PARENT_SCHEMA, parents), children=(CHILD_SCHEMA, children))
    text = project.run_command("validate", "datapackage.json", status=1)
    assert "price, type, in 18 rows: 'free' is not" in text
    assert "children.csv, line 4" in text
    assert "parent, foreign key, in 18 rows" in text
    result = project.run_json("validate", ".", status=1)
    assert list(result) == ["passes", "table_results", "fk_violations"]
    [issue] = result["table_results"]["children"]["errors"]
    [violation] = result["fk_violations"]
    assert (issue["count"], issue["rows"], len(issue["samples"])) == (18, list(range(3, 21)), 10)
    assert (violation["orphan_count"], violation["orphan_sample"]) == (18, [{"parent": 7}] * 10)
    assert project.run_json("validate", "--quick", status=1)["fk_violations"] == []


@pytest.mark.parametrize(
    ("change", "rule"),
    [
        ({"path": "absent.csv"}, "source"),
        ({"bytes": 1}, "bytes"),
        ({"hash": "sha256:00"}, "hash"),
        ({"count_of_rows": 2}, "rows"),
        ({"stats": {"md5": "00"}}, "hash"),
        ({"schema": "absent.json"}, "schema"),
        ({"dialect": {"headerRows": 1}}, "source"),
        ({"schema": {"fields": [{"name": "other"}]}}, "header"),
        ({"schema": {"fields": [{"name": "id", "type": "whole"}]}}, "schema"),
        ({"schema": {"fields": [{"name": "id"}], "primaryKey": "code"}}, "schema"),
    ],
)
def test_table_level_error_does_not_hide_errors_in_other_tables(project, change, rule):
    project.write("p/t.csv", "id\nx\n")
    table = {"path": "t.csv", "schema": {"fields": [{"name": "id"}]}}
    last = {"name": "b", "path": "t.csv", "schema": {"fields": [{"name": "id", "type": "integer"}]}}
    project.write_package("p", {"name": "a", **table, **change}, last)
    tables = project.run_json("validate", "p", status=1)["table_results"]
    assert [[issue["rule"] for issue in table["errors"]] for table in tables.values()] == [[rule], ["type"]]


def test_csv_file_without_a_schema_is_checked_against_its_header(project):
    project.write("t.csv", "a,b\n1,2\n1,2,3\n")
    project.write("note.txt", "a\n1,2\n")
    resources = [{"name": "t", "path": "t.csv"}, {"name": "note", "path": "note.txt"}]
    result = DataPackage.from_descriptor({"resources": resources}, project.root).validate()
    assert get_invalid_rows(result) == {"t": {2}}
    assert "note: valid, no rows read" in str(result)


def test_foreign_key_may_use_a_field_twice(project):
    key = {"fields": ["a", "a"], "reference": {"fields": ["a", "b"]}}
    path = write_tables(project, t=({"fields": [{"name": "a"}, {"name": "b"}], "foreignKeys": [key]}, [[1, 1], [2, 1]]))
    assert get_invalid_rows(DataPackage.from_descriptor(path).validate()) == {"t": {2}}


def test_unparseable_descriptor_fails_validation(project):
    project.write("datapackage.json", "{")
    assert_error(project.run_command("validate", status=1), "invalid-json", "datapackage.json")
    assert project.run_json("validate", status=1)["passes"] is False


def test_foreign_key_to_another_pipeline_is_checked_and_adds_no_dependency(project):
    key = {"fields": "town", "reference": {"pipeline": "./towns", "resource": "towns", "fields": "id"}}
    project.write_pipelines(
        people=[load("people"), step("set_keys", foreignKeys=[key]), dump("out/people")],
        towns=[load("towns"), dump("out/towns")],
    )
    project.write("people.csv", "town\n1\n")
    project.write("towns.csv", "id\n1\n2\n")
    assert_error(project.run_command("run", "./people", status=1), "parent-not-published", "./towns")
    project.run_command("run", "./towns")
    assert project.run_for_statuses("+./people") == {"./people": "succeeded"}
    project.assert_valid("out/people")
    project.write("towns.csv", "id\n2\n")
    assert project.get_dirty_reasons() == {"./towns": ["towns.csv changed"]}
    assert project.run_for_statuses("dirty", status=1) == {"./people": "failed", "./towns": "succeeded"}
    assert_error(project.run_command("logs", "./people"), "key-violated", "1 row", "town = 1")
