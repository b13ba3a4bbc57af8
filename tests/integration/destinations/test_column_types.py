"""The column types of database tables, and the values that a column would change."""

from decimal import Decimal
from uuid import uuid4

import pytest

from streamdag.connectors.sql.database import Database
from streamdag.errors import StreamdagError
from streamdag.model.storage_types import STORAGE_TYPE
from streamdag.model.table_loads import TableTarget, TableWrite
from support.project import dump, load, raises_error, set_types, step
from support.sql_sources import get_field_types, read_sql_source
from support.table_loads import publish_targets, stage_columns

only_postgresql = pytest.mark.parametrize("database", ["postgresql"], indirect=True)
only_sqlite = pytest.mark.parametrize("database", ["sqlite"], indirect=True)
UUID = "00000000-0000-0000-0000-000000000001"
POSTGRESQL_VALUES = {
    "text": ["", "  padded ", "007"],
    "uuid": [UUID],
    "real": ["0.1", "3.4028235e38", "NaN"],
    "double precision": ["0.1", "1e-20", "-Infinity", "5e-324"],
    "bytea": [r"\x00ff10", ""],
    "jsonb": ["null", '"1"', "1", '""', "true", '{"a": 1.50, "b": [null, 12345678901234567890.12]}'],
    "interval": ["1 year 2 mons 3 days 04:05:06.000007", "-14 mons -1 day", "-00:00:01.5"],
    "integer[]": ["{}", "{1,NULL}", "{{1,2},{3,4}}"],
    "text[]": [r'{"", "NULL", NULL, "a\"b\\", "{x,y}"}'],
    "numeric[]": ["{1.50,12345678901234567890.12,NaN}"],
    "double precision[]": ["{0.1,1e-20,Infinity}"],
    "uuid[]": [f"{{{UUID}}}"],
    "bytea[]": [r'{"\\x00ff"}'],
    "timestamp with time zone[]": ['{"2020-01-01 10:00:00.5+02"}'],
    "jsonb[]": ['{"[1]","{}"}'],
}


def publish_cells(database, tmp_path, field, cells, mode="append", **options):
    """Load one column `v` into the table `t`, in this process."""
    write = TableWrite(destination="sql", address=database.url, table="t", resource="t", mode=mode, **options)
    fields = [{"name": "v", "missingValues": [], **field}]
    publish_targets(stage_columns(TableTarget(database.url, write), fields, [cells], tmp_path), run_id=uuid4().hex)


def create_sql_dump(**modes):
    return step("dump_to_sql", tables={table: {"resource-name": "t", "mode": mode} for table, mode in modes.items()})


@only_postgresql
def test_table_copy_retains_types_and_values_in_new_and_existing_columns(project, database):
    names = [f"c{index}" for index in range(len(POSTGRESQL_VALUES))]
    columns = ", ".join(map("{} {}".format, names, POSTGRESQL_VALUES, strict=True))
    database(f"create table source (id int primary key, {columns}); create table existing (like source)")
    for index in range(7):
        cells = (f"$${values[index]}$$" if index < len(values) else "null" for values in POSTGRESQL_VALUES.values())
        database(f"insert into source values ({index}, {', '.join(cells)})")
    source = step("load", from_=database.url, table="source", name="t")
    project.run(
        source, project.write_row_script("pass_rows", "pass"), create_sql_dump(new="overwrite", existing="append")
    )
    selection = ", ".join(f"{name}::text, pg_typeof({name})::text" for name in names)
    for table in ("new", "existing"):
        assert database(f"select {selection} from {table} order by id") == database(
            f"select {selection} from source order by id"
        )


@only_postgresql
def test_hinted_fields_append_to_the_columns_of_version_0_1(project, database):
    database("create table source (u uuid, b bytea, f float8, a int[])")
    database(rf"insert into source values ('{UUID}', '\x00ff10', 1e-20, '{{1,2}}')")
    for table in ("appended", "rewritten"):
        database(f"create table {table} (u text, b text, f numeric, a jsonb)")
    database("create view dependent as select * from rewritten")
    source = step("load", from_=database.url, table="source", name="t")
    project.run(source, create_sql_dump(appended="append", rewritten="overwrite"))
    assert database("table appended") == database("table dependent") == [(UUID, "AP8Q", Decimal("1e-20"), [1, 2])]


