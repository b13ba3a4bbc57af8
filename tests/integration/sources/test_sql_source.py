"""The SQL source: the field types of columns, exact values, and read-only access."""

import json
import sqlite3

import pytest

from streamdag.connectors.sql.generic_reader import read_statement
from streamdag.errors import StreamdagError
from streamdag.formats.table import ReadRequest, TableLayout
from support.project import assert_error, dump, raises_error, step
from support.servers import PASSWORD
from support.sql_sources import get_field_types, read_sql_source

only_postgresql = pytest.mark.parametrize("database", ["postgresql"], indirect=True)
only_sqlite = pytest.mark.parametrize("database", ["sqlite"], indirect=True)


@only_postgresql
@pytest.mark.parametrize("array", ['{"null"}', "{{1,2},{3,4}}"])
def test_json_array_that_a_field_cannot_express_is_rejected(database, array):
    with pytest.raises(StreamdagError, match=r"documents.*text\[\]"):
        read_sql_source(database, query=f"select '{array}'::jsonb[] as documents")


@only_sqlite
def test_sqlite_time_that_python_would_change_is_text(database):
    cells = ["24:00:00", "2020-01-31 10:00:00.1234567 +02:00"]
    database("create table t (closes time, at datetime)")
    database(f"insert into t values {tuple(cells)}")
    table = read_sql_source(database, table="t")
    [batch] = table.read_batches()
    assert get_field_types(table) == ["string", "string"]
    assert [column.get_cell(0) for column in batch.columns.values()] == cells


@pytest.mark.parametrize("condition", ["id = 1", "id = 0"])
def test_query_has_the_declared_types_with_or_without_rows(database, condition):
    database("create table t (id integer, code text, amount numeric, day date, done boolean, text_day varchar(10))")
    database("insert into t values (1, '90210', 10, '2020-01-01', true, '2020-01-01')")
    table = read_sql_source(database, query=f"select * from t where {condition}; -- comment")
    assert get_field_types(table) == ["integer", "string", "number", "date", "boolean", "string"]


@only_sqlite
def test_sqlite_column_without_a_conforming_type_gets_its_storage_class(database):
    database("create table t (untyped, whole integer, mixed integer, at datetime, bytes blob, doc json)")
    database("""insert into t values ('01', 1, 1, 'soon', x'00ff10', '{"a": 1}'), ('2', 1.5, 'n/a', null, null, 5)""")
    table = read_sql_source(database, query="select *, whole * 1.0 as computed from t")
    assert get_field_types(table) == ["string", "number", "any", "string", "string", "any", "number"]
    [batch] = table.read_batches()
    assert [column.get_cell(0) for column in batch.columns.values()] == ["01", 1, 1, "soon", "AP8Q", {"a": 1}, 1.0]


@only_postgresql
def test_other_types_are_read_as_the_text_of_the_server(database):
    database("create type mood as enum ('a b'); create extension hstore")
    query = "select '[1,)'::int4range r, (1, 'x') as pair, '{\"a b\"}'::mood[] moods, 'k=>v'::hstore h, '5%' p"
    [batch] = read_sql_source(database, query=query).read_batches()
    assert [column.get_cell(0) for column in batch.columns.values()] == ["[1,)", "(1,x)", ["a b"], {"k": "v"}, "5%"]


@only_postgresql
def test_value_outside_the_range_of_its_field_type_names_the_column(database):
    for literal in [
        "timestamp 'infinity'",
        "timestamptz '0001-01-01 BC'",
        "date '10000-01-01'",
        "time '24:00'",
        "interval '1 month -1 day'",
        "array[date '-infinity']",
        "'[0:1]={1,2}'::int[]",
    ]:
        with pytest.raises(StreamdagError, match="column 'valid_to'"):
            read_sql_source(database, query=f"select 1 as id, {literal} as valid_to")


