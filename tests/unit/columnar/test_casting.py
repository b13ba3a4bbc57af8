import datetime as dt
import random
import re
from decimal import Decimal

import frictionless
import pytest

from streamdag.columnar.casting import cast_column, to_canonical_text, to_equality_keys
from streamdag.columnar.column import Column
from streamdag.columnar.field import Field

NUMBERS = ["0", "-0", "7", "-12", "007", "+5", "1.50", ".5", "5.", "1e3", "1E-9", "NaN", "INF", "-INF", " 4 ", "9" * 40]
DATES = ["2020-01-31", "2020-02-29", "1900-02-29", "2000-02-29", "2021-04-31", "0999-01-01", "0000-01-01", "2020-1-2"]
TIMES = [
    "10:20:30",
    "23:59:60",
    "24:00:00",
    "10:20",
    "10:20:30Z",
    "10:20:30.5",
    "10:20:30.123456+05:30",
    "00:00:00-08:00",
]
FIELDS = [
    ({"type": "string"}, ["a", " a ", "1"]),
    ({"type": "string", "format": "email"}, ["ann@example.org", "ann"]),
    ({"type": "string", "format": "uri"}, ["https://example.org/a", "example"]),
    ({"type": "string", "format": "uuid"}, ["123e4567-e89b-12d3-a456-426614174000"]),
    ({"type": "string", "format": "binary"}, ["aGk=", "aGk"]),
    ({"type": "integer"}, NUMBERS),
    ({"type": "integer", "bareNumber": False}, ["$5", "5%", "-5 m", "none"]),
    ({"type": "integer", "missingValues": ["NA", "-1"]}, ["NA", "-1", "1"]),
    ({"type": "number"}, NUMBERS),
    ({"type": "number", "decimalChar": ","}, ["1,5", "1.5", "-0,250", "3"]),
    ({"type": "number", "decimalChar": ",", "groupChar": "."}, ["1.234,5", "1.234", "1,2,3"]),
    ({"type": "number", "groupChar": ","}, ["1,234.50", "12"]),
    ({"type": "boolean"}, ["true", "False", "TRUE", "1", "0", "yes", "tRue"]),
    ({"type": "boolean", "trueValues": ["yes"], "falseValues": ["no"]}, ["yes", "no", "True", "False"]),
    ({"type": "date"}, DATES),
    ({"type": "date", "format": "%Y-%m-%d"}, DATES),
    ({"type": "date", "format": "%Y-%d-%m"}, ["2020-01-02", "2020-31-01"]),
    ({"type": "date", "format": "%d/%m/%Y"}, ["31/01/2020", "1/2/2020", "30/02/2020", "01/01/0020", "2020-01-31"]),
    ({"type": "date", "format": "%d %b %y"}, ["31 Jan 69", "1 feb 20"]),
    ({"type": "date", "format": "%B %Y"}, ["March 2020", "Mar 2020"]),
    ({"type": "date", "format": "%Y%m%d"}, ["20200131", "20201301"]),
    ({"type": "datetime"}, [f"{day}{separator}{time}" for day in DATES[:3] for separator in "T " for time in TIMES]),
    ({"type": "datetime", "format": "%Y-%m-%dT%H:%M:%S"}, [f"2020-01-31T{time}" for time in TIMES]),
    ({"type": "datetime", "format": "%d/%m/%Y %H:%M"}, ["31/01/2020 10:20", "1/1/2020 1:02", "31/01/2020 24:00"]),
    ({"type": "datetime", "format": "%d/%m/%Y %H"}, ["31/01/2020 10"]),
    ({"type": "datetime", "format": "%Y-%m-%d %H:%M%z"}, ["2020-01-31 10:20+0530"]),
    ({"type": "time"}, TIMES),
    ({"type": "time", "format": "%H.%M"}, ["10.20", "1.2", "25.00"]),
    ({"type": "year"}, ["2020", "0999", "999", "20200"]),
    ({"type": "yearmonth"}, ["2020-01", "2020-13"]),
    ({"type": "duration"}, ["P1Y2M", "PT1.5S", "1 day"]),
    ({"type": "array"}, ["[1, 2.5, null]", "[]", "{}"]),
    ({"type": "list", "itemType": "integer", "delimiter": ";"}, ["1;2", "1;x"]),
    ({"type": "object"}, ['{"a": [1]}', "[]"]),
    ({"type": "geopoint"}, ["10.5, -20", "200,0"]),
    ({"type": "geopoint", "format": "array"}, ["[10, 20]"]),
    ({"type": "geopoint", "format": "object"}, ['{"lon": 10, "lat": 20}']),
    ({"type": "geojson"}, ['{"type": "Point", "coordinates": [1, 2]}', '{"type": "Pint"}']),
    ({"type": "any"}, ["a", "1"]),
]
PYTHON_VALUES = [0, 2020, -1, 10**30, 2.0, 2.5, 1e-7, 1e22, Decimal("3.00"), Decimal("3.10"), True, [1], {"a": 1}]
PYTHON_VALUES += [
    dt.date(2020, 1, 2),
    dt.date(20, 1, 2),
    dt.datetime(2020, 1, 2),
    dt.datetime(2020, 1, 2, 3),
    dt.time(1, 2),
]


def mutate_text(text, rng):
    for _ in range(rng.choice([0, 1, 1, 2])):
        index = rng.randint(0, len(text))
        text = text[:index] + rng.choice(["", *"0123456789", *"0139-+.,: TZe/"]) + text[index + rng.randrange(2) :]
    return text


