"""A reader of OpenDocument spreadsheets.

All sheets are in one XML document. It is parsed once into a temporary file, with repetitions still unexpanded.
"""

import pickle
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import date, datetime, time, timedelta
from typing import IO, Any
from xml.etree.ElementTree import Element
from zipfile import ZipFile

import isodate

from streamdag.formats.workbook.values import (
    MAX_SHEET_COLUMNS,
    UNCALCULATED_FORMULA,
    CellRange,
    EncryptedWorkbookError,
    ErrorFactory,
    RowRun,
    convert_elapsed_time,
    parse_number,
    set_cell,
)
from streamdag.formats.workbook.xml_stream import MAX_ELEMENT_BYTES, iterate_elements

_TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"
_OFFICE = "{urn:oasis:names:tc:opendocument:xmlns:office:1.0}"
_STYLE = "{urn:oasis:names:tc:opendocument:xmlns:style:1.0}"
_TEXT = "{urn:oasis:names:tc:opendocument:xmlns:text:1.0}"
_CALC_VALUE_TYPE = "{urn:org:documentfoundation:names:experimental:calc:xmlns:calcext:1.0}value-type"
_COLUMNS_REPEATED = f"{_TABLE}number-columns-repeated"
_VALUE_TYPE = f"{_OFFICE}value-type"
_NUMBER_VALUE = f"{_OFFICE}value"
_DATE_VALUE = f"{_OFFICE}date-value"
_TIME_VALUE = f"{_OFFICE}time-value"
_BOOLEAN_VALUE = f"{_OFFICE}boolean-value"
_STRING_VALUE = f"{_OFFICE}string-value"
_PARAGRAPH = f"{_TEXT}p"
_ROWS_SPANNED = f"{_TABLE}number-rows-spanned"
_COLUMNS_SPANNED = f"{_TABLE}number-columns-spanned"
_MANIFEST_PATH = "META-INF/manifest.xml"
_WHITESPACE_ELEMENTS = {f"{_TEXT}s": " ", f"{_TEXT}tab": "\t", f"{_TEXT}line-break": "\n"}

type _CellRun = tuple[int, int, Any]  # The first column index, the number of cells, and their value.


class _ErrorText(str):
    """The text of an error cell, such as #N/A."""


@dataclass
class _Sheet:
    spill_offset: int
    run_count: int = 0
    row_count: int = 0
    uncalculated_count: int = 0
    merged_ranges: list[CellRange] = field(default_factory=list)
    # Writers omit a time of 00:00:00, and store times of day as durations. So a column's type depends on all cells.
    datetime_columns: set[int] = field(default_factory=set)
    duration_columns: set[int] = field(default_factory=set)


def is_ods_archive(archive: ZipFile) -> bool:
    return not {"content.xml", _MANIFEST_PATH}.isdisjoint(archive.namelist())


