import decimal
import math
import operator
import random
from decimal import Decimal
from functools import partial

import pytest

from streamdag.columnar.column import Column
from streamdag.compute import arithmetic


def select_extremes(columns, precedes):
    indexes = arithmetic.find_extreme_indexes(columns, precedes)
    return Column.from_python([columns[index].get_cell(row) for row, index in enumerate(indexes)])


OPERATIONS = {
    "sum": (arithmetic.sum_columns, lambda values: sum(values, Decimal(0))),
    "product": (arithmetic.multiply_columns, lambda values: math.prod(values) if values else None),
    "min": (partial(select_extremes, precedes=operator.lt), partial(min, default=None)),
    "max": (partial(select_extremes, precedes=operator.gt), partial(max, default=None)),
}


@pytest.mark.parametrize("seed", range(40))
@pytest.mark.parametrize("name", OPERATIONS)
def test_result_digits_match_python_decimal(name, seed):
    rng = random.Random(seed)
    magnitude = rng.choice([2, 1000, 10**9, 10**30])
    scales = rng.choice([[2], [0, 1, 2], [0, 4], [0, 9, -3]])

    def generate_number():
        return None if rng.random() < 0.2 else Decimal(f"{rng.randint(-magnitude, magnitude)}e{-rng.choice(scales)}")

    rows = [[Decimal("1.0")] * 3] + [[generate_number() for _ in range(3)] for _ in range(100)]
    operation, reference = OPERATIONS[name]
    with decimal.localcontext(prec=500):
        expected = [str(reference([value for value in row if value is not None])) for row in rows]
    assert (
        list(map(str, operation([Column.from_python(values) for values in zip(*rows, strict=True)]).data)) == expected
    )
