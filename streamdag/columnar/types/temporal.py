"""The types date, datetime and time."""

import re
from datetime import UTC, date, datetime, time
from functools import cache
from itertools import groupby
from typing import Any, Literal

import polars as pl

from streamdag.columnar.types.base import (
    FieldDefinition,
    FieldType,
    Parser,
    UnrepresentableCellError,
    create_null_series,
    map_masked_cells,
    require_string,
)
from streamdag.columnar.types.nanoseconds import keep_extra_digits
from streamdag.errors import DataError, SpecError

# These match exactly the valid dates from the year 1000 on, so that a date is validated without parsing.
_MONTH_AND_DAY = r"(?:0[1-9]|1[0-2])-(?:0[1-9]|1[0-9]|2[0-8])|(?:0[13-9]|1[0-2])-(?:29|30)|(?:0[13578]|1[02])-31"
_MULTIPLE_OF_FOUR = r"(?:[2468][048]|[13579][26])"
_DATE = (
    rf"(?:[1-9][0-9]{{3}}-(?:{_MONTH_AND_DAY})|(?:[1-9][0-9](?:0[48]|{_MULTIPLE_OF_FOUR})|{_MULTIPLE_OF_FOUR}00)-02-29)"
)
_OFFSET = r"(?:Z|[+-](?:[01][0-9]|2[0-3]):[0-5][0-9])"
_TIME = rf"(?:[01][0-9]|2[0-3]):[0-5][0-9]:[0-5][0-9](?:\.[0-9]{{1,9}})?{_OFFSET}?"
_MICROSECOND_LENGTHS = {"datetime": len("2000-01-01T00:00:00.000000"), "time": len("00:00:00.000000")}
# The formats that polars and Python parse identically.
_PORTABLE_FORMAT = re.compile(r"(?:%[YmdHMSbB]|[^%])*")
# The zero-padded width of each numeric directive or literal digit in a format.
_DIRECTIVE_WIDTHS = {
    f"%{letter}": width for width, letters in enumerate(("uw", "ymdHIMSUVW", "j", "YG"), 1) for letter in letters
}
_DIRECTIVE_WIDTHS |= dict.fromkeys("0123456789", 1) | {"%f": 0}
# Patterns for the other directives whose text contains digits.
_DIRECTIVE_PATTERNS = {"%z": r"(?:[Zz]|[+-][\d:.]+)", **dict.fromkeys(("%c", "%x", "%X"), ".*")}
# The range of polars datetimes with nanosecond precision.
MIN_NANOSECOND_YEAR = "1678"
END_NANOSECOND_YEAR = "2262"


class _TemporalType(FieldType):
    has_canonical_text = True
    canonical_format: str  # the strftime format of canonical text, without a fraction or an offset

    def create_parser(self, field: FieldDefinition) -> Parser:
        def parse(cell: Any) -> Any:
            if not isinstance(cell, str):
                return self.convert_native_value(cell)
            if field.format == "default":
                return keep_extra_digits(self.convert_timestamp(self.parse_default_format(cell)), cell)
            if field.format == "any":
                from dateutil.parser import parse as parse_any_format

                return self.convert_timestamp(parse_any_format(cell))
            try:
                timestamp = _parse_with_format(cell, field.format)
            except re.error as error:
                message = f"Field {field.name!r}: {field.format!r} is not a valid format."
                raise SpecError(message, code="invalid-field") from error
            if (pattern := _build_fixed_width_pattern(field.format)) and not pattern.fullmatch(cell):
                raise ValueError(cell)
            return self.convert_timestamp(timestamp)

        return parse

    def convert_native_value(self, cell: Any) -> Any:
        """Return the value of a `cell` that is not a string, or raise ValueError."""
        raise NotImplementedError

    def parse_default_format(self, text: str) -> datetime:
        raise NotImplementedError

    def convert_timestamp(self, timestamp: datetime) -> Any:
        return timestamp

    def serialize(self, value: date | time, field: FieldDefinition) -> str:
        return value.isoformat()

    def canonicalize(self, text: pl.Series, field: FieldDefinition) -> pl.Series:
        if field.format == "default":
            return text
        if field.format == self.canonical_format:
            canonical_length = len(datetime(2000, 1, 1).strftime(self.canonical_format))
            return text.zip_with(text.str.len_bytes() == canonical_length, create_null_series(text))
        if not _PORTABLE_FORMAT.fullmatch(field.format):
            return create_null_series(text)
        try:
            values = text.str.strptime(pl.Time if self.name == "time" else pl.Datetime, field.format, strict=False)
            # polars parses more leniently than Python, so only text that round-trips is accepted.
            is_round_trip = values.dt.strftime(field.format) == text
            return values.dt.strftime(self.canonical_format).zip_with(is_round_trip, create_null_series(text))
        except pl.exceptions.PolarsError:
            return create_null_series(text)

    def get_cast_hint(self, field: FieldDefinition, cell: Any) -> str:
        if not isinstance(cell, str) or not re.search(r"\d", cell):
            return ""
        if field.format != "default":
            return f"The field's format is {field.format!r}."
        if re.match(r"\d\d?[/.-]\d\d?[/.-]\d{2,4}", cell):
            return "Specify whether the day or the month comes first, with a format such as '%d/%m/%Y'."
        return f"If the values are not formatted as {self.canonical_format!r}, set the field's format."


