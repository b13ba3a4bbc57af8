"""`re.sub` on a column. polars is used wherever it is known to give the same result as Python."""

import re
from contextlib import suppress
from functools import partial

import polars as pl

from streamdag.columnar.types.base import map_masked_cells

_CHARACTER = r"[A-Za-z0-9 _,;:'\"/@#%=!<>]|\\[-.^$*+?(){}\[\]|\\/dDsSwW]"
_CHARACTER_CLASS = r"\[\^?(?:[a-z]-[a-z]|[A-Z]-[A-Z]|[0-9]-[0-9]|[.$*+?()]|" + _CHARACTER + r")+\]"
# Only single characters may repeat, as the two engines differ in what a repeated group captures.
_PORTABLE_PATTERN = re.compile(
    rf"(?:(?:{_CHARACTER}|{_CHARACTER_CLASS}|[-.])(?:(?:[*+?]|\{{\d{{1,2}}(?:,\d{{0,2}})?\}})\??)?|\((?:\?:)?|[)|^$])+"
)
_PORTABLE_REPLACEMENT = re.compile(r"(?:[^\\]|\\[1-9](?!\d))*")


def replace_pattern(text: pl.Series, pattern: re.Pattern[str], replacement: str) -> pl.Series:
    """Return `pattern.sub(replacement, cell)` for each cell of `text`."""
    needs_python = text.is_not_null()
    if _is_portable(pattern) and _PORTABLE_REPLACEMENT.fullmatch(replacement):
        with suppress(pl.exceptions.ComputeError):  # the pattern exceeds polars' size limit
            polars_replacement = re.sub(r"\\(\d)", r"${\1}", replacement.replace("$", "$$"))
            # Without the group, polars would treat a plain pattern and its replacement as literal text.
            replaced = text.str.replace_all(f"(?:{pattern.pattern})", polars_replacement)
            # The engines agree on digits, spaces and line ends only in printable ASCII.
            needs_python = text.str.contains("[^ -~]").fill_null(False)
            text = text.zip_with(needs_python, replaced)
    return map_masked_cells(text, needs_python, partial(pattern.sub, replacement))


def _is_portable(pattern: re.Pattern[str]) -> bool:
    """Return whether polars and Python find the same matches for `pattern`.

    They differ on empty matches. Without look-around, only a pattern that matches '' has those.
    """
    return bool(_PORTABLE_PATTERN.fullmatch(pattern.pattern)) and not pattern.match("")
