"""Sorting and grouping match plain Python, for any division of the rows into batches."""

import random
import signal
import statistics
import threading
from collections import Counter, defaultdict
from dataclasses import replace
from datetime import UTC, datetime, timedelta, timezone
from decimal import Decimal, localcontext

import polars as pl
import pytest

from streamdag.columnar.batch import Batch
from streamdag.columnar.field import Field
from streamdag.columnar.rows import BatchBuilder, iterate_rows
from streamdag.compute.aggregates import AGGREGATES
from streamdag.compute.duckdb_engine import DuckDBEngine
from streamdag.compute.grouping import aggregate_groups
from streamdag.compute.row_keys import TupleKey
from streamdag.compute.sort_keys import build_sort_keys, get_sortable_column
from streamdag.errors import StreamdagError
from support.random_values import generate_rows, to_exact_reprs


@pytest.fixture
def engine(tmp_path):
    return DuckDBEngine(tmp_path, 10**8, batch_bytes=600)


def split_into_batches(rows, rng, **types):
    fields = {name: Field({"name": name, "type": field_type}) for name, field_type in types.items()}
    while rows:
        row_count = rng.randint(1, 15)
        yield from (replace(batch, fields=fields) for batch in BatchBuilder(rows[:row_count], 1 << 20))
        rows = rows[row_count:]


def generate_number(rng):
    digit_count = rng.choice([1, 3, 17, 45])
    base = Decimal(rng.choice([0, 0, 2**53, 10**30])) * rng.choice([1, -1])
    with localcontext(prec=200):
        return base + Decimal(rng.randint(-(10**digit_count), 10**digit_count)).scaleb(
            -rng.choice([0, 1, 2, digit_count])
        )


def generate_instant(rng):
    timestamp = datetime(1969, 12, 31, 23, 59, tzinfo=UTC) + timedelta(milliseconds=rng.randint(0, 400) * 300)
    return timestamp.astimezone(timezone(timedelta(hours=rng.randint(-5, 5))))


VALUE_GENERATORS = {
    "number": generate_number,
    "integer": lambda rng: rng.choice([0, 2**63, -(2**53)]) + rng.randint(-3, 3),
    "string": lambda rng: "".join(rng.choices("aB é😀", k=rng.randint(1, 3))),
    "datetime": generate_instant,
    "date": lambda rng: (datetime(1, 1, 1) + timedelta(rng.randint(0, 10**6))).date(),
    "boolean": lambda rng: rng.random() < 0.5,
    "duration": lambda rng: timedelta(hours=rng.randint(0, 50)),
    "any": lambda rng: rng.choice([rng.randint(-20, 20), rng.randint(-20, 20) / 4]),
}


@pytest.mark.parametrize("seed", range(16))
def test_sort_is_exact_and_stable(engine, seed):
    rng = random.Random(seed)
    field_type = list(VALUE_GENERATORS)[seed % 8]
    descending = seed >= 8
    rows = [{"v": VALUE_GENERATORS[field_type](rng) if rng.random() < 0.9 else None, "n": n} for n in range(150)]
    keyed_batches = (
        (build_sort_keys(get_sortable_column(batch, "v"), batch.get_field("v")), batch)
        for batch in split_into_batches(rows, rng, v=field_type)
    )
    actual = [row["n"] for row in iterate_rows(engine.sort_batches(keyed_batches, descending=descending), typed=False)]
    non_null_rows = sorted((row for row in rows if row["v"] is not None), key=lambda row: row["v"], reverse=descending)
    assert actual == [row["n"] for row in non_null_rows] + [row["n"] for row in rows if row["v"] is None]


@pytest.mark.parametrize("seed", range(20))
def test_sort_preserves_random_values(engine, seed):
    rng = random.Random(seed)
    rows = [{**row, "rank": rng.random()} for part in range(3) for row in generate_rows(3 * seed + part, 20)]
    keyed_batches = (([batch.columns["rank"].data], batch) for batch in split_into_batches(rows, rng))
    actual = [row.inner for row in iterate_rows(engine.sort_batches(keyed_batches), typed=False)]
    assert to_exact_reprs(actual) == to_exact_reprs(sorted(rows, key=lambda row: row["rank"]))


