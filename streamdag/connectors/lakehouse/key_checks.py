"""Checking that the new rows of a lake table duplicate no key of the rows that it retains."""

import tempfile
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import polars as pl
import pyarrow as pa

from streamdag.connectors.destination import TransactionContext
from streamdag.connectors.lakehouse.columns import convert_to_frame
from streamdag.connectors.lakehouse.pruning import select_overlapping_files
from streamdag.connectors.lakehouse.table import LakeTable, TableChange
from streamdag.connectors.unique_keys import list_keys_to_check, report_duplicate_key
from streamdag.model.table_loads import TableLoad
lazy from streamdag.compute.duplicate_keys import find_duplicate_key


def check_keys(
    table: LakeTable,
    load: TableLoad,
    change: TableChange,
    context: TransactionContext,
    *,
    rewritten_rows: Iterable[pa.Table],
    new_rows: Iterable[pa.Table],
    unchanged_files: Sequence[Any],
) -> Iterator[pa.Table]:
    """Yield `rewritten_rows` and `new_rows`, spilling their keys, and then check each key against the whole table."""
    rewritten_rows = filter(len, rewritten_rows)
    if table.schema is None or not (keys := list_keys_to_check(load)):
        yield from chain(rewritten_rows, new_rows)
        return
    columns = list(dict.fromkeys(chain(*keys)))
    with tempfile.TemporaryDirectory(dir=Path(load.rows_path).parent) as directory:
        rewritten_paths: list[Path] = []
        new_paths: list[Path] = []
        for tables, paths in ((rewritten_rows, rewritten_paths), (new_rows, new_paths)):
            for rows in tables:
                paths.append(Path(directory, str(len(rewritten_paths) + len(new_paths))))
                convert_to_frame(rows.select(columns), change, columns).write_ipc_stream(paths[-1])
                yield rows
        for key in keys if new_paths else ():
            files = select_overlapping_files(table, unchanged_files, _read_frames(new_paths), key)
            if files or rewritten_paths:
                batches = chain.from_iterable([table.read_data_file(file, key) for file in files])
                stored_rows = map(partial(convert_to_frame, change=change, names=key), batches)
                all_rows = chain(_read_frames([*new_paths, *rewritten_paths]), stored_rows)
                if values := find_duplicate_key(key, _read_frames(new_paths), all_rows, Path(directory)):
                    report_duplicate_key(load, key, values, context)


def _read_frames(paths: Iterable[Path]) -> Iterator[pl.DataFrame]:
    return (pl.read_ipc_stream(path.read_bytes()) for path in paths)
