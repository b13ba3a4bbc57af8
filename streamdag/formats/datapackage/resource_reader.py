"""Reading a package's resource according to its dialect, and matching its columns to its schema's fields."""

import os
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any

from streamdag.columnar.batch import Batch
from streamdag.columnar.column import Column
from streamdag.errors import DataError, format_list
from streamdag.formats.datapackage.dialect import create_layout, get_reader_options, parse_dialect
from streamdag.formats.grid import RowDefect
from streamdag.formats.json.rows import build_json_table
from streamdag.formats.reading import detect_format, get_default_delimiter, read_file
from streamdag.formats.table import ReadRequest, Records, SpoolFactory, Table, get_empty_mask
from streamdag.model.descriptor import PRESERVES_EMPTY_STRINGS, Descriptor
from streamdag.registry import ExtensionType, find_extension
from streamdag.storage import archives
from streamdag.storage.addresses import get_file_name
from streamdag.storage.resolver import AddressResolver, LocalFile

type ViolationReporter = Callable[[str, str], None]  # receives the name of a validation rule, and a message

_NULL_TEXT = os.urandom(6).hex()  # the placeholder for an unquoted empty cell while a CSV file is read


def is_csv_with_header(resource: Descriptor) -> bool:
    """Return whether `resource` is one file of delimited text that has a header row."""
    path = resource.get("path")
    dialect = resource.get("dialect")
    if not isinstance(path, str) or (isinstance(dialect, dict) and dialect.get("header") is False):
        return False
    return bool(get_default_delimiter(str(resource.get("format") or get_file_name(path).suffix[1:])))


