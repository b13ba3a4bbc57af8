"""Plans a user's query against empty tables, to learn what it would do to the values before it runs."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

lazy import duckdb

from streamdag.compute.duckdb_engine import DuckDBEngine
from streamdag.compute.sql.plan_analysis import Node, QueryPlan, SourceColumn, UnsupportedPlanError, analyze_plan
from streamdag.compute.sql.sort_extraction import SortKeyExtractor
from streamdag.compute.sql.syntax_tree import (
    convert_quantile_to_float,
    expand_order_by_all,
    find_cast_locations,
    find_quantile_calls,
    select_extra_columns,
)
from streamdag.errors import SpecError
from streamdag.model.identifiers import quote_identifier
from streamdag.model.record import frozen_record

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

# A shadow column carries the exact cells of a source column through the query, next to their typed values.
SHADOW_PREFIX = "streamdag:shadow:"


@frozen_record
class BoundQuery:
    select: str
    names: list[str]
    sql_types: list[str]
    plan: QueryPlan
    sort_key: str | None = None  # if set, the caller must sort the rows by this expression of the columns

    @property
    def visible_indexes(self) -> list[int]:
        return [index for index, name in enumerate(self.names) if not name.startswith(SHADOW_PREFIX)]


class QueryPlanner:
    def __init__(self, query: str, engine: DuckDBEngine, schemas: Sequence[str]) -> None:
        """Split `query` into its setup statements and its select. The first of `schemas` is the default schema."""
        statements = duckdb.extract_statements(query)
        # A `pivot` with no list of values is several statements in one: the first ones find those values.
        if not statements or statements[-1].type not in (duckdb.StatementType.SELECT, duckdb.StatementType.MULTI):
            raise SpecError("The `query` must be a select.", code="invalid-query")
        if any(statement.type == duckdb.StatementType.SELECT for statement in statements[:-1]):
            raise SpecError(
                "The `query` has more than one select, but only the last would be used. "
                "Put each select in a separate `query`.",
                code="invalid-query",
            )
        self.setup_statements = [statement.query for statement in statements[:-1]]
        self.select: str = statements[-1].query
        self.plan_root: Node | None = None  # DuckDB's plan of the select, even if it cannot be analyzed
        self._engine = engine
        self._schemas = schemas

    @contextmanager
    def connect(self) -> Iterator[DuckDBPyConnection]:
        """Open a database that can read only the engine's directory, as any other file would be an untracked input."""
        # With one thread, rows that the query leaves unordered come in the same order each time.
        with self._engine.connect(threads=1) as database:
            for schema in self._schemas:
                database.execute(f"create schema if not exists {schema}")
            database.execute(f"use {self._schemas[0]}")
            database.execute("set allowed_directories = [?]", [str(self._engine.directory)])
            database.execute("set TimeZone = 'UTC'; set enable_external_access = false; set lock_configuration = true")
            yield database

    def bind(self, sql_types: Mapping[SourceColumn, str]) -> BoundQuery | None:
        """Return None if the query is invalid, or if its plan depends on the rows, as that of a `pivot` does."""
        query = self._bind(self.select, sql_types)
        return self._convert_decimal_quantiles(query, sql_types) if query else None

    def bind_with_shadows(
        self, original: BoundQuery, sql_types: Mapping[SourceColumn, str], shadow_types: Mapping[SourceColumn, str]
    ) -> BoundQuery | None:
        """Return `original` edited to also select the columns in `shadow_types`, or None if that changes its result."""
        names_by_table: dict[str, list[str]] = {}
        for column in shadow_types:
            names_by_table.setdefault(column.table.lower(), []).append(column.name)

        def add_shadows(node: Node) -> None:
            expand_order_by_all(node, len(original.names))
            select_extra_columns(node, names_by_table)

        edited = self._bind(original.select, {**sql_types, **shadow_types}, add_shadows)
        if edited is None:
            return None
        unchanged_plan = replace(edited.plan, outputs=original.plan.outputs, row_source=original.plan.row_source)
        is_equivalent = unchanged_plan == original.plan and _describe_outputs(edited) == _describe_outputs(original)
        return edited if is_equivalent else None

    def bind_without_order(self, query: BoundQuery, sql_types: Mapping[SourceColumn, str]) -> BoundQuery | None:
        """Return `query` with its final `order by` replaced by a `sort_key`, or None if that is not possible."""
        extractor = SortKeyExtractor(query.names, SHADOW_PREFIX)
        if edited := self._bind(query.select, sql_types, extractor.remove_order_by):
            return replace(query, select=edited.select, sort_key=extractor.key_expression)
        return None

    def _convert_decimal_quantiles(self, query: BoundQuery, sql_types: Mapping[SourceColumn, str]) -> BoundQuery:
        """Make `median` and other quantiles compute in floats, as `avg` does, so that they are not truncated."""
        if not query.plan.decimal_quantile_count:
            return query
        with self.connect() as database:
            call_count = len(find_quantile_calls(_serialize_query(database, "sql", query.select)))
        # The plan does not locate a call in the query, so each is tried. Calls on dates or integers are unchanged.
        for index in range(call_count):
            edited = self._bind(query.select, sql_types, partial(convert_quantile_to_float, call_index=index))
            if edited and edited.plan.decimal_quantile_count < query.plan.decimal_quantile_count:
                query = replace(edited, names=query.names)
        return query

    def _bind(
        self, select: str, sql_types: Mapping[SourceColumn, str], edit: Callable[[Node], None] | None = None
    ) -> BoundQuery | None:
        """Bind `select` to empty tables with `sql_types`, or return None if it cannot be bound or analyzed.

        `edit` changes the syntax tree of `select` in place.
        """
        definitions: dict[tuple[str, str], list[str]] = {}
        for column, sql_type in sql_types.items():
            definitions.setdefault((column.schema, column.table), []).append(
                f"{quote_identifier(column.name)} {sql_type}"
            )
        with self.connect() as database:
            try:
                for (schema, table), columns in definitions.items():
                    database.execute(f"create table {quote_identifier(table, schema)} ({', '.join(columns)})")
                for statement in self.setup_statements:
                    database.execute(statement)
                select = _edit_query(database, select, edit) if edit else select
                cast_locations = find_cast_locations(_serialize_query(database, "sql", select))
                [root] = _serialize_query(database, "plan", select)["plans"]
                self.plan_root = self.plan_root or root
                plan = analyze_plan(root, cast_locations, definitions.keys())
                result = database.sql(select)
            except duckdb.Error, UnsupportedPlanError:
                return None
            if len(plan.outputs) != len(result.columns):
                return None
            return BoundQuery(select, result.columns, [str(sql_type) for sql_type in result.types], plan)


def _describe_outputs(query: BoundQuery) -> list[object]:
    outputs = ((query.sql_types[index], query.plan.outputs[index]) for index in query.visible_indexes)
    return [(sql_type, flow.copied_columns, flow.inputs) for sql_type, flow in outputs]


def _edit_query(database: DuckDBPyConnection, select: str, edit: Callable[[Node], None]) -> str:
    tree = _serialize_query(database, "sql", select)
    edit(tree["statements"][0]["node"])
    [(edited_select,)] = database.execute("select json_deserialize_sql(?)", [json.dumps(tree)]).fetchall()
    return str(edited_select)


def _serialize_query(database: DuckDBPyConnection, representation: str, select: str) -> Any:
    """Return the syntax tree of `select` if `representation` is `sql`, or its plan if it is `plan`."""
    [(text,)] = database.execute(f"select json_serialize_{representation}(?)", [select]).fetchall()
    tree = json.loads(text)
    if tree["error"]:
        raise UnsupportedPlanError(tree["error_message"])
    return tree
