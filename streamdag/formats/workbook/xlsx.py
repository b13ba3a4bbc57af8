"""A streaming reader of xlsx and xlsm workbooks.

Rows of the usual form are matched by a regular expression and converted a column at a time. The XML parser, which is
several times slower, reads the others.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from datetime import datetime, time
from functools import cache, lru_cache
from itertools import compress, islice, product
from string import ascii_uppercase, digits
from typing import IO, Any
from xml.etree.ElementTree import Element

from streamdag.formats.workbook.ooxml import SharedStrings, WorkbookPackage
from streamdag.formats.workbook.values import (
    UNCALCULATED_FORMULA,
    CellRange,
    ErrorFactory,
    NumberConverter,
    RowRun,
    convert_number,
    get_number_converter,
    parse_number,
    set_cell,
    trim_cells,
)
from streamdag.formats.workbook.xml_stream import BLOCK_BYTES, ElementStream, get_local_name, iterate_elements

_ESCAPES = re.compile(r"(?:_x[0-9A-Fa-f]{4}_)+")
_ROW_END = b"</row>"
_ZERO_RESULT = b"</f><v>0</v>"
_NONZERO_RESULT = re.compile(rb"[</](?:\w+:)?f(?: [^>]*/)?>\s*<(?:\w+:)?v(?: [^>]*)?>(?:[^0<]|0[^<])")
_MAX_RESULT_MATCH_BYTES = 1024
_MAX_PATTERN_COLUMNS = 1024
_ROW_START_PATTERN = r'\s*+<row r="(\d++)"[^>]*+(?<!/)>'
# What follows a cell's column letters. The groups are its other attributes, and a value that needs no XML decoding.
_CELL_PATTERN = (
    r'\d++"([^>/]*+)(?:>(?:<v>|<is><t[^>]*+>|<f[^<]*+(?:</f>|)<v>)([^<&\r]++)(?:</v></c>|</t></is></c>)|/>|></c>)'
)

type _Row = tuple[int | None, list[Any]]  # The row's number, if it declares one, and its cells.
type _ValuesParser = Callable[[Sequence[str]], list[Any]]


class XlsxReader:
    def __init__(self, package: WorkbookPackage, spill_file: IO[bytes], make_error: ErrorFactory) -> None:
        self._package = package
        self._make_error = make_error
        relationship_ids = {}
        is_1904 = False
        self.hidden_sheet_names: set[str] = set()
        self._requests_calculation = False
        for element in self._iterate_part(package.workbook_path, {"sheet", "workbookPr", "calcPr"}):
            attributes = {get_local_name(name): value for name, value in element.items()}
            if get_local_name(element.tag) == "sheet":
                sheet_name = _unescape_text(attributes["name"])
                relationship_ids[sheet_name] = attributes.get("id", "")
                if attributes.get("state", "visible") != "visible":
                    self.hidden_sheet_names.add(sheet_name)
            elif attributes.get("fullCalcOnLoad") in ("1", "true"):
                self._requests_calculation = True
            elif attributes.get("date1904") in ("1", "true"):
                is_1904 = True
        self._paths = package.get_worksheet_paths(relationship_ids)
        self.sheet_names = list(self._paths)
        self.uncalculated_count = 0
        self._temporal_styles = self._read_temporal_styles(is_1904)
        self._column_count = 0
        self._sheet_path = ""
        self._is_zero_a_placeholder = cache(self._detect_placeholder_results)
        self._get_parser_for_attributes = lru_cache(self._parse_attributes)
        string_items = self._iterate_part(package.find_part("sharedStrings"), {"si"})
        self._strings = SharedStrings(map(_get_rich_text, string_items), spill_file)

    def read_rows(self, sheet_name: str) -> Iterator[RowRun]:
        self.uncalculated_count = self._column_count = 0
        self._sheet_path = self._paths[sheet_name]
        row_number = 0
        with self._package.open_part(self._sheet_path) as file:
            for declared_number, cells in self._parse_rows(file):
                row_number = declared_number or row_number + 1
                if cells:
                    yield row_number - 1, cells, 1

    def read_merged_ranges(self, sheet_name: str) -> list[CellRange]:
        ranges = []
        # Naming the rows stops the search from descending into them.
        for element in self._iterate_part(self._paths[sheet_name], {"mergeCell", "row"}):
            if reference := element.get("ref"):
                first, _, last = reference.partition(":")
                ranges.append(CellRange(*_parse_reference(first), *_parse_reference(last or first)))
        return ranges

    def _parse_rows(self, file: IO[bytes]) -> Iterator[_Row]:
        stream = ElementStream({"row"})
        is_between_rows = has_raw_text = False
        remainder = b""
        while block := file.read(BLOCK_BYTES):
            remainder += block
            # In a CDATA section or a comment, a row's end tag is text. Only the parser can find where those end.
            has_raw_text = has_raw_text or b"<!" in remainder
            has_placeholders = _ZERO_RESULT in remainder and self._is_zero_a_placeholder(self._sheet_path)
            *segments, remainder = [remainder] if has_raw_text else remainder.split(_ROW_END)
            match_row = _compile_row_pattern(min(self._column_count, _MAX_PATTERN_COLUMNS)).fullmatch
            pending_groups = []
            for segment in segments:
                if is_between_rows and not has_placeholders and (match := match_row(segment.decode())):
                    pending_groups.append(match.groups())
                    continue
                yield from self._parse_matched_rows(pending_groups)
                pending_groups = []
                # The added element signals to the stream that the row is complete.
                rows = list(map(self._parse_row, stream.feed(segment + _ROW_END + b"<next/>")))
                is_between_rows = bool(rows)
                yield from rows
            yield from self._parse_matched_rows(pending_groups)
            if len(remainder) > BLOCK_BYTES:
                is_between_rows = False
                yield from map(self._parse_row, stream.feed(remainder[: -len(_ROW_END)]))
                remainder = remainder[-len(_ROW_END) :]
        yield from map(self._parse_row, stream.feed(remainder))
        yield from map(self._parse_row, stream.close())

    def _parse_matched_rows(self, row_groups: list[tuple[str | Any, ...]]) -> Iterator[_Row]:
        """Parse `row_groups` into pairs of a row number and cell values.

        Each of `row_groups` is a row's number, then the attributes and the value text of each column.
        """
        if not row_groups:
            return iter(())
        numbers, *groups = zip(*row_groups, strict=True)
        columns = list(map(self._parse_column, groups[::2], groups[1::2], strict=True))
        rows = map(list, zip(*columns, strict=True))
        return zip(map(int, numbers), map(trim_cells, rows) if columns and None in columns[-1] else rows, strict=False)

    def _parse_column(self, attributes: Sequence[str], texts: Sequence[str]) -> list[Any]:
        """Parse one column's `texts` according to the cells' `attributes`. An empty cell has None in `texts`."""
        if all(texts) and len(set(attributes)) == 1:
            return self._get_parser_for_attributes(attributes[0])(texts)
        indexes_by_attributes = defaultdict(list)
        for index in compress(range(len(texts)), texts):
            indexes_by_attributes[attributes[index]].append(index)
        values: list[Any] = [None] * len(texts)
        for cell_attributes, indexes in indexes_by_attributes.items():
            parse_values = self._get_parser_for_attributes(cell_attributes)
            for index, value in zip(indexes, parse_values([texts[index] for index in indexes]), strict=True):
                values[index] = value
        return values

    def _parse_attributes(self, attributes: str) -> _ValuesParser:
        values = dict(re.findall(r"""\s([st])\s*=\s*["'](\w+)""", attributes))
        return self._get_parser(values.get("t", "n"), values.get("s", "0"))

    def _parse_row(self, row: Element) -> _Row:
        namespace = row.tag.removesuffix("row")
        cells: list[Any] = []
        column_index = -1
        for cell in row:
            reference = cell.get("r")
            column_index = _parse_column_letters(reference.rstrip(digits)) if reference else column_index + 1
            if (value := self._parse_cell(cell, namespace)) is not None:
                set_cell(cells, column_index, value)
        self._column_count = max(self._column_count, column_index + 1)
        reference = row.get("r") or (row[0].get("r") if len(row) else None)
        return _parse_row_number(reference) if reference else None, cells

    def _parse_cell(self, cell: Element, namespace: str) -> Any:
        if (inline_string := cell.find(namespace + "is")) is not None:
            return _get_rich_text(inline_string)
        cell_type = cell.get("t", "n")
        text = cell.findtext(namespace + "v")
        if text == "" and cell_type == "str":
            return text
        is_formula = text in (None, "", "0") and cell.find(namespace + "f") is not None
        if is_formula and (not text or self._is_zero_a_placeholder(self._sheet_path)):
            self.uncalculated_count += 1
            return UNCALCULATED_FORMULA
        return self._get_parser(cell_type, cell.get("s", "0"))([text])[0] if text else None

    def _detect_placeholder_results(self, sheet_path: str) -> bool:
        """Return whether the writer left the calculation to the spreadsheet program, and stored 0 for every formula."""
        if not self._requests_calculation:
            return False
        content = b""
        with self._package.open_part(sheet_path) as file:
            while block := file.read(BLOCK_BYTES):
                content = content[-_MAX_RESULT_MATCH_BYTES:] + block
                if _NONZERO_RESULT.search(content):
                    return False
        return True

    def _get_parser(self, cell_type: str, style: str) -> _ValuesParser:
        """Return the function that converts the value texts of cells with this type and style."""
        match cell_type:
            case "n":
                convert = self._temporal_styles.get(style)
                return (lambda texts: list(map(convert, map(float, texts)))) if convert else _parse_numbers
            case "s":
                return lambda texts: self._strings.get_strings(list(map(int, texts)))
            case "str" | "inlineStr":
                return lambda texts: list(map(_unescape_text, texts))
            case "b":
                return lambda texts: [text.strip().lower() in ("1", "true") for text in texts]
            case "e":
                return lambda texts: list(map(self._make_error, texts))
            case "d":
                return lambda texts: list(map(_parse_iso_value, texts))
        raise ValueError(f"a cell has the unknown type {cell_type!r}")

    def _read_temporal_styles(self, is_1904: bool) -> dict[str, NumberConverter]:
        """Map the index of each cell style that has a date, time or duration format to its converter."""
        custom_formats = {}
        format_ids: list[int] = []
        path = self._package.find_part("styles")
        for element in self._iterate_part(path, {"numFmt", "xf"}, containers={"cellStyleXfs", "cellXfs"}):
            match get_local_name(element.tag):
                case "numFmt":
                    custom_formats[int(element.attrib["numFmtId"])] = element.get("formatCode", "")
                case "xf":
                    format_ids.append(int(element.get("numFmtId", 0)))
                case "cellStyleXfs":
                    format_ids.clear()
                case "cellXfs":
                    break
        converters = (get_number_converter(format_id, custom_formats, is_1904=is_1904) for format_id in format_ids)
        return {str(index): convert for index, convert in enumerate(converters) if convert is not convert_number}

    def _iterate_part(
        self, path: str | None, names: Collection[str], containers: Collection[str] = ()
    ) -> Iterator[Element]:
        if path:
            with self._package.open_part(path) as file:
                yield from iterate_elements(file, names, containers)


