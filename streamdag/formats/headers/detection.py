"""Selection of the header row under `headers: auto`. An ambiguous layout is an error that lists the alternatives."""

from collections.abc import Sequence
from typing import NamedTuple

from streamdag.errors import DataError, format_list, format_value
from streamdag.formats.headers.cell_types import is_typed
from streamdag.formats.headers.evidence import (
    find_data_cells,
    find_subheadings,
    has_common_column_name,
    has_names_over_values,
    is_probable_header,
)

SAMPLE_ROW_COUNT = 50
_MAX_SUBHEADING_ROWS = 3
_MAX_PREAMBLE_ROWS = 20


class SampleRow(NamedTuple):
    line: int
    cells: list[str]
    number: int = 0  # The value of `headers` that selects this row.

    @property
    def non_empty_cells(self) -> list[str]:
        return [cell for cell in self.cells if cell]


class HeaderDetector:
    """Finds the header among `rows`, the first non-blank rows of a table."""

    def __init__(self, source_name: str, rows: Sequence[SampleRow]) -> None:
        self._source_name = source_name
        self._rows = rows

    def count_titles(self) -> int:
        """Return the index of the header. Each row above it has one non-empty cell."""
        rows = self._rows
        if rows[0].cells[0].startswith("```") and len(rows[0].non_empty_cells) == 1:
            raise self._build_error(
                rows[0], "this is a Markdown fence. Remove both fences, or set `skip_rows: ['```']`."
            )
        wide_index = next((index for index, row in enumerate(rows) if len(row.non_empty_cells) > 1), 0)
        if not wide_index:
            return 0
        wide_row = rows[wide_index]
        cells_below = self._get_cells_below(wide_index)
        is_data = bool(find_data_cells(wide_row.cells, cells_below))
        is_header = is_probable_header(wide_row.cells, cells_below)
        block_start = max((index for index in range(wide_index + 1) if self._follows_blank_row(index)), default=0)
        padded_index = next((index for index in range(block_start, wide_index) if len(rows[index].cells) > 1), None)
        if padded_index is not None:
            return self._resolve_padded_row(padded_index, wide_index, is_data=is_data, is_header=is_header)
        if is_header:
            return wide_index
        is_separated = block_start == wide_index and bool(rows[0].cells[0])
        resembles_column = wide_index > len(cells_below) + 1 or has_common_column_name(rows[0].non_empty_cells)
        is_comment = all(row.non_empty_cells[0].startswith("#") for row in rows[:wide_index])
        if is_comment or (is_separated and not resembles_column):
            return wide_index
        raise self._build_title_error(0, wide_index)

    def _resolve_padded_row(self, index: int, wide_index: int, *, is_data: bool, is_header: bool) -> int:
        """Decide whether the row at `index`, one cell among empty ones, is a title or a header of unnamed columns."""
        row, wide_row = self._rows[index], self._rows[wide_index]
        if is_data:
            return index
        if is_header and len(wide_row.non_empty_cells) > 2 and all(wide_row.cells[: len(wide_row.non_empty_cells)]):
            return wide_index
        has_index_column = len(wide_row.cells) == 2 and not row.cells[0]
        has_sparse_columns = wide_index > index + 1 and not all(wide_row.cells)
        if not is_header and (has_index_column or has_sparse_columns):
            return index
        raise self._build_title_error(index, wide_index)

    def validate_header(self, index: int) -> None:
        """Raise if the row at `index` looks like data, like a preamble, or like the first of several header rows."""
        header = self._rows[index]
        if data_cells := find_data_cells(header.cells, self._get_cells_below(index)):
            skip_titles = f" and `skip_rows: {header.number - 1}`" if index else ""
            raise self._build_error(
                header,
                f"the first row looks like data, not like a header ({format_list(data_cells, 3)}). "
                f"If there is no header, set `headers: null`{skip_titles}; a list of column names can replace null. "
                f"If this row is the header, set `headers: {header.number}`.",
            )
        self._validate_no_subheadings(index)
        self._validate_no_later_header(index)

    def _validate_no_subheadings(self, index: int) -> None:
        header = self._rows[index]
        for last_index in range(index + 1, min(index + 1 + _MAX_SUBHEADING_ROWS, len(self._rows))):
            candidates = self._rows[index + 1 : last_index + 1]
            cells_below = self._get_cells_below(last_index)
            subheadings = [find_subheadings(header.cells, row.cells, cells_below) for row in candidates]
            if all(subheadings) and not self._has_subheadings_below(index, last_index):
                first, last = candidates[0], candidates[-1]
                raise self._build_error(
                    first,
                    f"this row looks like part of the header ({format_list(subheadings[0], 3)}). "
                    f"Set `headers: [{header.number}, {last.number}]` to join the header rows, "
                    f"`headers: {last.number}` to use only the last, "
                    f"or `headers: {header.number}` if this row is data.",
                )

    def _has_subheadings_below(self, header_index: int, index: int) -> bool:
        if index + 1 == len(self._rows) or index - header_index == _MAX_SUBHEADING_ROWS:
            return False
        header, next_row = self._rows[header_index], self._rows[index + 1]
        return bool(find_subheadings(header.cells, next_row.cells, self._get_cells_below(index + 1)))

    def _validate_no_later_header(self, index: int) -> None:
        """Detect a preamble such as `Account:,123`, which cannot be skipped because its rows have several cells."""
        header = self._rows[index]
        for later_index in range(index + 1, min(index + _MAX_PREAMBLE_ROWS, len(self._rows) - 1)):
            if self._is_later_header(index, later_index):
                row = self._rows[later_index]
                raise self._build_error(
                    row,
                    f"this row ({format_list(row.non_empty_cells, 3)}) and line {header.line} "
                    "could each be the header. "
                    f"Set `headers: {row.number}` for this row, or `headers: {header.number}` for line {header.line}.",
                )

    def _is_later_header(self, index: int, later_index: int) -> bool:
        header, *rows_between, row = self._rows[index : later_index + 1]
        extra_width = len(row.non_empty_cells) - max(len(above.non_empty_cells) for above in (header, *rows_between))
        is_separated = self._follows_blank_row(later_index)
        if (
            len(row.non_empty_cells) < min(2, len(header.non_empty_cells))
            or not (extra_width > 0 or is_separated)
            or any(map(is_typed, row.cells))
        ):
            return False
        if extra_width <= 0 and is_probable_header(header.cells, [between.cells for between in rows_between]):
            return False
        cells_below = self._get_cells_below(later_index)
        name_count = sum(has_common_column_name([cell]) for cell in row.non_empty_cells)
        # One word above numbers can be an unusual value.
        is_distinctive = is_separated or extra_width > 1 or name_count > 0
        if is_distinctive and has_names_over_values(row.cells, cells_below):
            return len(cells_below) > 1 or name_count > 0 or extra_width > 0
        if len(row.non_empty_cells) == 1:
            return name_count > 0
        return extra_width > 0 and (name_count > 1 or (is_separated and (name_count > 0 or extra_width > 1)))

    def _get_cells_below(self, index: int) -> list[list[str]]:
        return [row.cells for row in self._rows[index + 1 :]]

    def _follows_blank_row(self, index: int) -> bool:
        previous_number = self._rows[index - 1].number if index else 0
        return self._rows[index].number > previous_number + 1

    def _build_title_error(self, index: int, wide_index: int) -> DataError:
        row, wide_row = self._rows[index], self._rows[wide_index]
        return self._build_error(
            row,
            f"{format_value(row.non_empty_cells[0])} could be a title or the header, so `headers` is required. "
            f"Set `headers: {row.number}` if it is the header, "
            f"or `headers: {wide_row.number}` if line {wide_row.line} is ({format_list(wide_row.non_empty_cells, 3)}).",
        )

    def _build_error(self, row: SampleRow, problem: str) -> DataError:
        return DataError(f"{self._source_name}, line {row.line}: {problem}", code="ambiguous-header")