def normalize_value(value):
    if isinstance(value, dt.datetime | dt.time):
        return value.isoformat(timespec="microseconds")  # frictionless has no finer digits
    if isinstance(value, Decimal | int) and not isinstance(value, bool):
        return str(value)
    return list(value) if isinstance(value, tuple) else value


def assert_matches_frictionless(descriptor, cells):
    descriptor = {"name": "v", **descriptor}
    read_cell = frictionless.Field.from_descriptor(descriptor).create_cell_reader()
    column, invalid_mask = cast_column(Column.from_python(cells), Field(descriptor))
    invalid_flags = [False] * len(cells) if invalid_mask is None else invalid_mask.to_list()
    for cell, value, is_invalid in zip(cells, column.to_python(), invalid_flags, strict=True):
        expected, errors = read_cell(cell)
        assert (normalize_value(value), is_invalid) == (normalize_value(expected), bool(errors)), cell


@pytest.mark.parametrize(("descriptor", "samples"), FIELDS, ids=str)
def test_casting_text_matches_frictionless(descriptor, samples):
    rng = random.Random(1)
    cells = [mutate_text(rng.choice(samples), rng) for _ in range(600)]
    if descriptor.get("bareNumber") is False:  # frictionless reads '.5%' as 5; the correct value is tested below
        cells = [cell for cell in cells if not re.match(r"[^-\d]*\.\d", cell)]
        cells = [cell for cell in cells if not re.search(r"\d ?-\W*$", cell)]  # it also drops the sign of '8-'
    if descriptor.get("format") == "%Y%m%d":  # frictionless guesses which digits are missing; see the test below
        cells = [cell for cell in cells if re.fullmatch(r"\d{8}", cell) or not re.fullmatch(r"[\d ]+", cell)]
    assert_matches_frictionless(descriptor, [*samples, "", None, *cells])
    for sample in samples:  # separately, so that each takes the fast path if it can
        assert_matches_frictionless(descriptor, [sample])


@pytest.mark.parametrize(
    "field_type", ["string", "integer", "number", "boolean", "date", "datetime", "time", "array", "object"]
)
def test_casting_python_values_matches_frictionless(field_type):
    assert_matches_frictionless({"type": field_type}, PYTHON_VALUES)
    for value in PYTHON_VALUES:
        assert_matches_frictionless({"type": field_type}, [value, None])


@pytest.mark.parametrize(
    ("field_type", "pattern", "valid_cell", "value", "invalid_cells"),
    [
        ("date", "%Y%m%d", "20240111", "2024-01-11", ["2024111", "2020131", "202411", "202411 1"]),
        ("date", "%d%m%y", "011124", "2024-11-01", ["11124"]),
        ("date", "20%y%m/%d", "202401/2", "2024-01-02", ["20241/2"]),
        ("date", "%d%b%Y", "1Feb2024", "2024-02-01", ["Feb2024"]),
        ("time", "%H%M%z", "0130+0530", "01:30:00+05:30", ["130+0530"]),
        ("time", "%H%M%S%f", "0102035", "01:02:03.500000", ["10235"]),
        ("datetime", "%Y%m%dT%H:%M", "20240111T1:02", "2024-01-11T01:02:00", ["2024111T01:02"]),
        ("datetime", "%d/%m/%Y %H%M", "1/2/2024 0130", "2024-02-01T01:30:00", ["01/02/2024 130"]),
    ],
)
def test_adjacent_numeric_directives_require_zero_padding(field_type, pattern, valid_cell, value, invalid_cells):
    field = Field({"name": "v", "type": field_type, "format": pattern})
    result = cast_column(Column.from_python([valid_cell, *invalid_cells]), field)
    assert result.invalid_mask.to_list() == [False, *[True] * len(invalid_cells)]
    assert to_canonical_text(result.column, field)[0] == value


def test_date_pattern_accepts_exactly_the_valid_days_of_four_centuries():
    cells = [f"{y}-{m:02}-{d:02}" for y in range(1800, 2200) for m in range(14) for d in (0, 1, 28, 29, 30, 31, 32)]
    assert_matches_frictionless({"type": "date"}, cells)


@pytest.mark.parametrize(
    ("cell", "value"), [("$.50", "0.50"), ("Rs.50", "50"), ("EUR -1.5", "-1.5"), ("95.5%", "95.5")]
)
def test_leading_decimal_point_is_preserved(cell, value):
    field = Field({"name": "v", "type": "number", "bareNumber": False})
    assert to_canonical_text(cast_column(Column.from_python([cell]), field).column, field).to_list() == [value]


@pytest.mark.parametrize(
    ("field_type", "equal_cells", "other_cell"),
    [
        ("number", ["100", "100.0", "1e2", "100.000"], "10"),
        ("number", ["0", "-0.0", "0E-9"], "0.1"),
        ("integer", ["1", "01", "+1"], "10"),
        ("datetime", ["2020-01-31T10:00:00Z", "2020-01-31T15:30:00.000+05:30"], "2020-01-31T10:00:00"),
        ("datetime", ["2020-01-31T10:00:00.5", "2020-01-31 10:00:00.500"], "2020-01-31T10:00:00.500000001"),
        ("object", ['{"a": 1, "b": 2}', '{"b":2,"a":1}'], "{}"),
    ],
)
def test_equal_values_have_equal_keys(field_type, equal_cells, other_cell):
    field = Field({"name": "v", "type": field_type})
    *equal_keys, other_key = to_equality_keys(
        cast_column(Column.from_python([*equal_cells, other_cell]), field).column, field
    )
    assert len(set(equal_keys)) == 1
    assert other_key != equal_keys[0]
