"""Value preservation across the steps of a pipeline, including types that a later step declares."""

import pytest

from support.formats import load_json, read_jsonl
from support.project import assert_error, dump, load, set_types, step

pytestmark = pytest.mark.fused


def test_declarations_apply_to_json_strings(project):
    rows = [{"count": "12", "day": "31/01/2020", "note": " a "}, {"count": "", "day": "", "note": ""}]
    declaration = set_types(count="integer", day="date")
    project.run(load_json(project, rows), declaration, dump(format="jsonl"))
    expected = [{"count": 12, "day": "2020-01-31", "note": " a "}, {"count": None, "day": None, "note": ""}]
    assert read_jsonl(project) == expected
    as_csv = load_json(project, rows, strip=True, override_schema={"missingValues": [""]})
    project.run(as_csv, step("printer"), set_types(count="integer"), dump(format="jsonl"))
    assert [(row["count"], row["note"]) for row in read_jsonl(project)] == [(12, "a"), (None, None)]


@pytest.mark.parametrize("file_format", ["csv", "json", "jsonl", "xlsx"])
def test_empty_string_and_null_round_trip_through_a_package(project, file_format):
    rows = [
        {"both": "", "empty": "", "id": 1, "null": "a"},
        {"both": None, "empty": 'b"\n', "id": None, "null": None},
        {"both": "c", "empty": "", "id": 3, "null": None},
    ]
    project.run(load_json(project, rows), dump(format=file_format))
    if file_format != "json":  # frictionless does not count the bytes of a JSON file
        project.assert_valid()
    project.run(step("load_resource", url="out"), dump("copy", format="jsonl"))
    assert read_jsonl(project, "copy") == rows


def test_concatenation_with_json_does_not_hide_numbers_from_the_ordering_check(project):
    project.write("u.csv", "v\n9\n10\n#N/A\n")
    steps = [step("concatenate", fields={"v": []}), step("sort", sort_by=["v"]), dump()]
    assert_error(project.run_failing(load_json(project, [{"v": "5"}]), load("u"), *steps), "ambiguous-order", "'#N/A'")


def test_nested_values_are_written_as_json(project):
    source = """
        from streamdag import Package, processor

        @processor
        def generate(package: Package):
            values = [{"ok": True, "none": None}, ("a", 1), frozendict(b=[1.5]), {2}, b"\\x00\\xff", "text"]
            rows = [{"value": value, "object": frozendict(a=1)} for value in values]
            package.add("t", {"value": "any", "object": "object"}, rows)
    """
    project.run(project.write_script("generate", source), dump())
    cells = ['"{""none"": null, ""ok"": true}"', '"[""a"", 1]"', '"{""b"": [1.5]}"', "[2]", "AP8=", "text"]
    assert project.read_output().splitlines()[1:] == [f'{cell},"{{""a"": 1}}"' for cell in cells]


@pytest.mark.parametrize(
    ("text", "declarations", "expected"),
    [
        ("a;b\n1.200;2,50\n950;3,10\n", {}, [1200, 950]),
        ("a;b\n1.200;2,50 €\n950;3 €\n", {}, [1200, 950]),
        ("a;b\n1.200;2,50\n950;n/a\n", {}, [1200, 950]),
        ("a;b\n1.200;<0,5 kg\n950;-\n", {}, [1200, 950]),
        ("a;b\n1.200;1.002,50\n950;\n", {}, [1200, 950]),
        ("a;b\n1.200;2,50\n950;3,10\n", {"a": "number", "b": "number"}, [1200, 950]),
        ('a,b\n1.200,"2,50"\n950,3\n', {"a": "number", "b": {"type": "number", "decimalChar": ","}}, [1200, 950]),
        ('a,b\n1.200,"2,50"\n950,3\n', {}, ["1.200", "950"]),
        ("a;b;c\n1.200;2,50;1.5\n950;3,10;2\n", {}, ["1.200", "950"]),
        ("a;b\n1.200;2,50\n0.125;3,10\n", {}, [1.2, 0.125]),
        ("a;b\n1.200;2,500\n950;3\n", {}, [1.2, 950]),
        ("a;b\n1.200;Paris, 2,50\n950;Lima\n", {}, [1.2, 950]),
    ],
)
def test_file_has_one_decimal_convention(project, text, declarations, expected):
    project.write("t.csv", text)
    declaration_steps = [set_types(**declarations)] if declarations else []
    project.run(load(), *declaration_steps, dump(format="jsonl"))
    assert [row["a"] for row in read_jsonl(project)] == expected


def test_string_that_is_declared_a_number_later_follows_the_decimal_convention(project):
    to_point = step("find_replace", fields=[{"name": "c", "patterns": [{"find": ",", "replace": "."}]}])
    number = {"type": "number", "missingValues": ["n/a"]}
    text = "a;b;c\n1.200;2,50;1,125\nn/a;3,10;n/a\n"
    assert project.transform_csv(text, to_point, set_types(a=number, c=number)) == "a,b,c\n1200,2.50,1.125\n,3.10,\n"


def test_inferred_thousands_separator_does_not_apply_to_a_later_fraction(project):
    rewrite_step = project.write_row_script("rewrite", "if index: row['a'] = '1.5'")
    assert project.transform_csv("a;b\n1.200;2,50\n950;3,10\n", rewrite_step) == "a,b\n1200,2.50\n1.5,3.10\n"


def test_nanoseconds_are_preserved_when_a_row_function_copies_the_row(project):
    text = "at,clock\n2020-01-01T10:00:00.000000789+0530,10:00:00.123456789\n2020-01-01T10:00:00,10:00:00\n"
    copy_row = project.write_row_script("copy_row", "assert row['at'].hour == 10; row = {**row}")
    output = project.transform_csv(text, set_types(at="datetime", clock="time"), copy_row)
    assert output == text.replace("+0530", "+05:30")
