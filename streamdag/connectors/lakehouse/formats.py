"""Opening a lake table in its format, whose library is optional."""

from pathlib import Path

from streamdag.connectors.lakehouse.layout import DELTA
from streamdag.connectors.lakehouse.table import LakeTable
from streamdag.registry import import_extra
lazy from streamdag.connectors.lakehouse.delta import DeltaLakeTable
lazy from streamdag.connectors.lakehouse.iceberg import IcebergTable


def open_lake_table(lake_format: str, path: str, directory: Path, table: str, catalog: str | None) -> LakeTable:
    """Open the table in `directory`. For Iceberg, `path` is the warehouse and `table` the identifier."""
    if lake_format == DELTA:
        import_extra("deltalake", "delta", "A Delta table")
        return DeltaLakeTable(directory)
    import_extra("pyiceberg.catalog.sql", "iceberg", "An Iceberg table")
    return IcebergTable(Path(path), directory, table, catalog)
