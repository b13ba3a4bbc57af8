"""Keeping one row for each key, in the input's order."""

from collections.abc import Iterable, Iterator, Sequence

import polars as pl

from streamdag.columnar.batch import Batch
from streamdag.columnar.concatenation import FrameSlicer
from streamdag.columnar.spool import Spool
from streamdag.compute.duckdb_engine import DuckDBEngine, add_row_positions
from streamdag.compute.row_keys import TupleKey
from streamdag.compute.sort_keys import build_sort_keys, get_sortable_column


def keep_first_rows(batches: Iterable[Batch], key: TupleKey, engine: DuckDBEngine) -> Iterator[Batch]:
    return _filter_by_window(batches, key, (), "row_position = min(row_position) over (partition by key)", engine)


def keep_latest_rows(
    batches: Iterable[Batch], key: TupleKey, order_names: Sequence[str], engine: DuckDBEngine, *, keep_ties: bool
) -> Iterator[Batch]:
    """Keep the row that is highest in `order_names`. Of rows that tie, keep the last, or with `keep_ties` all."""
    ranking = format_ranking(order_names, "key" if keep_ties else "row_position desc")
    return _filter_by_window(
        batches, key, order_names, f"rank() over (partition by key order by {ranking}) = 1", engine
    )


def format_ranking(order_names: Sequence[str], tiebreaker: str) -> str:
    """Return the SQL that orders the rows of `build_key_frames` from the highest."""
    terms = (f"order{index} desc nulls last" for index in range(2 * len(order_names)))  # two sort keys per field
    return ", ".join([*terms, tiebreaker])


def build_key_frames(batches: Iterable[Batch], key: TupleKey, order_names: Sequence[str]) -> Iterator[pl.DataFrame]:
    """Yield the `key`, the `row_position` and the sort keys of `order_names` for each row."""

    def build_key_frame(batch: Batch) -> pl.DataFrame:
        sort_keys = (
            series
            for name in order_names
            for series in build_sort_keys(get_sortable_column(batch, name), batch.get_field(name))
        )
        order_columns = {f"order{index}": series for index, series in enumerate(sort_keys)}
        return pl.DataFrame({"key": key(batch, nulls_match=True), **order_columns})

    return add_row_positions(map(build_key_frame, batches))


def _filter_by_window(
    batches: Iterable[Batch], key: TupleKey, order_names: Sequence[str], condition: str, engine: DuckDBEngine
) -> Iterator[Batch]:
    """Yield the rows of `batches` that satisfy the SQL `condition`, and those whose key is null.

    Only the keys go through DuckDB. The rows are spooled, and then filtered.
    """
    spool = Spool((), engine.directory)
    key_frames = build_key_frames(spool.record_batches(batches), key, order_names)
    query = f"select key is null or {condition} as is_kept, row_position from keys"
    masks = FrameSlicer(engine.run_sorted_query(query, ["row_position"], keys=key_frames))
    for batch in spool:
        yield batch.filter(masks.read_rows(len(batch))["is_kept"])
