import random
from datetime import UTC, date, datetime
from decimal import Decimal

import polars as pl
import pytest

from streamdag.compute.join_index import JoinIndex

VALUES_BY_DTYPE = [
    (pl.Int64, range(-20, 20)),
    (pl.String, ["", "a", "é", "a rather longer text", "a rather longer test"]),
    (pl.Float64, [0.0, -0.0, 1.5, float("nan"), float("inf")]),
    (pl.Decimal(38, 4), [Decimal("1.5"), Decimal("1.50"), Decimal(0), Decimal(-2)]),
    (pl.Boolean, [True, False]),
    (pl.Date, [date(2024, 1, day) for day in range(1, 9)]),
    (pl.Datetime("us", "UTC"), [datetime(2024, 1, 1, hour, tzinfo=UTC) for hour in range(9)]),
]


@pytest.mark.parametrize("seed", range(60))
def test_indexed_join_matches_polars_join(seed):
    rng = random.Random(seed)
    key_columns = dict(zip("ab", rng.sample(VALUES_BY_DTYPE, rng.randint(1, 2)), strict=False))

    def generate_frame(row_count):
        return pl.DataFrame(
            [
                pl.Series(name, rng.choices([*values, None], k=row_count), dtype)
                for name, (dtype, values) in key_columns.items()
            ]
        )

    indexed_frame = pl.concat([generate_frame(30), generate_frame(5)], rechunk=False)
    indexed_frame = indexed_frame.unique(maintain_order=True).with_row_index("match_index")
    join_index = JoinIndex(indexed_frame, list(key_columns))
    for rows in map(generate_frame, (0, 1, 1, 2, 3, 50)):
        for how in ("semi", "anti", "left"):
            expected = rows.join(indexed_frame, on=list(key_columns), how=how, nulls_equal=True, maintain_order="left")
            assert join_index.join(rows, how).equals(expected)
