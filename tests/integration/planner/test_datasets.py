"""The datasets that only a run reveals: the tables behind a view, and the files that a glob matches."""

import pytest

from support.project import assert_error, dump, load, step

pytestmark = pytest.mark.fused


def dump_table(table):
    return step("dump_to_sql", tables={table: {"resource-name": "t"}})


def test_reader_of_a_view_runs_after_the_writer_of_its_table(project, database):
    database("create table raw (id bigint)")
    database("create view Inner_view as select id from RAW")
    database("create view outer_view as select id from inner_view")
    project.write("t.csv", "id\n1\n")
    read_view = step("load", from_="env://DPP_DB_ENGINE", query="select * from outer_view", name="t")
    project.write_pipelines(a=[read_view, dump_table("mart")], b=[load(), dump_table("raw")])
    project.run_command("run", "all")
    assert database("select id from mart") == [(1,)]
    assert_error(project.run_failing(read_view, dump_table("raw")), "overwrites-input", "'raw'")


def test_glob_matches_no_output_of_its_pipeline(project):
    project.write("a.csv", "id\n1\n")
    project.run(step("load", from_="**/*.csv", name="t"), dump("."))
    project.write("sub/b.csv", "id\n2\n")
    project.run(step("load", from_="**/*.csv", name="renamed"), dump("."))
    assert (project.read_output("renamed", "."), project.get_dirty_reasons()) == ("id\n1\n2\n", {})
