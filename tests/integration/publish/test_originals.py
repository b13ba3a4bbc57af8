"""The first overwrite of a file or a table that streamdag did not write."""

import os
import zipfile
from decimal import Decimal

import pytest

from support.project import assert_error, dump, load, step
from support.targets import create_target

pytestmark = pytest.mark.fused

POSTGRESQL_CATALOG = """
    select attname, format_type(atttypid, atttypmod), attnotnull::text, pg_get_expr(adbin, adrelid)
    from pg_attribute left join pg_attrdef on (adrelid, adnum) = (attrelid, attnum)
    where attrelid = 't'::regclass and attnum > 0 and not attisdropped order by attnum
"""
POSTGRESQL_INDEXES = "select indexdef from pg_indexes where tablename = 't' order by 1"


def test_rollback_restores_files_and_a_zip_although_no_version_is_kept(project):
    project.write("out/t.csv", "a\noriginal\n")
    with zipfile.ZipFile(project / "out/p.zip", "w") as archive:
        archive.writestr("notes.txt", "original")
    original = {name: (project / "out" / name).read_bytes() for name in ("p.zip", "t.csv")}
    for text in ("a\n1\n", "a\n2\n"):
        project.write("t.csv", text)
        project.run(load(), dump(), step("dump_to_zip", out_file="out/p.zip"), keep_versions=0)
    project.run_command("rollback", "./p")
    assert {name: (project / "out" / name).read_bytes() for name in os.listdir(project / "out")} == original
    assert project.get_dirty_reasons() == {}


def test_rollback_restores_the_definition_and_the_values_of_a_sql_table(project, database):
    if database.is_sqlite:
        database("create table t (id integer primary key, note, price decimal(5, 2) not null default 1, v text)")
        database("insert into t values (7, x'00ff', 0.1, cast(x'ff' as text)), (9, '01', '2x', '')")
        queries = [
            "select sql from sqlite_master where tbl_name = 't'",
            "select id, note, price, typeof(v), hex(v) from t",
        ]
    else:
        database("create table t (id serial primary key, note bytea, price numeric(5, 2) not null default 1, v text)")
        database("alter table t add tags int[], add at interval, add size int generated always as (length(v)) stored")
        database(r"insert into t (note, price, v, tags, at) values ('\x00ff', 0.1, '', '{{1,2},{3,4}}', '-1 day 2:00')")
        queries = [POSTGRESQL_CATALOG, POSTGRESQL_INDEXES, "select t::text from t"]
    database("create unique index t_by_v on t (v)")
    original = list(map(database, queries))
    project.write("t.csv", "sku,v\n1,new\n")
    project.run(load(), step("set_keys", primaryKey="sku"), step("dump_to_sql", tables={"t": {"resource-name": "t"}}))
    assert database("select * from t") in ([(1, "new")], [("new", 1)])
    project.run_command("rollback", "./p")
    assert list(map(database, queries)) == original
    database("insert into t (v) values ('next')")
    assert database("select id from t where v = 'next'") == [(10 if database.is_sqlite else 2,)]


def test_table_that_another_program_recreated_needs_force_and_is_restored(project, database):
    project.write("t.csv", "sku\n1\n2\n")
    project.run(load(), step("dump_to_sql", tables={"t": {"resource-name": "t"}}))
    database("drop table t")
    database("create table t as select 'original' as note")
    assert_error(project.run_command("run", "./p", status=1), "unrelated-table", "--force", "note")
    project.run_command("run", "./p", "--force")
    project.run_command("rollback", "./p")
    assert database("select note from t") == [("original",)]


@pytest.mark.parametrize("target_type", ["delta", "iceberg"])
def test_lake_table_with_no_common_column_needs_force_and_is_restored(project, request, target_type):
    import pyarrow as pa

    target = create_target(target_type, project, request)
    prices = pa.array([Decimal("1.50"), None], pa.decimal128(5, 2))
    rows = pa.table({"id": pa.array([1, 2], pa.int32()), "price": prices, "point": [{"x": 0.1}, None]})
    if target_type == "delta":
        from deltalake import write_deltalake

        write_deltalake(project / "lake/t", rows)
    else:
        from pyiceberg.catalog.sql import SqlCatalog

        (project / "lake").mkdir()
        catalog = SqlCatalog("default", uri=f"sqlite:///{project / 'lake/catalog.db'}", warehouse=str(project / "lake"))
        catalog.create_namespace("default")
        catalog.create_table("default.t", rows.schema).append(rows)
    project.write("t.csv", "sku\n7\n")
    assert_error(project.run_failing(load(), *target.create_dump_steps(t={})), "unrelated-table", "--force", "sku")
    project.run_command("run", "./p", "--force")
    assert target.read_rows("t") == [{"sku": 7}]
    project.run_command("rollback", "./p")
    assert target.read_rows("t") == rows.to_pylist()
    table = target.open_table("t")
    assert pa.schema(table.schema().to_arrow() if target_type == "delta" else table.schema().as_arrow()) == rows.schema
