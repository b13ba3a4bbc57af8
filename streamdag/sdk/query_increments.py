"""The increment of a query's result, from the plan of the query."""

from collections.abc import Sequence
from dataclasses import replace

from streamdag.compute.sql.query import SqlQuery
from streamdag.model.increments import Increment, concatenate_increments
from streamdag.sdk.resource import Resource


def derive_query_increment(step: str, query: SqlQuery, tables: Sequence[Resource]) -> Increment | None:
    """Return the increment of the result of `query` over `tables`, or None if it reads only complete tables."""
    increments = {table.name: table.increment for table in tables if table.increment}
    if not increments:
        return None
    dependence = query.get_row_dependence(increments)
    parts: list[Increment | None] = []
    for name in dependence.tables or (increments if dependence.blocking_reason else ()):
        increment = increments[name]
        for operation in dependence.operations:
            increment = increment.group_rows(step, *operation) if operation else increment.filter_rows(step)
        if dependence.blocking_reason:
            increment = increment.require_all_rows(step, dependence.blocking_reason)
        sources = {}
        for output in query.outputs:
            copied_names = [column.name for column in output.flow.copied_columns if column.table == name]
            sources[output.name] = copied_names[0] if len(copied_names) == 1 else None
        increment = increment.copy_fields(step, sources)
        parts.append(increment if dependence.preserves_order else replace(increment, row_order=None))
    if not parts:
        return None
    return concatenate_increments(step, [*parts, None] if dependence.has_complete_rows else parts)
