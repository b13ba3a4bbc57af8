"""Workbooks: xlsx, xlsm, xlsb, xls and ods. Cells are the Python values that dpp would give."""

import re
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from streamdag.columnar.casting import to_text_column
from streamdag.errors import DataError, format_list, format_suggestion
from streamdag.formats.grid import table_of_values
from streamdag.formats.table import ReadRequest, Table
from streamdag.formats.workbook.loading import Workbook, open_workbook
from streamdag.formats.workbook.values import UNCALCULATED_FORMULA
from streamdag.storage.resolver import LocalFile

ALSO = ("xls", "xlsm", "xlsb", "ods", "excel")
_SAMPLE_ROW_COUNT = 20
_MIN_SENTENCE_WORDS = 3


def read(source: LocalFile, request: ReadRequest) -> Iterator[Table]:
    suffix = Path(source.name).suffix[1:] or request.format
    sheet_selector = request.options.get("sheet")

    def build_corrupt_file_error(problem: str) -> DataError:
        return DataError(f"{problem} Check that its format is {suffix}.", code="corrupt-file")

    with open_workbook(source, build_corrupt_file_error) as workbook:
        if sheet_selector is None:
            names = [_find_default_sheet(workbook, source.name)]
        else:
            names = _select_sheets(sheet_selector, workbook.sheet_names, source.name)
        for name in names:
            rows = workbook.read_rows(name, fill_merged=bool(request.options.get("fill_merged_cells")))
            if request.options.get("ignore_uncalculated_formulas"):
                rows = ([None if cell == UNCALCULATED_FORMULA else cell for cell in row] for row in rows)
            table = table_of_values(f"{source.name}#{name}", rows, request, trim_left=not _is_positional(request))
            table.allows_decimal_comma = True
            table.has_null_blanks = zipfile.is_zipfile(source.path)
            if sheet_selector is None and len(workbook.sheet_names) > 1:
                description = "first" if name == workbook.sheet_names[0] else "non-empty one"
                table.reader_notices.append(
                    f"read only the {description} of {len(workbook.sheet_names)} sheets, as no `sheet` was given"
                )
            if workbook.uncalculated_count:
                _validate_formula_results(table)
            yield table


def _validate_formula_results(table: Table) -> None:
    """Raise if the header or a data row has a formula with no stored result. Skipped rows are ignored."""

    def build_error(location: str) -> DataError:
        return DataError(
            f"{table.source_name}, {location}: the formula has no stored result, "
            "because the program that wrote the file did not calculate it. Save the file from a spreadsheet program, "
            "or set `ignore_uncalculated_formulas: true` to read it as empty.",
            code="uncalculated-formula",
        )

    if any(UNCALCULATED_FORMULA in name for name in table.column_names):
        raise build_error("header")
    for batch in table.read_batches():
        for name in table.column_names:
            if len(indexes := (to_text_column(batch.columns[name]).data == UNCALCULATED_FORMULA).arg_true()):
                assert batch.lines is not None
                raise build_error(f"line {batch.lines[indexes[0]]}, column {name!r}")


def _is_positional(request: ReadRequest) -> bool:
    """Return whether the spec refers to columns by position, so that empty ones on the left must stay."""
    headers = request.layout.headers
    return not headers or bool(request.layout.skip_rows) or not isinstance(headers, str | int)


def _find_default_sheet(workbook: Workbook, file_name: str) -> str:
    """Return the first sheet or, if that is empty, the only one that is not. Raise if the choice is ambiguous."""
    if not workbook.sheet_names:
        raise DataError(f"{file_name} has no worksheet.", code="unknown-sheet")
    first_name, *other_names = workbook.sheet_names
    if not other_names:
        return first_name
    first_rows = workbook.sample_rows(first_name, _SAMPLE_ROW_COUNT)
    is_hidden = first_name in workbook.hidden_sheet_names
    if first_rows and not is_hidden and not _is_cover_page(first_rows):
        return first_name
    widths = {name: max(map(len, workbook.sample_rows(name, _SAMPLE_ROW_COUNT)), default=0) for name in other_names}
    candidates = [name for name, width in widths.items() if width]
    if not first_rows and len(candidates) <= 1:
        return candidates[0] if candidates else first_name
    if first_rows and max(widths.values()) < (1 if is_hidden else 2):
        return first_name
    problem = "is hidden" if is_hidden else "looks like a cover page" if first_rows else "is empty"
    choices = format_list([first_name, *candidates] if first_rows else candidates)
    raise DataError(
        f"The first sheet of {file_name}, {first_name!r}, {problem}. Set `sheet` to one of {choices}.",
        code="ambiguous-sheet",
    )


def _is_cover_page(rows: list[list[Any]]) -> bool:
    """Return whether `rows` are a few single cells that contain a title or sentences, and not one column of data."""
    if len(rows) == _SAMPLE_ROW_COUNT or any(len(cells) > 1 for cells in rows):
        return False
    word_counts = [len(str(cells[0]).split()) for cells in rows]
    return word_counts[0] > 1 and sum(word_counts) >= _MIN_SENTENCE_WORDS * len(rows)


def _select_sheets(selector: int | str, names: list[str], file_name: str) -> list[str]:
    """Return the sheets that match `selector`: a number from 1, a name in any letter case, or a regular expression."""
    if isinstance(selector, int) and 1 <= selector <= len(names):
        return [names[selector - 1]]
    text = str(selector)
    if text in names:
        return [text]
    matches = [name for name in names if name.strip().casefold() == text.strip().casefold()]
    try:
        matches = matches or [name for name in names if re.fullmatch(text, name)]
    except re.error:
        matches = []
    if not matches:
        raise DataError(
            f"{file_name} has no sheet {selector!r}. {format_suggestion(text, names)}", code="unknown-sheet"
        )
    return matches
