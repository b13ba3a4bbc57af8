import random

import polars as pl
import pytest

from streamdag.columnar.casting import cast_column
from streamdag.columnar.column import Column
from streamdag.columnar.field import Field
from streamdag.columnar.inference.from_text import TextTypeInferrer
from streamdag.model.descriptor import INFERRED

CASES = [
    ("1 -20 0", "integer"),
    ("1 1.50", "number"),
    ("1.5e-7 2e+5", "number"),
    ("12E3 1", "string"),
    ("01234 1", "string"),
    ("+4420", "string"),
    ("1 NaN", "string"),
    ("1_000", "string"),
    ("true FALSE", "boolean"),
    ("true 1", "string"),
    ("2020-01-31", "date"),
    ("2020-01-31 2020-02-30", "string"),
    ("2020-01-31 2020-01-31T10:00:00", "string"),
    ("2020-01-31T10:20:30Z", "datetime"),
    ("10:20:30", "time"),
    ("01/02/2020 03/04/2020", "string"),
    ("01/02/2020 13/04/2020", "date %d/%m/%Y"),
    ("01/02/2020 4/13/2020", "date %m/%d/%Y"),
    ("13/02/2020 04/13/2020", "string"),
    ("31.01.2020", "date %d.%m.%Y"),
    ("31-Jan-2020", "date %d-%b-%Y"),
    ("31/01/20", "string"),
    ("1 1,5", "number ,"),
    ("1,234 2,500", "string"),
    ("1,234 0,500", "number ,"),
    ("1.234,50 12", "string"),
    ("1.5 1,5", "string"),
]


def infer_field(batches, allows_decimal_comma=True):
    inferrer = TextTypeInferrer([""], allows_decimal_comma=allows_decimal_comma)
    for cells in batches:
        inferrer.update(Column(pl.Series(cells, dtype=pl.String)))
    return inferrer.build_field("v")


@pytest.mark.parametrize(("cells", "expected"), CASES)
def test_inferred_type_is_independent_of_row_order_and_batching(cells, expected):
    cells = ["", *cells.split()]
    for batches in ([cells], [[cell] for cell in cells], [[cell] for cell in reversed(cells)]):
        assert " ".join(infer_field(batches)[INFERRED].values()) == expected


def test_date_with_time_of_day_is_a_datetime():
    assert infer_field([["31/01/2020 9:05"]])[INFERRED] == {"type": "datetime", "format": "%d/%m/%Y %H:%M"}
    assert infer_field([["01/02/2020 09:05:00"]])["type"] == "string"


def test_decimal_comma_is_not_inferred_unless_allowed():
    assert infer_field([["1,5"]], allows_decimal_comma=False)["type"] == "string"


@pytest.mark.parametrize("seed", range(200))
def test_inferred_type_accepts_every_cell(seed):
    rng = random.Random(seed)
    cells = rng.choices([cell for case, _ in rng.sample(CASES, rng.choice([1, 2])) for cell in case.split()], k=4)
    assert cast_column(Column.from_python(cells), Field(infer_field([cells[:2], cells[2:]]))).invalid_mask is None
