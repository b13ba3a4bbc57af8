"""Finding a key of new rows that is duplicated in a table, in bounded memory."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import polars as pl

from streamdag.compute.duckdb_engine import DuckDBEngine

MEMORY_LIMIT_BYTES = 256 << 20


def find_duplicate_key(
    key: Sequence[str], new_rows: Iterable[pl.DataFrame], all_rows: Iterable[pl.DataFrame], directory: Path
) -> tuple[object, ...] | None:
    """Return values of `key` that one of `new_rows` has, and several of `all_rows`. A null equals no value."""
    aliases = {f"key{index}": name for index, name in enumerate(key)}
    columns = ", ".join(aliases)

    def select_key(frame: pl.DataFrame) -> pl.DataFrame:
        return pl.DataFrame({alias: frame[name] for alias, name in aliases.items()})

    duplicates = DuckDBEngine(directory, MEMORY_LIMIT_BYTES).run_query(
        f"select {columns} from all_rows semi join new_rows using ({columns}) group by all having count(*) > 1 limit 1",
        new_rows=map(select_key, new_rows),
        all_rows=map(select_key, all_rows),
    )
    return next((frame.row(0) for frame in list(duplicates) if frame.height), None)