class OdsReader:
    def __init__(self, archive: ZipFile, spill_file: IO[bytes], make_error: ErrorFactory) -> None:
        if _is_encrypted(archive):
            raise EncryptedWorkbookError
        self._spill_file = spill_file
        self._make_error = make_error
        self._sheets: dict[str, _Sheet] = {}
        self._space_count = 0
        self.hidden_sheet_names: set[str] = set()
        hidden_styles = set()
        sheet = _Sheet(0)
        with archive.open("content.xml") as file:
            for element in iterate_elements(file, {"table-row", "style"}, containers={"table"}):
                if element.tag == f"{_TABLE}table-row":
                    self._store_row(element, sheet)
                    continue
                if element.tag == f"{_STYLE}style":
                    if any(properties.get(f"{_TABLE}display") == "false" for properties in element):
                        hidden_styles.add(element.get(f"{_STYLE}name"))
                    continue
                if name := element.get(f"{_TABLE}name"):
                    self._sheets[name] = sheet
                    if element.get(f"{_TABLE}style-name") in hidden_styles:
                        self.hidden_sheet_names.add(name)
                sheet = _Sheet(spill_file.tell())
        self.sheet_names = list(self._sheets)
        self.uncalculated_count = 0

    def read_rows(self, sheet_name: str) -> Iterator[RowRun]:
        sheet = self._sheets[sheet_name]
        self.uncalculated_count = sheet.uncalculated_count
        self._spill_file.seek(sheet.spill_offset)
        for _ in range(sheet.run_count):
            row_index, row_count, cell_runs = pickle.load(self._spill_file)
            cells: list[Any] = []
            for first_index, cell_count, value in cell_runs:
                if cell_count == 1 and first_index == len(cells):
                    cells.append(self._resolve_value(value, first_index, sheet))
                    continue
                for column_index in range(first_index, first_index + cell_count):
                    set_cell(cells, column_index, self._resolve_value(value, column_index, sheet))
            yield row_index, cells, row_count

    def read_merged_ranges(self, sheet_name: str) -> list[CellRange]:
        return self._sheets[sheet_name].merged_ranges

    def _resolve_value(self, value: Any, column_index: int, sheet: _Sheet) -> Any:
        value_type = type(value)
        if value_type is date and column_index in sheet.datetime_columns:
            return datetime.combine(value, time())
        if value_type is timedelta and column_index not in sheet.duration_columns:
            return convert_elapsed_time(value)
        return self._make_error(str(value)) if value_type is _ErrorText else value

    def _store_row(self, row: Element, sheet: _Sheet) -> None:
        row_count = int(row.get(f"{_TABLE}number-rows-repeated", 1))
        cell_runs: list[_CellRun] = []
        column_index = 0
        self._space_count = 0
        for cell in row:
            cell_count = int(cell.get(_COLUMNS_REPEATED, 1))
            if _ROWS_SPANNED in cell.attrib or _COLUMNS_SPANNED in cell.attrib:
                last_row = sheet.row_count + int(cell.get(_ROWS_SPANNED, 1)) - 1
                last_column = column_index + int(cell.get(_COLUMNS_SPANNED, 1)) - 1
                sheet.merged_ranges.append(CellRange(sheet.row_count, column_index, last_row, last_column))
            value = self._read_value(cell)
            if value is None and f"{_TABLE}formula" in cell.attrib and not len(cell):
                sheet.uncalculated_count += cell_count * row_count
                value = UNCALCULATED_FORMULA
            if value is not None:
                cell_runs.append((column_index, cell_count, value))
                if type(value) is datetime or (type(value) is timedelta and value.days):
                    columns = sheet.datetime_columns if type(value) is datetime else sheet.duration_columns
                    columns.update(range(column_index, min(column_index + cell_count, MAX_SHEET_COLUMNS)))
            column_index += cell_count
        if cell_runs:
            pickle.dump((sheet.row_count, row_count, cell_runs), self._spill_file)
            sheet.run_count += 1
        sheet.row_count += row_count

    def _read_value(self, cell: Element) -> Any:
        if cell.get(_CALC_VALUE_TYPE) == "error":
            return _ErrorText(self._read_paragraphs(cell))
        if (text := cell.get(_NUMBER_VALUE)) is not None and cell.get(_VALUE_TYPE) != "string":
            return parse_number(text)
        if text := cell.get(_DATE_VALUE):
            return _parse_date(text)
        if text := cell.get(_TIME_VALUE):
            return _parse_duration(text)
        if text := cell.get(_BOOLEAN_VALUE):
            return text.lower() in ("true", "1")
        text = cell.get(_STRING_VALUE) or self._read_paragraphs(cell)
        return text if text or cell.get(_VALUE_TYPE) == "string" else None

    def _read_paragraphs(self, cell: Element) -> str:
        """Return the text of `cell`. Paragraphs of its comments and drawings are not direct children."""
        paragraphs = cell.findall(_PARAGRAPH)
        if len(paragraphs) == 1 and not len(paragraphs[0]):
            return paragraphs[0].text or ""
        return "\n".join("".join(self._iterate_text(paragraph)) for paragraph in paragraphs)

    def _iterate_text(self, element: Element) -> Iterator[str]:
        yield element.text or ""
        for child in element:
            if character := _WHITESPACE_ELEMENTS.get(child.tag):
                count = int(child.get(f"{_TEXT}c", 1))
                self._space_count += max(count, 0)
                if self._space_count > MAX_ELEMENT_BYTES:
                    raise ValueError(f"one row has more than {MAX_ELEMENT_BYTES:,} repeated spaces")
                yield character * count
            elif child.tag.startswith(_TEXT):
                yield from self._iterate_text(child)
            yield child.tail or ""


def _is_encrypted(archive: ZipFile) -> bool:
    if _MANIFEST_PATH not in archive.namelist():
        return False
    with archive.open(_MANIFEST_PATH) as file:
        return next(iterate_elements(file, {"encryption-data"}), None) is not None


def _parse_date(text: str) -> date | str:
    """Return `text` itself if Python cannot represent its year."""
    try:
        return datetime.fromisoformat(text) if "T" in text else date.fromisoformat(text)
    except ValueError:
        return text


def _parse_duration(text: str) -> timedelta | str:
    """Return `text` itself if it is too large, or has years or months."""
    try:
        duration = isodate.parse_duration(text)
    except ValueError, OverflowError:
        return text
    return duration if isinstance(duration, timedelta) else text
