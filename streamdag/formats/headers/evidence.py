"""Predicates that compare one row with the sampled rows below it: is it a header, a second header row, or data?"""

import re
from collections.abc import Sequence
from decimal import Decimal
from itertools import pairwise, zip_longest

from streamdag.formats.headers.cell_types import (
    CellType,
    classify_cell,
    classify_column,
    get_column_values,
    is_typed,
    is_typed_column,
    is_year,
)

type Cells = Sequence[str]

# Few of these may follow another word, as 'Cape Town' and 'Mexico City' are values.
_COMMON_COLUMN_NAME = re.compile(
    r"(?i)(?:(?:\w+[ _])?(?:id|code|name|date|type|amount)|price|key|title|label|category|status|description|comment"
    r"|note|value|item|product|address|city|town|region|country|email|year|quantity"
    r"|state|county|district|area|entity|indicator|sector|month|age|sex|gender)s?"
)
_UNIT = re.compile(r"[(\[]\D.*[)\]]|\D*[%°$£€¥]\D*|[kcmµ]?[gml][23²³]?(?:/\w+)?|ms|sec|kWh?|[hk]Pa|lbs?|USD|EUR|GBP")
_CENSORED_NUMBER = re.compile(r"\W*\d")  # Such as <5 or 12a.
_LABEL_NUMBER = re.compile(r"(\d+(?:\.\d+)?)%?")
_PLACEHOLDER = re.compile(r"(?i)x+|#.+|[$£€¥] *-|suppressed|withheld|redacted|confidential")
# A category that covers several values of its column.
_AGGREGATE_LABEL = re.compile(r"(?i)(?:grand )?total|overall|others?|any|all(?: \w+)?|(?:under|over|before|after) \d.*")
_MONTH_STEPS = {1, -11}  # The months of a fiscal year wrap around after December.
_MIN_SERIES_LENGTH = 4


def has_names_over_values(row: Cells, rows_below: Sequence[Cells]) -> bool:
    """Return whether `row` has text above a typed column, which a data row would not have."""
    return any(
        classify_cell(cell) is CellType.TEXT
        and not _CENSORED_NUMBER.match(cell)
        and is_typed_column(get_column_values(rows_below, index))
        for index, cell in enumerate(row)
    )


def has_common_column_name(row: Cells) -> bool:
    return any(map(_COMMON_COLUMN_NAME.fullmatch, row))


def is_probable_header(row: Cells, rows_below: Sequence[Cells]) -> bool:
    """Return whether there is positive evidence that `row` is a header. A row of arbitrary text has none."""
    if find_data_cells(row, rows_below):
        return False
    # Typed cells that are not data are labels, such as years.
    has_labels = bool(rows_below) and sum(map(is_typed, row)) > 1
    return has_labels or has_common_column_name(row) or has_names_over_values(row, rows_below)


def find_data_cells(row: Cells, rows_below: Sequence[Cells]) -> list[str]:
    """Return the cells that make `row` look like data: each resembles the column below it."""
    has_names = has_names_over_values(row, rows_below)
    # A header with numbers as names starts with a name. Elsewhere, one word may be an unusual value.
    if has_names and not is_typed(row[0]):
        return []
    if typed_cells := {index: cell for index, cell in enumerate(row) if is_typed(cell)}:
        return _find_typed_data_cells(row, typed_cells, rows_below, has_names=has_names)
    return [] if has_common_column_name(row) else _find_text_data_cells(row, rows_below)


def _find_typed_data_cells(
    row: Cells, typed_cells: dict[int, str], rows_below: Sequence[Cells], *, has_names: bool
) -> list[str]:
    columns = {index: get_column_values(rows_below, index) for index in typed_cells}
    if any(
        classify_cell(cell) is CellType.TEMPORAL and classify_column(columns[index]) is CellType.NUMBER
        for index, cell in typed_cells.items()
    ):
        return []
    # One cell in another notation can be an unusual value.
    classify = _get_notation if len(typed_cells) > 1 else classify_cell
    matches = [
        index
        for index, cell in typed_cells.items()
        if not rows_below or classify(cell) in map(classify, columns[index])
    ]
    cells = [row[index] for index in matches]
    values = [columns[index] for index in matches]
    if not cells or _are_year_labels(row, cells, values) or _are_number_labels(row, cells, values):
        return []
    has_empty_corner = not row[0] and bool(rows_below) and all(below[0] for below in rows_below)
    return [] if (has_names or has_empty_corner) and _are_column_indexes(cells) else cells


def _find_text_data_cells(row: Cells, rows_below: Sequence[Cells]) -> list[str]:
    """Return the codes that are numbered like those below them, or else the categories that recur below."""
    data_rows = [below for below in rows_below if below != row]  # Concatenated files repeat their header.
    codes = []
    categories = []
    for index, cell in enumerate(row):
        values = set(get_column_values(data_rows, index))
        if len(values) > 1 and set(map(_mask_digits, values)) == {_mask_digits(cell)}:
            codes.append(cell)
        # A few single letters, such as x and y, are as likely names as categories.
        elif len(values) > 1 and cell in values and (len(cell) > 1 or len(row) >= _MIN_SERIES_LENGTH):
            categories.append(cell)
    return codes or (categories if len(categories) >= max(2, len(row) / 2) else [])


def _mask_digits(cell: str) -> str:
    return re.sub(r"\d", "0", cell)


def _get_notation(cell: str) -> tuple[CellType, bool]:
    """Return the type of `cell`, and whether it is a time with no date or a number with a unit sign."""
    return classify_cell(cell), bool(re.search(r"^\d\d?:|[%$£€¥₹]", cell))