@only_postgresql
@pytest.mark.parametrize(
    ("field_type", "hint", "cell", "expected_type"),
    [
        ("number", "decimal(18,2)", "10.50", "numeric(18,2)"),
        ("number", "decimal(18,2)", "10.505", "numeric"),
        ("number", "decimal(4,2)", "100", "numeric"),
        ("number", "float64", "0.12345678901234567891", "numeric"),
        ("number", "float32", "16777217", "numeric"),
        ("string", "uuid", "not a uuid", "text"),
        ("string", "text); drop table x", "a", "text"),
        ("array", "array<int16>", [40000], "jsonb"),
        ("array", "array<int64>", [[1], [2, 3]], "jsonb"),
        ("array", "array<text>", ["a", 1], "jsonb"),
        ("integer", None, 2**64, "numeric"),
    ],
)
def test_hint_applies_only_if_every_value_fits(database, tmp_path, field_type, hint, cell, expected_type):
    publish_cells(database, tmp_path, {"type": field_type, STORAGE_TYPE: hint}, [cell])
    query = "select format_type(atttypid, atttypmod) from pg_attribute where attrelid = 't'::regclass and attnum = 1"
    assert database(query) == [(expected_type,)]
    assert str(database("select v from t")[0][0]) == str(cell)


# For each column type: a field type, a cell that the column stores exactly, and one that it would change.
POSTGRESQL_LIMITS = [
    ("timestamp(0)", "datetime", "2020-06-01T10:00:00.000", "2020-12-31T23:59:59.6"),
    ("timestamp", "datetime", "2020-06-01T10:00:00.123456000", "2020-06-01T10:00:00.123456789"),
    ("timestamp", "datetime", "2020-06-01T10:00:00", "2020-06-01T10:00:00+02:00"),
    ("timestamptz", "datetime", "2020-06-01T10:00:00+02:00", "2020-06-01T10:00:00"),
    ("time(1)", "time", "10:00:00.5", "10:00:00.55"),
    ("timetz", "time", "10:00:00+02:00", "10:00:00"),
    ("interval(0)", "duration", "-PT1S", "PT1.5S"),
    ("numeric(10,2)", "number", "1.500", "1.505"),
    ("numeric(5,-2)", "integer", "100", "150"),
    ("cents", "number", "1.50", "1.505"),
    ("money", "number", "1.50", "1.505"),
    ("real", "number", "0.1", "0.123456789"),
    ("double precision", "number", "0.30000000000000004", "12345678901234567.89"),
    ("double precision", "integer", str(2**53), str(2**53 + 1)),
    ("bigint", "number", "10", "10.5"),
    ("boolean", "integer", "1", "2"),
    ("bigint", "string", "90210", "01234"),
    ("date", "string", "2020-06-01", "2020-06-01T10:00:00"),
    ("double precision", "string", "1.1", "1.10"),
    ("varchar(3)", "string", "ab ", "abc  "),
    ("char(3)", "string", "ab", "a "),
    ("name", "string", "a", "a" * 64),
    ("numeric(4,1)[]", "array", "[1.5]", "[1.55]"),
    ("timestamptz[]", "array", '["2020-06-01T10:00:00Z"]', '["2020-06-01T10:00:00"]'),
]
SQLITE_LIMITS = [
    ("FLOAT", "number", "1.50", "12345678901234567.89"),
    ("FLOAT", "number", "0.30000000000000004", "1E+400"),
    ("FLOAT", "integer", str(2**53), str(2**53 + 1)),
    ("DECIMAL(30,2)", "number", str(2**53 + 1), "12345678901234567.89"),
    ("INTEGER", "string", "90210", "01234"),
    ("FLOAT", "string", "1.1", "1.10"),
    ("JSON", "array", "[1]", None),
]


def test_column_rejects_only_the_values_that_it_would_change(database, tmp_path):
    if not database.is_sqlite:
        database("create domain cents as numeric(10,2)")
    for column_type, field_type, exact, inexact in SQLITE_LIMITS if database.is_sqlite else POSTGRESQL_LIMITS:
        database(f"create table t (v {column_type})")
        publish_cells(database, tmp_path, {"type": field_type}, [exact, None])
        if inexact:
            with pytest.raises(StreamdagError, match="'v'") as raised:
                publish_cells(database, tmp_path, {"type": field_type}, [exact, inexact])
            assert raised.value.code in ("inexact-value", "schema-mismatch"), column_type
        assert database("select count(*), count(v) from t") == [(2, 1)], column_type
        database("drop table t")


# For each column type: a field type, a cell, and the stored value.
POSTGRESQL_CONVERSIONS = [
    ("text", "boolean", True, "true"),
    ("answer", "boolean", False, "false"),
    ("boolean", "integer", 1, True),
    ("integer", "number", "10.00", 10),
    ("xml[]", "array", ["<a/>"], ["<a/>"]),
    ("jsonb", "string", '{"a": 1}', {"a": 1}),
]
SQLITE_CONVERSIONS = [
    ("TEXT", "boolean", True, "true"),
    ("INTEGER", "boolean", True, 1),
    ("BOOLEAN", "integer", 1, 1),
    ("INTEGER", "number", "10.00", 10),
    ("", "integer", 10, 10),
    ("", "number", "1.5", 1.5),
    ("", "number", "12345678901234567.89", "12345678901234567.89"),
    ("", "string", "10", "10"),
]


