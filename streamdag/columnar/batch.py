"""Consecutive rows of one resource, stored by column."""

import copy
import dataclasses
import operator
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import polars as pl

from streamdag.columnar.casting import cast_column, describe_cast_failure
from streamdag.columnar.column import Column
from streamdag.columnar.field import Field, create_untyped_field, parse_schema_fields
from streamdag.columnar.types import FIELD_TYPES
from streamdag.columnar.types.base import UnrepresentableCellError
from streamdag.errors import DataError, SpecError, format_count, format_suggestion
from streamdag.model.descriptor import Descriptor

_STRING_VIEW_BYTES = 16
_ARITHMETIC = re.compile(r"\) [-+*] \(|pow|prod|sum")


@dataclass(frozen=True, eq=False)
class Batch:
    """Rows whose values are read as their fields' types.

    A column is cast only when it is read. A column that is only passed through keeps its exact text.
    """

    columns: Mapping[Any, Column]
    length: int
    # The source file and the line number of each row, for error messages.
    source: str | None = None
    lines: pl.Series | None = None
    row_ids: pl.Series | None = None  # set by a load with a watermark, which only moves for the rows that are dumped
    # Set by `bind_batches`: the resource's current fields and name, and the index of the batch's first row in it.
    fields: Mapping[str, Field] = dataclasses.field(default_factory=dict)
    resource: str = ""
    start: int = 0

    @classmethod
    def from_polars(cls, frame: pl.DataFrame) -> Batch:
        return cls({series.name: Column.from_polars(series) for series in frame.get_columns()}, frame.height)

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, name: str) -> pl.Series:
        """Return the values of the field `name`, in the polars type for its field type."""
        column = self.get_cast_column(name)
        if column.encoding not in FIELD_TYPES:
            return column.to_polars().alias(name)
        try:
            values = FIELD_TYPES[column.encoding].to_exact_series(column.data)
        except UnrepresentableCellError as error:
            raise self.create_cell_error(error.index, name, str(error), code="inexact-value") from None
        return values.alias(name)

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys([*self.fields, *self.columns]))

    def to_polars(self, names: Iterable[str] | None = None) -> pl.DataFrame:
        """Return typed values, without their formatting: 1.50 equals 1.5, and a datetime with an offset is in UTC."""
        return pl.DataFrame({name: self[name] for name in (self.names if names is None else names)})

    def filter(self, *conditions: Any) -> Batch:
        """Return the rows for which every expression or mask in `conditions` is true."""
        mask = reduce(operator.and_, (series for condition in conditions for series in self._evaluate(condition)))
        if mask.all(ignore_nulls=False):
            return self
        return self._select_rows(lambda series: series.filter(mask), int(mask.sum()))

    def with_columns(self, *expressions: Any, **named_expressions: Any) -> Batch:
        """Return the batch with columns added or replaced, as in polars."""
        added = [series for expression in _flatten(expressions) for series in self._evaluate(expression)]
        added += [
            series.alias(name)
            for name, expression in named_expressions.items()
            for series in self._evaluate(expression)
        ]
        return self.replace_columns({series.name: Column.from_polars(series) for series in added})

    def select(self, *names: str | Iterable[str]) -> Batch:
        return replace(self, columns={name: self.get_column(name) for name in _flatten(names)})

    def drop(self, *names: str | Iterable[str]) -> Batch:
        dropped = self.select(*names).columns
        return self.keep_columns(name for name in self.columns if name not in dropped)

    def keep_columns(self, names: Iterable[Any]) -> Batch:
        """Return the batch with only the columns in `names`. Unknown names are ignored."""
        return replace(self, columns={name: self.columns[name] for name in names if name in self.columns})

    def take(self, indexes: pl.Series) -> Batch:
        return self._select_rows(lambda series: series.gather(indexes), len(indexes))

    def slice(self, offset: int, length: int) -> Batch:
        length = max(0, min(length, self.length - offset))
        return replace(
            self._select_rows(lambda series: series.slice(offset, length), length), start=self.start + offset
        )

    def replace_columns(self, columns: Mapping[str, Column]) -> Batch:
        for name, column in columns.items():
            if len(column) != self.length:
                message = f"Column {name!r} has {len(column)} values for {self.length} rows."
                raise DataError(message, code="length-mismatch")
        return replace(self, columns={**self.columns, **columns})

    def get_column(self, name: str) -> Column:
        """Return the column `name` without casting it. A declared field that no row has is all null."""
        if name in self.columns:
            return self.columns[name]
        if name in self.fields:
            return Column.repeat(None, self.length)
        hint = format_suggestion(name, map(str, self.names))
        raise SpecError(f"Resource {self.resource!r} has no field {name!r}. {hint}", code="unknown-field")

    def get_field(self, name: str) -> Field:
        """Return the field `name`, or a field of type `any` if the schema does not declare it."""
        return self.fields.get(name) or create_untyped_field(name)

    def get_cast_column(self, name: str, as_field: Field | None = None) -> Column:
        """Return the column `name` cast to `as_field`, or to its own field. An invalid cell raises DataError."""
        column = self.get_column(name)
        field = as_field or self.fields.get(name)
        if field is None:
            return column
        result = cast_column(column, field)
        if result.invalid_mask is not None:
            index = result.invalid_mask.arg_true()[0]
            reason = describe_cast_failure(column.get_cell(index), field)
            raise self.create_cell_error(index, name, reason, code="cast-failed")
        return result.column

    def get_line_number(self, index: int) -> int | None:
        return None if self.lines is None else self.lines[index]

    def describe_row(self, index: int) -> str:
        """Return the row number and the source line of the row at `index`."""
        return format_row_location(self.start + index + 1, self.source, self.get_line_number(index))

    def describe_cell(self, index: int, name: object) -> str:
        """Return the location of a cell, as the start of an error message."""
        return f"Resource {self.resource!r}, {self.describe_row(index)}, field {name!r}"

    def create_cell_error(self, index: int, name: object, reason: str, code: str = "invalid-value") -> DataError:
        return DataError(f"{self.describe_cell(index, name)}: {reason}", code=code)

    @property
    def estimated_bytes(self) -> int:
        """The approximate size of the batch in memory."""
        data_bytes = sum(int(column.data.estimated_size()) for column in self.columns.values())
        return data_bytes + _STRING_VIEW_BYTES * self.length * len(self.columns)

    def _select_rows(self, select: Callable[[pl.Series], pl.Series], length: int) -> Batch:
        columns = {name: Column(select(column.data), column.encoding) for name, column in self.columns.items()}
        lines, row_ids = (None if series is None else select(series) for series in (self.lines, self.row_ids))
        return replace(self, columns=columns, length=length, lines=lines, row_ids=row_ids)

    def _evaluate(self, operand: Any) -> list[pl.Series]:
        """Return the columns for `operand`: an expression, a series, a field name or a constant."""
        if isinstance(operand, pl.Series):
            if len(operand) != self.length:
                raise self._create_length_error("A series", len(operand))
            return [operand]
        if isinstance(operand, pl.Expr):
            expression = operand
        else:
            expression = pl.col(operand) if isinstance(operand, str) else pl.lit(operand)
        text = str(expression)
        # The inputs of an expression such as `sum_horizontal(all())` depend on the frame.
        has_selector = "cs." in text
        frame = self.to_polars(self.names if has_selector else expression.meta.root_names())
        if not has_selector and _ARITHMETIC.search(text):  # 64-bit arithmetic would overflow silently
            frame = frame.cast({pl.Int64: pl.Int128})
        result = frame.select(expression)
        if result.height not in (1, self.length):
            raise self._create_length_error(f"The result of {text}", result.height)
        return [
            series.new_from_index(0, self.length) if len(series) == 1 else series for series in result.get_columns()
        ]

    def _create_length_error(self, subject: str, value_count: int) -> DataError:
        message = f"{subject} has {format_count(value_count, 'value')} for {format_count(self.length, 'row')}."
        return DataError(message, code="length-mismatch")


