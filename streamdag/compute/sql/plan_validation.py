"""Rejects a query that would silently change a value, or order values incorrectly."""

from collections import deque
from collections.abc import Mapping

from streamdag.columnar.batch import Batch, bind_batches
from streamdag.columnar.column import Column
from streamdag.columnar.text_order import is_inferred_text, validate_text_order
from streamdag.compute.sql.plan_analysis import QueryPlan, SourceColumn
from streamdag.compute.sql.staged_tables import StagedTable
from streamdag.errors import DataError, format_list
from streamdag.model.identifiers import quote_identifier


def validate_plan(plan: QueryPlan, tables_by_column: Mapping[SourceColumn, StagedTable]) -> None:
    offset_changes = {column for flow in plan.outputs for column in flow.offset_changes}
    for column, table in tables_by_column.items():
        profile = table.profiles[column.name]
        sql_name = quote_identifier(column.name)
        if column in plan.evaluated and profile.type_conflict:
            raise DataError(describe_type_conflict(column, profile.type_conflict), code="inexact-value")
        if column in plan.cast_to_float and not profile.statistics.fits_float:
            raise DataError(
                f"{_describe_column(column)} has more digits than a float holds, as in "
                f"{profile.statistics.non_float_value}, and `/`, `avg` or a float operand would convert it to one. "
                f"To accept the rounding, write {sql_name}::double.",
                code="inexact-value",
            )
        if column in offset_changes and profile.field.type in ("datetime", "time"):
            raise DataError(
                f"{_describe_column(column)} would gain or lose a UTC offset, because the query combines values that "
                f"have one with values that do not. Convert it explicitly, as in timezone('UTC', {sql_name}).",
                code="inexact-value",
            )
        if column in plan.ordered and is_inferred_text(profile.field):
            _validate_column_order(table, column.name)
    if plan.rounded_scale:
        operands = format_list(sorted({column.name for column in plan.rounded})) or "a literal"
        raise DataError(
            f"The query would round a value of {operands} to fit a decimal of a lower scale in the same `union`, "
            f"`case` or function. Cast each alternative to one type, such as decimal(38,{plan.rounded_scale}).",
            code="inexact-value",
        )


def describe_type_conflict(column: SourceColumn, conflict: str) -> str:
    return (
        f"{_describe_column(column)} {conflict}, so no SQL type represents it. "
        "The query can select it unchanged; to compare it or compute with it, cast it explicitly."
    )


def _describe_column(column: SourceColumn) -> str:
    return f"Resource {column.table!r}, field {column.name!r}"


def _validate_column_order(table: StagedTable, field_name: str) -> None:
    field = table.profiles[field_name].field
    resource = {"name": table.name, "schema": {"fields": [field.descriptor]}}
    batches = (Batch({field_name: Column(cells["text"])}, cells.height) for cells in table.read_cells(field_name))
    deque(validate_text_order(bind_batches(batches, resource), [field]), maxlen=0)
