"""Random rows with the types of values that processors emit."""

import datetime as dt
import random
from decimal import Decimal
from zoneinfo import ZoneInfo


def _generate_datetime(rng):
    return dt.datetime(rng.randint(1, 9999), 1, 2) + dt.timedelta(
        seconds=rng.randrange(10**7), microseconds=rng.choice([0, 5])
    )


VALUE_GENERATORS = [
    lambda rng: "".join(rng.choices('ab 1.,"\n\r\0é東😀', k=rng.randrange(20))),
    lambda rng: rng.choice(["", "01", "1.50", "\ud800"]),
    lambda rng: rng.randint(-9, 9),
    lambda rng: rng.randint(-(10**30), 10**30),
    lambda rng: rng.choice([0.1, -0.0, 1e300, float("nan"), float("inf"), rng.random()]),
    lambda rng: Decimal(rng.randint(-(10**45), 10**45)).scaleb(rng.randint(-60, 5)),
    lambda rng: Decimal(rng.choice(["1.50", "2.5", "-0.0", "NaN", "1E+3", "0E-9"])),
    lambda rng: rng.random() < 0.5,
    lambda rng: None,
    _generate_datetime,
    lambda rng: _generate_datetime(rng).date(),
    lambda rng: _generate_datetime(rng).time(),
    lambda rng: _generate_datetime(rng).replace(
        tzinfo=rng.choice([dt.UTC, dt.timezone(dt.timedelta(minutes=330)), ZoneInfo("UTC")])
    ),
    lambda rng: dt.timedelta(days=rng.randint(-9, 9), microseconds=1),
    lambda rng: rng.randbytes(3),
    lambda rng: [generate_value(rng) for _ in range(rng.randrange(3))],
    lambda rng: {rng.choice(["a", 1]): generate_value(rng)},
    lambda rng: (1, {2}),
]
FIELD_NAMES = ["a", "b", "*", "^a$", "", "é", "a\0b", 7, None]


def generate_value(rng):
    return rng.choice(VALUE_GENERATORS)(rng)


def generate_rows(seed, count=60):
    """Return `count` rows. Each column has one or a few value types, and some rows lack some keys."""
    rng = random.Random(seed)
    columns = {
        name: rng.sample(VALUE_GENERATORS, rng.choice([1, 1, 1, 3]))
        for name in rng.sample(FIELD_NAMES, rng.randrange(6))
    }
    absent_rate = rng.choice([0, 0, 0.2])
    null_rate = rng.choice([0, 0.2])
    return [
        {
            column_name: None if rng.random() < null_rate else rng.choice(generators)(rng)
            for column_name, generators in columns.items()
            if rng.random() >= absent_rate
        }
        for _ in range(count)
    ]


def to_exact_reprs(rows):
    """Return `rows` with the repr of each value, which distinguishes 1 from 1.0 and True, and 1.5 from 1.50."""
    return [{name: repr(value) for name, value in row.items()} for row in rows]
