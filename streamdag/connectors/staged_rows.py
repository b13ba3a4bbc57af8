"""Reading the staged rows of a load without a data library.

The file is CSV with no header, and every value is quoted text. A boolean is 1 or 0.
"""

import csv
from collections.abc import Callable, Iterator, Sequence, Set
from dataclasses import replace
from typing import Any

from streamdag.model.table_loads import TableLoad

NULL_MARKER = "\x1f\x1e"  # staging rejects a value that equals it
_MAX_FIELD_SIZE = 2**31 - 1


def read_staged_rows(load: TableLoad) -> Iterator[list[str]]:
    """Yield the cells of each row, in the order of `load.columns`. A null is `NULL_MARKER`."""
    csv.field_size_limit(_MAX_FIELD_SIZE)
    with open(load.rows_path, encoding="utf-8", newline="") as file:
        yield from csv.reader(file)


def read_staged_records(load: TableLoad) -> Iterator[dict[str, str | None]]:
    """Yield each row as a mapping from column names to text or None."""
    for cells in read_staged_rows(load):
        yield {name: None if cell == NULL_MARKER else cell for name, cell in zip(load.columns, cells, strict=True)}


def convert_staged_rows(load: TableLoad, converters: Sequence[Callable[[str], Any] | None]) -> Iterator[list[Any]]:
    """Yield each row, with the converter of each column, if any, applied to its non-null cells."""
    indexed_converters = [(index, convert) for index, convert in enumerate(converters) if convert]
    for row in read_staged_rows(load):
        for index, convert in indexed_converters:
            if row[index] != NULL_MARKER:
                row[index] = convert(row[index])
        yield row


def exclude_staged_rows(load: TableLoad, indexes: Set[int]) -> TableLoad:
    """Return `load` with a copy of its file that lacks the rows at `indexes`."""
    path = f"{load.rows_path}.filtered"
    index = 0
    quote_count = 0
    with open(load.rows_path, "rb") as source, open(path, "wb") as target:
        for line in source:
            if index not in indexes:
                target.write(line)
            quote_count += line.count(b'"')
            if quote_count % 2 == 0:  # otherwise the line ends within a cell
                index += 1
    return replace(load, rows_path=path, row_count=load.row_count - len(indexes))


def format_boolean(cell: str) -> str:
    """Return a staged boolean as it is stored in a text column."""
    return "true" if cell == "1" else "false"


def remove_zero_fraction(cell: str) -> str:
    """Return a staged integral number, such as 1.0, as an integer literal."""
    return cell.rstrip("0").removesuffix(".") if "." in cell else cell