def compute_mean(values):
    total = sum(values)
    with localcontext(prec=28):
        return total / len(values) if len(values) > 1 else total


def compute_median(values):
    lower = statistics.median_low(values)
    return lower if len(values) % 2 else compute_mean([lower, statistics.median_high(values)])


ARRAY_AGGREGATES = ("array", "set", "counters")  # these give [] for a group with no values
REFERENCE_AGGREGATES = {
    "first": lambda values: values[0],
    "last": lambda values: values[-1],
    "min": min,
    "max": max,
    "sum": lambda values: sum(values[1:], values[0]),
    "avg": compute_mean,
    "median": compute_median,
    "array": list,
    "set": lambda values: list(dict.fromkeys(values)),
    "counters": lambda values: list(map(list, Counter(values).most_common())),
}


@pytest.mark.parametrize("seed", range(12))
def test_aggregates_match_reference_implementations(engine, seed):
    rng = random.Random(seed)
    names = [name for name in REFERENCE_AGGREGATES if seed % 2 or AGGREGATES[name].is_associative]

    def generate_value():
        return generate_number(rng) if seed % 3 else Decimal(rng.randint(-30, 30)).scaleb(-rng.randint(0, 2))

    rows = [
        {
            "a": rng.choice(["x", "x:y", None]),
            "b": rng.choice(["y:z", "z", str(rng.randint(0, 9))]),
            "v": generate_value(),
        }
        for _ in range(200)
    ]
    groups = defaultdict(list)
    for row in rows:
        row["v"] = None if rng.random() < 0.3 else row["v"]
        groups[row["a"], row["b"]].append(row["v"])
    aggregates = {name: AGGREGATES[name](Field({"name": "v", "type": "number"})) for name in [*names, "count"]}
    aggregates |= {name: AGGREGATES["any"](Field({"name": name})) for name in "ab"}
    key = TupleKey(["a", "b"])
    batches = split_into_batches(rows, rng, a="string", b="string", v="number")
    results = aggregate_groups(((key(batch, nulls_match=True), batch) for batch in batches), aggregates, engine)
    result_rows = list(iterate_rows((batch for _, batch in results), typed=False))
    assert [f"{row['a']}:{row['b']}" for row in result_rows] == sorted(f"{a}:{b}" for a, b in groups)
    for row in result_rows:
        cells = groups.pop((row["a"], row["b"]))
        values = [value for value in cells if value is not None]
        with localcontext(prec=200):
            expected = {
                name: REFERENCE_AGGREGATES[name](values) if values or name in ARRAY_AGGREGATES else None
                for name in names
            }
        assert {name: row[name] for name in names} == expected
        assert (row["count"], str(row["sum"])) == (len(cells), str(expected["sum"]))


def test_input_error_is_raised_instead_of_truncating_the_result(engine):
    input_error = StreamdagError("invalid row")

    def generate_frames():
        yield pl.DataFrame({"a": [1]})
        raise input_error

    with pytest.raises(StreamdagError) as raised:
        list(engine.run_query("select * from t order by a", t=generate_frames()))
    assert raised.value is input_error


def test_sigint_during_query_raises_keyboard_interrupt(tmp_path):
    with pytest.raises(KeyboardInterrupt), DuckDBEngine(tmp_path, 200_000_000).connect() as database:
        threading.Timer(0.2, signal.raise_signal, [signal.SIGINT]).start()
        database.execute("select sum(hash(i)) from range(1000000000000) numbers(i)")


def test_wide_rows_are_sorted_in_batches_of_bounded_size(tmp_path):
    engine = DuckDBEngine(tmp_path, 10**8, batch_bytes=100_000)
    texts = [f"{index}\x1eé" * 2000 if index % 3 else None for index in range(600)]
    keys = pl.Series([text is None for text in texts])
    batches = list(engine.sort_batches([([keys], Batch.from_polars(pl.DataFrame({"text": texts})))]))
    assert [text for batch in batches for text in batch["text"]] == sorted(texts, key=lambda text: text is None)
    assert max(batch.estimated_bytes for batch in batches) < 2 * engine.batch_bytes