def test_existing_column_of_another_type_retains_the_value(database, tmp_path):
    if not database.is_sqlite:
        database("create type answer as enum ('true', 'false')")
    for column_type, field_type, cell, expected in SQLITE_CONVERSIONS if database.is_sqlite else POSTGRESQL_CONVERSIONS:
        database(f"create table t (v {column_type})")
        publish_cells(database, tmp_path, {"type": field_type}, [cell, None])
        assert repr(database("select v from t")) == repr([(expected,), (None,)]), column_type
        database("drop table t")


@only_postgresql
def test_varchar_column_of_nulls_retains_its_type(database, tmp_path):
    database("create table t (v varchar(10))")
    publish_cells(database, tmp_path, {}, [None])
    publish_cells(database, tmp_path, {"type": "integer"}, [90210])
    assert database("select v from t") == [(None,), ("90210",)]


@only_sqlite
def test_sqlite_stores_long_decimals_as_text_and_short_ones_as_floats(database, tmp_path):
    for cell, expected in [("1.50", (1.5, "real")), ("12345678901234567.89", ("12345678901234567.89", "text"))]:
        publish_cells(database, tmp_path, {"type": "number"}, [cell], mode="rewrite")
        assert database("select v, typeof(v) from t") == [expected]
        assert get_field_types(read_sql_source(database, table="t")) == ["number"]


@pytest.mark.parametrize("mode", ["update", "merge_overwrite"])
def test_case_insensitive_collation_does_not_merge_keys(database, tmp_path, mode):
    if not database.is_sqlite:
        database("create extension citext")
    database(f"create table t (v {'text collate nocase' if database.is_sqlite else 'citext'})")
    database("insert into t values ('a'), ('b')")
    publish_cells(database, tmp_path, {}, ["A", "b", "c", "C"], mode=mode, merge_keys=["v"])
    assert sorted(database("select v from t")) == [("A",), ("C",), ("a",), ("b",), ("c",)]


def test_watermarked_query_retains_text_and_numbers(project, database):
    database("create table source (id integer, code text, amount numeric)")
    source = step("load", from_=database.url, query="select * from source", watermark="id", name="t")
    for row in ("1, '90210', 10", "2, ' 01234', 10.5"):
        database(f"insert into source values ({row})")
        project.run(source, create_sql_dump(target="append"))
    assert database("select code, amount from target order by id") == [("90210", 10), (" 01234", 10.5)]


def test_in_memory_sqlite_engine_forwards_rows(project):
    project.write("t.csv", "id,at\n1,2020-01-01T00:00:00\n")
    tables = {"t": {"resource-name": "t", "mode": "update", "update_keys": ["id"]}}
    project.run(
        load(),
        set_types(id="integer"),
        step("dump.to_sql", engine="sqlite://", tables=tables, updated_column="seen"),
        dump(),
    )
    assert project.read_output() == "id,at,seen\n1,2020-01-01T00:00:00,False\n"
    assert project.get_dirty_reasons() == {}


@only_postgresql
def test_uuid_key_works_with_updated_column_and_a_text_foreign_key(project, database):
    database(f"create table source (id uuid); insert into source values ('{UUID}')")
    project.write("children.csv", f"parent\n{UUID}\n")
    reference = {"fields": "parent", "reference": {"resource": "t", "fields": "id"}}
    tables = {"parents": {"resource-name": "t", "mode": "update"}, "children": {"resource-name": "children"}}
    steps = [
        step("load", from_=database.url, table="source", name="t"),
        step("set_keys", primaryKey="id"),
        load("children"),
        step("set_keys", resources="children", foreignKeys=[reference]),
        step("dump_to_sql", tables=tables, updated_column="seen"),
        dump(),
    ]
    for expected in ("False", "True"):
        project.run(*steps)
        assert project.read_output() == f"id,seen\n{UUID},{expected}\n"


@only_sqlite
def test_other_databases_reject_a_decimal_that_a_float_would_round(database, tmp_path, monkeypatch):
    monkeypatch.setattr("streamdag.connectors.sql.destination._get_database_class", lambda dialect: Database)
    database("create table t (v double)")
    with raises_error("inexact-value", "'v'", "12345678901234567.89"):
        publish_cells(database, tmp_path, {"type": "number"}, ["1.50", "12345678901234567.89"])