def _get_steps(cells: Cells) -> set[Decimal]:
    """Return the differences of consecutive `cells`; none unless each is an unsigned number or a percentage."""
    numbers = [Decimal(match[1]) for cell in cells if (match := _LABEL_NUMBER.fullmatch(cell))]
    return {right - left for left, right in pairwise(numbers)} if len(numbers) == len(cells) else set()


def _are_column_indexes(cells: Cells) -> bool:
    return list(cells) == ["0"] or (cells[0] in ("0", "1") and _get_steps(cells) == {1})


def _are_year_labels(row: Cells, cells: Cells, columns: Sequence[Cells]) -> bool:
    if not all(map(is_year, cells)):
        return False
    steps = _get_steps(cells)
    is_series = steps in ({1}, {-1}) or (len(cells) > 2 and len(steps) == 1 and steps != {0})
    if is_series or has_common_column_name(row):
        return True
    has_year_column = any(values and all(map(is_year, values)) for values in columns)
    # Above other numbers of four digits, a single cell is as likely an amount as a year.
    return not has_year_column and (len(cells) > 1 or not _has_mostly_four_digits(columns[0]))


def _has_mostly_four_digits(values: Cells) -> bool:
    return bool(values) and sum(len(value) == 4 and value.isdecimal() for value in values) >= len(values) / 2


def _are_number_labels(row: Cells, cells: Cells, columns: Sequence[Cells]) -> bool:
    """Return whether `cells` are an ordered series of labels, such as months, ages, codes or pandas' 0, 1, 2."""
    steps = _get_steps(cells)
    is_counter = steps in ({1}, _MONTH_STEPS)
    is_long = len(cells) >= _MIN_SERIES_LENGTH
    if not steps or not (is_counter or min(steps) > 0 or (is_long and max(steps) < 0)):
        return False
    is_regular = is_counter or len(steps) == 1
    # Generated data can be a series in every row.
    continues_below = any(_get_steps(values) == steps for values in zip(*columns, strict=False))
    shapes = [set(map(_get_number_shape, values)) for values in columns]
    if not is_regular:
        shapes = [set().union(*shapes)] * len(cells)
    differs_from_values = all(
        column_shapes and _get_number_shape(cell) not in column_shapes
        for cell, column_shapes in zip(cells, shapes, strict=True)
    )
    if is_typed(row[0]):
        has_integers_below = not any(has_fraction for column_shapes in shapes for _, has_fraction in column_shapes)
        is_index = row[0] == "0" and steps == {1} and not (continues_below and has_integers_below)
        return is_index and (differs_from_values or is_long)
    if has_common_column_name(row):
        return True
    if is_counter:
        return differs_from_values or is_long
    return (differs_from_values and len(cells) > 2) or (is_long and is_regular and not continues_below)


def _get_number_shape(cell: str) -> tuple[int, bool]:
    integer_part, separator, _ = cell.replace(",", ".").partition(".")
    return len(integer_part), bool(separator)


def find_subheadings(header: Cells, row: Cells, rows_below: Sequence[Cells]) -> list[str]:
    """Return the cells that make `row` look like a continuation of `header`: units, or names under a group heading."""
    if _completes_merged_header(header, row, rows_below):
        return [cell for cell in row if cell]
    cells = {
        index: cell
        for index, cell in enumerate(row)
        if classify_cell(cell) is not CellType.MISSING and not _PLACEHOLDER.fullmatch(cell)
    }
    is_sparse_data_row = len(header) > 1 and list(cells) == [0] and not _UNIT.fullmatch(row[0])
    if is_sparse_data_row or any(map(is_typed, cells.values())):
        return []
    has_groups = len(set(filter(None, header))) < sum(map(bool, row)) or not row[0]
    words = []
    for index, cell in cells.items():
        values = get_column_values(rows_below, index)
        min_value_count = 1 if has_groups or _UNIT.fullmatch(cell) else 2
        if len(values) >= min_value_count and is_typed_column(values) and cell not in values:
            if _CENSORED_NUMBER.match(cell) or (not has_groups and _AGGREGATE_LABEL.fullmatch(cell)):
                return []
            words.append(cell)
    if not has_groups and len(cells) > len(words):
        return words if _are_subheadings_beside_labels(row, words) else []
    # One word above numbers can be an unusual value, unless it is a unit or the row has no other cell.
    has_only_words = len(cells) == len(words) and (len(header) > 1 or has_common_column_name(words))
    return words if len(set(words)) > 1 or has_only_words or any(map(_UNIT.fullmatch, words)) else []


def _are_subheadings_beside_labels(row: Cells, words: Cells) -> bool:
    """Return whether `words` are headings, although the other cells of `row` fit their columns as a data row's do."""
    # One letter is a footnote or a status code, such as [c] or (D).
    names = {word for word in words if not re.fullmatch(r"[(\[]?[A-Za-z][)\]]?", word)}
    units = [name for name in names if _UNIT.fullmatch(name)]
    if any(unit[0] in "([" for unit in units) or (units and len(words) > 1):
        return True
    return len(names) > (1 if has_common_column_name(row) else 2)


def _completes_merged_header(header: Cells, row: Cells, rows_below: Sequence[Cells]) -> bool:
    """Return whether the gaps of `header` and `row` are those that merged heading cells leave."""
    pairs = list(zip_longest(header, row, fillvalue=""))
    has_horizontal_merge = any(
        left_heading and left_cell and cell and heading in ("", left_heading)
        for (left_heading, left_cell), (heading, cell) in pairwise(pairs)
    )
    if not (has_horizontal_merge and rows_below) or any(is_typed(cell) and not is_year(cell) for cell in row):
        return False
    has_vertical_merge = bool(header[0]) and not row[0] and all(cells[0] for cells in rows_below)
    names = list(filter(None, row))
    has_repeated_names = len(names) - len(set(names)) > 1
    return has_vertical_merge or has_repeated_names
