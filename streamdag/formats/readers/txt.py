"""Plain text: a row for each line that is not blank, in the one field `data`."""

from collections.abc import Iterator

import polars as pl

from streamdag.columnar.batch import Batch
from streamdag.columnar.column import Column
from streamdag.formats.table import WHITESPACE, ReadRequest, Table
from streamdag.formats.text_file import TextFile
from streamdag.storage.resolver import LocalFile

ALSO = ("text",)
IGNORED_SUFFIXES = ("txt",)  # a .txt file is most often CSV


class _LineTable(Table):
    def __init__(self, file: TextFile, *, strip: bool) -> None:
        self._file = file
        self._strip = strip
        self.source_name = file.name
        self.column_names = ["data"]
        self.declared_fields = {"data": {"type": "string"}}

    def read_batches(self) -> Iterator[Batch]:
        for first_line, lines in self._file.read_line_blocks():
            text = pl.Series(values=lines, dtype=pl.String)
            stripped = text.str.strip_chars(WHITESPACE)
            line_numbers = pl.int_range(first_line, first_line + len(text), eager=True)
            columns = {"data": Column(stripped if self._strip else text)}
            yield Batch(columns, len(text), self.source_name, line_numbers).filter(stripped != "")


def read(source: LocalFile, request: ReadRequest) -> Iterator[Table]:
    yield _LineTable(TextFile(source, request.encoding, request.block_bytes), strip=request.layout.strip)
