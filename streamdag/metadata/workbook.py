"""Reading metadata records from a workbook, which has a sheet for each section and a row for each record."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from streamdag.errors import find_closest_match, format_count, format_list
from streamdag.formats.workbook.loading import open_workbook
from streamdag.metadata.documents import SECTIONS, Sections
from streamdag.metadata.records import MetadataError, Record, UnreadableValue, normalize_key
from streamdag.model.config.diagnostics import KeyPath
from streamdag.model.descriptor import find_duplicates
from streamdag.storage.resolver import LocalFile

# The header is the first row with two of its section's names. Rows above it are titles.
_HEADER_NAMES = {
    "connections": ("name", "connection_type", "format"),
    "dataflows": ("source_connection_name", "source_table", "destination_connection_name", "destination_table", "name"),
    "schema_hints": ("connection_name", "table_name", "column_name", "data_type"),
}


def read_workbook(path: Path, display_name: str, only_section: str | None) -> Sections:
    """Return the records of each section. If `only_section` is given, a single sheet may have any name."""
    sections = {}
    with open_workbook(LocalFile(path, display_name), MetadataError, _convert_error_cell) as workbook:
        for section, sheet_name in _find_section_sheets(workbook.sheet_names, display_name, only_section).items():
            location = f"{display_name}, sheet {sheet_name!r}"
            rows = list(workbook.read_rows(sheet_name, fill_merged=True))
            if workbook.uncalculated_count:
                raise MetadataError(
                    f"{location} has {format_count(workbook.uncalculated_count, 'formula')} with no stored result. "
                    "Save the file from a spreadsheet program.",
                    code="uncalculated-formula",
                )
            sections[section] = list(_parse_rows(rows, section, location))
    return sections


def _find_section_sheets(sheet_names: list[str], display_name: str, only_section: str | None) -> dict[str, str]:
    if only_section and len(sheet_names) == 1 and normalize_key(sheet_names[0]) not in SECTIONS:
        return {only_section: sheet_names[0]}
    if duplicates := find_duplicates(key for key in map(normalize_key, sheet_names) if key in SECTIONS):
        message = f"{display_name} has two sheets named {duplicates[0]!r}. Remove or rename one."
        raise MetadataError(message, code="duplicate-name")
    names_by_section = {normalize_key(name): name for name in sheet_names if normalize_key(name) in SECTIONS}
    for name in sheet_names:
        if section := find_closest_match(normalize_key(name), set(SECTIONS) - names_by_section.keys(), 0.85):
            raise MetadataError(f"{display_name} has a sheet {name!r}. Did you mean {section!r}?", code="unknown-sheet")
    return names_by_section


def _parse_rows(rows: list[list[Any]], section: str, sheet_location: str) -> Iterator[Record]:
    headers: list[str] = []
    is_empty = True
    width = max(map(len, rows), default=0)
    for row_number, row in enumerate(rows, 1):
        cells = {index: value for index, cell in enumerate(row) if (value := _normalize_cell(cell)) is not None}
        if not cells:
            continue
        is_empty = False
        location = f"{sheet_location}, row {row_number}"
        keys = [normalize_key(cells.get(index, "")) for index in range(width)]
        is_title = len(cells) > 2 and len(set(keys) - {""}) == 1  # one cell that is merged across the row
        if headers and keys != headers and not is_title:  # a long sheet may repeat its header
            values = {headers[index] or f"column {_format_column(index)}": value for index, value in cells.items()}
            yield Record(values, partial(_format_location, location, headers))
        elif len(set(keys).intersection(_HEADER_NAMES[section])) > 1:
            headers = keys
            if duplicates := find_duplicates(filter(None, headers)):
                message = f"{_format_location(location, headers, (duplicates[0],))}: The header is duplicated."
                raise MetadataError(message, code="duplicate-header")
    if not (headers or is_empty):
        message = f"{sheet_location} has no header row, with names such as {format_list(_HEADER_NAMES[section])}."
        raise MetadataError(message, code="missing-header")


def _convert_error_cell(error_text: str) -> UnreadableValue:
    return UnreadableValue(f"is the error {error_text}.")


def _normalize_cell(cell: Any) -> Any:
    if not isinstance(cell, str) or cell == "\t":  # a tab may be a delimiter
        return cell
    return cell.strip() or None


def _format_location(row_location: str, headers: list[str], key_path: KeyPath) -> str:
    if not key_path:
        return row_location
    key = key_path[0]
    if key in headers:
        return f"{row_location}, column {_format_column(headers.index(key))} ({key})"
    return f"{row_location}, {key}" if key.startswith("column ") else row_location


def _format_column(index: int) -> str:
    """Return the letters of the spreadsheet column at `index`: 0 is A, and 26 is AA."""
    prefix = _format_column(index // 26 - 1) if index >= 26 else ""
    return prefix + chr(ord("A") + index % 26)
