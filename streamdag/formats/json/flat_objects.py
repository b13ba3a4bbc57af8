"""The fast path for JSON Lines. polars coerces types and rounds numbers, so a regex first verifies that it will not."""

import io
import json
from contextlib import suppress
from itertools import islice

import polars as pl

_SAMPLE_LINE_COUNT = 50
_MAX_KEYS = 200
_SPACE = "[ \t]*"
# Decimal fractions of up to 13 digits, which a float preserves.
_FRACTIONS = (
    f"{'[1-9]' if digit_count else '[0-9]'}[0-9]{{{digit_count}}}\\.[0-9]{{1,{12 - digit_count}}}"
    for digit_count in range(12)
)
# The polars type and the pattern for the values of each Python type.
_SCALAR_TYPES: dict[type, tuple[type[pl.DataType], str]] = {
    str: (pl.String, r'"(?:[^"\\\x00-\x1f]|\\["\\/bfnrt]|\\u[0-9a-ce-fA-CE-F][0-9a-fA-F]{3})*"'),
    int: (pl.Int64, "-?(?:0|[1-9][0-9]{0,17})"),
    float: (pl.Float64, f"-?(?:{'|'.join(_FRACTIONS)})"),
    bool: (pl.Boolean, "true|false"),
}


def parse_flat_objects(block: bytes) -> pl.DataFrame | None:
    """Parse `block` if every line has the same keys in the same order, each with short scalars of one type."""
    with suppress(ValueError, RecursionError, pl.exceptions.PolarsError):
        sample = list(map(json.loads, islice(io.BytesIO(block), _SAMPLE_LINE_COUNT)))
        if not all(type(row) is dict for row in sample) or not 0 < len(sample[0]) <= _MAX_KEYS:
            return None
        value_types = {
            key: next((type(value) for row in sample if (value := row.get(key)) is not None), str) for key in sample[0]
        }
        if not all(value_type in _SCALAR_TYPES for value_type in value_types.values()):
            return None
        types_by_pattern = {
            pl.escape_regex(json.dumps(key, ensure_ascii=False)): value_type for key, value_type in value_types.items()
        }
        members = (
            f"{_SPACE}{key}{_SPACE}:{_SPACE}(?:null|{_SCALAR_TYPES[value_type][1]})"
            for key, value_type in types_by_pattern.items()
        )
        line = rf"{_SPACE}\{{{','.join(members)}{_SPACE}\}}{_SPACE}\r?\n"
        if pl.Series(values=[block]).cast(pl.String).str.contains(rf"\A(?:{line})+\z").item():
            schema = {key: _SCALAR_TYPES[value_type][0] for key, value_type in value_types.items()}
            return pl.read_ndjson(block, schema=schema).rechunk()
    return None
