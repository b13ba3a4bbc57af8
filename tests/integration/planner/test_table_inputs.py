"""A pipeline that reads tables which streamdag writes, or a table of the SQLite file that it writes."""

import pytest

from support.project import dump, load, step

pytestmark = pytest.mark.fused


def dump_table(table):
    return step("dump_to_sql", tables={table: {"resource-name": "t"}})


def load_database(**parameters):
    return step("load", from_="env://DPP_DB_ENGINE", name="t", **parameters)


def test_reader_is_dirty_only_when_its_table_changes(project, database):
    project.write("t.csv", "id\n1\n2\n")
    project.write_pipelines(
        fill=[load(), dump_table("t")],
        copy=[load_database(query="select id from t"), dump_table("u")],
        export=[load_database(table="u"), dump()],
    )
    project.run_command("run", "all")
    project.run_command("run", "./fill")
    assert project.get_dirty_reasons() == {}
    project.write("t.csv", "id\n1\n3\n")
    assert len(project.run_for_statuses("dirty")) == 3
    assert project.read_output() == "id\n1\n3\n"
    database("delete from u where id = 1")
    assert len(project.get_dirty_reasons("./export")["./export"]) == 2


@pytest.mark.parametrize("journal_mode", ["delete", "wal"])
@pytest.mark.parametrize("database", ["sqlite"], indirect=True)
def test_table_of_an_application_is_tracked_in_the_file_that_the_pipeline_writes(project, database, journal_mode):
    database(f"pragma journal_mode = {journal_mode}")
    database("create table source as select 1 as id")
    project.run(load_database(table="source"), dump_table("t"))
    assert project.get_dirty_reasons() == {}
    database("update source set id = 2")
    assert project.run_for_statuses("dirty") == {"./p": "succeeded"}
    assert database("select id from t") == [(2,)]


@pytest.mark.parametrize("database", ["sqlite"], indirect=True)
def test_user_code_that_reads_the_file_of_its_target_can_be_clean(project, database):
    database("create table rates as select 1 as rate")
    project.write("t.csv", "id\n0\n")
    connection = f"sqlite3.connect({database.engine.url.database!r})"
    body = f"import sqlite3; [(row['id'],)] = {connection}.execute('select rate from rates')"
    project.run(load(), project.write_row_script("lookup", body), dump_table("t"))
    assert project.get_dirty_reasons() == {}
    database("update rates set rate = 2")
    assert project.run_for_statuses("dirty") == {"./p": "succeeded"}
    assert database("select id from t") == [(2,)]
