import csv

import pytest

from streamdag.testing import run_processor
from support.project import raises_error, step

TABLE = "a,b,n,day,zip\n0.1,0.20,1,2020-01-31,10001\n1.5,,10,,20002\n"


def create_field(operation, source=(), argument="", target="new"):
    return {"operation": operation, "target": target, "source": list(source), "with": argument}


@pytest.mark.parametrize(
    ("field", "expected", "field_type"),
    [
        (create_field("sum", "abn"), ["1.30", "11.5"], "number"),
        (create_field("sum", "nn"), ["2", "20"], "integer"),
        (create_field("multiply", "ab"), ["0.020", "1.5"], "number"),
        (create_field("avg", "abn"), ["0.4333333333333333333333333333", "5.75"], "number"),
        (create_field("min", "bn"), ["0.20", "10"], "number"),
        (create_field("max", ["day"]), ["2020-01-31", ""], "date"),
        (create_field("join", "ab", "/"), ["0.1/0.20", "1.5/"], "string"),
        (create_field("format", argument="{{{b}}} {n:03d} {day:%b}"), ["{0.20} 001 Jan", "{} 010 "], "string"),
        (create_field("format", argument="{zip[0]}"), ["1", "2"], "string"),
        (create_field("format", argument="{day:.4}"), ["2020", ""], "string"),
        (create_field("constant", argument=5), ["5", "5"], "any"),
        (create_field("constant", argument="2020", target={"name": "new", "type": "year"}), ["2020", "2020"], "year"),
    ],
)
def test_operations(in_process, field, expected, field_type):
    text = in_process.transform_csv(TABLE, step("add_computed_field", fields=[field]))
    assert [row["new"] for row in csv.DictReader(text.splitlines())] == expected
    assert in_process.read_types()[-1] == field_type


def test_field_may_use_or_replace_an_earlier_field():
    fields = [create_field("sum", "aa", target="b"), create_field("multiply", "ab", target="a")]
    result = run_processor("add_computed_field", {"t": [{"a": 3, "b": "x"}]}, fields=fields)
    assert result["t"].rows() == [{"a": 18, "b": 6}]


def test_non_numeric_operand_error_names_the_cell(in_process):
    with raises_error("cast-failed", "line 3", "'b'", "'n/a'", "number"):
        in_process.transform_csv("a,b\n1,2\n3,n/a\n", step("add_computed_field", fields=[create_field("sum", "ab")]))
