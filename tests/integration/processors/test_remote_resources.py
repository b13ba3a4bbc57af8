"""add_resource, stream_remote_resources and load_metadata."""

import json
from datetime import date

from support.project import assert_error, dump, step

STREAM = step("stream_remote_resources")


def add_resource(name="t", **properties):
    return step("add_resource", name=name, **{"url": f"{name}.csv", **properties})


def test_cells_are_strings_and_footer_notes_are_dropped(project):
    project.write("t.csv", "skip me\na,a,b\n 1 ,,x\n2\n3,4,5\nSource: somewhere\nAll rights reserved\n")
    assert project.collect_rows(add_resource(skip_rows=1, constants={"year": 2020}), STREAM) == [
        {"a": "1", "a_1": None, "b": "x", "year": "2020"},
        {"a": "2", "a_1": None, "b": None, "year": "2020"},
        {"a": "3", "a_1": "4", "b": "5", "year": "2020"},
    ]
    assert (project.resource["path"], set(project.fields.values())) == ("data/t.csv", {"string"})
    assert "padded 1 short row, skipped 2 closing notes" in project.output


def test_short_trailing_rows_are_data_unless_they_are_notes(project):
    endings = {"two-cells": "Source: a, b\n", "empty-cell": "Ann Lee,\n", "word": "bob\n", "number": "7\n"}
    endings["many"] = "Ann Lee\n" * 51
    for name, ending in endings.items():
        project.write(f"{name}.csv", f"id,name,note\n1,a,x\n{ending}")
    project.run(*map(add_resource, endings), STREAM, dump())
    assert {name: project.read_output(name, "out/data").splitlines()[2:] for name in endings} == {
        "two-cells": ["Source: a,b,"],
        "empty-cell": ["Ann Lee,,"],
        "word": ["bob,,"],
        "number": ["7,,"],
        "many": ["Ann Lee,,"] * 51,
    }


def test_schema_is_matched_by_name_or_position(project):
    project.write("t.csv", "Day,N\n2020-01-31,1\n2020-02-01,2\n")
    schema = {"fields": [{"name": "day", "type": "date"}, {"name": "n", "type": "integer"}]}
    limited = step("stream_remote_resources", limit_rows=1)
    assert project.collect_rows(add_resource(schema=schema), limited) == [{"day": date(2020, 1, 31), "n": 1}]


def test_text_format_and_ignore_missing(project):
    project.write("page.html", '<p a="1,2">\r\n\r\n end')
    assert project.collect_rows(add_resource(url="page.html", format="txt"), STREAM) == [
        {"data": '<p a="1,2">'},
        {"data": "end"},
    ]
    assert_error(project.run_failing(add_resource(), STREAM), "not-found", "t.csv")
    project.run(add_resource(), step("stream_remote_resources", ignore_missing=True), dump())
    project.write("t.csv", "a\n")
    assert project.get_dirty_reasons() == {"./p": ["t.csv is new"]}


def test_secrets_in_url_or_headers_are_not_published(project, web):
    web.pages["/t.csv"] = ("a\n1\n", {"ETag": '"1"'})
    web.authorization = "Basic bWU6czNjcmV0"
    project.environment["URL"] = f"{web.url}/t.csv?token=s3cret"
    with_password = add_resource("u", url=web.url.replace("//", "//me:s3cret@") + "/t.csv")
    file = add_resource("f", url="env://URL", path="copy.txt", http_headers={"Authorization": web.authorization})
    output = project.run(
        add_resource(url="env://URL", http_headers={"Authorization": web.authorization}),
        with_password,
        STREAM,
        file,
        dump(),
    )
    assert (
        project.read_output(directory="out/data")
        == project.read_output("u", "out/data")
        == (project / "out/copy.txt").read_text()
    )
    stored = output + json.dumps(project.read_descriptor()) + (project / ".streamdag/state.db").read_text("latin-1")
    assert "s3cret" not in stored
    assert "bWU6" not in stored


def test_load_metadata_and_add_metadata_set_package_properties(project):
    project.write("other/datapackage.json", json.dumps({"title": "T", "resources": [{"name": "r", "path": "r.pdf"}]}))
    project.run(step("load_metadata", url="other"), step("add_metadata", name="n"), dump())
    assert [project.read_descriptor()[key] for key in ("title", "name", "resources")] == ["T", "n", []]
