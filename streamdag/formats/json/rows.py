"""Conversion of parsed JSON rows, either objects or arrays, to a table."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain, dropwhile, islice
from typing import Any

import polars as pl

from streamdag.errors import DataError, format_value
from streamdag.formats.grid import table_of_values
from streamdag.formats.table import END_OF_BLOCK, ReadRequest, Records, Table


def build_json_table(source_name: str, items: Iterable[Any], request: ReadRequest) -> Table:
    """Return a table of `items`: rows, data frames of several object rows, and `END_OF_BLOCK` markers.

    As in dpp, the keys of objects are sorted alphabetically.
    """
    request = replace(request, layout=replace(request.layout, strip=request.options.get("strip", False)))
    items = dropwhile(lambda item: item is END_OF_BLOCK, items)
    first_items = list(islice(items, 1))
    row_type = list if first_items and isinstance(first_items[0], list) else dict
    rows = _validate_row_types(chain(first_items, items), row_type, source_name)
    table: Table
    if row_type is dict:
        table = Records(source_name, rows, request, sort_keys=True)
    else:
        table = table_of_values(source_name, rows, request)
    table.has_typed_strings = True
    return table


def _validate_row_types(items: Iterable[Any], row_type: type, source_name: str) -> Iterator[Any]:
    row_count = 0
    for item in items:
        if type(item) is row_type:
            row_count += 1
        elif row_type is dict and isinstance(item, pl.DataFrame):
            row_count += item.height
        elif item is not END_OF_BLOCK:
            row = item.row(0, named=True) if isinstance(item, pl.DataFrame) else item
            expected = "an object" if row_type is dict else "an array, like the first row"
            message = f"{source_name}, row {row_count + 1}: a row must be {expected}, not {format_value(row)}."
            raise DataError(message, code="invalid-row")
        yield item
