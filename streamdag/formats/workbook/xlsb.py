"""A streaming reader of xlsb workbooks, whose parts are sequences of binary records ([MS-XLSB])."""

import io
import struct
from collections.abc import Iterator
from enum import IntEnum
from typing import IO, Any

from streamdag.formats.workbook.ooxml import SharedStrings, WorkbookPackage
from streamdag.formats.workbook.values import (
    ERROR_TEXTS,
    CellRange,
    ErrorFactory,
    NumberConverter,
    RowRun,
    convert_number,
    get_number_converter,
    set_cell,
)
from streamdag.formats.workbook.xml_stream import MAX_ELEMENT_BYTES

_NULL_STRING_LENGTH = 0xFFFFFFFF
_STYLE_MASK = 0xFFFFFF


class _Record(IntEnum):
    ROW = 0
    BLANK = 1
    RK_NUMBER = 2
    ERROR = 3
    BOOLEAN = 4
    NUMBER = 5
    STRING = 6
    SHARED_STRING = 7
    FORMULA_STRING = 8
    FORMULA_NUMBER = 9
    FORMULA_BOOLEAN = 10
    FORMULA_ERROR = 11
    SHORT_BLANK = 12
    SHORT_SHARED_STRING = 18
    STRING_ITEM = 19
    NUMBER_FORMAT = 44
    STYLE = 47
    RICH_STRING = 62
    END_SHEET_DATA = 146
    WORKBOOK_PROPERTIES = 153
    SHEET = 156
    MERGED_RANGE = 176
    BEGIN_CELL_STYLES = 617
    END_CELL_STYLES = 618


class XlsbReader:
    uncalculated_count = 0  # Every formula record has a result.

    def __init__(self, package: WorkbookPackage, spill_file: IO[bytes], make_error: ErrorFactory) -> None:
        self._package = package
        self._make_error = make_error
        relationship_ids = {}
        is_1904 = False
        self.hidden_sheet_names: set[str] = set()
        for record_type, data in self._iterate_records(package.workbook_path):
            if record_type == _Record.WORKBOOK_PROPERTIES:
                is_1904 = bool(data[0] & 1)
            elif record_type == _Record.SHEET:
                relationship_id, name_offset = _read_string(data, 8)
                sheet_name, _ = _read_string(data, name_offset)
                relationship_ids[sheet_name] = relationship_id
                if data[0]:  # The sheet's visibility state.
                    self.hidden_sheet_names.add(sheet_name)
        self._paths = package.get_worksheet_paths(relationship_ids)
        self.sheet_names = list(self._paths)
        self._converters = self._read_styles(is_1904)
        records = self._iterate_records(package.find_part("sharedStrings"))
        strings = (_read_string(data, 1)[0] for record_type, data in records if record_type == _Record.STRING_ITEM)
        self._strings = SharedStrings(strings, spill_file)

    def read_rows(self, sheet_name: str) -> Iterator[RowRun]:
        row_index = 0
        cells: list[Any] = []
        column_index = -1
        for record_type, data in self._iterate_records(self._paths[sheet_name]):
            if record_type in (_Record.ROW, _Record.END_SHEET_DATA):
                if cells:
                    yield row_index, cells, 1
                if record_type == _Record.END_SHEET_DATA:
                    return
                row_index = int.from_bytes(data[:4], "little")
                cells = []
                column_index = -1
                continue
            if record_type <= _Record.FORMULA_ERROR or record_type == _Record.RICH_STRING:
                column_index = int.from_bytes(data[:4], "little")
                value = self._read_value(record_type, data[4:])
            elif record_type <= _Record.SHORT_SHARED_STRING:
                # A short record omits its column, which is the next one.
                column_index += 1
                value = self._read_value(record_type - _Record.SHORT_BLANK + _Record.BLANK, data)
            else:
                continue
            if value is not None:
                set_cell(cells, column_index, value)
        raise ValueError(f"sheet {sheet_name!r} is truncated")

    def read_merged_ranges(self, sheet_name: str) -> list[CellRange]:
        records = self._iterate_records(self._paths[sheet_name])
        bounds = (struct.unpack("<4I", data) for record_type, data in records if record_type == _Record.MERGED_RANGE)
        return [CellRange(top, left, bottom, right) for top, bottom, left, right in bounds]

    def _read_value(self, record_type: int, data: bytes) -> Any:
        """Decode the value of a cell record. `data` is four bytes of style, then the value."""
        match record_type:
            case _Record.RK_NUMBER | _Record.NUMBER | _Record.FORMULA_NUMBER:
                convert = self._converters.get(int.from_bytes(data[:4], "little") & _STYLE_MASK, convert_number)
                is_rk = record_type == _Record.RK_NUMBER
                return convert(_read_rk_number(data, 4) if is_rk else struct.unpack_from("<d", data, 4)[0])
            case _Record.SHARED_STRING:
                return self._strings[struct.unpack_from("<I", data, 4)[0]]
            case _Record.STRING | _Record.FORMULA_STRING:
                return _read_string(data, 4)[0]
            case _Record.RICH_STRING:
                return _read_string(data, 5)[0]
            case _Record.BOOLEAN | _Record.FORMULA_BOOLEAN:
                return bool(data[4])
            case _Record.ERROR | _Record.FORMULA_ERROR:
                return self._make_error(ERROR_TEXTS[data[4]])
        return None

    def _read_styles(self, is_1904: bool) -> dict[int, NumberConverter]:
        custom_formats = {}
        format_ids: list[int] = []
        for record_type, data in self._iterate_records(self._package.find_part("styles")):
            match record_type:
                case _Record.NUMBER_FORMAT:
                    custom_formats[int.from_bytes(data[:2], "little")] = _read_string(data, 2)[0]
                case _Record.STYLE:
                    format_ids.append(int.from_bytes(data[2:4], "little"))
                case _Record.BEGIN_CELL_STYLES:
                    format_ids.clear()
                case _Record.END_CELL_STYLES:
                    break
        converters = (get_number_converter(format_id, custom_formats, is_1904=is_1904) for format_id in format_ids)
        return dict(enumerate(converters))

    def _iterate_records(self, path: str | None) -> Iterator[tuple[int, bytes]]:
        if not path:
            return
        with self._package.open_part(path) as part, io.BufferedReader(part) as file:  # type: ignore[type-var]
            while file.peek(1):
                record_type = _read_varint(file)
                size = _read_varint(file)
                if size > MAX_ELEMENT_BYTES:
                    raise ValueError(f"a record of {path} has more than {MAX_ELEMENT_BYTES >> 20} MiB")
                yield record_type, file.read(size)


def _read_varint(file: IO[bytes]) -> int:
    """Read up to four bytes. Each has seven bits of the value, and a high bit that is set if another follows."""
    value = 0
    for shift in (0, 7, 14, 21):
        byte = file.read(1)[0]
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            break
    return value


def _read_string(data: bytes, offset: int) -> tuple[str, int]:
    """Return the length-prefixed UTF-16 string at `offset`, and the offset after it."""
    [length] = struct.unpack_from("<I", data, offset)
    start = offset + 4
    end = start if length == _NULL_STRING_LENGTH else start + 2 * length
    return data[start:end].decode("utf-16-le"), end


def _read_rk_number(data: bytes, offset: int) -> float:
    """Decode 30 bits that are an integer if bit 1 is set, else the high bits of a double. Bit 0 divides by 100."""
    [bits] = struct.unpack_from("<i", data, offset)
    number: float = float(bits >> 2) if bits & 2 else struct.unpack("<d", struct.pack("<ii", 0, bits & ~3))[0]
    return number / 100 if bits & 1 else number
