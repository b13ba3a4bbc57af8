"""Aggregate functions. Each creates a state for every row of a field, and merges the states of a group."""

import copy
from collections import Counter
from collections.abc import Callable
from itertools import accumulate, pairwise
from typing import Any

import polars as pl

from streamdag.columnar.batch import Batch
from streamdag.columnar.casting import nullify_missing_values, to_equality_keys
from streamdag.columnar.column import Column
from streamdag.columnar.field import TEXT_TYPES, Field
from streamdag.columnar.field_merging import convert_to_field
from streamdag.columnar.text_order import TextOrderValidator
from streamdag.columnar.types import FIELD_TYPES
from streamdag.columnar.types.base import match_cells
from streamdag.compute import arithmetic
from streamdag.compute.sort_keys import build_sort_keys, get_sortable_column
from streamdag.errors import DataError
from streamdag.model.descriptor import FORMAT_PROPERTIES, INFERRED, PRESERVES_EMPTY_STRINGS, Descriptor

States = list[Column]


def _aggregate_by_group(groups: pl.Series, expression: pl.Expr, **columns: pl.Series) -> pl.Series:
    """Evaluate `expression` for each group, in order of first appearance. It may use `columns` and `row_index`."""
    frame = pl.DataFrame({"group": groups, **columns}).with_row_index("row_index")
    return frame.group_by("group", maintain_order=True).agg(result=expression)["result"]


class Aggregate:
    # Whether merged states can be merged again. If not, `merge_states` receives whole groups of consecutive rows.
    is_associative = True

    def __init__(self, source: Field) -> None:
        self.source = source

    @property
    def result_properties(self) -> Descriptor:
        """The properties of the result's field, other than its name."""
        raise NotImplementedError

    def create_states(self, batch: Batch) -> States:
        raise NotImplementedError

    def validate_input(self) -> None:
        """Raise if the input as a whole is invalid. It is called after `create_states` has received the last batch."""

    def merge_states(self, states: States, groups: pl.Series) -> States:
        raise NotImplementedError

    def finalize_states(self, states: States) -> Column:
        return states[0]


class Last(Aggregate):
    """Selects a cell without casting it. A missing value is selected only if the group has no other."""

    direction = 1

    @property
    def result_properties(self) -> Descriptor:
        field = copy.deepcopy(self.source.descriptor)
        for name in ("required", "unique"):  # a target row may match no group, or the same group as another row
            field.get("constraints", {}).pop(name, None)
        return field | ({} if self.source.missing_values == [""] else {"missingValues": self.source.missing_values})

    def create_states(self, batch: Batch) -> States:
        return [batch.get_column(self.source.name).fill_absent()]

    def merge_states(self, states: States, groups: pl.Series) -> States:
        [column] = states
        # A null ranks below a missing value marker, which ranks below any value.
        is_missing = nullify_missing_values(column, self.source).is_null()
        penalty = column.is_null().cast(pl.Int64) + is_missing.cast(pl.Int64)
        score = self.direction * pl.int_range(len(column), eager=True) - penalty * len(column)
        best_index = pl.col("row_index").get(pl.col("score").arg_max())
        return [column.take(_aggregate_by_group(groups, best_index, score=score))]


class First(Last):
    direction = -1


class Minimum(Aggregate):
    """Compares cast values, and returns the source cell in its original encoding, so uncast text stays uncast."""

    descending = False

    def __init__(self, source: Field) -> None:
        super().__init__(source)
        self._text_order = TextOrderValidator(source)

    @property
    def result_properties(self) -> Descriptor:
        keys = (*FORMAT_PROPERTIES, INFERRED) if self.source.is_inferred else ()
        properties = {key: value for key, value in self.source.descriptor.items() if key in keys}
        if self.source.preserves_empty_strings:
            properties[PRESERVES_EMPTY_STRINGS] = True
        return {"type": self.source.type} | properties

    def create_states(self, batch: Batch) -> States:
        self._text_order.update(batch)
        values = get_sortable_column(batch, self.source.name).fill_absent()
        if not self.source.field_type.has_canonical_text:
            return [values]
        cells = batch.get_column(self.source.name).fill_absent()
        result_field = Field({**self.result_properties, "name": self.source.name})
        return [values, convert_to_field(cells, self.source, result_field)]

    def validate_input(self) -> None:
        self._text_order.validate()

    def merge_states(self, states: States, groups: pl.Series) -> States:
        primary, secondary = build_sort_keys(states[0], self.source)
        sorted_indexes = pl.col("row_index").sort_by(
            "primary", "secondary", descending=self.descending, nulls_last=True, maintain_order=True
        )
        indexes = _aggregate_by_group(groups, sorted_indexes.first(), primary=primary, secondary=secondary)
        return [column.take(indexes) for column in states]

    def finalize_states(self, states: States) -> Column:
        return states[-1]


class Maximum(Minimum):
    descending = True


class Count(Aggregate):
    """Counts rows, including those with a null, as dpp does."""

    @property
    def result_properties(self) -> Descriptor:
        return {"type": "integer"}

    def create_states(self, batch: Batch) -> States:
        return [Column.repeat(1, len(batch))]

    def merge_states(self, states: States, groups: pl.Series) -> States:
        return [Column(_aggregate_by_group(groups, pl.col("count").sum(), count=states[0].data))]


