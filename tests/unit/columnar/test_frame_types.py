import random
from datetime import datetime
from decimal import Decimal

import polars as pl
import pytest

from streamdag.columnar.batch import Batch
from streamdag.columnar.casting import to_text_column
from streamdag.columnar.column import Column
from streamdag.columnar.frames import collect_batches, iterate_frame_batches, spill_to_lazy_frame
from streamdag.errors import StreamdagError
from support.project import raises_error


def make_batches(field_type, cells):
    """Return one batch for each cell, and their resource."""
    resource = {"name": "t", "schema": {"fields": [{"name": "id"}, {"name": "v", "type": field_type}]}}
    batches = [Batch({"id": Column.from_python(["a"]), "v": Column.from_python([cell])}, 1) for cell in cells]
    return iter(batches), resource


def read_text(frame):
    return [cell for batch in iterate_frame_batches(frame) for cell in to_text_column(batch.get_column("v")).data]


@pytest.mark.parametrize(
    ("field_type", "cells", "expected"),
    [
        ("number", ["1.5", "1E-25"], ["1.5", "0.0000000000000000000000001"]),
        ("number", ["0.25", "1" * 36], ["0.25", "1" * 36 + ".00"]),
        ("number", ["0.1", "NaN", None], ["0.1", "nan", ""]),
        ("integer", ["1", "9" * 30], ["1", "9" * 30]),
        ("datetime", [None, "2024-01-01T10:00:00+02:00"], ["", "2024-01-01T08:00:00+00:00"]),
        ("duration", ["P1D", "P1M"], ["P1D", "P1M"]),
    ],
)
def test_batches_share_one_exact_type(tmp_path, field_type, cells, expected):
    assert read_text(spill_to_lazy_frame(*make_batches(field_type, cells), tmp_path)) == expected


def test_nanoseconds_in_a_later_batch_are_preserved():
    values = collect_batches(*make_batches("datetime", ["2024-01-01T10:00:00", "2024-01-01T10:00:00.000000001"]))["v"]
    assert (values[0], values.dt.nanosecond().to_list()) == (datetime(2024, 1, 1, 10), [0, 1])


@pytest.mark.parametrize(
    ("field_type", "cells"),
    [
        ("number", ["12345678901234567.89", "1E-25"]),
        ("number", ["NaN", "12345678901234567.89"]),
        ("integer", ["1", "9" * 45]),
        ("datetime", ["2024-01-01T10:00:00", "2024-01-01T10:00:00+02:00"]),
        ("datetime", ["9999-12-31T00:00:00", "2024-01-01T10:00:00.000000001"]),
        ("time", ["10:00:00", "10:00:00+02:00"]),
    ],
)
def test_column_that_fits_no_type_fails_only_if_it_is_read(tmp_path, field_type, cells):
    frame = spill_to_lazy_frame(*make_batches(field_type, cells), tmp_path)
    assert frame.select("id").collect().height == 2
    for read in (frame.collect, frame.filter(pl.col("v").is_null()).select("id").collect, lambda: read_text(frame)):
        with raises_error("inexact-value", "'t'", "field 'v'"):
            read()


@pytest.mark.parametrize("seed", range(20))
def test_random_numbers_are_exact_or_rejected(seed):
    generator = random.Random(seed)
    numbers = [
        Decimal(f"{generator.randrange(-(10**digits), 10**digits)}E{generator.randint(-25, 10)}")
        for digits in generator.choices([1, 8, 15, 20], k=3)
    ]
    try:
        values = collect_batches(*make_batches("number", numbers))["v"]
    except StreamdagError:
        assert any(Decimal(repr(float(number))) != number for number in numbers)
    else:
        assert [Decimal(str(value)) for value in values] == numbers
