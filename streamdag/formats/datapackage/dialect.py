"""Validation of a resource's Table Dialect, and its translation to a reader's options and layout."""

from collections.abc import Callable
from typing import Any

from streamdag.errors import DataError, format_list, format_value
from streamdag.formats.table import TableLayout
from streamdag.model.descriptor import Descriptor

# frictionless nests the properties of each format under these keys.
_NESTED_KEYS = ("csv", "json", "excel")
# The reader's option for each dialect property. Of two properties for one option, the later takes precedence.
_READER_OPTIONS = {
    "delimiter": "delimiter",
    "quoteChar": "quotechar",
    "escapeChar": "escapechar",
    "property": "property",
    "doubleQuote": "doublequote",
    "skipInitialSpace": "skipinitialspace",
    "table": "table",
    "sheetName": "sheet",
    "sheetNumber": "sheet",
    "sheet": "sheet",
}
_LINE_TERMINATORS = ("\r\n", "\n", "\r")
_FIELDS_MATCH_RULES = ("exact", "equal", "subset", "superset", "partial")
# For the description of each type: its predicate, and the properties that have it.
_PROPERTY_TYPES: dict[str, tuple[Callable[[Any], bool], tuple[str, ...]]] = {
    "a string": (
        lambda value: isinstance(value, str),
        ("delimiter", "quoteChar", "escapeChar", "commentChar", "headerJoin", "property", "table"),
    ),
    "true or false": (lambda value: isinstance(value, bool), ("header", "doubleQuote", "skipInitialSpace")),
    "a list": (lambda value: isinstance(value, list), ("itemKeys",)),
    "a list of row numbers": (
        lambda value: isinstance(value, list) and all(type(number) is int and number > 0 for number in value),
        ("headerRows", "commentRows"),
    ),
}


def parse_dialect(resource: Descriptor) -> Descriptor:
    """Return the dialect of `resource`, flattened and without nulls. Validate it, and the schema's `fieldsMatch`."""
    declared = resource.get("dialect") or {}
    sections = [declared, *(declared.get(key, {}) for key in _NESTED_KEYS if isinstance(declared, dict))]
    if not all(isinstance(section, dict) for section in sections):
        raise _build_error(resource, "dialect", "an object", declared)
    dialect = {key: value for section in sections for key, value in section.items() if value is not None}
    for expected, (is_valid, keys) in _PROPERTY_TYPES.items():
        for key in keys:
            if key in dialect and not is_valid(dialect[key]):
                raise _build_error(resource, key, expected, dialect[key])
    for properties, key, choices in (
        (dialect, "lineTerminator", _LINE_TERMINATORS),
        (resource["schema"], "fieldsMatch", _FIELDS_MATCH_RULES),
    ):
        if key in properties and properties[key] not in choices:
            raise _build_error(resource, key, f"one of {format_list(choices)}", properties[key])
    return dialect


def get_reader_options(dialect: Descriptor) -> dict[str, Any]:
    return {option: dialect[key] for key, option in _READER_OPTIONS.items() if key in dialect}


def create_layout(dialect: Descriptor, field_names: list[str], *, is_validating: bool) -> TableLayout:
    """Create the table layout that `dialect` describes.

    With `is_validating`, the header defaults to row 1, as the standard says, and malformed rows are reported.
    """
    header_rows = sorted(dialect.get("headerRows") or [])
    skipped_rows = set(dialect.get("commentRows", []))
    if header_rows:
        skipped_rows |= set(range(header_rows[0], header_rows[-1])) - set(header_rows)
    # A layout numbers only the rows that are not skipped.
    header_range = [
        number - sum(skipped < number for skipped in skipped_rows) for number in header_rows[:1] + header_rows[-1:]
    ]
    return TableLayout(
        headers=field_names if dialect.get("header") is False else header_range or (1 if is_validating else "auto"),
        header_separator=dialect.get("headerJoin", " "),
        skip_rows=[*skipped_rows, *filter(None, [dialect.get("commentChar")])],
        strip=False,
        keep_empty_rows=not dialect.get("skipBlankRows"),
        short_rows="report" if is_validating else "reject",
    )


def _build_error(resource: Descriptor, key: str, expected: str, value: object) -> DataError:
    message = f"Resource {resource['name']!r}: `{key}` must be {expected}, not {format_value(value)}."
    return DataError(message, code="invalid-descriptor")
