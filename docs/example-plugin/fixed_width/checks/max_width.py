"""The check `max_width`: no text is too long for a fixed-width column."""

import polars as pl

from streamdag import CheckFailed, Tables


def check(new: Tables, old: Tables, *, width: int) -> None:
    CheckFailed.if_any(
        f"In {name}, {lengths.name!r} has a value of {lengths[0]} characters, and `width` is {width}."
        for name, table in new.items()
        for lengths in table.select(pl.col(pl.String).str.len_chars().max().fill_null(0)).collect()
        if lengths[0] > width
    )
