"""Random typed tables, and a comparison of their values with the cells that are read back from a store."""

import base64
import json
import random
import re
import uuid
from collections.abc import Callable
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from typing import NamedTuple

import isodate

HINT = "streamdag:storageType"
TEXT = {"type": "string", "missingValues": []}


class ColumnType(NamedTuple):
    field: dict
    edge_values: list
    generate_value: Callable
    normalize_cell: Callable  # to a value that is equal only for the same logical value


def normalize_number(cell):
    assert not isinstance(cell, bool)
    number = Decimal(repr(cell) if isinstance(cell, float) else cell)
    return "NaN" if number.is_nan() else number


def normalize_text(cell):
    assert isinstance(cell, str), cell
    return cell


def normalize_boolean(cell):
    return {"true": True, "1": True, "false": False, "0": False}[str(cell).lower()]


def normalize_date(cell):
    return datetime.fromisoformat(str(cell))


def normalize_temporal(cell):
    """Return the value to the microsecond, whether it has an offset, and its nanoseconds."""
    text = cell if isinstance(cell, str) else cell.isoformat()
    value = datetime.fromisoformat(f"2000-01-02T{text}" if text[2] == ":" else text)
    return value, value.tzinfo is not None, "".join(re.findall(r"\.\d{6}(\d+)", text)).rstrip("0")


def normalize_json(cell):
    def normalize(value):
        if isinstance(value, dict):
            return {key: normalize(item) for key, item in value.items()}
        if isinstance(value, list):
            return list(map(normalize, value))
        return normalize_number(value) if type(value) in (int, float, Decimal) else (type(value), value)

    return normalize(json.loads(cell, parse_float=Decimal) if isinstance(cell, str) else cell)


def normalize_binary(cell):
    return base64.b64decode(cell, validate=True) if isinstance(cell, str) else cell


def normalize_duration(cell):
    return cell if isinstance(cell, timedelta) else isodate.parse_duration(cell)


def normalize_pair(cell):
    parts = cell if isinstance(cell, list) else re.findall(r"(?<!\d)-?[\d.]+", cell)
    return list(map(normalize_number, parts))


def generate_text(rng):
    return "".join(rng.choices("ab 1.,;\"'\\\n\té東😀", k=rng.randrange(12)))


def generate_datetime(rng):
    elapsed = timedelta(seconds=rng.randrange(10**7), microseconds=rng.choice([0, rng.randrange(10**6)]))
    return datetime(rng.randint(2, 9998), 1, 1) + elapsed


def generate_instant(rng):
    return generate_datetime(rng).replace(tzinfo=timezone(timedelta(minutes=15 * rng.randint(-48, 56))))


def generate_decimal(rng, digits, scale):
    return Decimal(f"{rng.randint(-(10**digits), 10**digits)}E{-scale}")


def generate_json(rng, depth=2):
    scalars = [generate_text(rng), rng.randint(-(10**20), 10**20), generate_decimal(rng, 25, 5), 0.5, True, None]
    if not depth or rng.random() < 0.4:
        return rng.choice(scalars)
    items = [generate_json(rng, depth - 1) for _ in range(rng.randrange(3))]
    return items if rng.random() < 0.5 else {generate_text(rng): item for item in items}