class ResourceReader:
    """Reads uncast batches. With `report_violation`, recoverable violations of the standard are reported to it."""

    def __init__(
        self,
        resource: Descriptor,
        resolver: AddressResolver,
        block_bytes: int,
        spool: SpoolFactory,
        report_violation: ViolationReporter | None,
    ) -> None:
        self._resource = resource
        self._resolver = resolver
        self._report_violation = report_violation
        fields = resource["schema"]["fields"]
        self._field_names = [field["name"] for field in fields]
        self._quoted_empty_names = {field["name"] for field in fields if field.get(PRESERVES_EMPTY_STRINGS)}
        self._dialect = parse_dialect(resource)
        options = get_reader_options(self._dialect) | {"encoding": resource.get("encoding")}
        if self._quoted_empty_names:
            options["null_text"] = _NULL_TEXT
        layout = create_layout(self._dialect, self._field_names, is_validating=report_violation is not None)
        self._request = ReadRequest("", layout, options, block_bytes, spool)

    def read_inline_data(self) -> Iterator[Batch]:
        """Read the resource's `data`, which is a list of rows or the text of a file."""
        data = self._resource["data"]
        source_name = f"the data of resource {self._resource['name']!r}"
        if isinstance(data, str):
            directory = self._resolver.temporary_directory
            with tempfile.NamedTemporaryFile("w", encoding="utf-8", newline="", dir=directory, delete=False) as file:
                file.write(data)
            self._request = replace(self._request, options={**self._request.options, "encoding": None})
            return self.read_files([(LocalFile(Path(file.name), source_name), PurePosixPath())])
        for key in filter(None, self._dialect.get("property", "").split(".")):
            data = data.get(key) if isinstance(data, dict) else None
        if not isinstance(data, list):
            message = f"The data of resource {self._resource['name']!r} must be a list of rows."
            raise DataError(message, code="invalid-descriptor")
        return self._read_table(build_json_table(source_name, data, self._request))

    def read_files(self, files: list[tuple[LocalFile, PurePosixPath]]) -> Iterator[Batch]:
        """Read `files` in order. Each is paired with the file name whose suffix gives its format."""
        batches_by_file = [
            self._read_table(self._open_table(file, file_name, is_continuation=index > 0))
            for index, (file, file_name) in enumerate(files)
        ]
        return (batch for batches in batches_by_file for batch in batches)

    def _open_table(self, file: LocalFile, file_name: PurePosixPath, *, is_continuation: bool) -> Table:
        file, file_name = self._decompress_file(file, file_name)
        if "table" in self._request.options:
            return self._open_sqlite_table(file)
        media_subtype = str(self._resource.get("mediatype")).rpartition("/")[2].replace("tab-separated-values", "tsv")
        format_name = detect_format(str(self._resource.get("format") or ""), file_name.suffix[1:], media_subtype)
        delimiter = get_default_delimiter(format_name)
        request = replace(self._request, format=format_name)
        # Only the comma is a default that detection may override, and a single column gives it no evidence.
        if delimiter not in (None, ",") or len(self._field_names) == 1:
            request = replace(request, options={"delimiter": delimiter or ",", **request.options})
        if is_continuation and delimiter and not self._has_header(file, request):
            request = replace(request, layout=replace(request.layout, headers=self._field_names))
        return read_file(file, request)[0]

    def _decompress_file(self, file: LocalFile, file_name: PurePosixPath) -> tuple[LocalFile, PurePosixPath]:
        """Return the content of `file` and its file name. Of a zip archive, the first member is read."""
        compression = self._resource.get("compression") or file_name.suffix[1:]
        directory = self._resolver.temporary_directory
        if compression in archives.DECOMPRESSORS:
            path = archives.decompress_file(*file, compression, directory)
            return LocalFile(path, file.name), PurePosixPath(file_name.stem)
        if compression == "zip":
            member = PurePosixPath(next(iter(archives.list_zip_members(*file)), ""))
            return LocalFile(archives.extract_zip_member(*file, str(member), directory), file.name), member
        return file, file_name

    def _open_sqlite_table(self, file: LocalFile) -> Table:
        module = find_extension(ExtensionType.SOURCE, "sql")
        assert module
        source = module.Source(f"sqlite:///{file.path}", self._request.options, self._resolver)
        source.track_inputs()
        table: Table = source.read_table("", self._request)
        return table

    def _has_header(self, file: LocalFile, request: ReadRequest) -> bool:
        """Return whether a later file of the resource repeats the header, rather than starting with a data row."""
        layout = replace(request.layout, headers=self._field_names, short_rows="report")
        batch = next(read_file(file, replace(request, layout=layout))[0].read_batches(), None)
        if not batch:
            return False
        return any(_fold_name(str(batch.columns[name].get_cell(0))) == name.casefold() for name in self._field_names)

    def _read_table(self, table: Table) -> Iterator[Batch]:
        """Match the columns immediately, and read the rows lazily."""
        column_by_field = self._match_columns(table)
        return (self._select_fields(batch, column_by_field, table) for batch in table.read_batches())

    def _match_columns(self, table: Table) -> dict[str, str]:
        """Map each field to a column: by title, in order; or by name, in any letter case and order."""
        names = self._field_names
        header = [name for name in table.column_names if name not in table.generated_names]
        if isinstance(table, Records):  # an object's keys are unordered, and any may be omitted
            keys = self._dialect.get("itemKeys") or header
            header = [name for name in names if name in header] + [key for key in keys if key not in names]
            if set(header) <= set(names):
                return dict(zip(names, names, strict=True))
        has_titles = header == [field.get("title", field["name"]) for field in self._resource["schema"]["fields"]]
        # A title may equal the name of another field, so titles are tried first.
        if has_titles and list(map(_fold_name, header)) != list(map(_fold_name, names)):
            return dict(zip(names, header, strict=True))
        message = f"{table.source_name} has the columns {format_list(header)}, but its schema has {format_list(names)}."
        if match := self._match_by_name(header):
            column_by_field, is_conformant = match
        elif has_titles or (self._report_violation and len(header) == len(names)):
            column_by_field = dict(zip(names, header, strict=True))
            is_conformant = has_titles
        else:
            raise DataError(message, code="header-mismatch")
        if self._report_violation and not is_conformant:
            self._report_violation("header", message)
        return column_by_field

    def _match_by_name(self, header: list[str]) -> tuple[dict[str, str], bool] | None:
        """Return each field's column under `fieldsMatch`, and whether letter case and order conform to the standard."""
        rule = self._resource["schema"].get("fieldsMatch", "exact")
        ignores_case = self._dialect.get("caseSensitiveHeader", self._dialect.get("headerCase")) is False
        for normalize, is_case_allowed in ((str, True), (_fold_name, ignores_case)):
            columns = {normalize(name): name for name in header}
            expected = list(map(normalize, self._field_names))
            if len(columns) == len(header) and _satisfies_fields_match(rule, set(expected), set(columns)):
                column_by_field = {name: columns.get(normalize(name), name) for name in self._field_names}
                return column_by_field, is_case_allowed and (rule != "exact" or list(columns) == expected)
        return None

    def _select_fields(self, batch: Batch, column_by_field: dict[str, str], table: Table) -> Batch:
        """Return `batch` with one column for each field, followed by its `RowDefect` columns."""
        columns: dict[Any, Column] = {
            name: batch.columns.get(column_name) or Column.repeat(None, len(batch))
            for name, column_name in column_by_field.items()
        }
        if self._quoted_empty_names and table.is_all_text:
            for name, column in columns.items():
                null_value = None if name in self._quoted_empty_names else ""
                columns[name] = Column(column.data.set((column.data == _NULL_TEXT).fill_null(False), null_value))
        for name in table.generated_names:
            if len(value_indexes := (~get_empty_mask(batch.columns[name])).arg_true()):
                line = None if batch.lines is None else batch.lines[value_indexes[0]]
                message = f"{batch.source}, line {line}: a column that has no header and no field contains a value."
                raise DataError(message, code="extra-cell")
        columns |= {defect: batch.columns[defect] for defect in RowDefect if defect in batch.columns}
        return Batch(columns, len(batch), batch.source, batch.lines)


def _fold_name(name: str) -> str:
    return name.strip().casefold()


def _satisfies_fields_match(rule: str, field_names: set[str], column_names: set[str]) -> bool:
    match rule:
        case "subset":
            return field_names <= column_names
        case "superset":
            return field_names >= column_names
        case "partial":
            return not field_names.isdisjoint(column_names)
    return field_names == column_names
