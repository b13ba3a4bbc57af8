"""Commands whose state disagrees with their tables, and `run --full-refresh`."""

import shutil

import pytest

from support.project import assert_error, load, set_types, step

pytestmark = pytest.mark.fused


def dump_table(mode="append", **options):
    return step("dump_to_sql", tables={"t": {"resource-name": "t", "mode": mode, **options}})


def test_refresh_replaces_rows_of_an_older_spec_and_their_quarantine(project, database):
    project.write("t.csv", "id,v\n1,1\n2,x\n")
    merge = dump_table("merge_upsert", keys=["id"])
    project.run(load(watermark="id"), step("set_types", types={"v": {"type": "integer"}}, on_error="quarantine"), merge)
    project.write("t.csv", "id,v\n1,1\n2,x\n3,3\n")
    as_text = step("set_types", types={"v": {"type": "string"}}, on_error="quarantine")
    project.write_pipelines(
        p={"pipeline": [load(watermark="id"), as_text, merge], "checks": [{"row_count": {"max": 2}}]}
    )
    [entry] = project.run_json("plan")
    assert "--full-refresh" in entry["notes"][0]
    project.run_command("run", "./p", "--full-refresh", status=1)
    assert database("select id, v from t") == [(1, 1)]
    project.run_command("accept", "./p")
    assert database("select id, v from t order by id") == [(1, "1"), (2, "x"), (3, "3")]
    assert database("select count(*) from t_rejected") == [(0,)]
    assert project.run_json("plan") == [{"id": "./p", "dirty": False, "reasons": []}]


@pytest.mark.parametrize("database", ["sqlite"], indirect=True)
def test_shared_table_is_refreshed_only_by_all_its_writers(project, database):
    project.write("a.csv", "id\n1\n")
    project.write("b.csv", "id\n2\n")
    a, b = ([step("load", from_=f"{name}.csv", name="t", watermark="id"), dump_table()] for name in "ab")
    project.write_pipelines(a=a, b=b)
    project.run_command("run", "all")
    project.write_pipelines(renamed=a, b=b)
    assert_error(project.run_command("run", "./renamed", status=1), "target-mismatch", "--full-refresh")
    assert_error(project.run_command("run", "./renamed", "--full-refresh", status=1), "shared-table", "./b")
    assert_error(project.run_command("run", "all", "--full-refresh", status=1), "shared-table", "--force")
    project.run_command("run", "all", "--full-refresh", "--force")
    assert database("select id from t order by id") == [(1,), (2,)]
    assert project.get_dirty_reasons() == {}


@pytest.mark.parametrize("database", ["sqlite"], indirect=True)
def test_windows_stay_pending_after_the_first_one_is_reloaded(project, database):
    project.write("t.csv", "id\n1\n")
    project.run(load(), dump_table(), windows={"cron": "@daily", "begin": "2024-01-01", "end": "2024-01-03"})
    database("delete from t")
    project.run_command("run", "./p", "--until", "2024-01-02")
    assert project.run_json("plan")[0]["windows"]["pending"] == 1
    project.run_command("run", "dirty")
    assert database("select count(*) from t") == [(2,)]
    assert project.get_dirty_reasons() == {}


def test_lake_load_without_a_commit_leaves_state_consistent(project):
    project.write("t.csv", "id\n1\n")
    project.run(
        load(watermark="id"), set_types(id="integer"), step("dump_to_delta", resource="t", path="t", mode="append")
    )
    project.run_command("run", "./p")
    assert len(list((project / "t/_delta_log").glob("*.json"))) == 1
    assert project.get_dirty_reasons() == {}
    shutil.rmtree(project / ".streamdag")
    assert_error(project.run_command("run", "dirty", status=1), "target-mismatch", "--full-refresh")


@pytest.mark.parametrize("database", ["sqlite"], indirect=True)
def test_append_is_refused_after_a_watermark_or_windows_are_added(project, database):
    project.write("t.csv", "id\n1\n")
    project.run(load(), dump_table("overwrite"))
    windows = {"cron": "@daily", "begin": "2024-01-01", "end": "2024-01-02"}
    for pipeline in (
        {"pipeline": [load(watermark="id"), dump_table()]},
        {"pipeline": [load(), dump_table()], "windows": windows},
    ):
        project.write_pipelines(p=pipeline)
        assert_error(project.run_command("run", "./p", status=1), "target-mismatch", "--full-refresh")
        project.run_command("run", "./p", "--full-refresh")
        assert database("select id from t") == [(1,)]


@pytest.mark.parametrize("database", ["sqlite"], indirect=True)
def test_second_watermarked_load_creates_its_own_table(project, database):
    project.write("t.csv", "id\n1\n")
    project.write("u.csv", "id\n5\n")
    project.run(load(watermark="id"), dump_table())
    dump_second = step("dump_to_sql", tables={"u": {"resource-name": "u", "mode": "append"}})
    project.run(load(watermark="id"), load("u", watermark="id"), dump_table(), dump_second)
    assert database("select id from t union all select id from u") == [(1,), (5,)]
