"""Reading a database table or a query's result through SQLAlchemy."""

from collections.abc import Mapping
from typing import Any

lazy import sqlalchemy

from streamdag.connectors.logical_types import FIELD_TYPES
from streamdag.connectors.sql.connection import create_engine, translate_database_errors
from streamdag.connectors.sql.generic_reader import read_statement
from streamdag.connectors.sql.reflection import get_logical_types, reflect_table
from streamdag.connectors.sql.results import QueryResult
from streamdag.connectors.sql.watermark_queries import (
    build_watermark_condition,
    can_filter_in_database,
    filter_query,
    restore_watermark_types,
)
from streamdag.errors import SpecError, format_suggestion
from streamdag.formats.table import ReadRequest, Table
from streamdag.model.identifiers import join_qualified_name
lazy from streamdag.connectors.sql import postgresql_reader, sqlite_reader
lazy from streamdag.connectors.sql.window_queries import adapt_window_bounds


def read_database(url: str, source_name: str, request: ReadRequest) -> Table:
    """Return the rows of the `table` or the `query` in `request.options`, read in one read-only transaction."""
    options = request.options
    if ("table" in options) == ("query" in options):
        raise SpecError(f"Give either the `table` or the `query` to read from {source_name}.", code="invalid-parameter")
    if "query" in options and "order_by" in options:
        raise SpecError("`order_by` requires `table`. Put an `order by` in the `query`.", code="invalid-parameter")
    engine = create_engine(url)
    with translate_database_errors(engine, f"{source_name} could not be read"), engine.connect() as connection:
        _begin_read_only(connection)
        read_rows = _read_table if "table" in options else _read_query
        return read_rows(connection, source_name, request)


def _begin_read_only(connection: Any) -> None:
    """Begin a transaction. SQLite's reader makes it read-only later, as it first creates a temporary view."""
    connection.begin()
    if connection.dialect.driver == "psycopg":
        postgresql_reader.configure_session(connection.connection.driver_connection)
    elif connection.dialect.name == "postgresql":
        connection.exec_driver_sql("set transaction read only; set local timezone = 'UTC'")


def _read_query(connection: Any, source_name: str, request: ReadRequest) -> Table:
    statement = request.options["query"]
    if request.window:
        statement = adapt_window_bounds(connection, statement, request.window)
    lower_bounds = request.lower_bounds or {}
    if can_filter_in_database(lower_bounds):
        with connection.execute(filter_query(statement, False)) as empty_result:
            statement = filter_query(statement, build_watermark_condition(lower_bounds, list(empty_result.keys())))
    result = _execute_statement(connection, statement, source_name, request, {})
    restore_watermark_types(result, lower_bounds)
    return result


def _read_table(connection: Any, source_name: str, request: ReadRequest) -> Table:
    inspector = sqlalchemy.inspect(connection)
    schema = None
    name = request.options["table"]
    if not inspector.has_table(name) and "." in name:
        schema, name = name.split(".", 1)
    if not _has_table(inspector, name, schema):
        raise SpecError(_describe_missing_table(inspector, source_name, name, schema), code="unknown-table")
    table = reflect_table(connection, name, schema)
    logical_types = get_logical_types(table)
    field_types = {column: FIELD_TYPES[type_] for column, type_ in logical_types.items() if type_ in FIELD_TYPES}
    statement = table.select()
    if can_filter_in_database(lower_bounds := request.lower_bounds or {}):
        statement = statement.where(build_watermark_condition(lower_bounds, list(logical_types)))
    # Without an order, the same rows could be published as different files.
    order_by = request.options.get("order_by")
    statement = statement.order_by(*([sqlalchemy.text(order_by)] if order_by else table.primary_key.columns))
    return _execute_statement(connection, statement, source_name, request, field_types)


def _execute_statement(
    connection: Any, statement: Any, source_name: str, request: ReadRequest, field_types: Mapping[str, str]
) -> QueryResult:
    """Run `statement`, which is the user's SQL or a SQLAlchemy select without parameters."""
    dialect = connection.dialect
    if dialect.name != "sqlite" and dialect.driver != "psycopg":
        return read_statement(connection, statement, source_name, request, field_types)
    if not isinstance(statement, str):
        # With another parameter style, the compiler would double each percent sign.
        statement = str(statement.compile(dialect=type(dialect)(paramstyle="named")))
    read_query = sqlite_reader.read_query if dialect.name == "sqlite" else postgresql_reader.read_query
    return read_query(connection.connection.driver_connection, statement, source_name, request)


def _has_table(inspector: Any, name: str, schema: str | None) -> bool:
    # SQLite raises an error for an unknown schema.
    is_unknown_schema = schema and inspector.dialect.name == "sqlite" and schema not in inspector.get_schema_names()
    return not is_unknown_schema and inspector.has_table(name, schema)


def _describe_missing_table(inspector: Any, source_name: str, name: str, schema: str | None) -> str:
    qualified_name = join_qualified_name(schema, name)
    schemas = inspector.get_schema_names()
    if schema and schema not in schemas:
        advice = f"It has no schema {schema!r}. {format_suggestion(schema, schemas)}"
    else:
        candidates = [join_qualified_name(schema, table) for table in inspector.get_table_names(schema)]
        advice = format_suggestion(qualified_name, candidates)
    is_default_schema = not schema and inspector.dialect.name != "sqlite"
    location = f" in the schema {inspector.default_schema_name!r}" if is_default_schema else ""
    return f"{source_name} has no table {qualified_name!r}{location}. {advice}"
