"""The exact copy of a lake table: an Arrow stream of its rows. Unlike an old snapshot, it survives a vacuum."""

import json
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa

from streamdag.columnar.arrow.encoding import cast_array
from streamdag.connectors.lakehouse.table import LakeTable, TableChange
from streamdag.model.table_loads import TableLoad

_PARTITION_KEY = b"streamdag.partition_by"


def write_backup(table: LakeTable, path: Path) -> int:
    """Copy `table` to `path`, and return its row count."""
    assert table.schema is not None
    schema = table.schema.with_metadata({_PARTITION_KEY: json.dumps(table.partition_by)})
    row_count = 0
    with pa.ipc.new_stream(str(path), schema, options=pa.ipc.IpcWriteOptions(compression="zstd")) as writer:
        for batch in table.scan_rows():
            arrays = list(map(cast_array, batch.columns, schema.types, strict=True))
            writer.write_batch(pa.RecordBatch.from_arrays(arrays, schema=schema))
            row_count += batch.num_rows
    return row_count


def plan_restoration(table: LakeTable, load: TableLoad) -> tuple[TableChange, Iterator[pa.Table]]:
    """Return the change that gives `table` the schema of the backup `load`, and the backup's rows."""
    with pa.OSFile(load.rows_path) as file:
        stored_schema = pa.ipc.open_stream(file).schema
    schema = stored_schema.remove_metadata()
    partition_by = json.loads(stored_schema.metadata[_PARTITION_KEY])

    def read_rows() -> Iterator[pa.Table]:
        with pa.OSFile(load.rows_path) as file:
            yield from (pa.Table.from_batches([batch], schema) for batch in pa.ipc.open_stream(file) if batch.num_rows)

    is_replaced = table.schema is not None and (schema != table.schema or partition_by != table.partition_by)
    return TableChange(schema, partition_by, None, replaces_schema=is_replaced), read_rows()
