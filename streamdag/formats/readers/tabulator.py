"""Rare formats and options, through tabulator, the library with which dpp reads every format."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain

from streamdag.errors import DataError
from streamdag.formats.grid import table_of_values
from streamdag.formats.table import ReadRequest, Table, TableLayout
from streamdag.registry import import_extra
from streamdag.storage.resolver import LocalFile

ALSO = ("html", "xml", "excel-xml", "geojson")
# Any of these options selects this reader, regardless of the file's format.
EXCLUSIVE_OPTIONS = (
    *("preserve_formatting", "adjust_floating_point_error", "multiline_headers_duplicates", "selector", "raw_html"),
    *("pick_rows", "offset_rows", "pick_fields", "skip_fields", "limit_fields", "offset_fields"),
    *("pick_columns", "skip_columns", "ignore_listed_headers", "ignore_not_listed_headers"),
)
_SHARED_OPTIONS = ("sheet", "fill_merged_cells", "property", "delimiter", "quotechar", "escapechar", "doublequote")


def read(source: LocalFile, request: ReadRequest) -> Iterator[Table]:
    parsers = import_extra("dataflows", "dataflows", f"Reading {source.name}").load.get_custom_parsers()
    tabulator = import_extra("tabulator", "dataflows", f"Reading {source.name}")
    layout = request.layout
    options = {
        name: request.options[name] for name in (*EXCLUSIVE_OPTIONS, *_SHARED_OPTIONS) if name in request.options
    }
    try:
        with tabulator.Stream(
            str(source.path),
            scheme="file",
            format=request.format,
            encoding=request.encoding,
            headers=1 if layout.headers == "auto" else layout.headers,
            multiline_headers_joiner=layout.header_separator,
            skip_rows=list(layout.skip_rows),
            custom_parsers=parsers,
            **options,
        ) as stream:
            stream_layout = TableLayout(
                1 if stream.headers else None, strip=layout.strip, rename_duplicates=layout.rename_duplicates
            )
            rows = chain([stream.headers] if stream.headers else [], stream.iter())
            yield table_of_values(source.name, rows, replace(request, layout=stream_layout))
    except (tabulator.exceptions.TabulatorException, SyntaxError, ImportError, ValueError, KeyError) as error:
        raise DataError(f"{source.name} cannot be read as {request.format}: {error}", code="corrupt-file") from None
