"""Type inference for columns of text. An inferred type fits every row, and loses no information."""

import copy
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from datetime import timedelta
from functools import cached_property
from typing import Any, Protocol

import polars as pl

from streamdag.columnar.batch import Batch
from streamdag.columnar.casting import MIN_WIDE_TABLE_COLUMNS, cast_column, to_text_column
from streamdag.columnar.column import PICKLED, Column
from streamdag.columnar.field import Field
from streamdag.columnar.inference.decimal_convention import NO_DECIMAL_POINT
from streamdag.columnar.types import FIELD_TYPES
from streamdag.columnar.types.base import AdaptiveDeduplicator, match_cells
from streamdag.columnar.types.numeric import are_plain_integers
from streamdag.errors import DataError
from streamdag.model.descriptor import Descriptor, create_inferred_field

_NON_TEXT_TYPES: dict[type, str] = {list: "array", dict: "object", frozendict: "object", timedelta: "duration"}
_NON_FINITE_TEXTS = ["nan", "inf", "-inf", "NaN", "Infinity", "-Infinity"]  # as float and Decimal format them
_MIN_DECISIVE_VOTES = 100_000
_MIN_CELLS_FOR_PREFILTER = 200
_INTEGER_PART = r"(?:0|[1-9][0-9]*)"  # a leading zero or a plus sign indicates a code or a phone number
_DAY = r"[0-9]{1,2}"
_YEAR = r"[0-9]{4}"
_MONTH_NAME = r"[A-Za-z]{3,9}"


@dataclass(frozen=True, eq=False)
class _Candidate:
    """A type and format that a column may have."""

    type: str
    pattern: str  # every cell must match it
    format_properties: Descriptor = field(default_factory=dict)
    evidence: str = ""  # if set, at least one cell must contain a match

    @cached_property
    def _field(self) -> Field:
        return Field({"name": "value", "type": self.type, **self.format_properties})

    def accepts_all(self, cells: pl.Series) -> bool:
        if self.type == "integer" and are_plain_integers(cells):
            return True
        if not match_cells(cells, self.pattern).all():
            return False
        if "format" not in self.format_properties:
            return True
        # Only parsing shows that a date such as 31/02/2020 is invalid.
        return cast_column(Column(cells.unique()), self._field).invalid_mask is None

    def count_accepted(self, cells: pl.Series) -> int:
        matches = cells.filter(match_cells(cells, self.pattern))
        if "format" not in self.format_properties:
            return len(matches)
        invalid_mask = cast_column(Column(matches), self._field).invalid_mask
        return len(matches) - (0 if invalid_mask is None else int(invalid_mask.sum()))


def _build_date_candidates(pattern: str, *date_formats: str) -> list[_Candidate]:
    """Return candidates for each of `date_formats`, alone and with a time of day as spreadsheets format it."""
    variants = [
        ("date", "", ""),
        ("datetime", " [0-9]{1,2}:[0-9]{2}", " %H:%M"),
        ("datetime", " [0-9]{1,2}:[0-9]{2}:[0-9]{2}", " %H:%M:%S"),
    ]
    return [
        _Candidate(field_type, pattern + time_pattern, {"format": date_format + time_format})
        for field_type, time_pattern, time_format in variants
        for date_format in date_formats
    ]


def _build_grouped_candidate(group_char: str, decimal_char: str, evidence: str) -> _Candidate:
    pattern = rf"-?(?:{_INTEGER_PART}|[1-9][0-9]{{0,2}}(?:[{group_char}][0-9]{{3}})+)(?:[{decimal_char}][0-9]+)?"
    return _Candidate("number", pattern, {"decimalChar": decimal_char, "groupChar": group_char}, evidence)


def _is_day_order_ambiguous(candidates: Iterable[_Candidate]) -> bool:
    """Return whether `candidates` include both a day-first and a month-first format."""
    return {"%d", "%m"} <= {candidate.format_properties.get("format", "")[:2] for candidate in candidates}


