"""Columns that are computed from other cells of the same row."""

import operator
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import polars as pl

from streamdag.columnar.batch import Batch
from streamdag.columnar.column import Column
from streamdag.columnar.concatenation import concatenate_columns
from streamdag.columnar.field import Field, parse_schema_fields
from streamdag.columnar.field_merging import convert_to_field, merge_fields
from streamdag.compute import arithmetic
from streamdag.compute.template import Template, format_column
from streamdag.model.descriptor import (
    FORMAT_PROPERTIES,
    INFERRED,
    PRESERVES_EMPTY_STRINGS,
    Descriptor,
    declare_field_properties,
)

_ARITHMETIC: dict[str, Callable[[list[Column]], Column]] = {
    "sum": arithmetic.sum_columns,
    "multiply": arithmetic.multiply_columns,
    "avg": arithmetic.average_columns,
}
_EXTREMES = {"min": operator.lt, "max": operator.gt}
_ORDERED_TYPES = ("string", "date", "datetime", "time", "year", "yearmonth", "boolean")
_INHERITED_PROPERTIES = (*FORMAT_PROPERTIES, INFERRED, PRESERVES_EMPTY_STRINGS)
_NUMERIC_ENCODINGS = ("integer", "number", "year")


class ComputedColumn(NamedTuple):
    descriptor: Descriptor  # of the result field
    compute: Callable[[Batch], Column]
    ordered_fields: list[Field] | None = None  # the operands, if it compares them


def plan_computed_column(
    schema: Descriptor, operation: str, sources: list[str], argument: Any, target: Mapping[str, Any]
) -> ComputedColumn:
    """Return the column that `operation` computes from the fields `sources`.

    `argument` is the constant, the format string or the separator. `target` has the result's properties.
    """
    if operation == "constant":
        return ComputedColumn({"type": "any", **target}, lambda batch: Column.repeat(argument, len(batch)))
    if operation == "format":
        template = Template(str(argument))
        return ComputedColumn({"type": "string", **target}, lambda batch: Column(template.render(batch)))
    if operation == "join":
        return ComputedColumn({"type": "string", **target}, lambda batch: _join_text(batch, sources, str(argument)))
    operands = _get_operand_fields(parse_schema_fields(schema), operation, sources)
    if operation in _EXTREMES:
        return _plan_extreme(schema, operation, operands, dict(target))

    def compute(batch: Batch) -> Column:
        return _ARITHMETIC[operation]([batch.get_cast_column(field.name, field) for field in operands])

    return ComputedColumn({"type": operands[0].type, **target}, compute)


def split_wide_results(batches: Iterable[Batch], compute: Callable[[Batch], Column], max_bytes: int) -> Iterator[Batch]:
    """Slice `batches` so that the text from `compute` stays near `max_bytes`, however much it adds to each row."""
    for batch in filter(len, batches):
        first_row = batch.slice(0, 1)
        added_bytes = max(0, int(compute(first_row).data.estimated_size()) - first_row.estimated_bytes)
        length = max(1, max_bytes // (added_bytes + batch.estimated_bytes // len(batch) + 1))
        yield from (batch.slice(offset, length) for offset in range(0, len(batch), length))


def _get_operand_fields(declared: Mapping[str, Field], operation: str, sources: list[str]) -> list[Field]:
    """Return the fields in `sources`, all with the type that `operation` reads them as."""
    fields = [declared.get(name) or Field({"name": name, "type": "any"}) for name in sources]
    types = {field.type for field in fields}
    if operation in _EXTREMES and len(types) == 1 and fields[0].type in _ORDERED_TYPES:
        return fields
    field_type = "integer" if types <= {"integer", "year"} and operation != "avg" else "number"
    return [Field({**field.descriptor, "type": field_type, "missingValues": field.missing_values}) for field in fields]


def _plan_extreme(schema: Descriptor, operation: str, operands: list[Field], target: Descriptor) -> ComputedColumn:
    """Plan a `min` or `max` column, which selects a source cell and converts it only if `target` requires that."""
    inherited = {key: value for key, value in merge_fields(operands).items() if key in _INHERITED_PROPERTIES}
    descriptor = declare_field_properties({"name": target["name"], "type": operands[0].type, **inherited}, target)
    result_field = Field(descriptor, schema)
    # The format that `target` declares is not that of the source text.
    has_format = not target.keys().isdisjoint(FORMAT_PROPERTIES)
    must_cast = has_format or result_field.type not in (operands[0].type, "string", "any")

    def select_cells(batch: Batch) -> Column:
        values = [batch.get_cast_column(field.name, field) for field in operands]
        indexes = arithmetic.find_extreme_indexes(values, _EXTREMES[operation])
        columns = [batch.get_column(field.name) for field in operands]
        if must_cast or all(column.encoding in _NUMERIC_ENCODINGS for column in columns):
            columns = values
        else:
            pairs = zip(columns, operands, strict=True)
            columns = [convert_to_field(column, field, result_field).fill_absent() for column, field in pairs]
        return concatenate_columns(columns).take(indexes * len(batch) + pl.int_range(len(batch), eager=True))

    return ComputedColumn(descriptor, select_cells, operands)


def _join_text(batch: Batch, sources: list[str], separator: str) -> Column:
    texts = [pl.lit(format_column(batch, name)) for name in sources]
    return Column(pl.select(pl.concat_str(texts, separator=separator, ignore_nulls=True)).to_series())