def test_missing_table_error_includes_its_schema(database):
    database("create table orders (id integer)")
    schema = "main" if database.is_sqlite else "public"
    with raises_error("unknown-table", f"'{schema}.order'", f"'{schema}.orders'"):
        read_sql_source(database, table=f"{schema}.order")
    with raises_error("unknown-table", "'sales.orders'"):
        read_sql_source(database, table="sales.orders")


def test_batches_are_sized_by_bytes_when_large_rows_follow_small_ones(database):
    database("create table t (id integer primary key, v text)")
    numbers = "with recursive n(id) as (select 1 union all select id + 1 from n where id < 3000)"
    database(f"{numbers} insert into t select id, case when id > 2000 then '{'x' * 10_000}' else '' end from n")
    batches = list(read_sql_source(database, 500_000, table="t").read_batches())
    assert sum(map(len, batches)) == 3000
    assert max(batch.estimated_bytes for batch in batches) < 1_000_000


@only_sqlite
def test_other_databases_use_the_types_of_their_columns_or_values(database):
    """The generic reader is plain SQLAlchemy, so it runs on SQLite."""
    request = ReadRequest("sql", TableLayout(), {}, 1 << 20, list)
    query = "select ' 01' as code, 0.5 as ratio, x'00ff10' as bytes, 1 as amount"
    with database.engine.connect() as connection:
        table = read_statement(connection, query, "the database", request, {"amount": "number"})
    assert get_field_types(table) == ["string", "number", "string", "number"]
    assert table.declared_fields["bytes"]["format"] == "binary"
    [batch] = table.read_batches()
    assert [column.get_cell(0) for column in batch.columns.values()] == [" 01", 0.5, "AP8Q", 1]


def test_sqlite_column_of_blobs_and_text_is_rejected(project):
    sqlite3.connect(project / "source.db").close()
    query = "select x'00ff' as content union all select 'text'"
    source = step("load", from_="sqlite:///source.db", name="t", query=query)
    assert "column 'content'" in project.run_failing(source, dump())
    source["parameters"]["query"] = f"select cast(content as blob) as content from ({query})"
    project.run(source, dump())
    assert project.read_output() == "content\nAP8=\ndGV4dA==\n"


def test_password_appears_in_no_message(project, postgresql):
    for address in (f"{postgresql}/absent", postgresql.replace(PASSWORD, f"{PASSWORD}/wrong#") + "/postgres"):
        output = project.run_failing(step("load", from_=address, table="t"))
        assert_error(output, "database-error")
        assert PASSWORD not in output


def test_source_query_is_read_only(project, database):
    database("create table t (a integer, b text)")
    database("insert into t values (1, '50%'), (2, '01')")
    project.run(
        step("load", from_=database.url, name="t", query="select a * 2 as a, b from t where b like '%0%'"), dump()
    )
    assert project.read_output() == "a,b\n2,50%\n4,01\n"
    assert PASSWORD not in json.dumps(project.read_descriptor())
    assert bool(project.get_dirty_reasons()) != database.is_sqlite
    project.run_failing(step("load", from_=database.url, query="delete from t returning a"))
    assert database("select count(*) from t") == [(2,)]


def test_source_preserves_values_that_a_driver_would_change(project, database):
    if database.is_sqlite:
        database("create table t (a integer, b boolean)")
        database("insert into t values (1, 'false'), (2, 1), (3, null)")
        expected = "1,False\n2,True\n3,\n"
    else:
        database("create table t (a jsonb, b inet[])")
        database("insert into t values ('[0.12345678901234567890123]', '{127.0.0.1}')")
        expected = '[0.12345678901234567890123],"[""127.0.0.1""]"\n'
    project.run(step("load", from_=database.url, table="t"), dump())
    assert project.read_output() == f"a,b\n{expected}"
    assert_error(
        project.run_failing(step("load", from_=database.url, query="select 1", order_by="1")),
        "invalid-parameter",
        "`order_by`",
    )
