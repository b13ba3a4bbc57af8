"""Parsing CSV text into grids of cells.

pyarrow parses each block of regular records: well-formed, and of equal width. The csv module parses all other blocks.
"""

import codecs
import csv
import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import groupby, zip_longest
from typing import NamedTuple

import polars as pl
import pyarrow as pa
import pyarrow.csv

from streamdag.columnar.column import Column, from_arrow
from streamdag.errors import DataError
from streamdag.formats.csv.dialect import LINE_END, Dialect, detect_delimiter
from streamdag.formats.grid import Grid
from streamdag.formats.table import MAX_COLUMNS, WHITESPACE
from streamdag.formats.text_file import MAX_ROW_BYTES, TextFile, decode_block
from streamdag.process.thread_map import WORKER_THREAD_COUNT, map_in_threads
from streamdag.storage.resolver import LocalFile

_CR, _LF = b"\r\n"
_TAIL_BYTES = 16 << 10
_MAX_SAMPLE_BYTES = 1 << 20
_MAX_READ_AHEAD_BLOCK_BYTES = 10 << 20
_MAX_READ_AHEAD_COLUMNS = 5_000
_MAX_RECORDS = 100_000
_MAX_GRID_CELLS = 2_000_000


class _Cells(NamedTuple):
    columns: list[pl.Series]
    whitespace_free_indexes: set[int]  # of the columns that contain no whitespace
    multiline_indexes: set[int]  # of the columns that contain a line break


class CsvFile(TextFile):
    """A CSV file. Each call of `read_grids` parses it from the start.

    If `null_text` is given, it replaces each unquoted empty cell, and only a quoted one is ''.
    """

    def __init__(
        self, source: LocalFile, encoding: str, dialect: Dialect, block_bytes: int, null_text: str | None = None
    ) -> None:
        super().__init__(source, encoding, block_bytes)
        self.dialect = dialect
        self.null_text = null_text
        csv.field_size_limit(MAX_ROW_BYTES)

    def read_sample(self) -> str:
        """Return the start of the file's text."""
        return decode_block(next(self.read_blocks(), b"")[:_MAX_SAMPLE_BYTES])

    def infer_delimiter(self, default_delimiter: str, header_number: int | None = None) -> None:
        """Set the dialect's delimiter from the file's `sep=` line, or else from a sample."""
        sample = self.read_sample()
        if declaration := re.match(rf"sep=(.){LINE_END}", sample):  # as Excel writes it
            delimiter = declaration[1]
        else:
            delimiter = detect_delimiter(sample, self.dialect, default_delimiter, self.name, header_number)
        self.dialect = replace(self.dialect, delimiter=delimiter)

    def read_grids(self, *, mark_blank_lines: bool) -> Iterator[Grid]:
        """Parse the file and yield its rows as grids.

        With `mark_blank_lines`, a blank line is a row of nulls, distinct from a row of empty cells.
        """
        parser = _Parser(self, mark_blank_lines)
        blocks = _align_blocks_to_records(self.read_blocks(), self.dialect)
        yield from parser.feed(re.sub(rf"\Asep=.(?={LINE_END})", "", decode_block(next(blocks, b""))))
        for can_read_ahead, group in groupby(blocks, parser.can_read_ahead):
            map_blocks = partial(map_in_threads, threads=WORKER_THREAD_COUNT) if can_read_ahead else map
            for block, cells in map_blocks(lambda block: (block, parser.parse_regular_block(block)), group):
                yield from parser.feed_parsed_block(block, cells)
        parser.close()


def _align_blocks_to_records(blocks: Iterator[bytes], dialect: Dialect) -> Iterator[bytes]:
    """Move a block's last record to the next block if it seems to end inside a quoted cell.

    This is a heuristic: a wrong result makes parsing slower, but not incorrect.
    """
    quote = (dialect.quote or '"').encode()
    delimiter = re.escape(dialect.delimiter.encode())
    opening_quote = re.compile(rb"(?:%b|\n)%b(?!%b|%b|[\r\n])" % (delimiter, *[re.escape(quote)] * 2, delimiter))
    remainder = b""
    for block in blocks:
        block = remainder + block
        end = len(block)
        tail_start = max(0, end - _TAIL_BYTES)
        match = block.find(quote, tail_start) >= 0 and opening_quote.search(block, tail_start)
        while match and end > tail_start and block.count(quote, *sorted((match.start(), end))) % 2:
            end = block.rfind(b"\n", 0, end - 1) + 1
        block, remainder = (block[:end], block[end:]) if end > tail_start else (block, b"")
        yield block
    if remainder:
        yield remainder


