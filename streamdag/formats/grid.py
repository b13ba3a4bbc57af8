"""Conversion of a grid of cells to a table: title rows, headers, blank rows, and rows of the wrong length."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from enum import Enum
from itertools import islice, zip_longest
from operator import itemgetter, length_hint
from typing import Any, NamedTuple

import polars as pl

from streamdag.columnar.batch import Batch
from streamdag.columnar.casting import to_text_column
from streamdag.columnar.column import Column
from streamdag.errors import DataError, SpecError, format_count, format_list, format_value
from streamdag.formats.headers.detection import SAMPLE_ROW_COUNT, HeaderDetector, SampleRow
from streamdag.formats.table import (
    WHITESPACE,
    ReadRequest,
    Table,
    TableLayout,
    build_column,
    generate_column_name,
    get_empty_mask,
    validate_column_count,
)
from streamdag.model.descriptor import find_duplicates

_MAX_SAMPLE_CELL_LENGTH = 200
_MAX_SAMPLE_CELLS = 5_000
_MAX_SAMPLE_TEXT_LENGTH = 4 << 20
_MIN_SAMPLE_ROWS = 4
_MAX_NOTE_ROWS = 50
# Python objects take several times the memory of Arrow cells.
_MAX_CHUNK_CELLS = 200_000
_MAX_BATCH_CELLS = 2_000_000
# A phrase, or text with a footnote mark. One word or one number is more likely a short data row.
_NOTE_PATTERN = r"\p{L}.*[\s:]|\s.*\p{L}|^[*#(\[©†-]+\s*\p{L}"
_TOTAL_LABEL = re.compile(r"(?i)(grand )?totals?:?|sum:?")


class RowDefect(Enum):
    """The keys of the columns that `short_rows="report"` adds to a batch. They are null for a well-formed row."""

    MISSING_CELL = "The row ends before its last field."
    EXTRA_CELL = "The row has a value beyond its last field."


class Grid(NamedTuple):
    """Consecutive rows of a file, before its header is identified."""

    columns: list[Column]  # null after the last cell of a short row
    lines: pl.Series  # the line number of each row
    whitespace_free_indexes: Collection[int] = ()  # of the columns that need no stripping
    is_multiline: bool = False  # whether a cell may contain a line break

    def filter(self, mask: pl.Series) -> Grid:
        columns = [Column(column.data.filter(mask), column.encoding) for column in self.columns]
        return self._replace(columns=columns, lines=self.lines.filter(mask))

    def slice(self, offset: int, length: int) -> Grid:
        columns = [Column(column.data.slice(offset, length), column.encoding) for column in self.columns]
        return self._replace(columns=columns, lines=self.lines.slice(offset, length))

    def split(self, max_rows: int) -> Iterator[Grid]:
        if len(self.lines) <= max_rows:
            return iter([self])
        return (self.slice(offset, max_rows) for offset in range(0, len(self.lines), max_rows))

    def strip_cells(self) -> Grid:
        """Return the grid without whitespace around its cells and, as in dpp, with LF for each line break in them."""

        def strip_column(text: pl.Series) -> Column:
            if self.is_multiline and text.str.contains("\r", literal=True).any():
                text = text.str.replace_all("\r\n?", "\n")
            return Column(text.str.strip_chars(WHITESPACE))

        columns = [
            column if index in self.whitespace_free_indexes else strip_column(column.data)
            for index, column in enumerate(self.columns)
        ]
        return Grid(columns, self.lines)


class GridTable(Table):
    """A table over grids. Each pass calls `read_grids(mark_blank_lines=...)`.

    The cells are text unless `width` is given. They are then Python values, and a short row just has empty cells.
    """

    def __init__(
        self, read_grids: Callable[..., Iterator[Grid]], source_name: str, layout: TableLayout, width: int = 0
    ) -> None:
        self.source_name = source_name
        self.is_all_text = not width
        self.reader_notices: list[str] = []  # appended to `notice`
        self._read_grids = read_grids
        self._layout = layout
        self._keeps_empty_rows = layout.keep_empty_rows
        self._row_skipper = _RowSkipper(layout.skip_rows, self._count_rows)
        self._row_counts: Counter[str] = Counter()  # of the last pass
        self._title_count = 0
        self._last_row = SampleRow(0, [""])
        header = self._find_header()
        self._header_line = header.line
        padded_header = header._replace(cells=header.cells + [""] * (width - len(header.cells)))
        self.column_names, self.generated_names = self._name_columns(padded_header)
        # A CSV file of one column encodes a row with no value as "".
        self._keeps_empty_rows |= len(self.column_names) == 1 and self.is_all_text

    def read_batches(self) -> Iterator[Batch]:
        self._row_counts.clear()
        width = len(self.column_names)
        grids = self._read_data_grids()
        if self._layout.short_rows == "footer" and self.is_all_text and width - len(self.generated_names) > 1:
            grids = self._drop_trailing_notes(grids)
        for grid in grids:
            if not (length := len(grid.lines)):
                continue
            columns = grid.columns[:width] + [Column.repeat(None, length)] * (width - len(grid.columns))
            defects = {}
            if self._layout.short_rows == "report":
                defects = self._find_defects(columns, grid.columns[width:])
            else:
                self._validate_no_extra_cells(grid, width)
                columns = self._pad_short_rows(columns, grid.lines)
                self._last_row = SampleRow(grid.lines[-1], [str(columns[0].get_cell(length - 1))])
            named_columns = dict(zip(self.column_names, columns, strict=True))
            yield Batch(named_columns | defects, length, self.source_name, grid.lines)

    def _pad_short_rows(self, columns: list[Column], lines: pl.Series) -> list[Column]:
        if not (self.is_all_text and (short_row_count := columns[-1].data.null_count())):
            return columns
        if self._layout.short_rows == "reject":
            line = lines[columns[-1].is_null().arg_true()[0]]
            message = f"{self.source_name}, line {line}: the row has too few cells. The file may be truncated."
            raise DataError(message, code="missing-cell")
        self._row_counts["short"] += short_row_count
        return [Column(column.data.fill_null("")) for column in columns]

    def _find_defects(self, columns: list[Column], extra_columns: list[Column]) -> dict[Any, Column]:
        """Return, for each row, the name of its first missing column and the text of its first extra cell."""
        defects = {}
        if self.is_all_text and columns[-1].data.null_count():
            missing_names = (
                pl.when(pl.lit(column.is_null())).then(pl.lit(name))
                for name, column in zip(self.column_names, columns, strict=True)
            )
            defects[RowDefect.MISSING_CELL] = Column(pl.select(pl.coalesce(missing_names)).to_series())
        extra_texts = [
            to_text_column(column).data.set(is_empty, None)
            for column in extra_columns
            if not (is_empty := get_empty_mask(column)).all()
        ]
        if extra_texts:
            defects[RowDefect.EXTRA_CELL] = Column(pl.select(pl.coalesce(extra_texts)).to_series())
        return defects

    def _read_data_grids(self) -> Iterator[Grid]:
        for grid in self._read_unskipped_grids():
            if len(grid.lines) and grid.lines[0] <= self._header_line:
                grid = grid.filter(grid.lines > self._header_line)
            grid = self._drop_blank_rows(grid.strip_cells() if self._layout.strip and self.is_all_text else grid)
            # Short rows are padded to the header's width, which can multiply the size of a grid.
            yield from grid.split(max(1, _MAX_BATCH_CELLS // len(self.column_names)))

    def _drop_trailing_notes(self, grids: Iterator[Grid]) -> Iterator[Grid]:
        """Drop the last rows if each is one cell of prose. More than `_MAX_NOTE_ROWS` such rows are data."""
        pending: list[Grid] = []
        note_count = 0
        for grid in grids:
            is_note = grid.columns[0].data.str.contains(_NOTE_PATTERN).fill_null(False)
            if len(grid.columns) > 1:
                is_note &= grid.columns[1].is_null()
            data_indexes = (~is_note).arg_true()
            if len(data_indexes):
                data_count = data_indexes[-1] + 1
                yield from (*pending, grid.slice(0, data_count))
                pending = []
                note_count = 0
                grid = grid.slice(data_count, len(grid.lines))
            pending.append(grid)
            note_count += len(grid.lines)
            if note_count > _MAX_NOTE_ROWS:
                yield from pending
                pending = []
        self._row_counts["note"] = sum(len(grid.lines) for grid in pending)

    @property
    def notice(self) -> str:
        actions = [
            ("skipped", self._title_count, "title row"),
            ("skipped", self._row_counts["blank"], "blank row"),
            ("padded", self._row_counts["short"], "short row"),
            ("skipped", self._row_counts["note"], "closing note"),
        ]
        notices = [f"{verb} {format_count(count, noun)}" for verb, count, noun in actions if count]
        notices += self.reader_notices
        if label := _TOTAL_LABEL.fullmatch(self._last_row.cells[0]):
            advice = f"`skip_rows: [{{type: regex, value: ' *{label[0]} *$'}}]` excludes it"
            notices.append(f"read line {self._last_row.line} as data, though it looks like a total: {advice}")
        return ", ".join(notices)

    def _count_rows(self) -> int:
        return sum(len(grid.lines) for grid in self._read_grids(mark_blank_lines=False))

    def _read_unskipped_grids(self) -> Iterator[Grid]:
        return self._row_skipper.filter_grids(self._read_grids(mark_blank_lines=self._keeps_empty_rows))

    def _read_rows(self) -> Iterator[SampleRow]:
        number = 0
        for grid in self._read_unskipped_grids():
            for part in grid.split(SAMPLE_ROW_COUNT):
                for line, *cells in zip(part.lines, *(column.to_python() for column in part.columns), strict=True):
                    while cells and cells[-1] is None:
                        cells.pop()
                    number += 1
                    yield SampleRow(line, ["" if cell is None else str(cell).strip() for cell in cells], number)

    def _find_header(self) -> SampleRow:
        headers = self._layout.headers
        if (
            isinstance(headers, Sequence)
            and not isinstance(headers, str)
            and any(isinstance(item, str) for item in headers)
        ):
            return SampleRow(0, list(map(str, headers)))
        if headers == "auto":
            return self._detect_header(self._sample_rows())
        if not headers:
            return SampleRow(0, [""] * len(self._sample_rows()[0].cells))
        numbers = [headers] if isinstance(headers, int) else list(map(int, headers))
        return self._join_header_rows(numbers[0], numbers[-1])

    def _join_header_rows(self, first_number: int, last_number: int) -> SampleRow:
        rows = list(islice(self._read_rows(), max(0, first_number - 1), max(0, last_number)))
        if not any(row.non_empty_cells for row in rows):
            message = f"{self.source_name}: `headers` selects row {first_number}, which is empty or does not exist."
            raise DataError(message, code="missing-header")
        names = []
        for index in range(max(len(row.cells) for row in rows)):
            parts = dict.fromkeys(cell for row in rows for cell in row.cells[index : index + 1] if cell)
            names.append(self._layout.header_separator.join(parts))
        return SampleRow(rows[-1].line, names)

    def _sample_rows(self) -> list[SampleRow]:
        """Return the first non-blank rows. Cells are truncated, and there are fewer rows if they are wide or long."""
        sample = []
        cell_count = text_length = 0
        for row in (row for row in self._read_rows() if row.non_empty_cells):
            sample.append(row._replace(cells=[cell[:_MAX_SAMPLE_CELL_LENGTH] for cell in row.cells]))
            cell_count += len(row.cells)
            text_length += sum(map(len, row.cells))
            is_large = cell_count > _MAX_SAMPLE_CELLS or text_length > _MAX_SAMPLE_TEXT_LENGTH
            if len(sample) == SAMPLE_ROW_COUNT or (is_large and len(sample) >= _MIN_SAMPLE_ROWS):
                break
        if not sample:
            raise DataError(f"{self.source_name} is empty: it has no header row.", code="missing-header")
        return sample

    def _detect_header(self, sample: list[SampleRow]) -> SampleRow:
        detector = HeaderDetector(self.source_name, sample)
        self._title_count = detector.count_titles()
        # Only a data package's resource is strict about short rows, and its header is checked against its schema.
        if self._layout.short_rows not in ("reject", "report"):
            detector.validate_header(self._title_count)
        header = sample[self._title_count]
        if any(len(cell) == _MAX_SAMPLE_CELL_LENGTH for cell in header.cells):
            return next(islice(self._read_rows(), header.number - 1, None))
        return header

    def _name_columns(self, header: SampleRow) -> tuple[list[str], list[str]]:
        """Return the names of all columns, and those of them that were generated for empty header cells."""
        header_names = iter((self._layout.rename_duplicates or list)(header.non_empty_cells))
        names = [next(header_names) if cell else "" for cell in header.cells]
        if duplicates := find_duplicates(filter(None, names)):
            raise DataError(
                f"{self.source_name}, line {header.line}: more than one column is named {format_list(duplicates)}. "
                "Set `deduplicate_headers: true` to number them, or `headers: null` if this row is data.",
                code="duplicate-header",
            )
        existing_names = set(names)
        generated = {index: generate_column_name(index, existing_names) for index, name in enumerate(names) if not name}
        return [generated.get(index, name) for index, name in enumerate(names)], list(generated.values())

    def _drop_blank_rows(self, grid: Grid) -> Grid:
        if self._keeps_empty_rows:
            is_blank = grid.columns[0].is_null() & self.is_all_text
        else:
            is_blank = get_empty_mask(grid.columns[0])
            for column in grid.columns[1:]:
                if not is_blank.any():
                    break
                is_blank &= get_empty_mask(column)
        blank_count = int(is_blank.sum())
        self._row_counts["blank"] += blank_count
        return grid.filter(~is_blank) if blank_count else grid

    def _validate_no_extra_cells(self, grid: Grid, width: int) -> None:
        extra_cells = [
            (indexes[0], column)
            for column in grid.columns[width:]
            if len(indexes := (~get_empty_mask(column)).arg_true())
        ]
        if extra_cells:
            index, column = min(extra_cells, key=itemgetter(0))
            raise DataError(
                f"{self.source_name}, line {grid.lines[index]}: the cell {format_value(column.get_cell(index))} is "
                f"beyond the header's {format_count(width, 'column')}. "
                "Quote any cell that contains the delimiter, or set `delimiter` or `headers`.",
                code="extra-cell",
            )


def table_of_values(
    source: str, rows: Iterable[Sequence[Any]], request: ReadRequest, *, trim_left: bool = False
) -> GridTable:
    """Return a table of `rows` of Python values, which are read once. `trim_left` drops leading columns of None."""
    width = 1
    used_indexes: set[int] = set()

    def build_batches() -> Iterator[Batch]:
        nonlocal width
        first_line = 1
        for chunk in _chunk_grid_rows(rows, request.block_bytes):
            width = max(width, *map(len, chunk))
            validate_column_count(source, width)
            cells = list(zip_longest(*chunk)) or [(None,) * len(chunk)]
            columns = {index: build_column(values, strip=request.layout.strip) for index, values in enumerate(cells)}
            used_indexes.update(islice((index for index, column in columns.items() if not column.is_null().all()), 1))
            yield Batch(columns, len(chunk), source, pl.int_range(first_line, first_line + len(chunk), eager=True))
            first_line += len(chunk)

    spool = request.spool(build_batches())
    first_index = min(used_indexes, default=0) if trim_left else 0

    def read_grids(mark_blank_lines: bool) -> Iterator[Grid]:
        for batch in spool:
            columns = list(batch.columns.values())[first_index:] or [Column.repeat(None, len(batch))]
            yield Grid(columns, pl.Series(batch.lines))

    return GridTable(read_grids, source, request.layout, width - first_index)


def _chunk_grid_rows(rows: Iterable[Sequence[Any]], max_text_length: int) -> Iterator[list[Sequence[Any]]]:
    """Group `rows` into chunks that are bounded in text length and, once padded to a rectangle, in cells."""
    chunk: list[Sequence[Any]] = []
    width = 1
    text_length = 0
    for index, row in enumerate(rows):
        width = max(width, len(row))
        is_full = text_length > max_text_length or len(chunk) * width > _MAX_CHUNK_CELLS
        # The first rows are a separate chunk, so that a header does not give every later column mixed types.
        if chunk and (is_full or index == SAMPLE_ROW_COUNT):
            yield chunk
            chunk = []
            width = max(1, len(row))
            text_length = 0
        chunk.append(row)
        text_length += sum(map(length_hint, row))
    if chunk:
        yield chunk


class _RowSkipper:
    """Applies `skip_rows`: row numbers, which count from the end if negative, and patterns for the first cell."""

    def __init__(self, rules: Sequence[Any], count_rows: Callable[[], int]) -> None:
        numbers = [rule for rule in rules if isinstance(rule, int)]
        row_count = count_rows() if any(number < 0 for number in numbers) else 0
        self._numbers = [number if number >= 0 else row_count + 1 + number for number in numbers]
        self._patterns = [re.compile(re.escape(rule) or r"\Z") for rule in rules if isinstance(rule, str)]
        regex_rules = [rule for rule in rules if isinstance(rule, dict) and rule.get("type") == "regex"]
        try:
            self._patterns += [re.compile(rule["value"]) for rule in regex_rules]
        except (re.error, KeyError, TypeError) as error:
            message = f"A regex in `skip_rows` needs a regular expression as its `value`: {error}."
            raise SpecError(message, code="invalid-parameter") from None

    def filter_grids(self, grids: Iterator[Grid]) -> Iterator[Grid]:
        end_number = 1
        for grid in grids:
            start_number = end_number
            end_number += len(grid.lines)
            if self._numbers or self._patterns:
                is_skipped = pl.int_range(start_number, end_number, eager=True).is_in(self._numbers)
                for pattern in self._patterns:
                    first_cells = to_text_column(grid.columns[0]).data.to_list()
                    is_skipped |= pl.Series([bool(pattern.match(cell)) for cell in first_cells])
                grid = grid.filter(~is_skipped)
            yield grid


def number_duplicate_names(names: list[str], pattern: str, *, case_sensitive: bool) -> list[str]:
    """Append `pattern`, with a number for its `%s`, to each duplicate: 'a', 'a' become 'a (1)', 'a (2)'."""
    keys = names if case_sensitive else [name.lower() for name in names]
    total_counts = Counter(keys)
    running_counts: Counter[str] = Counter()
    unique_names = []
    for name, key in zip(names, keys, strict=True):
        running_counts[key] += 1
        unique_names.append(name + pattern.replace("%s", str(running_counts[key])) if total_counts[key] > 1 else name)
    return unique_names
