"""Sorting rows by the placeholders of a format string."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

import polars as pl

from streamdag.columnar.batch import Batch
from streamdag.columnar.field import Field
from streamdag.columnar.text_order import validate_text_order
from streamdag.compute.duckdb_engine import DuckDBEngine
from streamdag.compute.sort_keys import build_sort_keys, get_sortable_column
from streamdag.compute.template import Template


def sort_by_fields(batches: Iterable[Batch], names: Sequence[str], engine: DuckDBEngine) -> Iterator[Batch]:
    """Sort the rows of `batches` by the values of the fields `names`, with nulls first."""

    def build_keys(batch: Batch) -> Iterator[pl.Series]:
        for name in names:
            keys = build_sort_keys(get_sortable_column(batch, name), batch.get_field(name))
            yield from (keys[0].is_not_null(), *keys)

    return engine.sort_batches((list(build_keys(batch)), batch) for batch in batches)


def sort_rows(
    batches: Iterator[Batch],
    fields: Mapping[str, Field],
    placeholders: Sequence[str],
    engine: DuckDBEngine,
    *,
    descending: bool,
) -> Iterable[Batch]:
    """Sort the rows of `batches` by `placeholders`.

    A placeholder that only names a field, `{year}`, sorts by value. Any other, `{code:>5}`, sorts as text.
    """

    def build_keys(batch: Batch, placeholder: str) -> list[pl.Series]:
        if (name := placeholder[1:-1]) in batch.names:
            return build_sort_keys(get_sortable_column(batch, name), batch.get_field(name))
        return [Template(placeholder).render(batch)]

    ordered_fields = [field for name, field in fields.items() if f"{{{name}}}" in placeholders]
    keyed_batches = (
        ([series for placeholder in placeholders for series in build_keys(batch, placeholder)], batch)
        for batch in validate_text_order(batches, ordered_fields)
    )
    return engine.sort_batches(keyed_batches, descending=descending)
