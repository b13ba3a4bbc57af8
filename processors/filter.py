import operator
from collections import defaultdict
from functools import reduce
from typing import Any

import polars as pl

from streamdag import (
    Batch,
    Execution,
    Field,
    Package,
    Selector,
    StepTraits,
    processor,
    to_field_patterns,
)
from streamdag.sdk import RowFilter, SpecError, find_unparseable_literals, match_literals


def get_traits(in_: list[dict[str, Any]] | None, out: list[dict[str, Any]] | None, resources: Selector) -> StepTraits:
    names = (name for condition in (*(in_ or ()), *(out or ())) for name in condition)
    return StepTraits(
        execution=Execution.ROW_WISE, resources=resources, fields_read=to_field_patterns(names), fields_written=()
    )


@processor(traits=get_traits)
def filter(
    package: Package,
    *,
    in_: list[dict[str, Any]] | None = None,
    out: list[dict[str, Any]] | None = None,
    resources: Selector = None,
) -> None:
    """Keep the rows that meet any condition.

    Literals are cast to the field's type, so `'2018'` matches 2018, and `''` or `null` matches a missing value. A cell
    that cannot be cast is compared unchanged. Quote words such as `NO`, which YAML would read as false.

    in_: A list of `{field: value}`: the field has the value
    out: A list of `{field: value}`: the field has none of the values that are listed for it
    """
    if in_ is None and out is None:
        raise SpecError("At least one of `in` and `out` is required.", code="missing-parameter")
    included = _group_by_field(in_)
    excluded = _group_by_field(out)
    names = [*included, *excluded]

    def compute_mask(batch: Batch) -> pl.Series:
        conditions = [match_literals(batch, name, values) for name, values in included.items()]
        conditions += [~match_literals(batch, name, values) for name, values in excluded.items()]
        return reduce(operator.or_, conditions, pl.repeat(False, len(batch), eager=True))

    for table in package.select(resources):
        table.map_batches(lambda batch: batch.filter(compute_mask(batch)))
        declared = table.fields
        fields = {name: declared.get(name) or Field({"name": name, "type": "any"}) for name in names}
        package.context.quarantines.row_filters[table.name] = RowFilter(fields, compute_mask)
        table.choose_rows(names)
        for name, field in declared.items():
            for literal in find_unparseable_literals(field, included.get(name, []) + excluded.get(name, [])):
                package.notice(f"{literal!r} is not a valid {field.type}, the type of {name!r} in {table.name!r}.")


def _group_by_field(conditions: list[dict[str, Any]] | None) -> dict[str, list[Any]]:
    values = defaultdict(list)
    for condition in conditions or []:
        for name, value in condition.items():
            values[name].append(value)
    return values
