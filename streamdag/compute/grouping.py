"""Groups rows by key in bounded memory: merges within each batch, sorts on disk, then merges across batches."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import groupby
from typing import Any

import polars as pl

from streamdag.columnar.batch import Batch
from streamdag.columnar.column import Column
from streamdag.columnar.concatenation import concatenate_batches
from streamdag.compute.aggregates import Aggregate, States
from streamdag.compute.duckdb_engine import DuckDBEngine

_KEY_COLUMN = None  # no aggregate has this name


def aggregate_groups(
    keyed_batches: Iterable[tuple[pl.Series, Batch]], aggregates: Mapping[Any, Aggregate], engine: DuckDBEngine
) -> Iterator[tuple[pl.Series, Batch]]:
    """Yield keys and batches with one row for each key, in key order, and one column for each of `aggregates`."""
    is_associative = all(aggregate.is_associative for aggregate in aggregates.values())

    def merge_groups(batch: Batch) -> Batch:
        key = batch.columns[_KEY_COLUMN].data
        distinct_keys = key.unique(maintain_order=True)
        if is_associative and len(distinct_keys) == len(key):
            return batch
        return _build_state_batch(
            distinct_keys,
            {name: aggregates[name].merge_states(states, key) for name, states in _get_states(batch).items()},
        )

    def create_states() -> Iterator[Batch]:
        for key, batch in keyed_batches:
            yield _build_state_batch(
                key, {name: aggregate.create_states(batch) for name, aggregate in aggregates.items()}
            )
        for aggregate in aggregates.values():
            aggregate.validate_input()

    state_batches = map(merge_groups, create_states()) if is_associative else create_states()
    sorted_batches = engine.sort_batches(([batch.columns[_KEY_COLUMN].data], batch) for batch in state_batches)
    for batch in map(merge_groups, _split_at_group_boundaries(sorted_batches)):
        results = {name: aggregates[name].finalize_states(states) for name, states in _get_states(batch).items()}
        yield batch.columns[_KEY_COLUMN].data, Batch(results, len(batch))


def _build_state_batch(key: pl.Series, states_by_name: Mapping[Any, States]) -> Batch:
    columns = {(name, index): column for name, states in states_by_name.items() for index, column in enumerate(states)}
    return Batch({_KEY_COLUMN: Column(key), **columns}, len(key))


def _get_states(batch: Batch) -> dict[Any, States]:
    labels_by_name = groupby((label for label in batch.columns if label is not _KEY_COLUMN), key=lambda label: label[0])
    return {name: [batch.columns[label] for label in labels] for name, labels in labels_by_name}


def _split_at_group_boundaries(sorted_batches: Iterable[Batch]) -> Iterator[Batch]:
    """Yield the rows of `sorted_batches` in batches that end only where the key changes."""
    open_group: list[Batch] = []
    for batch in sorted_batches:
        key = batch.columns[_KEY_COLUMN].data
        if last_group_start := (key == key[-1]).arg_max():
            yield concatenate_batches([*open_group, batch.slice(0, last_group_start)])
            open_group = []
        elif open_group and open_group[0].columns[_KEY_COLUMN].data[0] != key[0]:
            yield concatenate_batches(open_group)
            open_group = []
        open_group.append(batch.slice(last_group_start or 0, len(batch)))
    if open_group:
        yield concatenate_batches(open_group)
