"""select_fields, rename_fields, delete_fields and set_keys."""

from streamdag.testing import run_processor
from support.project import raises_error, step


def test_keys_follow_renamed_and_selected_fields(in_process):
    steps = (
        step("set_keys", primaryKey="x_id", foreignKeys=[{"fields": "x_up", "reference": {"fields": "x_id"}}]),
        step("rename_fields", fields={"a": "b", "b": "a", r"x_(\w+)": r"\1"}),
        step("select_fields", fields=["id|up", "a", "b"]),
    )
    assert in_process.transform_csv("a,b,c,x_id,x_up\n1,2,3,4,4\n", *steps) == "id,up,a,b\n4,4,2,1\n"
    expected_key = {"fields": ["up"], "reference": {"resource": "", "fields": ["id"]}}
    assert in_process.read_schema()["foreignKeys"] == [expected_key]


def test_rename_to_an_existing_name_is_an_error():
    with raises_error("duplicate-field", "'b'"):
        run_processor("rename_fields", {"t": [{"a": 1, "b": 2}]}, fields={"a": "b"})


def test_delete_fields_drops_their_keys():
    keyed = run_processor("set_keys", {"t": [{"a1": 1, "a2": 2, "b": 3}]}, primaryKey="a1", uniqueKeys=[["b"]])
    table = run_processor("delete_fields", keyed, fields=[r"a\d"])["t"]
    assert table.rows() == [{"b": 3}]
    assert "primaryKey" not in table.schema
    assert table.schema["uniqueKeys"] == [["b"]]


def test_delete_fields_without_regex():
    result = run_processor("delete_fields", {"t": [{"a.": 1, "ab": 2}]}, fields=["a."], regex=False)
    assert result["t"].rows() == [{"ab": 2}]


def test_delete_fields_fails_on_an_unknown_field_only_if_required():
    [notice] = run_processor("delete_fields", {"t": [{"id": 1}]}, fields=["di"]).notices
    assert "'di'" in notice
    with raises_error("unknown-field", "'di'"):
        run_processor("delete_fields", {"t": [{"id": 1}]}, fields=["di"], required=True)


def test_key_with_an_unknown_field_is_an_error():
    with raises_error("unknown-field", "'di'"):
        run_processor("set_keys", {"t": [{"id": 1}]}, primaryKey="di")
