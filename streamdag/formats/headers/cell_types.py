"""Coarse types of text cells and of sampled columns, which distinguish header rows from data rows."""

import re
from collections import Counter
from collections.abc import Sequence
from enum import Enum, auto

_MIN_TYPED_SHARE = 0.8
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_CLOCK = r"\d{1,2}:\d\d(?::\d\d(?:[.,]\d+)?)?(?: ?[ap]m)? ?(?:z|utc|[-+]\d\d:?\d\d)?"
_CURRENCY = r"[$£€¥₹]"
_SIGN = r"[-+\u2212]?"


class CellType(Enum):
    MISSING = auto()
    TEMPORAL = auto()
    NUMBER = auto()
    BOOLEAN = auto()
    IDENTIFIER = auto()  # An email address, a URL or a UUID.
    TEXT = auto()


_PATTERNS = {
    CellType.MISSING: (
        r"[(\[<]?(?:[-\u2013\u2014.?*:_]*|#[a-z/0]+[!?]|#n/a|n[./]?[ad]\.?|na[nt]|\\n|-?inf|tb[acd]"
        r"|null|none|nil|missing|unknown|not \w+|no data|pending)[)\]>]?"
    ),
    CellType.TEMPORAL: (
        rf"(?:\d{{1,4}}([-/.])\d\d?\1\d{{1,4}}|\d{{4}}-[01]\d|\d\d?[- ]{_MONTH}[- ]\d{{2,4}}|{_MONTH} \d\d?,? \d{{4}})"
        rf"(?:[t ]{_CLOCK})?|{_CLOCK}"
    ),
    CellType.NUMBER: (
        rf"\(?{_SIGN}(?:{_CURRENCY} ?)?{_SIGN}[.,]?\d(?:[\d.,]|[ '\xa0\u202f]\d{{3}})*(?:e[-+]?\d+)?"
        rf"(?: ?(?:%|{_CURRENCY}))?\)?"
    ),
    CellType.BOOLEAN: r"true|false",
    CellType.IDENTIFIER: r"[^@\s]+@[^@\s.]+\.[^@\s]+|https?://\S+|[\da-f]{8}(?:-[\da-f]{4}){3}-[\da-f]{12}",
}
_REGEXES = {cell_type: re.compile(pattern, re.IGNORECASE) for cell_type, pattern in _PATTERNS.items()}


def classify_cell(cell: str) -> CellType:
    return next((cell_type for cell_type, regex in _REGEXES.items() if regex.fullmatch(cell)), CellType.TEXT)


def is_typed(cell: str) -> bool:
    return classify_cell(cell) not in (CellType.MISSING, CellType.TEXT)


def is_year(cell: str) -> bool:
    return len(cell) == 4 and cell.isdecimal() and 1500 <= int(cell) <= 2200


def get_column_values(rows: Sequence[Sequence[str]], index: int) -> list[str]:
    """Return the cells at `index` that are not missing-value markers."""
    return [row[index] for row in rows if index < len(row) and not _REGEXES[CellType.MISSING].fullmatch(row[index])]


def classify_column(values: Sequence[str]) -> CellType:
    """Return the type of nearly all `values`, so that a footnote does not make a column of numbers text."""
    if not values:
        return CellType.MISSING
    [(cell_type, count)] = Counter(map(classify_cell, values)).most_common(1)
    return cell_type if count >= _MIN_TYPED_SHARE * len(values) else CellType.TEXT


def is_typed_column(values: Sequence[str]) -> bool:
    return classify_column(values) not in (CellType.MISSING, CellType.TEXT)
