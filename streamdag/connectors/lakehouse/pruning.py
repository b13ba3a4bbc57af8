"""Skipping the data files whose column statistics exclude every key of a load."""

from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta
from typing import Any

import polars as pl

from streamdag.connectors.lakehouse.table import LakeTable

# The statistics of a float omit NaN, and Delta's of a decimal may be rounded.
_PRUNABLE_TYPES = (pl.Int8, pl.Int16, pl.Int32, pl.Int64, pl.String, pl.Date, pl.Datetime)


def select_overlapping_files(
    table: LakeTable, files: Sequence[Any], frames: Iterable[pl.DataFrame], key: Sequence[str]
) -> list[Any]:
    """Return those of `files` that may have a row whose `key` equals that of a row in `frames`."""
    ranges: dict[str, list[Any]] = {name: [] for name in key}
    for frame in frames:
        for name in list(ranges) if frame.height else ():
            if isinstance(frame[name].dtype, _PRUNABLE_TYPES) and not frame[name].has_nulls():
                extremes: list[Any] = [*ranges[name], frame[name].min(), frame[name].max()]
                ranges[name] = [min(extremes), max(extremes)]
            else:
                del ranges[name]
    return [
        file
        for file in files
        if not any(keys and _is_disjoint(keys, table.get_column_range(file, name)) for name, keys in ranges.items())
    ]


def _is_disjoint(key_range: Sequence[Any], file_range: Sequence[Any]) -> bool:
    lowest_key, highest_key = key_range
    minimum, maximum = file_range
    if not type(lowest_key) is type(minimum) is type(maximum):  # the file has no statistics, or the column is retyped
        return False
    # Writers truncate timestamps to milliseconds, and text to a prefix.
    if isinstance(lowest_key, datetime):
        return max(lowest_key - maximum, minimum - highest_key) > timedelta(milliseconds=1)  # type: ignore[no-any-return]
    if isinstance(lowest_key, str):
        lowest_key = lowest_key[: len(maximum)]
    return bool(lowest_key > maximum or highest_key < minimum)
