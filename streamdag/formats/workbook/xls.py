"""A reader of xls workbooks, through xlrd. It keeps one sheet in memory, with one copy of each shared string."""

import io
import mmap
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import compress
from typing import Any

from streamdag.formats.workbook.values import (
    ERROR_TEXTS,
    CellRange,
    EncryptedWorkbookError,
    ErrorFactory,
    RowRun,
    convert_number,
    get_number_converter,
    trim_cells,
)
from streamdag.registry import import_extra
from streamdag.storage.resolver import LocalFile

MAX_XLS_BYTES = 200_000_000
# The stream that contains an encrypted xlsx or xlsb, inside the same container format as xls.
_ENCRYPTED_STREAM_NAME = "EncryptedPackage".encode("utf-16-le")


class XlsReader:
    uncalculated_count = 0  # Every formula record has a result.

    def __init__(self, source: LocalFile, make_error: ErrorFactory) -> None:
        self._xlrd = import_extra("xlrd", "excel", f"Reading {source.name}")
        self._path = source.path
        self._make_error = make_error
        if source.path.stat().st_size > MAX_XLS_BYTES:
            raise ValueError(f"an xls file may have at most {MAX_XLS_BYTES:,} bytes")
        with self._translate_errors():
            self._book = self._xlrd.open_workbook(
                source.path, logfile=io.StringIO(), formatting_info=True, on_demand=True, ragged_rows=True
            )
        self.sheet_names: list[str] = self._book.sheet_names()
        # xlrd's public attribute would load every sheet.
        self.hidden_sheet_names = set(compress(self.sheet_names, self._book._sheet_visibility))
        formats = {key: number_format.format_str for key, number_format in self._book.format_map.items()}
        is_1904 = bool(self._book.datemode)
        converters = (get_number_converter(style.format_key, formats, is_1904=is_1904) for style in self._book.xf_list)
        self._converters = dict(enumerate(converters))

    def close(self) -> None:
        self._book.release_resources()

    def read_rows(self, sheet_name: str) -> Iterator[RowRun]:
        sheet = self._load_sheet(sheet_name)
        for row_index in range(sheet.nrows):
            if cells := trim_cells(list(map(self._convert_cell, sheet.row(row_index)))):
                yield row_index, cells, 1

    def read_merged_ranges(self, sheet_name: str) -> list[CellRange]:
        bounds = self._load_sheet(sheet_name).merged_cells
        return [CellRange(top, left, row_end - 1, column_end - 1) for top, row_end, left, column_end in bounds]

    def _load_sheet(self, sheet_name: str) -> Any:
        for other_name in set(self.sheet_names) - {sheet_name}:
            self._book.unload_sheet(other_name)
        with self._translate_errors():
            return self._book.sheet_by_name(sheet_name)

    def _convert_cell(self, cell: Any) -> Any:
        match cell.ctype:
            case self._xlrd.XL_CELL_TEXT:
                return cell.value
            case self._xlrd.XL_CELL_NUMBER | self._xlrd.XL_CELL_DATE:
                return self._converters.get(cell.xf_index, convert_number)(cell.value)
            case self._xlrd.XL_CELL_BOOLEAN:
                return bool(cell.value)
            case self._xlrd.XL_CELL_ERROR:
                return self._make_error(ERROR_TEXTS[cell.value])
        return None

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError, MemoryError:
            raise
        except Exception as error:  # xlrd reports a corrupt file with many exception types, AssertionError included.
            # It has no distinct type for encryption.
            if error.args == ("Workbook is encrypted",) or self._has_encrypted_package():
                raise EncryptedWorkbookError from None
            raise ValueError(str(error) or "it is corrupt") from None

    def _has_encrypted_package(self) -> bool:
        if not self._path.stat().st_size:
            return False
        with self._path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
            return content.find(_ENCRYPTED_STREAM_NAME) >= 0