@lru_cache(maxsize=8)
def _compile_row_pattern(column_count: int) -> re.Pattern[str]:
    """Match a row, up to its end tag, that has any of the first `column_count` columns in order."""
    names = ("".join(letters) for length in (1, 2, 3) for letters in product(ascii_uppercase, repeat=length))
    # An empty alternative, unlike `?`, does not save all earlier groups for backtracking.
    cells = (f'(?:<c r="{name}{_CELL_PATTERN}|)' for name in islice(names, column_count))
    return re.compile(_ROW_START_PATTERN + "".join(cells))


def _parse_numbers(texts: Sequence[str]) -> list[Any]:
    try:
        return list(map(int, texts))
    except ValueError:
        return [
            parse_number(text) if number.is_integer() else number
            for text, number in zip(texts, map(float, texts), strict=True)
        ]


def _get_rich_text(item: Element) -> str:
    """Return the text of all runs of `item`, without its phonetic guides."""
    if len(item) == 1 and item[0].tag.endswith("}t"):
        return _unescape_text(item[0].text or "")
    parts = []
    for child in item:
        if (name := get_local_name(child.tag)) == "t":
            parts.append(child.text or "")
        elif name == "r":
            parts.append(child.findtext("{*}t", ""))
    return _unescape_text("".join(parts))


