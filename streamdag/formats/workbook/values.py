"""Cell values and row types that the readers of all workbook formats share."""

import re
from collections.abc import Callable, Iterator, Mapping
from datetime import datetime, time, timedelta
from decimal import Decimal
from functools import lru_cache, partial
from typing import Any, NamedTuple, Protocol

MAX_SHEET_COLUMNS = 16_384
# The error codes of the binary formats.
ERROR_TEXTS = {
    0x00: "#NULL!",
    0x07: "#DIV/0!",
    0x0F: "#VALUE!",
    0x17: "#REF!",
    0x1D: "#NAME?",
    0x24: "#NUM!",
    0x2A: "#N/A",
    0x2B: "#GETTING_DATA",
}
# The value of a formula that has no stored result.
UNCALCULATED_FORMULA = "#UNCALCULATED!"
_MAX_EXACT_INTEGER = 2**53
_MAX_INTEGER = 1e38  # The widest DECIMAL of most databases has 38 digits.
_MILLISECONDS_PER_DAY = 86_400_000
# Under a time format, a smaller serial number is elapsed time, and a larger one is a date whose day is hidden.
_MAX_ELAPSED_DAYS = 1000
_EPOCH_1900 = datetime(1899, 12, 30)
_EPOCH_1904 = datetime(1904, 1, 1)
_FALSE_LEAP_DAY = 60  # Excel counts 29 February 1900, which did not exist.
_BUILTIN_FORMATS = {
    **dict.fromkeys((14, 15, 16, 17, 22, *range(27, 32), 36, *range(50, 59)), "yyyy-mm-dd"),
    **dict.fromkeys((18, 19, 20, 21, 32, 33, 34, 35, 45, 47), "hh:mm"),
    46: "[h]:mm",
}
_FORMAT_LITERAL = re.compile(r'"[^"]*"|[\\_*].|\[(?!h+\]|m+\]|s+\])[^\]]*\]|general|am/pm|a/p')

# The index of a row, its cells from column A to its last value, and the number of consecutive rows that equal it.
type RowRun = tuple[int, list[Any], int]
type NumberConverter = Callable[[float], Any]
type ErrorFactory = Callable[[str], Any]


class CellRange(NamedTuple):
    """Inclusive indexes, from 0."""

    first_row: int
    first_column: int
    last_row: int
    last_column: int


class WorkbookReader(Protocol):
    sheet_names: list[str]
    hidden_sheet_names: set[str]
    uncalculated_count: int  # The formulas without a stored result in the sheet that was read last.

    def read_rows(self, sheet_name: str) -> Iterator[RowRun]:
        """Yield the rows that have a value, in order."""

    def read_merged_ranges(self, sheet_name: str) -> list[CellRange]: ...


class EncryptedWorkbookError(Exception):
    """The workbook needs a password."""


def set_cell(cells: list[Any], column_index: int, value: Any) -> None:
    """Set `cells[column_index]`, padding `cells` with None."""
    if not 0 <= column_index < MAX_SHEET_COLUMNS:
        raise ValueError(f"a cell is in column {column_index + 1:,}, and the maximum is {MAX_SHEET_COLUMNS:,}")
    cells += [None] * (column_index + 1 - len(cells))
    cells[column_index] = value


def trim_cells(cells: list[Any]) -> list[Any]:
    """Remove the trailing None values of `cells`, in place."""
    while cells and cells[-1] is None:
        cells.pop()
    return cells


def convert_number(number: float) -> int | float:
    """Return a whole `number` as an int with the digits that the spreadsheet shows."""
    if not number.is_integer() or abs(number) >= _MAX_INTEGER:
        return number
    return int(number) if abs(number) <= _MAX_EXACT_INTEGER else int(Decimal(repr(number)))


def parse_number(text: str) -> int | float:
    # An integer of more than 15 digits would not survive `float`.
    return int(text) if text.removeprefix("-").isdecimal() else convert_number(float(text))


def get_number_converter(format_id: int, custom_formats: Mapping[int, str], *, is_1904: bool) -> NumberConverter:
    """Return the function that converts the numbers of cells with the number format `format_id`."""
    format_code = custom_formats.get(format_id) or _BUILTIN_FORMATS.get(format_id, "")
    tokens = _FORMAT_LITERAL.sub("", format_code.lower()).partition(";")[0]
    if "[" in tokens:
        return _convert_duration
    # Digit placeholders make letters a unit, as in 0.0m; but not in fractional seconds, or in `dd/mm/yy 00:00`.
    has_digits = re.search("[0#?]", re.sub(r"(?<=s)[.,]0+", "", tokens)) and not re.search("yy|h:m", tokens)
    if has_digits or not re.search("[ymdhs]", tokens):
        return convert_number
    has_date = bool(re.search("[yd]", tokens)) or not re.search("[hs]", tokens)
    return _get_temporal_converter(has_date, is_1904)


@lru_cache
def _get_temporal_converter(has_date: bool, is_1904: bool) -> NumberConverter:
    return lru_cache(maxsize=1 << 14)(partial(_convert_datetime if has_date else _convert_time, is_1904=is_1904))


def _to_timedelta(serial: float) -> timedelta:
    """Round to milliseconds, the precision of spreadsheets."""
    return timedelta(milliseconds=round(serial * _MILLISECONDS_PER_DAY))


def _convert_duration(serial: float) -> timedelta | float:
    return _to_timedelta(serial) if abs(serial) < timedelta.max.days else convert_number(serial)


def _convert_time(serial: float, *, is_1904: bool) -> Any:
    if abs(serial) < _MAX_ELAPSED_DAYS:
        return convert_elapsed_time(_to_timedelta(serial))
    return _convert_datetime(serial, is_1904=is_1904)


def convert_elapsed_time(elapsed: timedelta) -> time | str:
    """Return a time of day or, for a value outside one day, text such as -01:30:00 or 36:00:00."""
    days, remainder = divmod(abs(elapsed), timedelta(days=1))
    clock = (datetime.min + remainder).time()
    if elapsed.days == 0:
        return clock
    sign = "-" if elapsed.days < 0 else ""
    return f"{sign}{days * 24 + clock.hour:02}{clock.isoformat()[2:]}"


def _convert_datetime(serial: float, *, is_1904: bool) -> Any:
    """Return the datetime of `serial`, or the number itself if no such date exists."""
    epoch = _EPOCH_1904 if is_1904 else _EPOCH_1900
    if not is_1904 and 0 <= serial < _FALSE_LEAP_DAY + 1:
        if serial < 1:
            return convert_elapsed_time(_to_timedelta(serial))
        if serial >= _FALSE_LEAP_DAY:
            return convert_number(serial)
        epoch += timedelta(days=1)
    try:
        return epoch + _to_timedelta(serial)
    except OverflowError, ValueError:
        return convert_number(serial)