def _parse_with_format(text: str, date_format: str) -> datetime:
    if _lacks_year(date_format):  # strptime requires a year with a day; 1900 is its default
        return datetime.strptime(f"{text};1900", f"{date_format};%Y")
    return datetime.strptime(text, date_format)


@cache
def _lacks_year(date_format: str) -> bool:
    directives = set(re.findall(r"%[-_0^#EO]*(.)", date_format))
    return not directives.isdisjoint("de") and directives.isdisjoint("YyGCcxDF")


def find_outside_nanosecond_range(text: pl.Series) -> pl.Series:
    """Return a mask of the canonical datetimes in `text` that polars cannot store with nanosecond precision."""
    return (text < MIN_NANOSECOND_YEAR) | (text >= END_NANOSECOND_YEAR)


@cache
def _build_fixed_width_pattern(date_format: str) -> re.Pattern[str] | None:
    """Return a pattern that requires adjacent numbers in `date_format` to be zero-padded, or None if it has none.

    strptime accepts unpadded numbers, so it parses 2024111 as 1 November, although it may mean 11 January.
    """
    pattern = ""
    has_adjacent_numbers = False
    for is_number, group in groupby(re.findall(r"(?s)%?.", date_format), _DIRECTIVE_WIDTHS.__contains__):
        tokens = list(group)
        if not is_number:
            token_patterns = (_DIRECTIVE_PATTERNS.get(token, r"\D*") for token in tokens)
            pattern += "".join(token_pattern for token_pattern, _ in groupby(token_patterns))
        elif len(tokens) == 1:
            pattern += r"\d+"
        else:
            pattern += rf"\d{{{sum(_DIRECTIVE_WIDTHS[token] for token in tokens)}}}"
            if "%f" in tokens:
                pattern += r"\d+"
            has_adjacent_numbers = True
    return re.compile(pattern) if has_adjacent_numbers else None


def _parse_iso_datetime(text: str) -> datetime:
    from dateutil.parser import isoparse

    if len(text) < 19 or text[16] != ":":
        raise ValueError(text)
    return isoparse(text)


class DateType(_TemporalType):
    name = "date"
    canonical_pattern = _DATE
    canonical_format = "%Y-%m-%d"

    def convert_native_value(self, cell: Any) -> date:
        if isinstance(cell, datetime) and cell.time() == time():
            return cell.date()
        if isinstance(cell, datetime) or not isinstance(cell, date):
            raise ValueError(cell)
        return cell

    def parse_default_format(self, text: str) -> datetime:
        return datetime.strptime(text, self.canonical_format)

    def convert_timestamp(self, timestamp: datetime) -> date:
        return timestamp.date()

    def canonicalize(self, text: pl.Series, field: FieldDefinition) -> pl.Series:
        return text if field.format == self.canonical_format else super().canonicalize(text, field)

    def deserialize(self, text: str) -> date:
        return date.fromisoformat(text)

    def to_series(self, text: pl.Series) -> pl.Series:
        return text.str.to_date(self.canonical_format)

    def to_approximate_order(self, text: pl.Series) -> pl.Series:
        return text


