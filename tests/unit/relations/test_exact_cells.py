"""The text of the columns that a relation passes through."""

import polars as pl
import pytest

from streamdag import col
from support.relations import INSTANTS, PRICES, build_prices_dag, read_text_columns

COMPUTED_PRICES = ["1.5", "2.5", "1000", ""]
CASES = {
    "filter": (lambda table: table.filter(col("id") < 3), {"price": PRICES[:2], "at": INSTANTS[:2]}),
    "no_rows": (lambda table: table.filter(col("id") < 0), {"price": []}),
    "select": (
        lambda table: table.select("id", col("price").alias("cost"), when="at"),
        {"cost": PRICES, "when": INSTANTS},
    ),
    "exclude": (lambda table: table.select(pl.exclude("at")).rename({"price": "cost"}), {"cost": PRICES}),
    "join": (lambda table: table.join(table.drop("at"), on="id"), {"price": PRICES, "price_right": PRICES}),
    "concat": (lambda table: table.head(1).concat(table.head(1)), {"at": INSTANTS[:1] * 2}),
    "groups": (lambda table: table.group_by("at").agg(col("price").max()), {"at": INSTANTS, "price": COMPUTED_PRICES}),
    "computed": (lambda table: table.with_columns(col("price").abs()), {"price": COMPUTED_PRICES, "at": INSTANTS}),
    "selector": (lambda table: table.with_columns(pl.selectors.decimal().abs()), {"price": COMPUTED_PRICES}),
    "converted": (
        lambda table: table.head(1).with_columns(col("at").dt.convert_time_zone("UTC")),
        {"at": ["2024-01-01T08:00:00+00:00"]},
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_only_pass_through_columns_keep_source_text(project, case):
    dag = build_prices_dag(project)
    build_relation, expected = CASES[case]
    dag.add("result", build_relation(dag.ref("t")))
    dag.to_package().write(project / "out")
    columns = read_text_columns(project, "result")
    assert {name: columns[name] for name in expected} == expected
