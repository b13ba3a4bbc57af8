import pytest

from support.project import dump, load, raises_error, set_types, step


@pytest.fixture
def project(in_process):
    return in_process


@pytest.mark.parametrize(
    ("cells", "field_type"),
    [
        (["01234", "+4420"], "string"),
        (["1.50", "2.5", "0.00000001", "0." + "3" * 50], "number"),
        (["9" * 5000], "integer"),
        (["2020-01-31T10:20:30Z", "2020-01-31T10:20:30.123456789+05:00"], "datetime"),
        (["2020-01-31 10:20:30"], "datetime"),
        ([*map(str, range(20_000)), "1.5"], "number"),
        ([*map(str, range(20_000)), "1A"], "string"),
    ],
    ids=lambda value: value[-1][:20],
)
def test_cells_round_trip_with_inferred_type(project, cells, field_type):
    text = "k,v\n" + "".join(f"a,{cell}\n" for cell in cells)
    is_unchanged = project.transform_csv(text) == text  # pytest would be slow to show a difference
    assert is_unchanged
    assert project.read_types() == ["string", field_type]


@pytest.mark.parametrize("steps", [[], [set_types(x="number", d="date")]], ids=["inferred", "declared"])
def test_last_row_determines_decimal_and_date_formats(project, steps):
    text = project.transform_csv("x;d\n" + "1;01/02/2020\n" * 20_000 + "1,5;31/01/2020\n", *steps)
    assert text.split()[-2:] == ["1,2020-02-01", "1.5,2020-01-31"]


@pytest.mark.parametrize(
    ("parameters", "name"),
    [({"limit_rows": -1}, "-1"), ({"skip_rows": [{"type": "regex", "value": "("}]}, "skip_rows")],
)
def test_invalid_parameter_is_reported(project, parameters, name):
    with raises_error("invalid-parameter", name):
        project.transform_csv("a\n1\n", **parameters)


def test_notice_counts_skipped_and_padded_rows(project):
    assert project.transform_csv("Title\n\na,b,\n1\n\n\n2,3,\n") == "a,b\n1,\n2,3\n"
    [notice] = project.notices
    assert "1 title row" in notice
    assert "2 blank rows" in notice
    assert "1 short row" in notice


def test_column_without_header_is_kept_if_any_row_has_a_value(project):
    assert project.transform_csv("a,\n" + "x,\n" * 30_000 + "y,z\n").endswith("x,\ny,z\n")


@pytest.mark.parametrize(
    ("text", "parameters", "expected", "types"),
    [
        ("a,a\n1,2\n", {"deduplicate_headers": True}, "a (1),a (2)\n1,2\n", ["integer", "integer"]),
        ("a\n1\n2\nx\n", {"limit_rows": 2}, "a\n1\n2\n", ["integer"]),
        ("a\n1\n", {"force_strings": True}, "a\n1\n", ["string"]),
        ("a,b\n x ,1\n", {"strip": False}, "a,b\n x ,1\n", ["string", "integer"]),
        ("a:b\n1:2\n", {"delimiter": ":"}, "a,b\n1,2\n", ["integer", "integer"]),
        ('a\n"x\n', {"quotechar": ""}, 'a\n"""x"\n', ["string"]),
        ("a,b\n1,NA\n2,3\n", {"override_schema": {"missingValues": ["NA"]}}, "a,b\n1,\n2,3\n", ["integer", "integer"]),
        ("a\n01\n", {"override_fields": {"a": {"type": "integer"}}}, "a\n1\n", ["integer"]),
        ("a\n€\n".encode("cp1252"), {"encoding": "cp1252"}, "a\n€\n", ["string"]),
        ("a,b\n", {}, "a,b\n", ["string", "string"]),
    ],
)
def test_parameters_control_parsing(project, text, parameters, expected, types):
    assert (project.transform_csv(text, **parameters), project.read_types()) == (expected, types)


def test_default_resource_name_is_valid(project):
    project.write("Sales 2020.tsv", "a\nx, y\nz, w\n")
    project.run(step("load", from_="Sales 2020.tsv"), dump())
    assert project.read_output("sales_2020") == 'a\n"x, y"\n"z, w"\n'
    project.assert_valid()


def test_missing_file_error_suggests_closest_name(project):
    project.write("sales.csv", "a\n")
    with raises_error("not-found", "sale.csv", "sales.csv"):
        project.run(load("sale"))


def test_crlf_inside_cell_becomes_lf(project):
    project.transform_csv('a,b\r\n"x\r\ny",1\r\n')
    assert (project / "out/t.csv").read_bytes() == b'a,b\r\n"x\ny",1\r\n'
