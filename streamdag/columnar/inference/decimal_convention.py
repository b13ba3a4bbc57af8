"""Applies one decimal separator to a whole file: in a file with `2,50`, the cell `1.200` is 1200."""

from collections.abc import Collection, Iterable

import polars as pl

from streamdag.columnar.batch import Batch
from streamdag.columnar.types.base import match_cells
from streamdag.model.descriptor import DOT_GROUPED, DOT_GROUPED_NUMBER, INFERRED, Descriptor, create_inferred_field

# A cell that does not prove a decimal point: its dots could be thousands separators, or it has no dot or no digit.
NO_DECIMAL_POINT = r"-?[1-9][0-9]{0,2}(?:\.[0-9]{3})+|[^.]*|[^0-9]*"
_UNIT = r"(?:\s?(?:[%\p{Sc}]|\p{L}{1,3})\s?)?"
# A number that may have a decimal comma, such as <0,5 or 2,50 €; or a cell with no digit, such as n/a.
_COMMA_NUMBER = rf"[^0-9]*|[<>~(+\u2212-]?\s?{_UNIT}-?[0-9]+(?:[.\s'][0-9]{{3}})*(?:,[0-9]+)?{_UNIT}[)*-]?"
# 1,234 could have a thousands separator; these cannot.
_COMMA_EVIDENCE = r",(?:[0-9]{1,2}|[0-9]{4,})(?:[^0-9]|$)|(?:^|[^0-9])0,|[0-9]{4},|\.[0-9]{3},"
_GROUPED_OR_PLACEHOLDER = r"-?[1-9][0-9]{0,2}(?:\.[0-9]{3})+|-?[0-9]+|[^0-9]*"


class _PatternScan:
    """Finds the columns in which every cell matches `pattern` and at least one contains `evidence`."""

    def __init__(self, names: Iterable[str], pattern: str, evidence: str) -> None:
        self.candidates = set(names)
        self._pattern = pattern
        self._evidence = evidence
        self._with_evidence: set[str] = set()

    def update(self, name: str, cells: pl.Series) -> None:
        if name not in self.candidates:
            return
        if not match_cells(cells, self._pattern).all():
            self.candidates.remove(name)
        elif cells.str.contains(self._evidence).any():
            self._with_evidence.add(name)

    @property
    def matches(self) -> set[str]:
        return self.candidates & self._with_evidence


def apply_decimal_convention(
    batches: Iterable[Batch],
    fields: dict[str, Descriptor],
    *,
    ambiguous_names: Collection[str],
    missing_values: list[str],
    has_comma_field: bool,
    allows_thousands: bool,
) -> None:
    """Retype the `ambiguous_names` in `fields` if the file has a decimal comma and their dots could be separators.

    Such a field gets the `groupChar` "." if `allows_thousands`, and is a string otherwise.
    """
    grouped_scan = _PatternScan(ambiguous_names, NO_DECIMAL_POINT, r"[0-9]\.")
    comma_names = [name for name, field in fields.items() if field["type"] == "string" and not has_comma_field]
    comma_scan = _PatternScan(comma_names, _COMMA_NUMBER, _COMMA_EVIDENCE)
    for batch in batches:
        for name in grouped_scan.candidates | comma_scan.candidates:
            cells = batch.columns[name].data
            cells = cells.filter(~cells.is_in(["", *missing_values]))
            grouped_scan.update(name, cells)
            comma_scan.update(name, cells)
        if not grouped_scan.candidates or not (comma_scan.candidates or has_comma_field):
            return
    if not (comma_scan.matches or has_comma_field):
        return
    allows_thousands &= len(grouped_scan.candidates) == len(ambiguous_names)
    for name in grouped_scan.matches:
        inferred = dict(DOT_GROUPED_NUMBER) if allows_thousands else {"type": "string"}
        fields[name] = create_inferred_field(name, inferred)


def mark_grouped_strings(batches: Iterable[Batch], fields: Iterable[Descriptor]) -> None:
    """In a file with a decimal comma, mark each string field that has both cells such as 1.200 and cells such as n/a.

    If a later step declares it a number, its dots are then thousands separators.
    """
    string_fields = {field["name"]: field for field in fields if field.get(INFERRED) == {"type": "string"}}
    grouped_scan = _PatternScan(string_fields, _GROUPED_OR_PLACEHOLDER, r"[0-9]\.")
    for batch in batches if string_fields else ():
        for name in list(grouped_scan.candidates):
            cells = batch.columns[name].data
            grouped_scan.update(name, cells)
            if not cells.str.contains("[0-9]").any() and name not in grouped_scan.matches:  # a column of words
                grouped_scan.candidates.discard(name)
        if not grouped_scan.candidates:
            break
    for name in grouped_scan.matches:
        string_fields[name][INFERRED][DOT_GROUPED] = True