_INTEGER = _Candidate("integer", FIELD_TYPES["integer"].canonical_pattern)
# 12E3 is more often a code than a number, so an exponent requires a decimal point or a sign.
_NUMBER = _Candidate(
    "number", rf"-?(?:{_INTEGER_PART}(?:[eE][+-][0-9]{{1,3}})?|{_INTEGER_PART}?\.[0-9]+(?:[eE][+-]?[0-9]{{1,3}})?)"
)
# The comma in 1,234 may be a thousands separator; those in 1,5 and 0,125 and 1234,567 cannot be.
_DECIMAL_COMMA = _Candidate(
    "number", rf"-?{_INTEGER_PART}(?:,[0-9]+)?", {"decimalChar": ","}, r",(?:[0-9]{1,2}|[0-9]{4,})$|^-?0,|[0-9]{4},"
)
# Only for a number that the next step casts. If a step first rewrote 1.234,5 as 1234.5, these would misparse it.
_GROUPED_NUMBERS = [
    _build_grouped_candidate(",", ".", r",.*[,.]"),
    _build_grouped_candidate(".", ",", r",(?:[0-9]{1,2}|[0-9]{4,})$|\.[0-9]{3}[.,]"),
    *(
        _build_grouped_candidate(group_char, decimal_char, group_char)
        for group_char in " \xa0\u202f'"
        for decimal_char in ".,"
    ),
]
SPACE_SEPARATED_DATETIME_FORMAT = "%Y-%m-%d %H:%M:%S"
ISO_CANDIDATES = [
    _Candidate("date", FIELD_TYPES["date"].canonical_pattern),
    _Candidate("datetime", FIELD_TYPES["datetime"].canonical_pattern),
    _Candidate("datetime", r"[0-9-]{10} [0-9:]{8}", {"format": SPACE_SEPARATED_DATETIME_FORMAT}),
    _Candidate("time", FIELD_TYPES["time"].canonical_pattern),
]
_NON_NUMERIC = [
    _Candidate("boolean", "true|True|TRUE|false|False|FALSE"),
    *ISO_CANDIDATES,
    *_build_date_candidates(f"{_DAY}/{_DAY}/{_YEAR}", "%d/%m/%Y", "%m/%d/%Y"),
    *_build_date_candidates(rf"{_DAY}\.{_DAY}\.{_YEAR}", "%d.%m.%Y", "%m.%d.%Y"),
    *_build_date_candidates(f"{_DAY}-{_DAY}-{_YEAR}", "%d-%m-%Y", "%m-%d-%Y"),
    *_build_date_candidates(f"{_YEAR}/{_DAY}/{_DAY}", "%Y/%m/%d"),
    *_build_date_candidates(f"{_DAY} {_MONTH_NAME} {_YEAR}", "%d %b %Y", "%d %B %Y"),
    *_build_date_candidates(f"{_DAY}-{_MONTH_NAME}-{_YEAR}", "%d-%b-%Y"),
    *_build_date_candidates(f"{_MONTH_NAME} {_DAY}, {_YEAR}", "%b %d, %Y", "%B %d, %Y"),
]


class TypeInferrer(Protocol):
    @property
    def is_empty(self) -> bool:
        """Whether the column has had no non-null value so far."""

    @property
    def is_final(self) -> bool:
        """Whether further text cannot change the inferred field."""

    def update(self, column: Column) -> None: ...

    def build_field(self, name: str) -> Descriptor: ...


