"""Values round-trip through polars unchanged, or the error names the cell."""

from datetime import timedelta
from decimal import Decimal

import polars as pl
import pytest

from streamdag import Batch
from streamdag.columnar.batch import bind_batches
from streamdag.columnar.casting import cast_column, to_canonical_text, to_text_column
from streamdag.columnar.column import Column
from streamdag.columnar.field import Field
from support.project import raises_error


def convert_through_polars(field_type, cells):
    resource = {"name": "t", "schema": {"fields": [{"name": "value", "type": field_type}]}}
    [batch] = bind_batches([Batch({"value": Column.from_python(cells)}, len(cells))], resource)
    [result] = bind_batches([batch.with_columns(pl.col("value"))], resource)
    return to_canonical_text(result.get_cast_column("value"), result.get_field("value")).to_list()


@pytest.mark.parametrize(
    "cells",
    [["123456789012345678901234.5", "0.25", None], ["1e-300", "1e300"], ["NaN", "0.1", "-INF"], ["1e-25", "12.5"]],
)
def test_numbers_are_unchanged(cells):
    def normalize(cell):
        return cell and str(Decimal(cell).normalize())

    assert list(map(normalize, convert_through_polars("number", cells))) == list(map(normalize, cells))


@pytest.mark.parametrize(
    ("field_type", "cells"),
    [
        ("datetime", ["2020-09-13T12:26:40.123456789", None]),
        ("datetime", ["2020-09-13T12:26:40.123456789+00:00"]),
        ("datetime", ["9999-12-31T00:00:00", "2020-01-01T10:00:00"]),
        ("time", ["12:26:40.123456789"]),
    ],
)
def test_times_are_unchanged(field_type, cells):
    assert convert_through_polars(field_type, cells) == cells


@pytest.mark.parametrize(
    ("field_type", "cells"),
    [
        ("number", ["1e-25", "12345678901234567.89"]),
        ("number", ["NaN", "12345678901234567.89"]),
        ("datetime", ["2024-01-01T10:00:00+02:00", "2024-01-01T10:00:00"]),
        ("datetime", ["9999-12-31T00:00:00", "2020-09-13T12:26:40.123456789"]),
    ],
)
def test_inexact_conversion_names_the_cell(field_type, cells):
    with raises_error("inexact-value", "row 2", "field 'value'", cells[1]):
        convert_through_polars(field_type, cells)


def test_non_bare_number_preserves_its_sign():
    field = Field({"name": "value", "type": "number", "bareNumber": False})
    expected = {
        "\N{MINUS SIGN}7": "-7",
        "€ \N{EN DASH}7.5": "-7.5",
        "7 (estimate)": "7",
        "7.-": "7",
        "(7)": None,
        "$(7.00)": None,
        "($7.00)": None,
        "7-": None,
    }
    result = cast_column(Column.from_python(list(expected)), field)
    assert result.column.data.to_list() == list(expected.values())
    assert result.invalid_mask.to_list() == [value is None for value in expected.values()]


@pytest.mark.parametrize(
    ("field_type", "date_format", "cell", "expected"),
    [("date", "%d/%m", "31/1", "1900-01-31"), ("datetime", "%b %d %H:%M", "Jan 2 03:04", "1900-01-02T03:04:00")],
)
def test_format_without_year_uses_1900(field_type, date_format, cell, expected):
    field = Field({"name": "value", "type": field_type, "format": date_format})
    assert cast_column(Column.from_python([cell]), field).column.data.to_list() == [expected]


def test_duration_in_untyped_field_is_formatted_as_elapsed_time():
    column = Column.from_python([timedelta(hours=36), timedelta(minutes=-90), timedelta(seconds=1.5), "n/a"])
    expected = ["36:00:00", "-1:30:00", "0:00:01.500000", "n/a"]
    assert to_canonical_text(column, Field({"name": "value", "type": "any"})).to_list() == expected
    assert to_text_column(column).data.to_list() == expected
