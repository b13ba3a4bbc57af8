"""Key checks in a whole run."""

import re

import pytest

from support.project import assert_error, dump, load, set_types, step

pytestmark = pytest.mark.fused


def build_foreign_key(fields, resource, parent_fields=None):
    return {"fields": fields, "reference": {"resource": resource, "fields": parent_fields or fields}}


@pytest.fixture
def steps_with_orphans(project):
    project.write("t.csv", "id,boss\n1,\n\n2,1\n" + "".join(f"{index},9{index}\n" for index in range(3, 15)))
    return [load(), step("set_keys", primaryKey="id", foreignKeys=[build_foreign_key("boss", "", "id")])]


def test_violation_reports_the_row_count_and_ten_samples(project, steps_with_orphans):
    output = project.run_failing(*steps_with_orphans, dump())
    assert_error(output, "key-violated", "foreign key (boss) of 't' to 't' (id)", "12 rows", "constraints: warn")
    assert "row 3 (t.csv, line 5): boss = 93" in output
    assert len(re.findall("boss = ", output)) == 10


def test_constraints_warn_publishes_and_reports_the_violation(project, steps_with_orphans):
    assert "12 rows with no parent" in project.run(*steps_with_orphans, dump(), constraints="warn")
    assert project.read_descriptor()["count_of_rows"] == 14


def test_intermediate_dump_is_checked(project, steps_with_orphans):
    output = project.run_failing(*steps_with_orphans, dump(), step("filter", in_=[{"id": 1}]), dump("last"))
    assert_error(output, "key-violated", "12 rows")
    assert not (project / "last").exists()


def test_package_without_a_dump_is_checked(project, steps_with_orphans):
    assert_error(project.run_failing(*steps_with_orphans), "key-violated", "12 rows")


def test_unique_fields_compare_by_value_and_allow_nulls(project):
    unique = set_types(v={"type": "number", "constraints": {"unique": True}})
    assert project.transform_csv("k,v\na,\nb,\nc,1.0\n", unique) == "k,v\na,\nb,\nc,1.0\n"
    output = project.run_expecting_error("k,v\na,1.00\nb,10\nc,1.0\n", unique)
    assert_error(output, "key-violated", "unique key (v) of 't'", "2 rows")
    assert re.findall("v = '(.*)'", output) == ["1.00", "1.0"]


def test_different_inferred_types_do_not_cause_orphans(project):
    project.write("zips.csv", "zip\n01234\n10001\n")
    keys = step("set_keys", resources="t", foreignKeys=[build_foreign_key("zip", "zips")])
    assert project.transform_csv("zip\n10001\n", load("zips"), keys) == "zip\n10001\n"
    project.assert_valid()


@pytest.mark.parametrize(
    ("key", "code", "details"),
    [
        (build_foreign_key("id", "tt"), "unknown-resource", ["'tt'", "Did you mean 't'?"]),
        (build_foreign_key("id", "t", "idd"), "unknown-field", ["'idd'", "Did you mean 'id'?"]),
        (build_foreign_key("id", "t", ["id", "day"]), "invalid-table-key", ["(id) of 't' to 't' (id, day)"]),
        (build_foreign_key("id", "t", "day"), "key-type-mismatch", ["'id' (integer)", "'day' (date)"]),
    ],
)
def test_invalid_foreign_key_is_rejected(project, key, code, details):
    steps = [set_types(id="integer", day="date"), step("set_keys", foreignKeys=[key])]
    assert_error(project.run_expecting_error("id,day\n1,2020-01-31\n", *steps), code, *details)