class _Parser:
    """The state of one pass over a file."""

    def __init__(self, file: CsvFile, mark_blank_lines: bool) -> None:
        self._file = file
        self._dialect = dialect = file.dialect
        self._mark_blank_lines = mark_blank_lines
        self._line = 1
        self._column_count = 0
        self._partial_record = ""
        self._patterns = dialect.compile_patterns()
        # The records that pyarrow and the csv module parse identically, in polars' regex syntax.
        delimiter, quote = (rf"\x{{{ord(character):x}}}" for character in (dialect.delimiter, dialect.quote or '"'))
        cell = rf"(?:{quote}(?:[^{quote}]|{quote}{quote})*{quote}| *(?:[^ {quote}{delimiter}\r\n][^{delimiter}\r\n]*)?)"
        self._regular_records = rf"\A(?:{cell}(?:{delimiter}{cell})*{LINE_END})*"
        special_characters = dialect.delimiter + (dialect.quote or "")
        self._is_arrow_dialect = (
            special_characters.isascii()
            and " " not in special_characters
            and dialect.double_quote
            and not dialect.escape
        )

    def parse_regular_block(self, data: bytes) -> _Cells | None:
        """Return the cells of `data` if all its records are regular. Any thread may call it, as it sets no state."""
        cells = self._parse_with_arrow(data) if self._is_arrow_dialect else None
        if cells and (cells.multiline_indexes or self._has_inner_quote(data)):
            text = pl.Series(values=[data]).cast(pl.String)
            return cells if text.str.contains(rf"{self._regular_records}\z").item() else None
        return cells

    def can_read_ahead(self, block: bytes) -> bool:
        """Return whether several blocks like `block` fit in memory when parsed: rows are neither very long nor wide."""
        return len(block) <= _MAX_READ_AHEAD_BLOCK_BYTES and self._column_count <= _MAX_READ_AHEAD_COLUMNS

    def feed_parsed_block(self, block: bytes, cells: _Cells | None) -> Iterator[Grid]:
        """Use `cells`, the result of `parse_regular_block`, unless `block` starts inside a record."""
        if cells and not self._partial_record:
            return iter([self._build_arrow_grid(cells)])
        return self.feed(decode_block(block))

    def feed(self, block: str) -> Iterator[Grid]:
        # A block without a quote cannot close a quoted cell, so the record need not be parsed again yet.
        is_inside_cell = (
            bool(self._partial_record) and not self._dialect.escape and str(self._dialect.quote) not in block
        )
        text = self._partial_record + block
        self._partial_record = ""
        if is_inside_cell and len(text) <= MAX_ROW_BYTES:
            self._partial_record = text
            return
        data = self._encode_text(text)
        if self._is_arrow_dialect:
            has_quote = (self._dialect.quote or '"') in text
            regular_size = self._measure_regular_prefix(data) if has_quote else len(data)
            if regular_size and (cells := self._parse_with_arrow(data[:regular_size])):
                text = data[regular_size:].decode()
                yield self._build_arrow_grid(cells)
        yield from self._parse_with_csv_module(text)

    def _measure_regular_prefix(self, data: bytes) -> int:
        """Return the size in bytes of the regular records at the start of `data`."""
        remainder = pl.Series(values=[data]).cast(pl.String).str.replace(self._regular_records, "")
        return len(data) - int(remainder.str.len_bytes().item())

    def close(self) -> None:
        if self._partial_record:
            raise self._build_quote_error(self._partial_record)

    def _has_inner_quote(self, data: bytes) -> bool:
        """Return whether a quote is not at a cell boundary. Comparing byte values is much faster than a regex."""
        quote = ord(self._dialect.quote or '"')
        delimiter = ord(self._dialect.delimiter)
        if quote not in data:
            return False
        codes = from_arrow(pa.Array.from_buffers(pa.uint8(), len(data), [None, pa.py_buffer(data)]))
        is_quote = codes[1:-1] == quote
        before = codes[:-2].filter(is_quote)
        after = codes[2:].filter(is_quote)
        return ((before != delimiter) & (before != _LF) & (after != delimiter) & (after != _LF) & (after != _CR)).any()

    def _encode_text(self, text: str) -> bytes:
        try:
            data = text.encode()
        except UnicodeEncodeError as error:
            position = error.start
        else:
            # A NUL among the first characters indicates UTF-16 or UTF-32.
            if self._line > 1 or (position := text.find("\0", 0, 4)) < 0:
                return data
        raise self._file.build_encoding_error(self._get_line_number(text, position))

    def _parse_with_arrow(self, data: bytes) -> _Cells | None:
        """Return the cells if all rows have the same width, and pyarrow parses them as the csv module would."""
        # The dialect is ASCII here, so Latin-1 finds the same cells with one byte for each character.
        text = data[: data.find(b"\n") + 1 or None].decode("latin-1")
        if not self._patterns.record.match(text):
            text = data.decode("latin-1")
        width = self._patterns.count_cells(text)
        del text
        if width > MAX_COLUMNS or data.startswith((codecs.BOM_UTF8, b"\r", b"\n")):
            return None
        names = list(map(str, range(width)))
        read_options = pa.csv.ReadOptions(column_names=names, use_threads=False, block_size=len(data) + 1)
        # `newlines_in_values` only affects how pyarrow splits its input, and `data` is a single block.
        parse_options = pa.csv.ParseOptions(
            delimiter=self._dialect.delimiter, quote_char=self._dialect.quote or False, ignore_empty_lines=False
        )
        convert_options = pa.csv.ConvertOptions(
            column_types=dict.fromkeys(names, pa.string()),
            check_utf8=not data.isascii(),
            null_values=[""],
            strings_can_be_null=bool(self._file.null_text),
            quoted_strings_can_be_null=False,
        )
        try:
            table = pa.csv.read_csv(pa.py_buffer(data), read_options, parse_options, convert_options)
        except pa.ArrowInvalid:
            return None
        whitespace_codes = list(map(_find_whitespace_codes, table.columns))
        columns = list(map(from_arrow, table.columns))
        if self._file.null_text:
            columns = [column.fill_null(self._file.null_text) for column in columns]
        if self._mark_blank_lines and self._may_differ_from_csv_module(data, columns):
            return None
        whitespace_free_indexes = {index for index, codes in enumerate(whitespace_codes) if not codes}
        multiline_indexes = {index for index, codes in enumerate(whitespace_codes) if codes & {_CR, _LF}}
        return _Cells(columns, whitespace_free_indexes, multiline_indexes)

    def _may_differ_from_csv_module(self, data: bytes, columns: list[pl.Series]) -> bool:
        """Return whether `data` may have a blank line or an initial space, which pyarrow does not handle."""
        if self._dialect.skip_initial_space and any(column.str.starts_with(" ").any() for column in columns):
            return True
        empty_text = self._file.null_text or ""
        may_be_blank = ((columns[0] == empty_text) & (columns[-1] == empty_text)).any()
        return may_be_blank and bool(re.search(rb"\A[\r\n]|\n[\r\n]|\r\r", data))

    def _build_arrow_grid(self, cells: _Cells) -> Grid:
        multiline_columns = [cells.columns[index] for index in cells.multiline_indexes]
        grid = self._build_grid(cells.columns, _count_lines_per_row(multiline_columns) if multiline_columns else None)
        return grid._replace(whitespace_free_indexes=cells.whitespace_free_indexes)

    def _parse_with_csv_module(self, text: str) -> Iterator[Grid]:
        position = 0
        while records := self._split_records(text, position):
            position += sum(map(len, records))
            yield from self._build_grids(records)
        self._partial_record = text = text[position:]
        if self._patterns.count_cells(text) > MAX_COLUMNS:
            raise self._build_error(text, 0, f"a row may have at most {MAX_COLUMNS:,} cells.", "limit-exceeded")
        start = self._patterns.record_start.match(text)
        if start and start.start(1) >= 0 and start.end() < len(text):
            raise self._build_quote_error(text)
        if len(text) > MAX_ROW_BYTES:
            raise self._build_quote_error(text, f" within {MAX_ROW_BYTES:,} characters, the limit for a row")

    def _split_records(self, text: str, position: int) -> list[str]:
        """Return up to `_MAX_RECORDS` complete records from `position` on."""
        records: list[str] = []
        while len(records) < _MAX_RECORDS and (record := self._patterns.record.match(text, position)):
            records.append(record[0])
            position = record.end()
        return records

    def _build_grids(self, records: list[str]) -> Iterator[Grid]:
        rows = self._parse_records(records)
        line_counts = pl.Series(values=list(map(_count_line_breaks, records)), dtype=pl.Int64)
        # Many short rows beside one very wide one must not become one huge grid.
        max_rows = max(1, _MAX_GRID_CELLS // max(1, *map(len, rows)))
        for offset in range(0, len(rows), max_rows):
            part = rows[offset : offset + max_rows]
            columns = list(zip_longest(*part)) or [(None,) * len(part)]
            series = [pl.Series(values=cells, dtype=pl.String) for cells in columns]
            yield self._build_grid(series, line_counts[offset : offset + max_rows])

    def _parse_records(self, records: list[str]) -> list[list[str]]:
        null_text = self._file.null_text
        if not null_text:
            return list(csv.reader(records, **self._dialect.options))
        options = self._dialect.options
        options["quoting"] = csv.QUOTE_NOTNULL
        rows = csv.reader(records, **options)
        return [[null_text if cell is None else cell for cell in row] for row in rows]

    def _build_grid(self, columns: list[pl.Series], line_counts: pl.Series | None) -> Grid:
        """Build a grid from `columns`, and advance the line number past its rows.

        `line_counts` has the number of lines of each row, or is None if every row has one.
        """
        self._column_count = len(columns)
        first_line = self._line
        cells = list(map(Column, columns))
        if line_counts is None:
            self._line += len(columns[0])
            return Grid(cells, pl.int_range(first_line, self._line, eager=True))
        self._line += int(line_counts.sum())
        return Grid(cells, line_counts.cum_sum() - line_counts + first_line, is_multiline=True)

    def _build_quote_error(self, text: str, extent: str = " at its end") -> DataError:
        """Build the error for an unclosed quote in the first record of `text`."""
        start = self._patterns.record_start.match(text)
        advice = "Close it, write each quote inside it twice, or set `quotechar: ''` if the file has no quoting."
        position = max(0, start.start(1)) if start else 0
        return self._build_error(
            text, position, f"a quoted cell starts here and is not closed{extent}. {advice}", "unclosed-quote"
        )

    def _build_error(self, text: str, position: int, problem: str, code: str) -> DataError:
        return DataError(f"{self._file.name}, line {self._get_line_number(text, position)}: {problem}", code=code)

    def _get_line_number(self, text: str, position: int) -> int:
        return self._line + _count_line_breaks(text[:position])


def _find_whitespace_codes(column: pa.ChunkedArray) -> set[int]:
    """Return the whitespace bytes that occur in `column`. Searching its buffers is far cheaper than testing cells."""
    buffers = (chunk.buffers()[2].to_pybytes() for chunk in column.chunks if chunk.buffers()[2])
    return {code for buffer in buffers for code in WHITESPACE.encode() if code in buffer}


def _count_line_breaks(text: str) -> int:
    return text.count("\n") + text.count("\r") - text.count("\r\n")


def _count_lines_per_row(columns: list[pl.Series]) -> pl.Series:
    break_counts = (
        column.str.count_matches(LINE_END if column.str.contains("\r", literal=True).any() else "\n")
        for column in columns
    )
    return sum(break_counts, pl.repeat(1, len(columns[0]), dtype=pl.Int64, eager=True))
