"""A Delta or Iceberg table as a source."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, override

from streamdag.connectors import source
from streamdag.connectors.lakehouse.layout import detect_lake_format, get_iceberg_directory
from streamdag.errors import NotFoundError, SpecError
from streamdag.model.datasets import DatasetId
lazy from streamdag.connectors.lakehouse.formats import open_lake_table
lazy from streamdag.connectors.lakehouse.reader import LakeTableReader
lazy from streamdag.connectors.lakehouse.table import translate_lake_errors
lazy from streamdag.formats.table import ReadRequest, Table


class Source(source.Source):
    @override
    @classmethod
    def accepts(cls, location: str, options: Mapping[str, Any]) -> bool:
        return _detect_format(location, options) is not None

    @override
    @classmethod
    def get_dataset_id(cls, location: str, table: str = "") -> DatasetId:
        return super().get_dataset_id(get_iceberg_directory(location, table) if table else location)

    @override
    def track_inputs(self) -> None:
        """Do nothing: `read_table` tracks the files of the snapshot that it opens."""

    @override
    def read_table(self, partition: str, request: ReadRequest) -> Table:
        path = os.path.realpath(self.resolver.resolve_local_path(self.address))
        lake_format = str(_detect_format(self.location, self.options))
        table_name = self.options.get("table", "")
        if (lake_format == "iceberg") != bool(table_name):
            raise SpecError(
                "An Iceberg table is read by its warehouse and a `table`; a Delta table by its directory.",
                code="invalid-parameter",
            )
        directory = get_iceberg_directory(path, table_name) if table_name else path
        catalog = self.options.get("options", {}).get("catalog")
        with translate_lake_errors(f"Cannot read {self.name}"):
            table = open_lake_table(lake_format, path, Path(directory), table_name, catalog)
        if table.schema is None:
            raise NotFoundError(f"{self.name} does not contain {table.name}.")
        table.track_inputs(self.resolver.input_tracker)
        return LakeTableReader(table, request.block_bytes)


def _detect_format(location: str, options: Mapping[str, Any]) -> str | None:
    return detect_lake_format(location, str(options.get("format")).lower(), options.get("table"))
