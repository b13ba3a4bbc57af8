"""The output of each writer."""

import hashlib
import json

import openpyxl

from support.project import dump, load, raises_error, set_types, step


def test_json_is_serialized_as_in_dpp(project):
    project.write("t.csv", "z,a\n1.50,é\n2,\n0.00001,x\n")
    project.run(load(), dump(format="json"))
    expected = r'[{"a": "\u00e9", "z": 1.5},{"a": null, "z": 2.0},{"a": "x", "z": 1e-05}]'
    assert (project / "out/t.json").read_text() == expected


def test_xlsx_text_is_never_a_formula(project):
    project.write("t.csv", "=head,n\n=1+1,2.5\n@x,\nhttp://example.org,\n")
    project.run(load(), dump(format="xlsx"))
    sheet = openpyxl.load_workbook(project / "out/t.xlsx").active
    assert [(cell.data_type, cell.hyperlink) for cell in sheet["A"]] == [("s", None)] * 4
    assert (sheet["A2"].value, sheet["B2"].value) == ("=1+1", 2.5)
    project.write("t.csv", "a\n" + "x" * 40_000)
    with raises_error("limit-exceeded", "'a'", "32,767"):
        project.run(load(), dump(format="xlsx"))


def test_custom_counters_hashed_paths_and_format_by_suffix(project):
    project.write("t.csv", "a\n1\n")
    copies = [step("duplicate", target_name=name, target_path=f"d/{name}") for name in ("u.json", "v.odd")]
    counters = {"resource-rowcount": "stats.rows", "resource-hash": None, "datapackage-bytes": None}
    project.run(load(), *copies, dump(**{"force-format": False, "add-filehash-to-path": True}, counters=counters))
    table, copy = project.read_descriptor()["resources"]
    assert (table["stats"], "hash" in table, "bytes" in project.read_descriptor()) == ({"rows": 1}, False, False)
    assert copy["path"] == f"""d/{hashlib.md5(b'[{"a": 1}]').hexdigest()}/u.json"""
    assert json.loads((project / "out" / copy["path"]).read_text()) == [{"a": 1}]
    notices = "\n".join(project.notices)
    assert "'v.odd'" in notices and "'odd'" in notices


def test_temporal_format_property_sets_the_date_pattern(project):
    project.write("t.csv", "d\n2020-01-31\n")
    project.run(load(), set_types(d={"type": "date", "out": "%d.%m.%Y"}), dump(temporal_format_property="out"))
    assert project.read_output() == "d\n31.01.2020\n"
    project.assert_valid()
