"""Columns that are constant in a file: its partition directories, such as `day=2024-01-01`, and its metadata."""

import os
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any
from urllib.parse import unquote

from streamdag.columnar.batch import Batch
from streamdag.columnar.column import Column
from streamdag.errors import SpecError
from streamdag.formats.table import Table
from streamdag.model.descriptor import Descriptor
from streamdag.storage.addresses import get_file_name, split_zip_member
from streamdag.storage.resolver import LocalFile

_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"


def add_partition_columns(table: Table, path: str, root_directory: str) -> Table:
    existing_names = set(map(str.casefold, table.column_names))
    values = {}
    for directory in os.path.relpath(path, root_directory).split("/")[:-1]:
        name, separator, value = directory.partition("=")
        if name and separator and name.casefold() not in existing_names:
            values[unquote(name)] = "" if value == _NULL_PARTITION else unquote(value)
    return _TableWithConstants(table, values, {}) if values else table


def add_metadata_columns(table: Table, source: LocalFile, field_names: Mapping[str, str]) -> Table:
    """Return `table` with constant columns for the file attributes of `source`.

    `field_names` maps `name`, `path` or `modification_time` to a column name. A name that `table` has is skipped.
    """
    values: dict[str, Any] = {}
    fields: dict[str, Descriptor] = {}
    for attribute, name in field_names.items():
        if name.casefold() in map(str.casefold, [*table.column_names, *values]):
            continue
        if attribute == "modification_time":
            values[name] = _get_modification_time(source).isoformat()
            fields[name] = {"type": "datetime"}
        else:
            values[name] = source.name if attribute == "path" else get_file_name(source.name).name
            fields[name] = {"type": "string"}
    return _TableWithConstants(table, values, fields)


def _get_modification_time(source: LocalFile) -> datetime:
    path = source.name if os.path.exists(source.name) else split_zip_member(source.name)[0]
    if not os.path.exists(path):
        raise SpecError(
            f"{source.name} has no `modification_time`, because it is not a local file.", code="unsupported"
        )
    return datetime.fromtimestamp(os.stat(path).st_mtime, UTC)


class _TableWithConstants(Table):
    def __init__(self, table: Table, values: Mapping[str, Any], fields: Mapping[str, Descriptor]) -> None:
        self._table = table
        self._values = values
        self.source_name = table.source_name
        self.column_names = [*table.column_names, *values]
        self.generated_names = table.generated_names
        self.declared_fields = {**table.declared_fields, **fields}
        self.is_all_text = table.is_all_text
        self.allows_decimal_comma = table.allows_decimal_comma

    def read_batches(self) -> Iterator[Batch]:
        for batch in self._table.read_batches():
            yield batch.replace_columns(
                {name: Column.repeat(value, len(batch)) for name, value in self._values.items()}
            )

    def list_unterminated_columns(self) -> Sequence[str]:
        return self._table.list_unterminated_columns()

    def is_typed(self, name: str) -> bool:
        return name not in self._values and self._table.is_typed(name)

    @property
    def notice(self) -> str:
        return self._table.notice
