"""Operators that map the columns of a table onto another schema."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import polars as pl

from streamdag.columnar.batch import Batch
from streamdag.columnar.casting import nullify_missing_values
from streamdag.columnar.column import Column
from streamdag.columnar.concatenation import interleave_columns, replace_masked_cells
from streamdag.columnar.field import Field
from streamdag.columnar.field_merging import convert_to_field
from streamdag.errors import SpecError, format_list


def project_batches(
    batches: Iterable[Batch], renames: Mapping[str, str], fields: Mapping[str, Field]
) -> Iterator[Batch]:
    """Yield batches with exactly `fields`. `renames` maps columns to fields; a field without a column is null."""
    for batch in batches:
        columns: dict[str, Column] = {}
        for source_name in filter(renames.__contains__, batch.names):
            name = renames[source_name]
            source_field = batch.get_field(source_name)
            column = convert_to_field(batch.get_column(source_name), source_field, fields[name]).fill_absent()
            if name in columns:  # of two columns for one field, the later takes precedence where it has a value
                has_value = ~nullify_missing_values(column, source_field).is_null()
                column = replace_masked_cells(columns[name], column.take(has_value.arg_true()), has_value)
            columns[name] = column
        if not columns:
            raise SpecError(
                f"Resource {batch.resource!r} has none of the `fields`. It has {format_list(batch.names)}.",
                code="unknown-field",
            )
        all_columns = {name: columns.get(name) or Column.repeat(None, len(batch)) for name in fields}
        yield Batch(all_columns, len(batch), batch.source, batch.lines, batch.row_ids)


def melt_batches(
    batches: Iterable[Batch],
    retained_names: list[str],
    keys_by_column: Mapping[str, Mapping[str, Any]],
    value_field: Field,
    max_bytes: int,
) -> Iterator[Batch]:
    """Yield a row for each input row and each column in `keys_by_column`, in batches of about `max_bytes`."""
    column_count = len(keys_by_column)
    key_names = dict.fromkeys(name for keys in keys_by_column.values() for name in keys)
    key_columns = {name: Column.from_python([keys.get(name) for keys in keys_by_column.values()]) for name in key_names}
    for input_batch in batches:
        output_bytes = column_count * input_batch.select(retained_names).estimated_bytes + input_batch.estimated_bytes
        slice_length = max(1, max_bytes * len(input_batch) // (output_bytes + 1))
        for offset in range(0, len(input_batch), slice_length):
            batch = input_batch.slice(offset, slice_length)
            indexes = pl.int_range(len(batch) * column_count, eager=True)
            values = [
                convert_to_field(batch.get_column(name), batch.get_field(name), value_field).fill_absent()
                for name in keys_by_column
            ]
            columns = {name: column.take(indexes % column_count) for name, column in key_columns.items()}
            columns[value_field.name] = interleave_columns(values)
            yield batch.select(retained_names).take(indexes // column_count).replace_columns(columns)
