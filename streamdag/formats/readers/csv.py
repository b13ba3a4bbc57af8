"""Delimited text: CSV and TSV."""

from collections.abc import Iterator, Sequence

from streamdag.errors import DataError
from streamdag.formats.csv.content_sniffing import detect_binary_content, detect_text_content
from streamdag.formats.csv.dialect import Dialect
from streamdag.formats.csv.parser import CsvFile
from streamdag.formats.grid import GridTable
from streamdag.formats.table import ReadRequest, Table, TableLayout
from streamdag.storage.resolver import LocalFile

ALSO = ("tsv",)
DELIMITERS = {"csv": ",", "tsv": "\t"}


def read(source: LocalFile, request: ReadRequest) -> Iterator[Table]:
    options = request.options
    delimiter = "\t" if options.get("delimiter") == r"\t" else options.get("delimiter")
    dialect = Dialect(
        delimiter or ",",
        options.get("quotechar", '"') or None,
        options.get("escapechar"),
        options.get("doublequote", True),
        options.get("skipinitialspace", request.layout.strip),
    )
    file = CsvFile(source, request.encoding, dialect, request.block_bytes, options.get("null_text"))
    _validate_content(file, request.layout)
    if not delimiter:
        file.infer_delimiter(DELIMITERS.get(request.format, ","), _get_header_number(request.layout))
    yield _CsvTable(file, request.layout)


class _CsvTable(GridTable):
    def __init__(self, file: CsvFile, layout: TableLayout) -> None:
        super().__init__(file.read_grids, file.name, layout)
        self._file = file
        self.allows_decimal_comma = file.dialect.delimiter != ","

    def list_unterminated_columns(self) -> Sequence[str]:
        return self.column_names if self._file.is_unterminated else ()


def _get_header_number(layout: TableLayout) -> int | None:
    """Return the header's row number in the file, if `headers` alone determines it."""
    return layout.headers if isinstance(layout.headers, int) and layout.headers > 0 and not layout.skip_rows else None


def _validate_content(file: CsvFile, layout: TableLayout) -> None:
    """Raise if `file` has another format. Explicit `headers` declare that text is a table."""
    content_type = detect_binary_content(file.path)
    override_hint = ""
    if not content_type and layout.headers == "auto":
        content_type = detect_text_content(file.read_sample())
        override_hint = " If it is CSV, set `headers: 1`."
    if content_type:
        alternative = f", or read it with {content_type.parameter}" if content_type.parameter else ""
        message = f"{file.name} is {content_type.description}, not CSV. Check its address{alternative}.{override_hint}"
        raise DataError(message, code="format-mismatch")