def _unescape_text(text: str) -> str:
    """Decode the _xHHHH_ escapes, which are UTF-16 code units, of characters that XML cannot contain."""

    def decode_escapes(match: re.Match[str]) -> str:
        try:
            return bytes.fromhex(match[0].replace("_x", "").replace("_", "")).decode("utf-16-be")
        except UnicodeDecodeError:
            return match[0]

    return _ESCAPES.sub(decode_escapes, text) if "_x" in text else text


def _parse_iso_value(text: str) -> datetime | time | str:
    try:
        return time.fromisoformat(text) if ":" in text[:4] else datetime.fromisoformat(text)
    except ValueError:
        return text


def _parse_reference(reference: str) -> tuple[int, int]:
    """Return the row and column indexes of a reference such as B3."""
    return _parse_row_number(reference) - 1, _parse_column_letters(reference.rstrip(digits))


def _parse_row_number(reference: str) -> int:
    return int(reference[len(reference.rstrip(digits)) :])


@cache
def _parse_column_letters(letters: str) -> int:
    if not re.fullmatch("[A-Za-z]{1,3}", letters):
        raise ValueError(f"{letters[:20]!r} is not a column")
    return sum((ord(letter) - ord("A") + 1) * 26**power for power, letter in enumerate(reversed(letters.upper()))) - 1
