"""Selection of a file's reader, and the request that it receives.

A reader is a module with a function `read(source, request)` that yields each table of the file. It may also define:

- `ALSO`: more names for its format.
- `IGNORED_SUFFIXES`: names that select it only as an explicit `format`, and not as a file's suffix.
- `DELIMITERS`: the default delimiter for each of its names, if the format is delimited text.
"""

from collections.abc import Mapping
from types import ModuleType
from typing import Any

from streamdag.errors import SpecError, format_suggestion
from streamdag.formats.table import ReadRequest, SpoolFactory, Table, TableLayout
from streamdag.registry import ExtensionType, find_extension, list_extension_names
from streamdag.storage.resolver import LocalFile

_DEFAULT_FORMAT = "csv"
# The reader that dpp uses for every format. Any of its `EXCLUSIVE_OPTIONS` selects it.
_DPP_READER = "tabulator"


def create_read_request(
    options: Mapping[str, Any], block_bytes: int, spool: SpoolFactory, **layout_overrides: Any
) -> ReadRequest:
    """Return the request for `options`, a step's parameters. `layout_overrides` are fields of `TableLayout`."""
    skip_rows = options.get("skip_rows") or ()
    layout_fields = {
        "headers": options.get("headers", "auto"),
        "header_separator": options.get("multiline_headers_joiner", " "),
        "skip_rows": range(1, skip_rows + 1) if isinstance(skip_rows, int) else skip_rows,
        "strip": options.get("strip", True),
    }
    layout = TableLayout(**layout_fields | layout_overrides)
    return ReadRequest(str(options.get("format") or "").lower(), layout, options, block_bytes, spool)


def read_file(source: LocalFile, request: ReadRequest) -> list[Table]:
    """Return the tables in `source`, which has the format `request.format`."""
    reader = _find_reader(_DPP_READER)
    if not (reader and any(request.options.get(name) for name in reader.EXCLUSIVE_OPTIONS)):
        reader = _find_reader(request.format)
    if not reader:
        suggestion = format_suggestion(request.format, list_extension_names(ExtensionType.READER))
        message = f"{source.name}: there is no reader for the format {request.format!r}. {suggestion}"
        raise SpecError(message, code="unknown-format")
    return list(reader.read(source, request))


def detect_format(*hints: str) -> str:
    """Return the first of `hints`, such as suffixes or media subtypes, that names a format; or the default format."""
    for hint in filter(None, map(str.lower, hints)):
        if (reader := _find_reader(hint)) and hint not in getattr(reader, "IGNORED_SUFFIXES", ()):
            return hint
    return _DEFAULT_FORMAT


def get_default_delimiter(format_name: str) -> str | None:
    """Return the delimiter that `format_name` implies, or None if the format is not delimited text."""
    delimiters: Mapping[str, str] = getattr(_find_reader(format_name), "DELIMITERS", {})
    return delimiters.get(format_name)


def _find_reader(format_name: str) -> ModuleType | None:
    return find_extension(ExtensionType.READER, format_name)
