"""The digests by which a watermark recognizes loaded rows. State stores them, so they must not change."""

from collections.abc import Collection, Mapping
from datetime import date, time
from typing import Any

import polars as pl
import xxhash

from streamdag.columnar.casting import to_nullable_text
from streamdag.columnar.column import PICKLED, Column
from streamdag.model.descriptor import to_json

# The groups capture the significant part of a number or a time. Text is matched, as inferred types can change.
_NUMBER = r"^(-?\d+)(?:\.0+|(\.\d*[1-9])0+)$"
_TIME = r"^(\d{4}-\d\d-\d\d)[ T](?:00:00:00|(\d\d:\d\d:\d\d))(?:\.0+|(\.\d*[1-9])0*)?(?:Z|\+00:00)?$"


def serialize_cells(column: Column) -> pl.Series:
    """Return the text of each cell. A null stays null."""
    if column.encoding == PICKLED or column.data.dtype == pl.Duration:
        return pl.Series(values=list(map(_serialize_value, column.to_python())), dtype=pl.String)
    return to_nullable_text(column)


def _serialize_value(value: Any) -> str | None:
    """Return the text of `value`. Digests depend on it, so it must not follow changes to how dumps write values."""
    if isinstance(value, list | dict):
        return to_json(value, sort_keys=True)
    if isinstance(value, date | time):
        return value.isoformat()
    return None if value is None else str(value)


def canonicalize_text(text: pl.Series) -> pl.Series:
    for pattern in (_NUMBER, _TIME):
        if text.str.contains(pattern).any():  # much faster than replacing
            text = text.str.replace(pattern, "${1}${2}${3}")
    return text


def digest_rows(columns: Mapping[str, Column], typed_names: Collection[str] = ()) -> pl.Series:
    """Return a digest of each row's text. A null adds nothing; nor does '', except in the columns `typed_names`."""
    parts = []
    for name in sorted(columns, key=lambda name: (name.casefold(), name)):
        text = canonicalize_text(serialize_cells(columns[name]))
        has_value = text.is_not_null() if name in typed_names else text != ""
        parts.append(pl.when(has_value).then(pl.lit(f"{name.casefold()}\x1f") + text))
    return _digest_texts(pl.select(pl.concat_str(parts, separator="\x1e", ignore_nulls=True)).to_series())


def digest_cells(text: pl.Series) -> pl.Series:
    """Return a digest of each of the serialized cells `text`. A null equals ''."""
    return _digest_texts(canonicalize_text(text).fill_null(""))


def _digest_texts(texts: pl.Series) -> pl.Series:
    """polars' own hash is faster, but changes between its versions."""
    return pl.Series(values=list(map(xxhash.xxh3_64_intdigest, texts.cast(pl.Binary).to_list())), dtype=pl.UInt64)
