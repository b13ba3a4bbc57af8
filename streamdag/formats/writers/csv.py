"""CSV as dpp writes it: UTF-8, CRLF, minimal quoting, and an empty cell for null.

An empty string that is a value is written `""`, as PostgreSQL does.
"""

import io
from collections.abc import Sequence

import polars as pl

from streamdag.columnar.batch import Batch
from streamdag.columnar.field import Field
from streamdag.errors import DataError
from streamdag.formats import writing
from streamdag.model.descriptor import PRESERVES_EMPTY_STRINGS, Descriptor
from streamdag.storage.staging import StagedFile

DIALECT = {
    "delimiter": ",",
    "doubleQuote": True,
    "lineTerminator": "\r\n",
    "quoteChar": '"',
    "skipInitialSpace": False,
}
_TYPE_PROPERTIES: dict[str, Descriptor] = {
    "number": {"decimalChar": ".", "groupChar": ""},
    "boolean": {"trueValues": ["True"], "falseValues": ["False"]},
    "date": {"format": "%Y-%m-%d"},
}


class Writer(writing.Writer):
    format = "csv"
    mediatype = "text/csv"
    type_properties = _TYPE_PROPERTIES
    distinguishes_null = True

    def __init__(self, resource: Descriptor, settings: writing.WriterSettings) -> None:
        super().__init__(resource, settings)
        resource["dialect"] = dict(DIALECT)
        self._fields_with_empty: set[str] = set()
        self._fields_with_null: set[str] = set()

    def start(self, file: StagedFile) -> None:
        super().start(file)
        self._write_columns([_nullify_empty_strings(pl.Series([header])) for header in self.headers])

    def write(self, batch: Batch) -> None:
        self._write_columns([self._format_column(batch, field) for field in self.fields])

    def finish(self) -> None:
        super().finish()
        for descriptor in self._schema["fields"]:
            descriptor.pop(PRESERVES_EMPTY_STRINGS, None)
            if descriptor["name"] not in self._fields_with_empty:
                continue
            if descriptor["name"] in self._fields_with_null:
                descriptor[PRESERVES_EMPTY_STRINGS] = True  # `missingValues` cannot refer to quoting
            else:
                descriptor["missingValues"] = []

    def _format_column(self, batch: Batch, field: Field) -> pl.Series:
        text = self.text(batch, field)
        if field.preserves_empty_strings:
            self._record_empty_cells(text, field.name)
            return text
        is_cast_text = batch.columns[field.name].data.dtype == pl.String and not self._custom_patterns
        return text if is_cast_text else _nullify_empty_strings(text)

    def _record_empty_cells(self, text: pl.Series, name: str) -> None:
        if text.has_nulls():
            self._fields_with_null.add(name)
        if name not in self._fields_with_empty and (text == "").any():
            self._fields_with_empty.add(name)
        if len(self.fields) == 1 and self._fields_with_empty and self._fields_with_null:
            raise DataError(
                f"Resource {self.resource['name']!r}, field {name!r}: a CSV file of one column cannot store both '' "
                "and null. Use another `format`, or declare `missingValues: ['']` on the field to make '' a null.",
                code="unserializable-value",
            )

    def _write_columns(self, columns: Sequence[pl.Series]) -> None:
        # polars quotes '' and not null. In a single column, null is quoted too, or the row would be a blank line.
        columns = [columns[0].fill_null("")] if len(columns) == 1 else columns
        buffer = io.BytesIO()
        frame = pl.DataFrame({str(index): column for index, column in enumerate(columns)})
        frame.write_csv(buffer, include_header=False, line_terminator="\r\n")
        self.file.write(buffer.getbuffer())


def _nullify_empty_strings(text: pl.Series) -> pl.Series:
    is_empty = text == ""
    return text.set(is_empty, None) if is_empty.any() else text
