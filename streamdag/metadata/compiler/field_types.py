"""Conversion of schema hints, with their SQL types and Java date patterns, to the parameters of `set_types`."""

import re
from collections.abc import Sequence
from typing import Any

from streamdag.errors import format_suggestion, format_value
from streamdag.metadata.models import SchemaHint
from streamdag.metadata.records import SettingError
from streamdag.model.identifiers import build_case_insensitive_pattern

_SQL_TYPE_NAMES = {
    "string": "string, text, varchar, nvarchar, varchar2, nvarchar2, char, nchar, character, character varying, ntext, "
    "clob, uuid, uniqueidentifier",
    "integer": "int, integer, bigint, smallint, tinyint, mediumint, long, short, byte, int2, int4, int8, serial, "
    "bigserial",
    "number": "decimal, numeric, number, dec, money, smallmoney, float, double, double precision, real, float4, float8",
    "boolean": "boolean, bool, bit",
    "date": "date",
    "datetime": "timestamp, datetime, datetime2, smalldatetime, datetimeoffset, timestamptz, timestamp_ntz, "
    "timestamp_ltz, timestamp_tz, timestamp with time zone, timestamp without time zone",
    "time": "time, timetz, time with time zone, time without time zone",
}
_FIELD_TYPES = {name: field_type for field_type, names in _SQL_TYPE_NAMES.items() for name in names.split(", ")}
_DECIMAL_TYPES = ("decimal", "numeric", "number", "dec")
_MAX_PRECISION = 38
_TYPE_ARGUMENTS = re.compile(r"\(\s*(?:([0-9]{1,9})\s*(?:,\s*([0-9]{1,9})\s*)?|max\s*)\)")
_DIRECTIVES_BY_JAVA_TOKEN = {
    "yyyy": "%Y",
    "uuuu": "%Y",
    "y": "%Y",
    "yy": "%y",
    "MMMM": "%B",
    "MMM": "%b",
    "MM": "%m",
    "M": "%m",
    "dd": "%d",
    "d": "%d",
    "DDD": "%j",
    "EEEE": "%A",
    "EEE": "%a",
    "E": "%a",
    "a": "%p",
    "HH": "%H",
    "H": "%H",
    "hh": "%I",
    "h": "%I",
    "mm": "%M",
    "m": "%M",
    "ss": "%S",
    "s": "%S",
    **{"S" * digits: "%f" for digits in range(1, 7)},
    **dict.fromkeys(("XX", "XXX", "xx", "xxx", "Z"), "%z"),
}
# The symptoms of a pattern letter in the wrong case. Most such patterns would silently parse to a wrong timestamp.
_PATTERN_MISTAKES = {
    "^(?!.*%[HI]).*%M": "minutes but no hour. Use MM for the month",
    "^(?!.*%p).*%I": "a 12-hour clock but no `a`. Use HH for a 24-hour clock",
    "%H.*%p|%p.*%H": "a 24-hour clock and an `a`. Use hh for a 12-hour clock",
    "^(?!.*%S).*%f": "a fraction of a second but no seconds. Use ss for seconds",
    "^(?!.*%M).*%[HI]:?%m": "a month after the hour. Use mm for minutes",
    r"(%.).*\1": "a duplicated component. Use MM for the month, and mm for minutes",
}


def build_set_types_parameters(hints: Sequence[SchemaHint]) -> dict[str, Any]:
    types = {}
    decimals = {}
    hinted_columns = set()
    for hint in hints:
        pattern = build_case_insensitive_pattern(hint.column_name)
        with hint.record.locate_errors():
            if hint.column_name.casefold() in hinted_columns:
                message = f"The column {hint.column_name!r} has more than one hint."
                raise SettingError(("column_name",), message, "duplicate-name")
            hinted_columns.add(hint.column_name.casefold())
            types[pattern], decimal_size = _convert_hint(hint)
        if decimal_size:
            decimals[pattern] = decimal_size
    return {"types": types, "decimals": decimals} if decimals else {"types": types}


def _convert_hint(hint: SchemaHint) -> tuple[dict[str, Any], dict[str, int] | None]:
    """Return the field's properties; and its precision and scale, if `hint` is a decimal that declares either."""
    data_type = hint.data_type.casefold()
    type_name = " ".join(_TYPE_ARGUMENTS.sub(" ", data_type, count=1).split())
    if type_name not in _FIELD_TYPES:
        message = f"There is no type {format_value(hint.data_type)}. {format_suggestion(type_name, _FIELD_TYPES)}"
        raise SettingError(("data_type",), message, "unknown-type")
    field: dict[str, Any] = {"type": _FIELD_TYPES[type_name]}
    arguments = _TYPE_ARGUMENTS.search(data_type)
    precision = _resolve_size(hint, "precision", arguments[1] if arguments else None)
    scale = _resolve_size(hint, "scale", arguments[2] if arguments else None)
    if hint.format:
        if field["type"] not in ("date", "datetime", "time"):
            message = f"`format` applies only to a date or a time; the type is {hint.data_type}."
            raise SettingError(("format",), message, "conflicting-settings")
        field["format"] = convert_date_pattern(hint.format)
        if field["type"] != "time" and not re.search("%[YyGcx]", field["format"]):
            raise _build_pattern_error(f"The format {format_value(hint.format)} has no year.")
    if field["type"] == "string" and precision and precision > 0:
        field["constraints"] = {"maxLength": precision}
    if type_name not in _DECIMAL_TYPES or (precision is None and scale is None):
        return field, None
    precision = _MAX_PRECISION if precision is None else precision
    scale = scale or 0
    if not (precision and 0 <= scale <= precision <= _MAX_PRECISION):
        message = (
            f"`precision` must be from 1 to {_MAX_PRECISION}, and `scale` from 0 to `precision`; "
            f"got {precision} and {scale}."
        )
        raise SettingError(("precision",), message)
    return field, {"precision": precision, "scale": scale}


def _resolve_size(hint: SchemaHint, key: str, type_argument: str | None) -> int | None:
    """Return the precision or the scale, from the hint's `key` or from the argument in a type like DECIMAL(9, 2)."""
    declared: int | None = getattr(hint, key)
    if type_argument and declared not in (None, int(type_argument)):
        raise SettingError((key,), f"`{key}` is {declared}, but the type is {hint.data_type}.", "conflicting-settings")
    return int(type_argument) if type_argument else declared


def convert_date_pattern(pattern: str) -> str:
    """Return the strftime equivalent of the Java `pattern`. One that has a % is a strftime pattern already."""

    def convert_token(match: re.Match[str]) -> str:
        token = match[0]
        if token.startswith("'") and len(token) > 1:
            return token[1:-1].replace("''", "'") or "'"
        if token not in _DIRECTIVES_BY_JAVA_TOKEN:
            advice = "Use yyyy, MM, dd, HH, mm, ss and SSS, or a strftime pattern such as %d/%m/%Y."
            raise _build_pattern_error(f"{token!r} in the format {format_value(pattern)} is not supported. {advice}")
        return _DIRECTIVES_BY_JAVA_TOKEN[token]

    if "%" in pattern:
        return pattern
    result = re.sub(r"'(?:[^']|'')*'|([A-Za-z])\1*|['\[\]]", convert_token, pattern)
    for mistake_pattern, description in _PATTERN_MISTAKES.items():
        if re.search(mistake_pattern, result):
            raise _build_pattern_error(f"The format {format_value(pattern)} has {description}.")
    return result


def _build_pattern_error(message: str) -> SettingError:
    return SettingError(("format",), message, "invalid-date-pattern")