COLUMN_TYPES = {
    "text": ColumnType(TEXT, ["", " ", " padded ", "NULL", "\\N", "=1+1", "a\r\nb"], generate_text, normalize_text),
    "code": ColumnType(TEXT, ["1.10", "007", "1e5"], lambda rng: str(rng.randrange(999)), normalize_text),
    "uuid": ColumnType(
        {"type": "string", HINT: "uuid"},
        [str(uuid.UUID(int=1))],
        lambda rng: str(uuid.UUID(int=rng.getrandbits(128))),
        lambda cell: uuid.UUID(str(cell)),
    ),
    "binary": ColumnType(
        {**TEXT, "format": "binary"},
        ["", "AP8Q", "1234"],
        lambda rng: base64.b64encode(rng.randbytes(rng.randrange(9))).decode(),
        normalize_binary,
    ),
    "integer": ColumnType(
        {"type": "integer"}, [0, 2**53 + 1, 2**63 - 1, -(2**63)], lambda rng: rng.randint(-99, 99), normalize_number
    ),
    "big_integer": ColumnType(
        {"type": "integer"}, [2**64 - 1], lambda rng: rng.randint(-(10**30), 10**30), normalize_number
    ),
    "money": ColumnType(
        {"type": "number"}, [Decimal("1.50")], lambda rng: generate_decimal(rng, 9, 2), normalize_number
    ),
    "long_decimal": ColumnType(
        {"type": "number"},
        [Decimal("12345678901234567.89"), Decimal("1E-12")],
        lambda rng: generate_decimal(rng, 30, 12),
        normalize_number,
    ),
    "extreme_decimal": ColumnType(
        {"type": "number"},
        [Decimal("1.000000000000000000001E+60"), Decimal("1E-400")],
        lambda rng: generate_decimal(rng, 45, rng.randint(-20, 60)),
        normalize_number,
    ),
    "float": ColumnType(
        {"type": "number", HINT: "float64"},
        [0.1, 1e-20, 5e-324, 1.7976931348623157e308, 0.1 + 0.2],
        lambda rng: rng.uniform(-1, 1) * 10 ** rng.randint(-30, 30),
        normalize_number,
    ),
    "non_finite": ColumnType(
        {"type": "number"}, [float("nan"), float("inf"), float("-inf")], lambda rng: rng.random(), normalize_number
    ),
    "boolean": ColumnType({"type": "boolean"}, [True, False], lambda rng: rng.random() < 0.5, normalize_boolean),
    "date": ColumnType(
        {"type": "date"},
        [date.min, date.max, date(1900, 2, 28)],
        lambda rng: generate_datetime(rng).date(),
        normalize_date,
    ),
    "naive": ColumnType({"type": "datetime"}, [datetime.min, datetime.max], generate_datetime, normalize_temporal),
    "instant": ColumnType(
        {"type": "datetime"},
        [datetime.min.replace(tzinfo=UTC), datetime.max.replace(tzinfo=UTC)],
        generate_instant,
        normalize_temporal,
    ),
    "mixed_offsets": ColumnType(
        {"type": "datetime"},
        [datetime(2020, 1, 1), datetime(2020, 1, 1, tzinfo=UTC)],
        generate_instant,
        normalize_temporal,
    ),
    "nanoseconds": ColumnType(
        {"type": "datetime"},
        ["2020-09-13T12:26:40.123456789"],
        lambda rng: f"{rng.choice([1700, 2250, 9000])}-01-02T03:04:05.{rng.randrange(10**9):09}",
        normalize_temporal,
    ),
    "time": ColumnType(
        {"type": "time"}, [time.min, time.max], lambda rng: generate_datetime(rng).time(), normalize_temporal
    ),
    "zoned_time": ColumnType({"type": "time"}, [], lambda rng: generate_instant(rng).timetz(), normalize_temporal),
    "year": ColumnType({"type": "year"}, [1, 9999], lambda rng: rng.randint(1, 9999), normalize_number),
    "yearmonth": ColumnType({"type": "yearmonth"}, [], lambda rng: [rng.randint(1000, 9999), 7], normalize_pair),
    "geopoint": ColumnType({"type": "geopoint"}, [], lambda rng: f"{rng.randint(-99, 99)}.25, -0.5", normalize_pair),
    "duration": ColumnType(
        {"type": "duration", HINT: "interval"},
        [timedelta(0), timedelta(seconds=-1.5)],
        lambda rng: timedelta(microseconds=rng.randint(-(10**13), 10**13)),
        normalize_duration,
    ),
    "list": ColumnType(
        {"type": "list"}, [], lambda rng: f"a,{rng.randrange(9)}", lambda cell: re.findall(r"\w", str(cell))
    ),
    "geojson": ColumnType(
        {"type": "geojson"}, [], lambda rng: {"type": "Point", "coordinates": [rng.randrange(90), 0.5]}, normalize_json
    ),
    "object": ColumnType({"type": "object"}, [{}], lambda rng: {"key": generate_json(rng)}, normalize_json),
    "array": ColumnType({"type": "array"}, [[], [None]], lambda rng: [generate_json(rng)], normalize_json),
    "json": ColumnType({"type": "any", HINT: "json"}, [7, [], {}], lambda rng: [generate_json(rng)], normalize_json),
    "integer_array": ColumnType(
        {"type": "array", HINT: "array<int64>"}, [[], [None, 2**63 - 1]], lambda rng: [rng.randrange(9)], normalize_json
    ),
    "text_array": ColumnType(
        {"type": "array", HINT: "array<text>"}, [["", "NULL", None]], lambda rng: [generate_text(rng)], normalize_json
    ),
    "nul": ColumnType(TEXT, ["a\0b"], generate_text, normalize_text),
}


def generate_columns(seed, row_count=16):
    """Return a column for each of COLUMN_TYPES, by name: its edge values, a null, and random values, shuffled."""
    rng = random.Random(seed)
    columns = {}
    for name in rng.sample(list(COLUMN_TYPES), len(COLUMN_TYPES)):
        column_type = COLUMN_TYPES[name]
        values = [*column_type.edge_values, None]
        values += [column_type.generate_value(rng) for _ in range(row_count - len(values))]
        rng.shuffle(values)
        columns[name] = values
    return columns


def normalize_cells(name, cells):
    return [None if cell is None else COLUMN_TYPES[name].normalize_cell(cell) for cell in cells]