class TextTypeInferrer:
    """Eliminates the candidate types and formats that do not fit the cells of a column."""

    def __init__(
        self,
        missing_values: list[Any],
        *,
        allows_decimal_comma: bool,
        declared_type: str | None = None,
        is_cast_next: bool = False,
    ) -> None:
        """If `declared_type` is set, only the format is inferred."""
        number_candidates = [_NUMBER, _DECIMAL_COMMA] if allows_decimal_comma else [_NUMBER]
        candidates = [_INTEGER, *number_candidates, *_NON_NUMERIC]
        if declared_type == "number" and is_cast_next:
            candidates += _GROUPED_NUMBERS
        self._candidates = [candidate for candidate in candidates if declared_type in (None, candidate.type)]
        self._declared_type = declared_type
        self._allows_decimal_comma = allows_decimal_comma
        self._missing_values = Field({"name": "value", "missingValues": missing_values}).missing_values
        self._candidates_with_evidence: set[_Candidate] = set()
        self._non_text_types: set[str] = set()
        self._has_text = False
        self._deduplicator = AdaptiveDeduplicator()
        # Whether some number has a dot, and whether some dot cannot be a thousands separator.
        self.has_dot = self.has_decimal_point = False

    @property
    def is_empty(self) -> bool:
        return not (self._has_text or self._non_text_types)

    @property
    def is_final(self) -> bool:
        if self._declared_type and _NUMBER in self._candidates and not (self.is_empty or self._allows_decimal_comma):
            return True  # a thousands separator in a later row causes an error that suggests groupChar
        return not any(candidate.format_properties or not self._declared_type for candidate in self._candidates)

    def update(self, column: Column) -> None:
        """Update the inferred type with the values of `column`.

        Values from a typed source are judged by their text, unless their type is in `_NON_TEXT_TYPES`.
        """
        if column.encoding == PICKLED:
            values = column.to_python()
            types = {type(value) for value in values if value is not None and value not in self._missing_values}
            if not types.isdisjoint(_NON_TEXT_TYPES):
                self._non_text_types |= {_NON_TEXT_TYPES.get(value_type, "any") for value_type in types}
                return
        text = column.data if column.is_text else to_text_column(column).data.replace(_NON_FINITE_TEXTS, "0.0")
        text = self._deduplicate_cells(text)
        for marker in {"", *self._missing_values}:
            if not (is_present := text != marker).all(ignore_nulls=False):
                text = text.filter(is_present)
        if not text.is_empty():
            self._update_from_text(text)

    @property
    def state(self) -> object:
        """A value that is equal for inferrers that respond identically to any text, or None if that is unknown."""
        if not self._has_text:
            return None
        evidence = frozenset(self._candidates_with_evidence)
        return (*self._candidates, None, evidence, self.has_dot, self.has_decimal_point, *self._missing_values)

    def would_change_with(self, column: Column) -> bool:
        clone = copy.copy(self)
        clone._candidates_with_evidence = set(self._candidates_with_evidence)
        clone.update(column)
        return clone.state != self.state

    def build_field(self, name: str) -> Descriptor:
        if self._non_text_types:
            is_uniform = not self._has_text and len(self._non_text_types) == 1
            return create_inferred_field(name, {"type": next(iter(self._non_text_types)) if is_uniform else "any"})
        candidates = [] if self.is_empty else list(filter(self._is_confirmed, self._candidates))
        if not candidates or _is_day_order_ambiguous(candidates):
            return create_inferred_field(name, {"type": "string"})
        return create_inferred_field(name, {"type": candidates[0].type, **candidates[0].format_properties})

    def _is_confirmed(self, candidate: _Candidate) -> bool:
        return not candidate.evidence or candidate in self._candidates_with_evidence

    def _deduplicate_cells(self, text: pl.Series) -> pl.Series:
        return self._deduplicator(text)

    def _update_from_text(self, text: pl.Series) -> None:
        if not self._has_text:
            self._has_text = True
            if not any(map(str.isdigit, text[0])):
                self._candidates = [candidate for candidate in self._candidates if candidate.type == "boolean"]
            if len(text) > _MIN_CELLS_FOR_PREFILTER:
                self._eliminate_candidates(text.head(1))  # the first cell eliminates most candidates
        self._eliminate_candidates(text)

    def _eliminate_candidates(self, cells: pl.Series) -> None:
        remaining: list[_Candidate] = []
        for candidate in self._candidates:
            # No cell has two types, and only a number can fit both the default format and another one.
            first = remaining[0] if remaining else None
            if first is _INTEGER:
                if candidate.type == "number":
                    remaining.append(candidate)
            elif first and (candidate.type != first.type or not (first.format_properties or first is _NUMBER)):
                continue
            elif candidate.accepts_all(cells):
                remaining.append(candidate)
        self._candidates = remaining
        if not (remaining and remaining[0] is _INTEGER):
            self._record_evidence(cells)

    def _record_evidence(self, cells: pl.Series) -> None:
        if _NUMBER in self._candidates and not self.has_decimal_point and cells.str.contains(".", literal=True).any():
            self.has_dot = True
            self.has_decimal_point = not match_cells(cells, NO_DECIMAL_POINT).all()
        for candidate in self._candidates:
            if not self._is_confirmed(candidate) and cells.str.contains(candidate.evidence).any():
                self._candidates_with_evidence.add(candidate)


