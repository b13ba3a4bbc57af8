"""Opening a workbook of any format, and the rows of its sheets within the size limits."""

import struct
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from itertools import islice, repeat
from operator import length_hint
from typing import Any
from xml.etree.ElementTree import ParseError

from streamdag.errors import DataError
from streamdag.formats.workbook.ods import OdsReader, is_ods_archive
from streamdag.formats.workbook.ooxml import WorkbookPackage
from streamdag.formats.workbook.values import (
    CellRange,
    EncryptedWorkbookError,
    ErrorFactory,
    RowRun,
    WorkbookReader,
    set_cell,
)
from streamdag.formats.workbook.xls import XlsReader
from streamdag.formats.workbook.xlsb import XlsbReader
from streamdag.formats.workbook.xlsx import XlsxReader
from streamdag.storage.archives import open_zip
from streamdag.storage.resolver import LocalFile

MAX_SHEET_CELLS = 200_000_000
MAX_SHEET_TEXT_LENGTH = 16_000_000_000
MAX_ROW_TEXT_LENGTH = 16_000_000

type InvalidFileFactory = Callable[[str], Exception]


class Workbook:
    def __init__(self, source: LocalFile, reader: WorkbookReader, make_invalid_file_error: InvalidFileFactory) -> None:
        self._source = source
        self._reader = reader
        self._make_invalid_file_error = make_invalid_file_error
        self.sheet_names = reader.sheet_names
        self.hidden_sheet_names = reader.hidden_sheet_names

    @property
    def uncalculated_count(self) -> int:
        """The number of formulas without a stored result, in the sheet that was last read to its end."""
        return self._reader.uncalculated_count

    def sample_rows(self, sheet_name: str, row_count: int) -> list[list[Any]]:
        """Return the non-empty cells of the first `row_count` rows that have any."""
        rows = ([cell for cell in row if cell not in (None, "")] for row in self.read_rows(sheet_name))
        return list(islice(filter(None, rows), row_count))

    def read_rows(self, sheet_name: str, *, fill_merged: bool = False) -> Iterator[list[Any]]:
        """Yield each row from the sheet's first. It starts at column A, and ends with its last value."""
        with _translate_errors(self._source, self._make_invalid_file_error):
            ranges = self._reader.read_merged_ranges(sheet_name) if fill_merged else []
            name = f"{self._source.name}#{sheet_name}"
            runs = _enforce_limits(self._reader.read_rows(sheet_name), name)
            if ranges:
                runs = _enforce_limits(_fill_merged_cells(_expand_runs(runs), ranges), name)
            yield from _expand_runs(runs)


@contextmanager
def open_workbook(
    source: LocalFile, make_invalid_file_error: InvalidFileFactory, make_cell_error: ErrorFactory = str
) -> Iterator[Workbook]:
    """Open `source` according to its content, regardless of its suffix.

    `make_invalid_file_error` builds the exception for a corrupt file from a message.
    `make_cell_error` builds the value of an error cell from its text, such as #N/A.
    """
    with ExitStack() as stack:
        with _translate_errors(source, make_invalid_file_error):
            reader = _open_reader(source, make_cell_error, stack)
        yield Workbook(source, reader, make_invalid_file_error)


def _open_reader(source: LocalFile, make_cell_error: ErrorFactory, stack: ExitStack) -> WorkbookReader:
    # An xls file can embed a zip, such as its theme, so `is_zipfile` would misidentify it.
    with source.path.open("rb") as file:
        is_zip = file.read(2) == b"PK"
    if not is_zip:
        return stack.enter_context(closing(XlsReader(source, make_cell_error)))
    archive = stack.enter_context(open_zip(*source))
    spill_file = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
    if is_ods_archive(archive):
        return OdsReader(archive, spill_file, make_cell_error)
    package = WorkbookPackage(archive)
    reader_class = XlsbReader if package.workbook_path.endswith(".bin") else XlsxReader
    return reader_class(package, spill_file, make_cell_error)


@contextmanager
def _translate_errors(source: LocalFile, make_invalid_file_error: InvalidFileFactory) -> Iterator[None]:
    try:
        yield
    except EncryptedWorkbookError:
        raise DataError(
            f"{source.name} is password-protected. Save a copy without the password.", code="encrypted-file"
        ) from None
    except (ValueError, LookupError, ParseError, struct.error, RecursionError) as error:
        raise make_invalid_file_error(f"{source.name} cannot be read as a workbook: {error}.") from None


def _enforce_limits(runs: Iterator[RowRun], name: str) -> Iterator[RowRun]:
    """Raise before the run that exceeds a limit is expanded."""
    width = height = sheet_text_length = 0
    for run in runs:
        row_index, cells, row_count = run
        if row_index < height:
            raise ValueError(f"row {row_index + 1} is out of order")
        height = row_index + row_count
        width = max(width, len(cells))
        row_text_length = sum(map(length_hint, cells))
        sheet_text_length += row_text_length * row_count
        if width * height > MAX_SHEET_CELLS:
            raise DataError(
                f"{name} spans {height:,} rows and {width:,} columns, and a sheet may span at most "
                f"{MAX_SHEET_CELLS:,} cells. Remove any stray cell far from the table, or save it as CSV.",
                code="limit-exceeded",
            )
        if row_text_length > MAX_ROW_TEXT_LENGTH or sheet_text_length > MAX_SHEET_TEXT_LENGTH:
            raise DataError(
                f"{name}, line {row_index + 1}: a row may have at most {MAX_ROW_TEXT_LENGTH:,} characters, "
                f"and a sheet {MAX_SHEET_TEXT_LENGTH:,}. Save it as CSV.",
                code="limit-exceeded",
            )
        yield run


def _expand_runs(runs: Iterator[RowRun]) -> Iterator[list[Any]]:
    """Yield a list for each row. Equal rows share one list."""
    next_index = 0
    for row_index, cells, row_count in runs:
        if row_index > next_index:
            yield from repeat([], row_index - next_index)
        yield cells
        if row_count > 1:
            yield from repeat(cells, row_count - 1)
        next_index = row_index + row_count


def _fill_merged_cells(rows: Iterator[list[Any]], ranges: list[CellRange]) -> Iterator[RowRun]:
    """Copy the first value of each range to its other cells, down to the last row that has a value of its own."""
    pending = sorted(ranges, reverse=True)
    active: list[tuple[CellRange, Any]] = []
    for row_index, row in enumerate(rows):
        while pending and pending[-1].first_row <= row_index:
            merged = pending.pop()
            if merged.first_column < len(row) and row[merged.first_column] is not None:
                active.append((merged, row[merged.first_column]))
        active = [(merged, value) for merged, value in active if merged.last_row >= row_index]
        cells = list(row)
        for merged, value in active:
            for column_index in range(merged.first_column, merged.last_column + 1):
                set_cell(cells, column_index, value)
        yield row_index, cells, 1