class _NumericAggregate(Aggregate):
    @property
    def result_properties(self) -> Descriptor:
        return {"type": "number"}

    def _cast_to_numbers(self, batch: Batch) -> Column:
        source = self.source
        field_type = "integer" if source.type in ("integer", "year") else "number"
        field = Field({**source.descriptor, "type": field_type, "missingValues": source.missing_values})
        return batch.get_cast_column(source.name, field)


class Sum(_NumericAggregate):
    """Adds numbers. Strings are concatenated in reverse row order, as in dpp."""

    @property
    def result_properties(self) -> Descriptor:
        if self.source.type in ("integer", "string", "any"):
            return {"type": self.source.type}
        return {"type": "integer" if self.source.type == "year" else "number"}

    def create_states(self, batch: Batch) -> States:
        column = nullify_missing_values(batch.get_column(self.source.name), self.source)
        if self.source.type != "string" or not column.is_text:
            return [self._cast_to_numbers(batch)]
        if self.source.is_inferred and match_cells(column.data, FIELD_TYPES["number"].canonical_pattern).any():
            self._cast_to_numbers(batch)  # raises an error that names the non-numeric cell, if this batch has it
            message = f"Field {self.source.name!r} mixes numbers and text. Declare its type to sum it."
            raise DataError(message, code="cast-failed")
        return [column]

    def merge_states(self, states: States, groups: pl.Series) -> States:
        if not states[0].is_text:
            return [arithmetic.sum_groups(states[0], groups)]
        concatenation = pl.when(pl.col("text").count() > 0).then(pl.col("text").reverse().str.join())
        return [Column(_aggregate_by_group(groups, concatenation, text=states[0].data))]


class Average(_NumericAggregate):
    def create_states(self, batch: Batch) -> States:
        numbers = self._cast_to_numbers(batch)
        return [numbers, Column(numbers.data.is_not_null().cast(pl.Int64))]

    def merge_states(self, states: States, groups: pl.Series) -> States:
        return [arithmetic.sum_groups(states[0], groups), *Count(self.source).merge_states(states[1:], groups)]

    def finalize_states(self, states: States) -> Column:
        return arithmetic.divide_sums(*states)


class Median(_NumericAggregate):
    is_associative = False

    def create_states(self, batch: Batch) -> States:
        return [self._cast_to_numbers(batch)]

    def merge_states(self, states: States, groups: pl.Series) -> States:
        [numbers] = states
        primary, secondary = build_sort_keys(numbers, self.source)
        sorted_indexes = pl.col("row_index").sort_by("primary", "secondary", nulls_last=True, maintain_order=True)
        count = pl.col("primary").count().cast(pl.Int64)
        lower, upper = (
            _aggregate_by_group(groups, sorted_indexes.get(rank), primary=primary, secondary=secondary)
            for rank in ((count - 1) // 2, count // 2)
        )
        upper = upper.set(upper == lower, None)  # a single middle value keeps its digits
        middle_values = [Column(numbers.data.cast(pl.String).gather(indexes), "number") for indexes in (lower, upper)]
        return [arithmetic.average_columns(middle_values)]


class Array(Aggregate):
    is_associative = False

    @property
    def result_properties(self) -> Descriptor:
        return {"type": "array"}

    def create_states(self, batch: Batch) -> States:
        return [get_sortable_column(batch, self.source.name)]

    def merge_states(self, states: States, groups: pl.Series) -> States:
        [column] = states
        pairs = list(zip(self._get_equality_keys(column), column.to_python(), strict=True))
        arrays = [
            self._build_array([(key, value) for key, value in pairs[start:end] if value is not None])
            for start, end in pairwise(accumulate(_aggregate_by_group(groups, pl.len()), initial=0))
        ]
        return [Column.from_python(arrays)]

    def _get_equality_keys(self, column: Column) -> list[Any]:
        if self.source.type in TEXT_TYPES and not column.is_text:
            return list(map(repr, column.to_python()))
        return to_equality_keys(column, self.source).to_list()

    def _build_array(self, pairs: list[tuple[Any, Any]]) -> list[Any]:
        """Return the result for one group, from the equality key and the value of each of its non-null cells."""
        return [value for _, value in pairs]


class Set(Array):
    def _build_array(self, pairs: list[tuple[Any, Any]]) -> list[Any]:
        first_values = dict(reversed(pairs))
        return [first_values[key] for key in dict(pairs)]


class Counters(Array):
    """Counts each distinct value. The items of a list are counted separately, as in dpp."""

    def _build_array(self, pairs: list[tuple[Any, Any]]) -> list[Any]:
        items = []
        for key, value in pairs:
            if type(value) is list:
                items += [(repr(item), item) for item in value]
            else:
                items.append((key, value))
        first_values = dict(reversed(items))
        return [[first_values[key], count] for key, count in Counter(key for key, _ in items).most_common()]


AGGREGATES: dict[str, Callable[[Field], Aggregate]] = {
    "any": Last,
    "first": First,
    "last": Last,
    "min": Minimum,
    "max": Maximum,
    "count": Count,
    "sum": Sum,
    "avg": Average,
    "median": Median,
    "array": Array,
    "set": Set,
    "counters": Counters,
}