class MajorityTypeInferrer(TextTypeInferrer):
    """Infers the format that accepts the most cells, for a declared type whose invalid cells are tolerated."""

    @cached_property
    def _votes(self) -> Counter[_Candidate]:
        return Counter(dict.fromkeys(self._candidates, 0))

    @property
    def is_final(self) -> bool:
        if not any(candidate.format_properties for candidate in self._candidates):
            return True
        (_, first_count), (_, second_count) = self._votes.most_common(2)
        differs_only_in_grouping = self._declared_type == "number" and not self._allows_decimal_comma
        has_clear_margin = first_count - second_count >= _MIN_DECISIVE_VOTES // 100
        return first_count >= _MIN_DECISIVE_VOTES and (differs_only_in_grouping or has_clear_margin)

    @property
    def state(self) -> None:
        return None

    def build_field(self, name: str) -> Descriptor:
        votes = {
            candidate: count for candidate, count in self._votes.items() if count and self._is_confirmed(candidate)
        }
        self._candidates = [candidate for candidate, count in votes.items() if count == max(votes.values())]
        if _is_day_order_ambiguous(self._candidates):
            raise DataError(
                f"No row of {name!r} shows whether the day or the month comes first. "
                "Specify a format in set_types, such as '%d/%m/%Y'.",
                code="ambiguous-date-format",
            )
        return super().build_field(name)

    def _deduplicate_cells(self, text: pl.Series) -> pl.Series:
        return text

    def _update_from_text(self, text: pl.Series) -> None:
        self._has_text = True
        self._votes.update({candidate: candidate.count_accepted(text) for candidate in self._candidates})
        self._record_evidence(text)


def update_inferrers(
    batches: Iterable[Batch],
    inferrers: Mapping[str, TypeInferrer],
    names_requiring_value: Collection[str],
    *,
    is_all_text: bool,
) -> None:
    """Update each of `inferrers` from `batches`. Stop when every inferred type is final.

    The columns in `names_requiring_value` are also read until they have a non-null value.
    """

    def select_pending(inferrers: Mapping[str, TypeInferrer]) -> Mapping[str, TypeInferrer]:
        if not is_all_text:  # in a typed source, a list may follow any number of strings
            return inferrers
        return {
            name: inferrer
            for name, inferrer in inferrers.items()
            if not inferrer.is_final or (inferrer.is_empty and name in names_requiring_value)
        }

    if not (pending := select_pending(inferrers)):
        return
    for batch in batches:
        for name in _find_affected_columns(batch, pending) if len(pending) >= MIN_WIDE_TABLE_COLUMNS else pending:
            pending[name].update(batch.columns[name])
        if not (pending := select_pending(pending)):
            return


def _find_affected_columns(batch: Batch, inferrers: Mapping[str, TypeInferrer]) -> list[str]:
    """Return the columns whose inferrer `batch` may change. Columns with equal inferrer states are tested at once."""
    names_by_state = defaultdict(list)
    for name, inferrer in inferrers.items():
        state = inferrer.state if isinstance(inferrer, TextTypeInferrer) and batch.columns[name].is_text else None
        names_by_state[state].append(name)
    affected_names = []
    for state, names in names_by_state.items():
        texts = [batch.columns[name].data for name in names]
        first = inferrers[names[0]]
        if state is None or (
            isinstance(first, TextTypeInferrer) and first.would_change_with(Column(pl.concat(texts, rechunk=True)))
        ):
            affected_names += names
    return affected_names
