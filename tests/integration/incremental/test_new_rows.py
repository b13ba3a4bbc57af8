"""Which rows of a watermarked source are new: what needs real files, later steps or state."""

import shutil
import sqlite3
from contextlib import closing

import pytest

from support.project import assert_error, load, step
from support.servers import Database

pytestmark = pytest.mark.fused

VALID_DAY = {"type": "date", "constraints": {"maximum": "2030-01-01"}}
QUARANTINE = step("set_types", types={"day": VALID_DAY}, on_error="quarantine")


def dump_table(mode="append", resource="t", **options):
    return step(
        "dump_to_sql", engine="sqlite:///target.db", tables={"t": {"resource-name": resource, "mode": mode, **options}}
    )


def read_target(project, query="select id from t order by id"):
    return [row[0] for row in Database(f"sqlite:///{project / 'target.db'}")(query)]


@pytest.mark.parametrize(
    "steps",
    [
        [step("rename_fields", fields={"day": "d"}), step("sort", sort_by="{id}"), step("filter", out=[{"id": 2}])],
        [step("delete_fields", fields=["day"]), step("filter", out=[{"id": 2}])],
        [step("sql", name="valid", query="select * from t where id != 2")],
    ],
    ids=["renamed", "deleted", "query"],
)
def test_dropped_row_does_not_move_the_watermark(project, steps):
    steps = [load(watermark="day"), *steps, dump_table(resource=steps[0]["parameters"].get("name", "t"))]
    project.write("t.csv", "id,day\n1,2024-01-01\n2,2204-01-02\n")
    project.run(*steps)
    project.write("t.csv", "id,day\n1,2024-01-01\n2,2204-01-02\n3,2024-01-03\n")
    project.run(*steps)
    assert read_target(project) == [1, 3]


def test_database_row_is_quarantined_once_and_does_not_move_the_watermark(project):
    source = Database(f"sqlite:///{project / 's.db'}")
    source("create table s (id integer, day date)")
    steps = [step("load", from_="sqlite:///s.db", table="s", name="t", watermark="day"), QUARANTINE, dump_table()]
    for values in ("(1, '2024-01-01'), (2, '2204-01-02')", "(3, '2024-01-03')"):
        source(f"insert into s values {values}")
        project.run(*steps)
    assert read_target(project) == [1, 3]
    assert len(read_target(project, "select id from t_rejected")) == 1


@pytest.mark.parametrize(
    ("dump", "is_completed"),
    [
        (dump_table(), False),
        (dump_table("merge_upsert", keys=["id"]), True),
        (dump_table("merge_upsert", keys=["at"]), False),
    ],
    ids=["append", "complete-key", "incomplete-key"],
)
def test_completed_last_line_is_not_a_second_row(project, dump, is_completed):
    steps = [load(watermark="at"), dump]
    project.write("t.csv", "id,at\n10,5\n20,1")
    project.run(*steps)
    project.write("t.csv", "id,at\n10,5\n20,15\n30,16")
    output = project.run(*steps, status=0 if is_completed else 1)
    if not is_completed:
        assert_error(output, "changed-row", "t.csv, line 3", "--full-refresh")
    assert read_target(project, "select at from t order by id") == ([5, 15, 16] if is_completed else [5, 1])


def test_digests_are_in_the_shared_state(project, redis_host):
    project.environment["DPP_REDIS_HOST"] = redis_host
    steps = [load(watermark="id"), dump_table()]
    project.write("t.csv", "id\n1\n3")
    project.run(*steps)
    shutil.rmtree(project / ".streamdag")
    project.write("t.csv", "id\n1\n3\n2\n")
    assert_error(project.run(*steps, status=1), "late-row", "1 row", "t.csv, line 4")


def test_segments_of_a_rejected_run_are_kept_for_accept_and_removed_by_reset(project):
    def count_segments():
        with closing(sqlite3.connect(project / ".streamdag/state.db")) as state:
            return state.execute("select count(*) from records where kind = 'segment'").fetchone()[0]

    project.write("t.csv", "id\n1\n2\n")
    for _ in range(2):
        project.run(load(watermark="id"), dump_table(), checks=[{"row_count": {"max": 1}}], status=1)
        assert count_segments() == 1
    project.run_command("accept", "./p")
    project.write("t.csv", "id\n1\n2\n3\n")
    project.run(load(watermark="id"), dump_table())
    assert read_target(project) == [1, 2, 3]
    project.run_command("watermark", "./p", "--reset")
    assert count_segments() == 0


def test_database_is_read_whole_for_late_rows_after_a_column_is_dropped(project):
    source = Database(f"sqlite:///{project / 's.db'}")
    source("create table s as select 1 as id, 5 as at, 'a' as note union select 2, 9, 'b'")
    steps = [step("load", from_="sqlite:///s.db", table="s", name="t", watermark="at", late_rows="load"), dump_table()]
    project.run(*steps)
    source("alter table s drop column note")
    source("insert into s values (3, 5), (4, 9)")
    project.run(*steps)
    assert read_target(project) == [1, 2, 3, 4]
