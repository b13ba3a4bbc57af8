"""Each vectorized fast path gives the same result as the general implementation."""

import json
import random
import re

import polars as pl
import pytest

from streamdag.columnar.batch import Batch
from streamdag.columnar.casting import MIN_WIDE_TABLE_COLUMNS, cast_column, cast_columns, to_text_column
from streamdag.columnar.column import Column
from streamdag.columnar.field import Field
from streamdag.columnar.inference import from_text
from streamdag.columnar.rows import iterate_rows
from streamdag.columnar.types.structured import parse_json_number
from streamdag.compute.regex_replace import _is_portable, replace_pattern
from streamdag.compute.row_packing import RowPacker
from streamdag.compute.template import Template
from streamdag.formats.json.flat_objects import parse_flat_objects

REGULAR_CELLS = [
    ["0", "12", "7"],
    ["1.5", "2", "-0.25"],
    ["2020-01-31", "1999-12-01"],
    ["01/02/2020", "03/04/2021"],
    ["1,234"],
]
IRREGULAR_CELLS = ["", "NA", "007", "+1", "1,5", "13/01/2020", "1e3", "x", "-0", " 1", "1_0"]


def create_series(values):
    return pl.Series(values=values, dtype=pl.String)


def generate_wide_batch(rng, irregular_rate):
    columns = {}
    for index in range(MIN_WIDE_TABLE_COLUMNS + 6):
        regular_cells = REGULAR_CELLS[index % len(REGULAR_CELLS)]
        cells = [rng.choice(IRREGULAR_CELLS if rng.random() < irregular_rate else regular_cells) for _ in range(3)]
        columns[index] = Column(create_series(cells))
    return Batch(columns, 3)


@pytest.fixture(params=[0, 0.003, 0.05])
def wide_batches(request):
    rng = random.Random(request.param)
    return [generate_wide_batch(rng, irregular_rate=request.param) for _ in range(8)]


def test_wide_table_cast_matches_casting_each_column(wide_batches):
    properties = [
        {"type": "integer"},
        {"type": "number"},
        {"type": "date"},
        {"type": "date", "format": "%d/%m/%Y"},
        {"type": "number", "groupChar": ",", "missingValues": ["NA"]},
    ]
    for batch in wide_batches:
        pairs = [
            (column, Field({"name": "f", **properties[index % len(properties)]}))
            for index, column in batch.columns.items()
        ]
        for actual, expected in zip(cast_columns(pairs), (cast_column(*pair) for pair in pairs), strict=True):
            assert actual.column.encoding == expected.column.encoding
            assert actual.column.data.to_list() == expected.column.data.to_list()
            assert (actual.invalid_mask is None) == (expected.invalid_mask is None)


def test_wide_table_inference_matches_inferring_each_column(wide_batches, monkeypatch):
    def infer_fields():
        names = wide_batches[0].columns
        inferrers = {name: from_text.TextTypeInferrer([""], allows_decimal_comma=True) for name in names}
        from_text.update_inferrers(wide_batches, inferrers, (), is_all_text=True)
        return [inferrer.build_field("f") for inferrer in inferrers.values()]

    actual = infer_fields()
    monkeypatch.setattr(from_text, "MIN_WIDE_TABLE_COLUMNS", 10**6)
    assert actual == infer_fields()


def test_replace_pattern_matches_re_sub():
    rng = random.Random(1)
    portable_count = 0
    tokens = [
        *"ab1 -.^$|()*+?<",
        "(?:",
        r"\d",
        r"\w",
        r"\s",
        r"\S",
        r"\.",
        r"\/",
        r"\b",
        "[a-c]",
        "[^a ]",
        r"[\d.]",
        "{2}",
        "{1,}",
    ]
    cells = ["".join(rng.choices("aab1 .-/<\né٣", k=rng.randrange(7))) for _ in range(60)]
    for _ in range(4000):
        replacement = rng.choice(["", "x", r"<\1>", r"\1a", "$1", "$", r"\\", r"\g<0>"])
        try:
            pattern = re.compile("".join(rng.choices(tokens, k=rng.randint(1, 6))))
            expected = [pattern.sub(replacement, cell) for cell in cells]
        except re.error, IndexError:
            continue
        portable_count += _is_portable(pattern)
        assert replace_pattern(create_series([*cells, None]), pattern, replacement).to_list() == [*expected, None], (
            pattern
        )
    assert portable_count > 400


def test_float_text_matches_repr():
    rng = random.Random(2)
    for power in range(-8, 20):
        values = [0.0, -0.0, *(round(rng.uniform(1, 10), rng.randrange(17)) * 10.0**power for _ in range(200))]
        assert to_text_column(Column.from_python([*values, None])).data.to_list() == [*map(repr, values), ""]


def test_template_formats_repeated_cells():
    fields = {"n": Field({"name": "n", "type": "integer"})}
    batch = Batch({"n": Column(create_series(["7", None, "", "12"] * 5))}, 20, fields=fields)
    assert Template("{n:03d}").render(batch).to_list() == ["007", "", "", "012"] * 5


def test_flat_json_parser_matches_json_loads():
    rng = random.Random(3)
    regular_literals = [
        ["1", "-0", "-12345678901234567"],
        ["1.50", "-0.0", "0.1", "1234567.89012"],
        ["true", "false"],
        ['"a"', '""', r'"\u00e9\n\"\/"', '"é, \\\\"', '"1"'],
    ]
    irregular_literals = ["null", "1", "1.5", "1e5", "9" * 19, "0.12345678901234567"]
    irregular_literals += ['"x"', "[1]", r'"\ud83d"', "01", '"\t"', "1}{"]

    def generate_line(literals_by_key, space):
        members = (
            f'"{key}":{space}{rng.choice(irregular_literals if rng.random() < 0.02 else literals)}'
            for key, literals in literals_by_key.items()
        )
        return "{" + f",{space}".join(members) + "}"

    fast_path_count = 0
    for _ in range(150):
        literals_by_key = dict(zip(["b", "a.*", "é"], rng.choices(regular_literals, k=3), strict=True))
        space = rng.choice(["", " "])
        lines = [generate_line(literals_by_key, space) for _ in range(20)]
        if (frame := parse_flat_objects("\n".join([*lines, ""]).encode())) is not None:
            fast_path_count += 1
            assert repr(frame.to_dicts()) == repr([json.loads(line, parse_float=parse_json_number) for line in lines])
    assert 30 < fast_path_count < 120


def test_packed_rows_round_trip_with_reserved_characters():
    rng = random.Random(4)
    packer = RowPacker()
    frames = []
    rows = []
    for _ in range(60):
        cells = rng.choice([["a", "", None], ["\x1f", "b", None], ["\x1e", "é"], ["\x1e", None], [1, None], [{}, 2]])
        columns = {name: rng.choices(cells, k=3) for name in "xyz"[: rng.randint(1, 3)]}
        frames.append(packer.pack(Batch({name: Column.from_python(values) for name, values in columns.items()}, 3)))
        rows += [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]
    assert [row.inner for row in iterate_rows([packer.unpack(pl.concat(frames))], typed=False)] == rows
