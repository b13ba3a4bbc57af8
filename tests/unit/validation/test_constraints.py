import pytest

from streamdag.columnar.batch import Batch
from streamdag.columnar.column import Column
from streamdag.columnar.field import Field
from streamdag.validation.constraints import ConstraintChecker
from support.project import raises_error


def check_cells(field_type, constraints, cells):
    ConstraintChecker([Field({"name": "v", "type": field_type, "constraints": constraints})])(
        Batch({"v": Column.from_python(cells)}, len(cells))
    )


@pytest.mark.parametrize(
    ("field_type", "constraints", "valid_cells", "invalid_cell"),
    [
        ("string", {"required": True}, ["a"], ""),
        ("array", {"required": True}, ["[]"], ""),
        ("string", {"minLength": 2}, ["éé", ""], "é"),
        ("array", {"maxLength": 1}, ["[1234]"], "[1,2]"),
        ("string", {"pattern": "a|b"}, ["a", "b"], "ab"),
        ("string", {"pattern": r"(?!x)\w+"}, ["ax"], "xa"),
        ("integer", {"minimum": 2**53 + 1}, [str(2**53 + 1)], str(2**53)),
        ("integer", {"exclusiveMaximum": "10"}, ["9", "-99"], "10"),
        ("number", {"maximum": 0.1}, ["0.10", "-INF"], "0.10000000000000000001"),
        ("number", {"minimum": 0}, ["0", "INF"], "NaN"),
        ("number", {"enum": [1.5, "2"]}, ["1.50", "2.0", ""], "3"),
        ("string", {"enum": [2018]}, ["2018"], "2019"),
        ("date", {"minimum": "2020-01-31"}, ["2020-01-31", "2021-01-01"], "2020-01-30"),
        ("datetime", {"maximum": "2020-01-31T10:00:00Z"}, ["2020-01-31T12:00:00+05:00"], "2020-01-31T09:00:00-05:00"),
        ("year", {"exclusiveMinimum": 999}, ["1000"], "0999"),
        ("yearmonth", {"minimum": "2020-02"}, ["2020-10"], "2020-01"),
        ("object", {"jsonSchema": {"required": ["a"]}}, ['{"a": 1}'], "{}"),
    ],
)
def test_first_violating_row_is_reported(field_type, constraints, valid_cells, invalid_cell):
    check_cells(field_type, constraints, valid_cells)
    [constraint_name] = constraints
    with raises_error("constraint-violated", f"row {len(valid_cells) + 1}, field 'v'", constraint_name):
        check_cells(field_type, constraints, [*valid_cells, invalid_cell, invalid_cell])


def test_invalid_cell_is_reported_as_a_cast_failure():
    with raises_error("cast-failed", "row 2, field 'v'", "'x'"):
        check_cells("integer", {"required": True}, ["1", "x"])


@pytest.mark.parametrize(
    ("constraints", "details"),
    [({"minimum": "low"}, ["'low'", "minimum", "integer"]), ({"minimun": 1}, ["'minimun'", "'minimum'"])],
)
def test_invalid_constraint_is_rejected(constraints, details):
    with raises_error("invalid-constraint", *details):
        check_cells("integer", constraints, [])
