"""Checking the keys of a load over its whole table, for a destination whose transactions do not."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import polars as pl

from streamdag.checks.destination_tables import open_destination_table
from streamdag.columnar.batch import Batch, bind_batches
from streamdag.columnar.casting import to_equality_keys
from streamdag.compute.duckdb_engine import DuckDBEngine
from streamdag.compute.duplicate_keys import MEMORY_LIMIT_BYTES, find_duplicate_key
from streamdag.connectors.destination import TransactionContext, get_table_destination
from streamdag.connectors.staging import read_staged_batches
from streamdag.connectors.unique_keys import list_keys_to_check, report_duplicate_key
from streamdag.model.table_loads import TableLoad, TableTarget


def check_table_keys(target: TableTarget[TableLoad], context: TransactionContext) -> None:
    """Report each key that the load of `target` would duplicate. The caller holds the table's lock."""
    load = target.write
    if get_table_destination(load.destination).get_schema(target) is None:
        return
    engine = DuckDBEngine(Path(load.rows_path).parent, MEMORY_LIMIT_BYTES)
    table = open_destination_table(target, engine)
    assert table

    def read_staged() -> Iterator[Batch]:
        return bind_batches(read_staged_batches(load, engine.batch_bytes), table.descriptor)

    for key in list_keys_to_check(load):
        staged_keys, table_keys = _encode_keys(read_staged(), key), _encode_keys(table.read_batches(), key)
        if duplicate := find_duplicate_key(key, staged_keys, table_keys, engine.directory):
            report_duplicate_key(load, key, _find_values(read_staged(), key, duplicate), context)


def _encode_keys(batches: Iterable[Batch], key: Sequence[str]) -> Iterator[pl.DataFrame]:
    for batch in batches:
        columns = {name: to_equality_keys(batch.get_cast_column(name), batch.fields[name]) for name in key}
        yield pl.DataFrame(columns).cast(pl.String)


def _find_values(batches: Iterable[Batch], key: Sequence[str], encoded_key: Sequence[object]) -> list[object]:
    """Return the values of the first row whose `key` is encoded as `encoded_key`."""
    return next(
        [batch.slice(index, 1).get_cast_column(name).to_python()[0] for name in key]
        for batch in batches
        for frame in _encode_keys([batch], key)
        for index, row in enumerate(frame.iter_rows())
        if row == encoded_key
    )
