"""Runs a user's SQL over resources. A cell that the query only selects is returned unchanged.

DuckDB gives a column one scale and one time zone. So the exact cells accompany the typed values in shadow columns;
or, where the query cannot carry those, as through `group by`, they are looked up by value afterwards.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from typing import TYPE_CHECKING

import polars as pl

from streamdag.columnar.arrow.decoding import decode_record_batch
from streamdag.columnar.batch import Batch
from streamdag.columnar.column import Column, from_arrow
from streamdag.columnar.concatenation import FrameSlicer
from streamdag.columnar.field import Field
from streamdag.columnar.spool import Spool
from streamdag.compute.duckdb_engine import DuckDBEngine, add_row_positions, fetch_record_batches
from streamdag.compute.sql.plan_analysis import ColumnFlow, SourceColumn
from streamdag.compute.sql.plan_validation import describe_type_conflict, validate_plan
from streamdag.compute.sql.planner import SHADOW_PREFIX, BoundQuery, QueryPlanner
from streamdag.compute.sql.row_dependence import RowDependence, analyze_row_dependence
from streamdag.compute.sql.staged_tables import (
    StagedTable,
    deserialize_cells,
    get_field_type,
    get_sql_type,
    is_pickled,
    translate_query_errors,
)
from streamdag.errors import DataError, SpecError, format_value
from streamdag.model.descriptor import find_duplicates
from streamdag.model.identifiers import quote_identifier

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection, DuckDBPyRelation
    from duckdb.sqltypes import DuckDBPyType

# Types for planning a column that fits no type. They are unusual, as DuckDB omits a cast to a column's own type.
_PLACEHOLDER_TYPES = {
    "integer": "decimal(31,0)",
    "number": "decimal(31,11)",
    "datetime": "timestamp_ms",
    "time": "time_ns",
}
# Arrow has no type for these, or drops their offset.
_TYPES_READ_AS_TEXT = ("time with time zone", "bignum")
_SORT_KEY = f"{SHADOW_PREFIX}sort"
_FIXED_CELL_BYTES = 32
# Assumed for computed text, lists and structs, whose size is known only once they are fetched.
_COMPUTED_CELL_BYTES = 100_000


@dataclass
class OutputColumn:
    name: str
    field_type: str
    sql_type: str
    flow: ColumnFlow
    source_fields: list[Field]  # whose cells it passes through; empty if it is computed
    is_lossy: bool = False  # whether those cells cannot be recovered from its typed values
    has_shadow: bool = False


class SqlQuery:
    """A SQL query over staged tables. `tables` has the tables of each schema; the first schema is the default."""

    def __init__(self, query: str, tables: Mapping[str, Iterable[StagedTable]], engine: DuckDBEngine) -> None:
        self._engine = engine
        self._tables = {(schema, table.name): table for schema in tables for table in tables[schema]}
        self._tables_by_column = {
            SourceColumn(*key, name): table for key, table in self._tables.items() for name in table.profiles
        }
        self._profiles = {column: table.profiles[column.name] for column, table in self._tables_by_column.items()}
        self._shadows: dict[SourceColumn, SourceColumn] = {}  # the column that each shadow column copies
        self._connection = ExitStack()
        self._has_sort_key = False  # as the last column of the result
        with translate_query_errors():
            self._planner = QueryPlanner(query, engine, list(tables))
            bound_query = self._bind_query(min_scale=0)
            if bound_query and bound_query.plan.rounded_scale:  # decimals of equal scale combine without rounding
                bound_query = self._bind_query(min_scale=bound_query.plan.rounded_scale)
            self.plan = bound_query.plan if bound_query else None
            if self.plan:
                validate_plan(self.plan, self._tables_by_column)
            self.outputs, self._result = self._open_result(bound_query)

    def get_field(self, column: SourceColumn) -> Field:
        return self._profiles[column].field

    def get_row_dependence(self, partial_tables: Collection[str]) -> RowDependence:
        """Return how the query uses the rows of `partial_tables`."""
        if (root := self._planner.plan_root) is None:
            return RowDependence(list(partial_tables), blocking_reason="has a plan that depends on the rows")
        return analyze_row_dependence(root, self._tables, partial_tables)

    def read_batches(self) -> Iterator[Batch]:
        batches = self._fetch_batches()
        if self._has_sort_key:
            spool = Spool(batches, self._engine.directory)
            batches = self._engine.sort_batches(
                ([batch.columns[_SORT_KEY].data], batch.drop(_SORT_KEY)) for batch in spool
            )
        for output in self.outputs:
            if (output.is_lossy and not output.has_shadow) or self._selects_offsets(output):
                # The spool lets each DuckDB instance close before the next one opens.
                batches = self._look_up_exact_cells(Spool(batches, self._engine.directory), output)
        yield from batches

    def _bind_query(self, min_scale: int) -> BoundQuery | None:
        self._sql_types = {
            column: _PLACEHOLDER_TYPES[profile.field.type]
            if profile.type_conflict
            else get_sql_type(profile, min_scale)
            for column, profile in self._profiles.items()
        }
        return self._planner.bind(self._sql_types)

    def _open_result(self, original: BoundQuery | None) -> tuple[list[OutputColumn], DuckDBPyRelation]:
        """Return the outputs, and a relation with one column for each: its shadow column if it has one."""
        query = self._defer_large_sort(self._add_shadows(original)) if original else None
        database = self._connection.enter_context(self._planner.connect())
        self._create_views(database)
        for statement in self._planner.setup_statements:
            database.execute(statement)
        result = database.sql(query.select if query else self._planner.select)
        if result is None:
            raise SpecError("The `query` must be a select.", code="invalid-query")
        names = original.names if original else result.columns
        if duplicates := find_duplicates(names):
            message = f"The query returns more than one column named {duplicates[0]!r}. Rename one with `as`."
            raise SpecError(message, code="duplicate-field")
        outputs = []
        expressions = []
        for name, index in zip(names, query.visible_indexes if query else range(len(names)), strict=True):
            sql_type = result.types[index]
            flow = query.plan.outputs[index] if query else ColumnFlow(is_computed=True)
            outputs.append(output := self._describe_output(name, sql_type, flow))
            shadow_index = self._find_shadow(query, flow) if query and output.is_lossy else None
            if shadow_index is not None:
                output.has_shadow = True
                expressions.append(f"#{shadow_index + 1}")
            else:
                expressions.append(f"#{index + 1}::varchar" if sql_type.id in _TYPES_READ_AS_TEXT else f"#{index + 1}")
        if query and query.sort_key:
            self._has_sort_key = True
            expressions.append(query.sort_key)
        return outputs, result.project(", ".join(f"{value} as c{index}" for index, value in enumerate(expressions)))

    def _describe_output(self, name: str, sql_type: DuckDBPyType, flow: ColumnFlow) -> OutputColumn:
        fields = self._get_source_fields(flow)
        field_types = {field.type for field in fields} or {get_field_type(sql_type.id)}
        field_type = field_types.pop() if len(field_types) == 1 else "number"
        return OutputColumn(name, field_type, str(sql_type), flow, fields, self._is_lossy(flow))

    def _get_source_fields(self, flow: ColumnFlow) -> list[Field]:
        fields = list(map(self.get_field, flow.copied_columns))
        field_types = {field.type for field in fields}
        return fields if len(field_types) == 1 or field_types <= {"integer", "number"} else []

    def _is_lossy(self, flow: ColumnFlow) -> bool:
        sql_types = {self._sql_types[column] for column in flow.copied_columns}
        return bool(self._get_source_fields(flow)) and any(
            profile.has_lossy_text or (profile.field.type == "number" and sql_types != {get_sql_type(profile)})
            for profile in map(self._profiles.__getitem__, flow.copied_columns)
        )

    def _selects_offsets(self, output: OutputColumn) -> bool:
        """Return whether `output` selects among datetimes with offsets, which DuckDB would return in UTC."""
        profiles = [self._profiles[column] for column in output.flow.selected_from]
        return output.field_type == "datetime" and any(profile.statistics.has_offset for profile in profiles)

    def _add_shadows(self, query: BoundQuery) -> BoundQuery:
        """Return `query` with a shadow column for each lossy output, or unchanged if it cannot carry them."""
        shadows = {
            column._replace(name=f"{SHADOW_PREFIX}{index}"): column
            for index, flow in enumerate(query.plan.outputs)
            if self._is_lossy(flow) and not flow.is_grouped
            for column in flow.copied_columns
        }
        shadow_types = {
            shadow: "blob" if is_pickled(self.get_field(column)) else "varchar" for shadow, column in shadows.items()
        }
        if shadows and (edited_query := self._planner.bind_with_shadows(query, self._sql_types, shadow_types)):
            self._shadows = shadows
            self._sql_types |= shadow_types
            return edited_query
        return query

    def _defer_large_sort(self, query: BoundQuery) -> BoundQuery:
        """Move a large sort to the engine. DuckDB's own sort spills, but fails at a few times its memory limit."""
        if sum(self._tables[key].byte_count for key in query.plan.tables) <= self._engine.memory_limit:
            return query
        return self._planner.bind_without_order(query, self._sql_types) or query

    def _find_shadow(self, query: BoundQuery, flow: ColumnFlow) -> int | None:
        """Return the index of the output that has the exact cells of the same columns and rows as `flow`."""
        for index, candidate in enumerate(query.plan.outputs):
            if {(scan, self._shadows.get(column)) for scan, column in candidate.copies} == flow.copies:
                return index
        return None

    def _create_views(self, database: DuckDBPyConnection) -> None:
        expressions: dict[tuple[str, str], dict[str, str]] = {key: {} for key in self._tables}
        for column, table in self._tables_by_column.items():
            text = table.text_columns[column.name]
            sql_type = self._sql_types[column]
            conflict = self._profiles[column].type_conflict
            if conflict and not self.plan:  # it is not known whether the query evaluates the column
                message = describe_type_conflict(column, conflict).replace("'", "''")
                text = f"if({text} is null, {text}, error('{message}'))"
            expressions[column.schema, column.table][column.name] = (
                text if conflict and self.plan else f"{text}::{sql_type}"
            )
        for shadow, column in self._shadows.items():
            exact_cells = quote_identifier(self._tables_by_column[column].exact_columns[column.name])
            expressions[shadow.schema, shadow.table][shadow.name] = exact_cells
        for (schema, name), table in self._tables.items():
            table.create_view(database, expressions[schema, name], schema)

    def _fetch_batches(self) -> Iterator[Batch]:
        max_row_bytes = sum(map(self._estimate_max_cell_bytes, self.outputs))
        names = [output.name for output in self.outputs]
        typed_indexes = [index for index, output in enumerate(self.outputs) if not output.has_shadow]
        with translate_query_errors(), self._connection:
            for records in fetch_record_batches(self._result, max_row_bytes, self._engine.batch_bytes):
                sort_key = {_SORT_KEY: Column(from_arrow(records.columns[-1]))} if self._has_sort_key else {}
                records = records.select(range(len(names))).rename_columns(names)
                typed_columns = decode_record_batch(records.select(typed_indexes)).columns
                columns = {
                    output.name: deserialize_cells(from_arrow(array), output.field_type)
                    if output.has_shadow
                    else typed_columns[output.name]
                    for output, array in zip(self.outputs, records.columns, strict=True)
                }
                yield Batch(columns | sort_key, records.num_rows)

    def _estimate_max_cell_bytes(self, output: OutputColumn) -> int:
        if output.field_type not in ("string", "array", "object") and not output.source_fields:
            return _FIXED_CELL_BYTES
        input_bytes = sum(self._profiles[column].max_cell_bytes for column in output.flow.inputs)
        return input_bytes + (_FIXED_CELL_BYTES if output.source_fields else _COMPUTED_CELL_BYTES)

    def _look_up_exact_cells(self, spool: Spool, output: OutputColumn) -> Iterator[Batch]:
        """Replace each value of `output` with the source cell that equals it."""
        query = f"""
            select first_cell, last_cell, row_position from result left join (
                select text::{output.sql_type} as value, min(exact) as first_cell, max(exact) as last_cell
                from source where text is not null group by all
            ) on text::{output.sql_type} = value"""
        source = (
            cells.unique()
            for column in sorted(output.flow.value_sources)
            for cells in self._tables_by_column[column].read_cells(column.name)
        )
        result = add_row_positions(
            pl.DataFrame({"text": batch.columns[output.name].data.cast(pl.String)}) for batch in spool
        )
        matches = FrameSlicer(self._engine.run_sorted_query(query, ["row_position"], source=source, result=result))
        # Numbers that are equal are interchangeable, and so are the cells that the query itself merged.
        must_be_unique = output.field_type != "number" and not output.flow.is_grouped
        for batch in spool:
            cells = matches.read_rows(len(batch))
            is_unique = cells["first_cell"] == cells["last_cell"]
            if output.flow.is_computed:  # a value that matches no single source cell keeps DuckDB's representation
                computed_cells = batch.columns[output.name].data
                cells = cells.with_columns(cells["first_cell"].zip_with(is_unique.fill_null(False), computed_cells))
            elif must_be_unique and (ambiguous := cells.filter(~is_unique)).height:
                first, last = (deserialize_cells(column, output.field_type).get_cell(0) for column in ambiguous)
                raise DataError(
                    f"Field {output.name!r}: {format_value(first)} and {format_value(last)} are equal in SQL, and "
                    "this query does not determine which one a row had. "
                    f"Cast {quote_identifier(output.name)} explicitly, or simplify the query.",
                    code="inexact-value",
                )
            yield batch.replace_columns({output.name: deserialize_cells(cells["first_cell"], output.field_type)})
