"""Selection of the rows of an increment to stage, by comparing them with each other and with the published table."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import chain

import polars as pl

from streamdag.columnar.batch import Batch
from streamdag.columnar.concatenation import FrameSlicer
from streamdag.columnar.field import Field
from streamdag.compute.deduplication import build_key_frames, format_ranking
from streamdag.compute.duckdb_engine import DuckDBEngine
from streamdag.compute.row_keys import TupleKey
from streamdag.errors import DataError, format_list
from streamdag.model.increments import INVALID_INCREMENT, Increment, Reload, get_version_keys
from streamdag.model.table_loads import TableWrite


def select_highest_rows(
    increment: Increment,
    write: TableWrite,
    fields: Sequence[Field],
    batches: Iterable[Batch],
    read_stored: Callable[[Sequence[str]], Iterable[Batch]],
    engine: DuckDBEngine,
) -> Iterator[tuple[Batch, pl.Series]]:
    """Yield the highest row of each key in `batches`, with a mask of the rows that the table has no higher row for.

    `batches` are read twice. `read_stored` returns the named columns of the table.
    """
    key_names = get_version_keys(write)
    order_names = increment.get_order_fields({field.name: field.type for field in fields})
    if order_names:
        needs_stored = increment.has_late_rows is not False
    else:
        needs_stored = bool(increment.has_late_rows and increment.rule and increment.rule.reload is Reload.NONE)
    needs_stored &= increment.group_keys is None
    stored_batches = read_stored([*key_names, *order_names]) if needs_stored else ()
    ranking = format_ranking(order_names, "row_position desc")
    conditions = {
        "is_highest": f"row_number() over (keyed order by is_stored, {ranking}) = 1",
        # With no column to compare, any stored row of the key may be higher.
        "is_outdated": f"first(is_stored) over (keyed order by {ranking if order_names else 'is_stored desc'})",
    }
    for batch, masks in _evaluate_masks(conditions, batches, stored_batches, key_names, order_names, engine):
        is_ambiguous = masks["is_outdated"] | (~masks["is_highest"] & (increment.row_order != "ascending"))
        if not order_names and is_ambiguous.any():
            raise DataError(
                f"Resource {batch.resource!r}, {batch.describe_row(is_ambiguous.arg_true()[0])}: another row has the "
                f"same {format_list(key_names)}, and it is unknown which is higher by the `watermark`. Publish "
                f"{format_list(origin.name for origin in increment.order_types)} in table {write.table!r}; or, if a "
                "query omits it, select it there and remove it with delete_fields.",
                code=INVALID_INCREMENT,
            )
        yield batch.filter(masks["is_highest"]), ~masks["is_outdated"].filter(masks["is_highest"])


def skip_stored_rows(
    batches: Iterable[Batch], stored_batches: Iterable[Batch], names: Sequence[str], engine: DuckDBEngine
) -> Iterator[Batch]:
    """Yield `batches`, which are read twice, without one row for each of `stored_batches` with equal `names`."""
    is_kept = "row_number() over (partition by key, is_stored order by row_position) > count_if(is_stored) over keyed"
    for batch, masks in _evaluate_masks({"is_kept": is_kept}, batches, stored_batches, names, (), engine):
        yield batch.filter(masks["is_kept"])


def _evaluate_masks(
    conditions: Mapping[str, str],
    batches: Iterable[Batch],
    stored_batches: Iterable[Batch],
    key_names: Sequence[str],
    order_names: Sequence[str],
    engine: DuckDBEngine,
) -> Iterator[tuple[Batch, pl.DataFrame]]:
    """Yield each of `batches` with the values of the SQL `conditions`, whose windows include `stored_batches`."""
    stored_count = 0

    def count_stored_rows() -> Iterator[Batch]:
        nonlocal stored_count
        for batch in stored_batches:
            stored_count += len(batch)
            yield batch

    frames = (
        frame.with_columns(is_stored=pl.col("row_position") < stored_count)
        for frame in build_key_frames(chain(count_stored_rows(), batches), TupleKey(key_names), order_names)
    )
    columns = ", ".join(f"{condition} as {name}" for name, condition in conditions.items())
    query = f"select {columns}, row_position from keys window keyed as (partition by key) qualify not is_stored"
    masks = FrameSlicer(engine.run_sorted_query(query, ["row_position"], keys=frames))
    for batch in filter(len, batches):
        yield batch, masks.read_rows(len(batch))
