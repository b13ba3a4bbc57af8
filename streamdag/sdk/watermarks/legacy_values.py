"""How streamdag 0.1.0 read the values that are now read differently. Only its row digests need this."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import datetime, timedelta
from decimal import Decimal
from functools import partial
from itertools import combinations
from typing import Any

import isodate
import polars as pl

from streamdag.columnar.column import PICKLED, Column
from streamdag.formats.table import WHITESPACE
from streamdag.model.descriptor import to_json
from streamdag.model.storage_types import JSON_NULL
from streamdag.sdk.watermarks.row_digests import serialize_cells

Columns = Mapping[str, Column]
_Conversion = Callable[[pl.Series], pl.Series]

_EPOCH = datetime(1970, 1, 1)
# The query parameters whose values 0.1.0 removed from an `origin_field`.
_TOKEN_PARAMETER = re.compile(
    r"(?i)(?<=[?&;#])([\w.-]{0,64}(?:token|secret|signature|credentials?|passw(?:or)?d|(?:api|access|app)key)"
    r"|(?:[\w.-]{0,64}[_.-])?(?:key|key_?id|sig|auth|authorization|jwt|hmac|pwd|pass)|awsaccesskeyid)"
    r"""=(?!\{secret\.|\$\{)[^&;#\s"']*[^&;#\s"',.:)]"""
)


def list_legacy_readings(columns: Columns, file_names: Iterable[str]) -> Iterator[Columns]:
    """Yield each way in which 0.1.0 may have read `columns`. Its digests do not say which reader a row came from.

    `file_names` are the names of the files that its watermark lists.
    """
    urls = [name for name in file_names if "://" in name and "?" in name]
    text_conversions: list[_Conversion] = [*_TEXT_CONVERSIONS, *(partial(_add_query, url) for url in urls)]
    columns = {name: _convert_objects(column, _convert_object) for name, column in columns.items()}
    for typed_columns in _apply_combinations(columns, _TYPED_CONVERSIONS, serialize_cells):
        texts = {name: serialize_cells(column) for name, column in typed_columns.items()}
        for converted in _apply_combinations(texts, text_conversions, pl.Series.clone):
            yield {name: Column(text) for name, text in converted.items()}


def _apply_combinations[Cells](
    columns: Mapping[str, Cells],
    conversions: Iterable[Callable[[Cells], Cells]],
    get_text: Callable[[Cells], pl.Series],
) -> Iterator[Mapping[str, Cells]]:
    """Yield `columns` after each subset of those `conversions` that change any of their text."""

    def is_effective(convert: Callable[[Cells], Cells]) -> bool:
        return any(not get_text(convert(cells)).equals(get_text(cells)) for cells in columns.values())

    effective = list(filter(is_effective, conversions))
    for count in range(len(effective) + 1):
        for selected in combinations(effective, count):
            converted = columns
            for convert in selected:
                earlier, converted = converted, {name: convert(cells) for name, cells in converted.items()}
                if all(converted[name] is earlier[name] for name in columns):
                    break  # an alternative has converted its columns already
            else:
                yield converted


def _convert_objects(column: Column, convert: Callable[[Any], Any]) -> Column:
    return Column.from_python(list(map(convert, column.to_python()))) if column.encoding == PICKLED else column


def _convert_object(value: Any) -> Any:
    if isinstance(value, isodate.Duration):  # as psycopg approximates a PostgreSQL interval
        month_count = int(value.years * 12 + value.months)
        years, months = divmod(abs(month_count), 12)
        approximation = timedelta(days=365 * years + 30 * months)
        return value.tdelta + (approximation if month_count > 0 else -approximation)
    return None if value is JSON_NULL else value


def _format_booleans(column: Column, dtype: type[pl.DataType]) -> Column:
    """Cast a boolean `column` to `dtype`. A SQLite query returned a boolean as it was stored: 1 or 'true'."""
    return Column(column.data.cast(dtype)) if column.data.dtype == pl.Boolean else column


def _format_json(column: Column, separators: tuple[str, str]) -> Column:
    """Serialize the lists and dicts of `column` as JSON. A SQLite query and a Parquet file returned JSON as text."""

    def format_value(value: Any) -> Any:
        return to_json(value, separators=separators) if isinstance(value, list | dict) else value

    return _convert_objects(column, format_value)


def _format_datetimes(column: Column, has_microseconds: bool) -> Column:
    """Format a datetime or time `column` as SQLite stored it: with a space, and perhaps with a fraction of zeros."""
    if column.encoding not in ("datetime", "time"):
        return column
    text = column.data.str.replace("T", " ", literal=True)
    return Column(text.str.replace(r"(:\d\d:\d\d)([+-]|$)", "${1}.000000${2}") if has_microseconds else text)


def _strip_spaces(text: pl.Series) -> pl.Series:
    return text.str.strip_chars(WHITESPACE)


def _format_special_floats(text: pl.Series) -> pl.Series:
    return text.replace({"INF": "inf", "-INF": "-inf", "NaN": "nan"})


def _format_special_decimals(text: pl.Series) -> pl.Series:
    return text.replace({"INF": "Infinity", "-INF": "-Infinity"})


def _format_ranges(text: pl.Series) -> pl.Series:
    """psycopg's text for a PostgreSQL range has no quotes, a space after the comma, and None for no bound."""

    def format_range(cell: str) -> str:
        lower, upper = (bound.strip('"') or "None" for bound in cell[1:-1].split(","))
        return re.sub(r"(:\d\d(?:\.\d+)?\+00)\b", r"\1:00", f"{cell[0]}{lower}, {upper}{cell[-1]}")

    return _convert_matches(text, r"^[\[(][^,]*,[^,]*[\])]$", format_range)


def _add_exponents(text: pl.Series) -> pl.Series:
    """Format each integer of 17 digits or more in `text` as a float, which is how it was read from a workbook."""
    return _convert_matches(text, r"^-?[0-9]{17,309}$", lambda cell: repr(float(Decimal(cell))))


def _wrap_timestamps(text: pl.Series) -> pl.Series:
    """Parquet's INT96 was converted to 64-bit nanoseconds, which overflow outside the years 1677 to 2262."""

    def wrap_timestamp(cell: str) -> str:
        try:
            nanoseconds = (datetime.fromisoformat(cell) - _EPOCH) // timedelta(microseconds=1) * 1000
        except ValueError:
            return cell
        seconds, fraction = divmod((nanoseconds + 2**63) % 2**64 - 2**63, 10**9)
        return f"{(_EPOCH + timedelta(seconds=seconds)).isoformat()}.{fraction:09}"

    return _convert_matches(text, r"^(0\d|1[0-6]|2[2-9]|[3-9]\d)\d\d-\d\d-\d\dT[\d:.]+$", wrap_timestamp)


def _add_query(url: str, text: pl.Series) -> pl.Series:
    """Add the query of `url` to the cells of `text` that have its base URL. An `origin_field` included the query."""
    base = url.partition("?")[0]
    origin = _TOKEN_PARAMETER.sub(r"\1=", url).partition("#")[0]
    return _convert_matches(text, f"^{pl.escape_regex(base)}(#|$)", lambda cell: origin + cell.removeprefix(base))


def _convert_matches(text: pl.Series, pattern: str, convert: Callable[[str], str]) -> pl.Series:
    cells = text.filter(text.str.contains(pattern)).unique()
    return text.replace({cell: convert(cell) for cell in cells}) if len(cells) else text


_TYPED_CONVERSIONS: tuple[Callable[[Column], Column], ...] = (
    partial(_format_booleans, dtype=pl.Int8),
    partial(_format_booleans, dtype=pl.String),
    partial(_format_json, separators=(", ", ": ")),
    partial(_format_json, separators=(",", ":")),
    partial(_format_datetimes, has_microseconds=False),
    partial(_format_datetimes, has_microseconds=True),
)
_TEXT_CONVERSIONS: tuple[_Conversion, ...] = (
    _strip_spaces,
    _format_special_floats,
    _format_special_decimals,
    _format_ranges,
    _add_exponents,
    _wrap_timestamps,
)
