"""Local and remote files as a source. Each file that a glob matches is a partition."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, override
from urllib.parse import parse_qs, urlsplit

from streamdag.connectors import source
from streamdag.storage.addresses import is_http_url
from streamdag.storage.resolver import LocalFile
lazy from streamdag.formats.file_columns import add_metadata_columns, add_partition_columns
lazy from streamdag.formats.reading import detect_format, read_file
lazy from streamdag.formats.table import ConcatenatedTable, ReadRequest, Table

_COMPRESSION_FORMATS = ("zip", "gz")  # dpp's specs give these as `format`


class Source(source.Source):
    @override
    def list_partitions(self) -> Sequence[str]:
        return self.resolver.list_files(self.address, self.options.get("suffixes"))

    @override
    def get_fingerprint(self, partition: str) -> Any:
        return self.resolver.get_file_version(partition or self.address, self.options.get("http_headers"))

    @override
    def get_partition_version(self, partition: str) -> Any:
        return self.get_fingerprint(partition)

    @override
    def get_partition_name(self, partition: str) -> str:
        return self.resolver.get_display_name(partition or self.address)

    @override
    def track_inputs(self) -> None:
        """Do nothing: the resolver tracks each file and listing that it is asked for."""

    @override
    def read_table(self, partition: str, request: ReadRequest) -> Table:
        options = self.options
        if request.format in _COMPRESSION_FORMATS:
            options = {"compression": request.format, **options}
            request = replace(request, format="")
        query = parse_qs(urlsplit(self.location).query) if is_http_url(self.location) else {}
        query_format = query.get("format", [""])[0]
        tables = []
        for file, suffix in self.resolver.fetch_unpacked_files(self.address, partition, options):
            file_request = replace(request, format=request.format or detect_format(suffix[1:], query_format))
            tables += [self._add_file_columns(table, file) for table in read_file(file, file_request)]
        return tables[0] if len(tables) == 1 else ConcatenatedTable(tables, self.name, None)

    def _add_file_columns(self, table: Table, file: LocalFile) -> Table:
        if self.options.get("suffixes"):
            table = add_partition_columns(table, file.name, self.location)
        if field_names := self.options.get("file_fields"):
            table = add_metadata_columns(table, file, field_names)
        return table
