import pytest

from streamdag.columnar.batch import Batch
from streamdag.columnar.column import Column
from streamdag.columnar.field import Field
from streamdag.columnar.text_order import validate_text_order
from streamdag.model.descriptor import INFERRED, PRESERVES_EMPTY_STRINGS
from support.project import raises_error, set_types, step

INFERRED_STRING = {"name": "v", "type": "string", INFERRED: {"type": "string"}}
NUMBERS = [str(number) for number in range(1, 101)]
AMOUNTS = "k,v\na,9\na,10\na,#N/A\n"
ORDERING_STEPS = {
    "sort": step("sort", sort_by="{v}"),
    "deduplicate": step("deduplicate", keys=["k"], latest_by=["v"]),
    "add_computed_field": step("add_computed_field", fields=[{"operation": "min", "target": "m", "source": ["v"]}]),
    "join": step(
        "join",
        source={"name": "t", "key": ["k"]},
        target={"name": "t", "key": None},
        fields={"v": {"aggregate": "max"}},
    ),
}


def validate_cells(cells, batch_length, descriptor=INFERRED_STRING):
    """Return the number of rows that pass through the validation."""
    chunks = (cells[start : start + batch_length] for start in range(0, len(cells), batch_length))
    batches = (Batch({"v": Column.from_python(chunk)}, len(chunk)) for chunk in chunks)
    return sum(map(len, validate_text_order(batches, [Field(descriptor)])))


@pytest.mark.parametrize("batch_length", [1, 1000])
@pytest.mark.parametrize(
    ("cells", "named_cell"),
    [
        ([*NUMBERS, "#N/A"], "#N/A"),
        (["-", "-", "", "n/a", "5"], "-"),
        (["1.5", "10", "pending"], "pending"),
        (["1.5", "10", "<5"], "<5"),
        ([*NUMBERS, "1O"], "1O"),
        ([9, 10.5, "#DIV/0!"], "#DIV/0!"),
        (["2024-01-02", "2023-12-05", "n/a"], "n/a"),
        (["02/01/2024", "05/12/2023"], "02/01/2024"),
        (["2/1/24 9:00", "5/12/23 10:00"], "2/1/24 9:00"),
        (["02.01.24", "05.12.23"], "02.01.24"),
        (["02-01-24", "05-12-23"], "02-01-24"),
        (["2-Jan-24", "5-Dec-23"], "2-Jan-24"),
        (["January 2024", "Feb 2024"], "January 2024"),
        (["01/2024", "12/2023"], "01/2024"),
        (["2024-2-1", "2024-10-1"], "2024-2-1"),
        (["9", "10", "1O", "100", "25"], "1O"),
        (["1,200", "950"], "1,200"),
        (["9", "10"], "9"),
    ],
)
def test_numbers_and_dates_in_an_inferred_string_field_are_rejected(cells, named_cell, batch_length):
    with raises_error("ambiguous-order", f"field 'v': {named_cell!r}", "set_types"):
        validate_cells(cells, batch_length)


@pytest.mark.parametrize("batch_length", [1, 1000])
@pytest.mark.parametrize(
    "cells",
    [
        ["B7", "12", "A1", "01234"],
        ["1", "20", "300", "A1"],
        ["Ann", "Bo", "7", "n/a"],
        [*map(str, range(10001, 10100)), "02134", "n/a"],
        ["90210", "10001", "K1A 0B1"],
        ["3.12.10", "3.9.18"],
        ["Market 12", "Marina 10"],
        ["1.10", "1.9", "1.2.3"],
        ["2024-01-02", "2023-12-05", ""],
        [9, 10, None],
        ["", None],
    ],
)
def test_codes_and_words_are_accepted(cells, batch_length):
    assert validate_cells(cells, batch_length) == len(cells)


@pytest.mark.parametrize(
    "descriptor", [{"name": "v", "type": "string"}, {**INFERRED_STRING, PRESERVES_EMPTY_STRINGS: True}]
)
def test_declared_and_typed_strings_are_accepted(descriptor):
    assert validate_cells(["9", "10", "n/a"], 10, descriptor) == 3


@pytest.mark.parametrize("name", ORDERING_STEPS)
def test_ordering_step_names_the_cell(in_process, name):
    with raises_error("ambiguous-order", "(t.csv, line 4), field 'v': '#N/A'"):
        in_process.transform_csv(AMOUNTS, ORDERING_STEPS[name])


def test_declaring_the_type_resolves_the_error(in_process):
    sort = ORDERING_STEPS["sort"]
    declare_integer = set_types(v={"type": "integer", "missingValues": ["#N/A"]})
    assert in_process.transform_csv(AMOUNTS, declare_integer, sort) == "k,v\na,9\na,10\na,\n"
    assert in_process.transform_csv(AMOUNTS, set_types(v="string"), sort) == "k,v\na,#N/A\na,10\na,9\n"
    assert in_process.transform_csv(AMOUNTS, sort, force_strings=True) == "k,v\na,#N/A\na,10\na,9\n"
