"""duplicate, delete_resource, update_package and update_resource."""

import datetime

from support.project import dump, load, step


def test_copies_outlive_their_source_and_its_foreign_keys(in_process):
    in_process.write("t.csv", "a\n1\n2\n")
    in_process.run(
        load(),
        step("duplicate"),
        step("duplicate", source="t", target_name="u", target_path="x/u.csv", duplicate_to_end=True),
        step("set_keys", resources="u", foreignKeys=[{"fields": "a", "reference": {"resource": "t", "fields": "a"}}]),
        step("filter", resources="t_copy", in_=[{"a": 2}]),
        step("delete_resource", resources="t"),
        dump(),
    )
    assert in_process.read_output("t_copy") == "a\n2\n"
    assert in_process.read_output("u", "out/x") == "a\n1\n2\n"
    assert not in_process.read_schema("u").get("foreignKeys")
    [notice] = in_process.notices
    assert "foreign key" in notice


def test_update_package(in_process):
    properties = {"name": "x", "package": 1, "made-on": datetime.date(2020, 1, 31), "resources": []}
    assert in_process.transform_csv("a\n1\n", step("update_package", **properties)) == "a\n1\n"
    assert in_process.read_descriptor().items() >= {"name": "x", "package": 1, "made-on": "2020-01-31"}.items()


def test_update_resource(in_process):
    in_process.write("t.csv", "a\n1\n")
    in_process.run(load(), step("update_resource", resources=-1, metadata={"name": "u", "path": "data/u.txt"}), dump())
    assert (in_process.read_output("data/u"), in_process.read_types("u")) == ("a\n1\n", ["integer"])
