import pytest

from support.project import assert_error, dump, step

pytestmark = pytest.mark.fused

URL = "in/datapackage.json"
FOREIGN_KEY = {"fields": ["id"], "reference": {"resource": "parent", "fields": ["id"]}}


def create_resource(name="t", **properties):
    return {
        "name": name,
        "path": f"{name}.csv",
        "schema": {"fields": [{"name": "id", "type": "integer"}]},
        **properties,
    }


@pytest.fixture
def related_tables(project):
    child = create_resource("child")
    child["schema"]["foreignKeys"] = [FOREIGN_KEY]
    project.write_package("in", create_resource("parent"), child)
    project.write("in/parent.csv", "id\n1\n2\n")
    project.write("in/child.csv", "id\n2\n")
    return project


@pytest.mark.parametrize(
    "load_step",
    [step("load_resource", url="out/datapackage.json", resource=0), step("load", from_="out/datapackage.json")],
)
def test_dumped_package_round_trips(project, load_step):
    clear_cells = project.write_row_script("blank", "row.update(a=None, b=None) if index else row.update(a=' x ')")
    text = project.transform_csv('a,b\nx,1.50\n"y",2\n', clear_cells)
    project.run(load_step, dump("second"))
    assert project.read_output(directory="second") == text == "a,b\n x ,1.50\n,\n"


def test_foreign_key_is_dropped_if_parent_is_omitted(related_tables):
    assert "parent" in related_tables.run(step("load_resource", url=URL, resource="child"), dump())
    assert not related_tables.read_schema("child").get("foreignKeys")
    related_tables.assert_valid()


def test_foreign_key_is_kept_if_parent_is_loaded_later(related_tables):
    related_tables.run(*(step("load_resource", url=URL, resource=name) for name in ("child", "parent")), dump())
    assert related_tables.read_schema("child")["foreignKeys"] == [FOREIGN_KEY]


def test_truncated_parent_does_not_violate_foreign_key(related_tables):
    related_tables.run(step("load_resource", url=URL, resource=".*", **{"limit-rows": 1}), dump())
    assert (related_tables.read_output("parent"), related_tables.read_output("child")) == ("id\n1\n", "id\n2\n")


def test_foreign_key_follows_renamed_parent(related_tables):
    related_tables.run(step("load_resource", url=URL, resources={"parent": {"name": "mother"}, "child": None}), dump())
    assert related_tables.read_schema("child")["foreignKeys"][0]["reference"]["resource"] == "mother"


def test_missing_resource_is_an_error_only_if_required(related_tables):
    output = related_tables.run_failing(step("load_resource", url=URL, resource="chlid"))
    assert_error(output, "unknown-resource", "'chlid'", "'child'")
    related_tables.run(
        *(step("load_resource", url=url, resource="none", required=False) for url in (URL, "no.json")), dump()
    )
    assert related_tables.read_descriptor()["resources"] == []


@pytest.mark.parametrize(
    ("properties", "text"),
    [
        ({}, "ID\n07\n"),
        ({"dialect": {"header": False}}, "7\n"),
        ({"dialect": {"commentChar": "#", "delimiter": ";"}}, "# a,b\nid;\n7;\n"),
        ({"data": [["id"], [7]]}, ""),
        ({"data": [{"id": "7"}]}, ""),
    ],
)
def test_dialects_and_inline_data_are_read(project, properties, text):
    project.write_package("in", create_resource(**properties))
    project.write("in/t.csv", text)
    project.run(step("load_resource", url=URL, resource="t"), dump())
    assert project.read_output() == "id\n7\n"
    project.assert_valid()


def test_non_tabular_file_is_copied(project):
    project.write_package("in", {"name": "notes", "path": "notes.md"})
    project.write("in/notes.md", "# Notes")
    project.run(step("load_resource", url=URL, resource="notes"), dump())
    assert (project / "out/notes.md").read_text() == "# Notes"


@pytest.mark.parametrize("path", ["../secret.csv", "link.csv"])
def test_resource_path_outside_package_is_rejected(project, path):
    project.write("secret.csv", "id\n1\n")
    project.write_package("in", create_resource(path=path))
    (project / "in/link.csv").symlink_to("../secret.csv")
    assert_error(project.run_failing(step("load_resource", url=URL, resource="t"), dump()), "unsafe-path", repr(path))


def test_header_that_differs_from_schema_is_rejected(project):
    project.write_package("in", create_resource())
    project.write("in/t.csv", "code\n1\n")
    assert_error(project.run_failing(step("load_resource", url=URL, resource=0)), "header-mismatch", "'code'", "'id'")


def test_short_row_is_rejected(project):
    project.write_package("in", create_resource(schema={"fields": [{"name": "a"}, {"name": "b"}]}))
    project.write("in/t.csv", "a,b\n1,2\n3")
    assert_error(project.run_failing(step("load_resource", url=URL, resource=0)), "missing-cell", "line 3")


def test_null_sequence_is_read_as_null(project):
    project.write_package("in", create_resource(dialect={"nullSequence": r"\N"}))
    project.write("in/t.csv", "id\n\\N\n")
    project.run(step("load_resource", url=URL, resource=0), dump())
    assert project.read_output() == 'id\n""\n'
