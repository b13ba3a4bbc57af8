"""Reading the partitions of a source as one table."""

from collections.abc import Sequence
from typing import NamedTuple

from streamdag.connectors.source import Source
from streamdag.errors import NoFilesError
from streamdag.formats.table import ConcatenatedTable, EmptyTable, ReadRequest, Table


class SourceTable(NamedTuple):
    table: Table
    partitions: Sequence[str]
    skipped_names: Sequence[str] = ()  # of the partitions that are loaded already


def read_source(source: Source, request: ReadRequest, partition: str | None = None) -> SourceTable:
    """Concatenate the partitions of `source`, or read only `partition`. Skip those that are loaded already."""
    source.track_inputs()
    partitions = _list_partitions(source, request) if partition is None else [partition]
    tables: list[Table] = []
    skipped_names = []
    for name in partitions:
        if _is_loaded(source, name, request):
            skipped_names.append(source.get_partition_name(name))
        else:
            table = source.read_table(name, request)
            tables += table.tables if isinstance(table, ConcatenatedTable) else [table]
    if not tables and request.is_loaded:
        return SourceTable(EmptyTable(source.name), partitions, skipped_names)
    origin_field = source.options.get("origin_field")
    if len(tables) == 1 and not origin_field:
        return SourceTable(tables[0], partitions, skipped_names)
    return SourceTable(ConcatenatedTable(tables, source.name, origin_field), partitions, skipped_names)


def _list_partitions(source: Source, request: ReadRequest) -> Sequence[str]:
    try:
        return source.list_partitions()
    except NoFilesError as error:
        if not request.is_loaded:
            raise
        if not request.knows_fields:
            raise NoFilesError(
                f"{error} The first run of an incremental load needs one, to infer its fields."
            ) from None
        return []


def _is_loaded(source: Source, partition: str, request: ReadRequest) -> bool:
    if not request.is_loaded or (version := source.get_partition_version(partition)) is None:
        return False
    return request.is_loaded(source.get_partition_name(partition), version)
