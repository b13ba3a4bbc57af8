"""Template keys match `str.format`, and two rows have equal keys only if they have equal values."""

from contextlib import suppress
from datetime import date

import polars as pl

from streamdag.columnar.batch import Batch, bind_batches
from streamdag.compute.row_keys import TemplateKey, TupleKey
from streamdag.errors import StreamdagError
from support.mutations import mutate_sequence

COLUMNS = {"s": ["ab", "é{"], "n": ["7", "1200000"], "d": ["2020-01-31", "1999-12-01"]}
ROWS = [
    {"s": text, "n": int(number), "d": date.fromisoformat(day)}
    for text, number, day in zip(*COLUMNS.values(), strict=True)
]
FORMATS = ["{s}-{n:05d}", "{{{s!r:>8}}}", "{s[0]}{d.year}", "{d:%Y/%m} {n:,}", "{n:.2f}{n.real:x}", "{#}:{s:.1}"]
FORMAT_TOKENS = [*"{}[].:!#sndrac0159<^=+,_%eé٣ \0", "{s}", "999", "9" * 30, "__class__"]


def create_batch(columns, **types):
    fields = [{"name": name, "type": types.get(name, "string")} for name in columns]
    batch = Batch.from_polars(pl.DataFrame(columns, schema=dict.fromkeys(columns, pl.String)))
    return next(bind_batches([batch], {"name": "t", "schema": {"fields": fields, "missingValues": []}}))


def test_template_key_matches_str_format(fuzz):
    batch = create_batch(COLUMNS, n="integer", d="date")

    def run_case(rng):
        text = mutate_sequence(rng, rng.choice(FORMATS), FORMAT_TOKENS)
        expected = None
        with suppress(StreamdagError):
            keys = TemplateKey(text)(batch, nulls_match=True).to_list()
            assert len(keys) == len(ROWS)
            # A format without `%` applies to a date's text, and one that is invalid for a value applies to its cell.
            with suppress(ValueError, TypeError, LookupError, AttributeError, OverflowError):
                expected = [text.format(**row, **{"#": number}) for number, row in enumerate(ROWS, 1)]
            assert expected in (keys, None) or "{d:" in text.replace("{d:%Y/%m}", "") or " at 0x" in keys[0], text

    fuzz(1500, run_case)


def test_tuple_key_is_injective(fuzz):
    cells = [None, "", "None", ":", "a", "a:", ":a", "\0", "None\0", "1", "\x001"]

    def run_case(rng):
        columns = {name: rng.choices(cells, k=12) for name in "abc"[: rng.randint(1, 3)]}
        rows = list(zip(*columns.values(), strict=True))
        keys = TupleKey(list(columns))(create_batch(columns), nulls_match=True).to_list()
        assert len(set(rows)) == len(set(keys)) == len(set(zip(rows, keys, strict=True))), list(
            zip(rows, keys, strict=True)
        )

    fuzz(150, run_case)
