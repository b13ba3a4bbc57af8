"""An Excel workbook of one sheet. Text is always written as text, and so is any value that Excel would change."""

import re
from collections.abc import Callable
from datetime import datetime
from decimal import Decimal
from typing import Any

from streamdag.columnar.batch import Batch
from streamdag.columnar.casting import to_canonical_text
from streamdag.columnar.field import Field
from streamdag.errors import DataError
from streamdag.formats import writing
from streamdag.formats.workbook.values import MAX_SHEET_COLUMNS
from streamdag.model.descriptor import PRESERVES_EMPTY_STRINGS
from streamdag.registry import import_extra
from streamdag.storage.staging import StagedFile

ALSO = ("excel",)
_MAX_DATA_ROWS = 1_048_575
_MAX_CELL_LENGTH = 32_767
_MAX_SIGNIFICANT_DIGITS = 15
_NUMBER_FORMATS = {"date": "yyyy-mm-dd", "datetime": "yyyy-mm-dd hh:mm:ss", "time": "hh:mm:ss"}


class Writer(writing.Writer):
    format = "xlsx"
    mediatype = "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet"
    distinguishes_null = True

    def start(self, file: StagedFile) -> None:
        super().start(file)
        self._path = self.create_temporary_path()
        self._row_index = 0
        self._is_last_row_blank = False
        if len(self.fields) > MAX_SHEET_COLUMNS:
            raise self._build_limit_error(f"{MAX_SHEET_COLUMNS:,} fields")
        options = {"constant_memory": True, "tmpdir": self._path.parent, "use_zip64": True}
        self._workbook = import_extra("xlsxwriter", "excel", "Writing xlsx").Workbook(self._path, options)
        self._workbook.set_properties({"created": datetime(2000, 1, 1)})  # so that the same rows give the same bytes
        self._sheet = self._workbook.add_worksheet(re.sub(r"[][:*?/\\']", "_", self.resource["name"])[:31])
        self._cell_writers = list(map(self._create_cell_writer, self.fields))
        self._sheet.freeze_panes(1, 0)
        for column_index, (header, field) in enumerate(zip(self.headers, self.fields, strict=True)):
            content_width = max(8, len(header), len(_NUMBER_FORMATS.get(field.type, "")))
            self._sheet.set_column(column_index, column_index, min(60, content_width + 2))
            self._write_text(column_index, header)

    def write(self, batch: Batch) -> None:
        if self._row_index + len(batch) > _MAX_DATA_ROWS:
            raise self._build_limit_error(f"{_MAX_DATA_ROWS:,} rows")
        columns = []
        for field in self.fields:
            text = to_canonical_text(batch.columns[field.name], field)
            if len(long_indexes := (text.str.len_chars() > _MAX_CELL_LENGTH).arg_true()):
                reason = f"an Excel cell may have at most {_MAX_CELL_LENGTH:,} characters."
                raise batch.create_cell_error(long_indexes[0], field.name, reason, code="limit-exceeded")
            columns.append(text.to_list())
        for row in zip(*columns, strict=True):
            self._row_index += 1
            for column_index, (write, cell) in enumerate(zip(self._cell_writers, row, strict=True)):
                if cell is not None:
                    write(column_index, cell)
        if len(batch):
            self._is_last_row_blank = all(cells[-1] is None for cells in columns)

    def finish(self) -> None:
        if self._is_last_row_blank:
            # A sheet ends at its last cell. Empty text is read back as null, or ignored beyond the last field.
            indexes = (index for index, field in enumerate(self.fields) if not field.preserves_empty_strings)
            self._write_text(next(indexes, len(self.fields)), "")
        self._workbook.close()
        self.file.copy_from(self._path)
        self.resource.pop("encoding")
        for descriptor in self._schema["fields"]:
            if descriptor.pop(PRESERVES_EMPTY_STRINGS, False):
                descriptor["missingValues"] = []

    def _create_cell_writer(self, field: Field) -> Callable[[int, str], Any]:
        if field.type in ("integer", "number", "year"):
            return self._write_number
        if field.type == "boolean":
            return lambda column_index, text: self._sheet.write_boolean(self._row_index, column_index, text == "True")
        if field.type not in _NUMBER_FORMATS:
            return self._write_text
        cell_format = self._workbook.add_format({"num_format": _NUMBER_FORMATS[field.type]})

        def write_temporal(column_index: int, text: str) -> None:
            # Excel has no offsets, rounds fractions of a second, and miscounts days before March 1900.
            if len(text) > len(_NUMBER_FORMATS[field.type]) or (field.type != "time" and text < "1900-03"):
                self._write_text(column_index, text)
            else:
                self._sheet.write_datetime(
                    self._row_index, column_index, field.field_type.deserialize(text), cell_format
                )

        return write_temporal

    def _write_number(self, column_index: int, text: str) -> None:
        is_short_decimal = len(text) <= _MAX_SIGNIFICANT_DIGITS and text[-1].isdigit() and "E" not in text
        if is_short_decimal or _is_exact_in_excel(text):
            self._sheet.write_number(self._row_index, column_index, float(text))
        else:
            self._write_text(column_index, text)

    def _write_text(self, column_index: int, text: str) -> None:
        if text.startswith("<r>"):  # xlsxwriter would treat it as its own rich text markup
            self._sheet.write_rich_string(self._row_index, column_index, text[:1], text[1:2], text[2:])
        else:
            self._sheet.write_string(self._row_index, column_index, text)

    def _build_limit_error(self, limit: str) -> DataError:
        message = f"Resource {self.resource['name']!r} has over {limit}, the limit for a sheet."
        return DataError(message, code="limit-exceeded")


def _is_exact_in_excel(text: str) -> bool:
    number = Decimal(text)
    return number.is_finite() and Decimal(f"{float(text):.{_MAX_SIGNIFICANT_DIGITS}G}") == number