def _flatten(items: Iterable[Any]) -> list[Any]:
    nested = (
        item if isinstance(item, Iterable) and not isinstance(item, str | pl.Series) else [item] for item in items
    )
    return [item for group in nested for item in group]


def bind_batches(batches: Iterable[Batch], resource: Descriptor) -> Iterator[Batch]:
    """Return `batches` with their row offsets, and with the name and a snapshot of the fields of `resource`."""
    return number_batches(batches, resource["name"], parse_schema_fields(copy.deepcopy(resource["schema"])))


def number_batches(
    batches: Iterable[Batch], resource_name: str, fields: Mapping[str, Field] | None = None
) -> Iterator[Batch]:
    """Yield `batches` with their row offsets and `resource_name` set, and with `fields` if those are given."""
    start = 0
    for batch in batches:
        yield replace(batch, fields=batch.fields if fields is None else fields, resource=resource_name, start=start)
        start += len(batch)


def limit_batches(batches: Iterable[Batch], limit: int | None) -> Iterator[Batch]:
    """Yield the first `limit` rows of `batches`, or all rows if `limit` is None or 0."""
    if limit and limit < 0:
        raise SpecError(f"A row limit cannot be negative; got {limit}.", code="invalid-parameter")
    for batch in batches:
        if limit and len(batch) >= limit:
            yield batch.slice(0, limit)
            return
        limit = limit and limit - len(batch)
        yield batch


def format_row_location(row_number: int, source: str | None, line: int | None) -> str:
    return f"row {row_number} ({source}, line {line})" if source and line else f"row {row_number}"