class _TimeOfDayType(_TemporalType):
    """A type whose values may have a fraction of a second and a UTC offset."""

    def to_key_text(self, text: pl.Series) -> pl.Series:
        return map_masked_cells(text, text.str.contains(r"\.|Z$|[+-]..:..(:..)?$"), self._build_key)

    def _build_key(self, text: str) -> str:
        value = self.deserialize(text)
        timestamp = value if isinstance(value, datetime) else datetime.combine(date(2000, 1, 2), value)
        fraction = re.search(r"(?<=:\d\d)\.\d*[1-9]", text)
        if timestamp.tzinfo is None:
            return text.partition(".")[0] + (fraction[0] if fraction else "")
        seconds = (timestamp.replace(microsecond=0) - datetime.min.replace(tzinfo=UTC)).total_seconds()
        return f"{seconds:.0f}{fraction[0] if fraction else ''}Z"


class DateTimeType(_TimeOfDayType):
    name = "datetime"
    canonical_pattern = f"{_DATE}T{_TIME}"
    canonical_format = "%Y-%m-%dT%H:%M:%S"

    def convert_native_value(self, cell: Any) -> datetime:
        if not isinstance(cell, datetime):
            raise ValueError(cell)
        return cell

    def parse_default_format(self, text: str) -> datetime:
        return _parse_iso_datetime(text)

    def canonicalize(self, text: pl.Series, field: FieldDefinition) -> pl.Series:
        if field.format == "default":
            return text.str.replace(" ", "T", literal=True)
        return super().canonicalize(text, field)

    def deserialize(self, text: str) -> datetime:
        value = datetime.fromisoformat(text)
        return keep_extra_digits(value, text) if len(text) > _MICROSECOND_LENGTHS["datetime"] else value

    def to_series(self, text: pl.Series) -> pl.Series:
        return self._parse_series(text, text.str.contains(f"{_OFFSET}$"), "us")

    def to_exact_series(self, text: pl.Series) -> pl.Series:
        has_offset = text.str.contains(f"{_OFFSET}$")
        if has_offset.any() and not has_offset.all():
            index = (~has_offset).arg_true()[0]
            raise UnrepresentableCellError(
                index,
                f"{text[index]} has no offset, but {text.filter(has_offset)[0]} has one, and a polars column has one "
                "time zone. Add an offset to every value, or use map_rows.",
            )
        has_nanoseconds = text.str.contains(r"\.[0-9]{6}0*[1-9]")
        if not has_nanoseconds.any():
            return self._parse_series(text, has_offset, "us")
        if (out_of_range := find_outside_nanosecond_range(text)).any():
            index = has_nanoseconds.arg_true()[0]
            raise UnrepresentableCellError(
                index,
                f"{text[index]} has nanoseconds, which polars cannot store in one column with "
                f"{text.filter(out_of_range)[0]}. Use map_rows.",
            )
        return self._parse_series(text, has_offset, "ns")

    def _parse_series(self, text: pl.Series, has_offset: pl.Series, time_unit: Literal["us", "ns"]) -> pl.Series:
        if not has_offset.any():
            return text.str.to_datetime(f"{self.canonical_format}%.f", time_unit=time_unit)
        # A polars column has one time zone.
        with_offset = text.zip_with(has_offset.fill_null(True), text + "Z").str.replace("Z$", "+00:00")
        return with_offset.str.to_datetime(f"{self.canonical_format}%.f%:z", time_unit=time_unit, time_zone="UTC")


class TimeType(_TimeOfDayType):
    name = "time"
    canonical_pattern = _TIME
    canonical_format = "%H:%M:%S"

    def convert_native_value(self, cell: Any) -> time:
        if not isinstance(cell, time):
            raise ValueError(cell)
        return cell

    def parse_default_format(self, text: str) -> datetime:
        return _parse_iso_datetime(f"2000-01-01T{require_string(text)}")

    def convert_timestamp(self, timestamp: datetime) -> time:
        return timestamp.timetz()

    def deserialize(self, text: str) -> time:
        value = time.fromisoformat(text)
        return keep_extra_digits(value, text) if len(text) > _MICROSECOND_LENGTHS["time"] else value

    def to_series(self, text: pl.Series) -> pl.Series:
        if text.str.contains(f"{_OFFSET}$").any():
            raise DataError("polars has no type for a time with a UTC offset. Use map_rows.", code="inexact-value")
        return text.str.to_time(f"{self.canonical_format}%.f")
