"""After a run of a pipeline with windows, its targets equal those of a run from nothing."""

import pytest

from streamdag.state import open_store
from streamdag.state.repositories import State
from support.project import assert_error, dump, load, set_types, step
from support.targets import create_target

pytestmark = pytest.mark.fused
SELECT_WINDOW = step("sql", name="t", query="select * from t where ts >= '${window.since}' and ts < '${window.until}'")
LOAD_WINDOW = step("load", from_="in/${window.since}.csv", name="t")


def define_days(day_count, *steps, checks=(), **schedule):
    windows = {"cron": "@daily", "begin": "2024-01-01", "end": f"2024-01-0{day_count + 1}", **schedule}
    return {"windows": windows, "pipeline": list(steps), "checks": list(checks)}


def write_days(project, header, *texts):
    for day, text in enumerate(texts, 1):
        if text is not None:
            project.write(f"in/2024-01-0{day}T00:00:00+00:00.csv", f"{header}\n{text}\n")


def read_cells(target, *names, table="t"):
    return sorted(tuple(row[name] for name in names) for row in target.read_rows(table))


def count_applied(project, *arguments):
    return project.run_json("run", "./p", *arguments)[0]["stats"].get("windows_applied", 0)


def test_key_that_a_later_window_removes_is_restored_from_an_earlier_one(project, request):
    target = create_target("sqlite", project, request)
    write_days(project, "id,v", "1,first", "2,second", "1,third\n3,third")
    steps = target.create_dump_steps(t={"mode": "merge_upsert", "keys": ["id"]})
    project.write_pipelines(p=define_days(3, LOAD_WINDOW, *steps))
    assert count_applied(project, "--concurrency", "3") == 3
    assert read_cells(target, "id", "v") == [(1, "third"), (2, "second"), (3, "third")]
    write_days(project, "id,v", None, None, "3,third")
    assert count_applied(project, "--since", "2024-01-03") == 2
    assert read_cells(target, "id", "v") == [(1, "first"), (2, "second"), (3, "third")]
    assert project.get_dirty_reasons() == {}


def test_rerun_replaces_the_quarantined_rows_of_its_own_pipeline(project, request):
    target = create_target("sqlite", project, request)
    write_days(project, "id", "1\nbad")
    cast = step("set_types", types={"id": {"type": "integer"}}, on_error="quarantine")
    steps = [LOAD_WINDOW, cast, step("set_keys", primaryKey=["id"]), *target.create_dump_steps(t={})]
    project.write_pipelines(p=define_days(1, *steps), q=define_days(1, *steps))
    project.run_command("run", "all")
    write_days(project, "id", "1")
    project.run_command("run", "./p")
    assert (read_cells(target, "id"), read_cells(target, "id", table="t_rejected")) == ([(1,), (1,)], [("bad",)])
    write_days(project, "id", "2")
    project.run_command("run", "./p", "--full-refresh")
    assert (read_cells(target, "id"), read_cells(target, "id", table="t_rejected")) == ([(1,), (2,)], [("bad",)])


def test_changed_timezone_removes_the_old_windows_and_moved_begin_does_not(project, request):
    target = create_target("sqlite", project, request)
    project.write("t.csv", "id,ts\n1,2024-01-01T02:00:00Z\n2,2024-01-02T02:00:00Z\n3,2024-01-02T12:00:00Z\n")
    steps = [load(), SELECT_WINDOW, *target.create_dump_steps(t={}), dump("out/${window.since}")]
    project.write_pipelines(p=define_days(2, *steps))
    project.run_command("run", "./p")
    project.write_pipelines(p=define_days(2, *steps, begin="2024-01-02"))
    assert count_applied(project, "--since", "2024-01-01") == 1
    assert read_cells(target, "id") == [(1,), (2,), (3,)]
    edited_path = "out/2024-01-02T00:00:00+00:00/t.csv"
    project.write(edited_path, "edited")
    project.write_pipelines(p=define_days(1, *steps, timezone="America/Lima"))
    assert count_applied(project) == 1
    assert read_cells(target, "id") == [(2,)]
    assert sorted(str(path.relative_to(project.root)) for path in project.root.glob("out/*/*")) == [
        "out/2024-01-01T00:00:00-05:00/datapackage.json",
        "out/2024-01-01T00:00:00-05:00/t.csv",
        edited_path,
    ]
    assert not (project / "out/2024-01-01T00:00:00+00:00").exists()
    assert project.get_dirty_reasons() == {}
    project.write_pipelines(p=define_days(1, *steps, timezone="America/Lima", cron="@monthly"))
    assert project.run_for_statuses("dirty") == {"./p": "blocked"}


def test_shared_source_of_windows_with_no_group_is_tracked_from_the_next_run(project):
    project.write("t.csv", "a\n1\n")
    project.write_pipelines(p=define_days(1, load()))
    project.run_command("run", "./p")
    State(open_store(None, project.root, None)).window_groups.save("./p", None)
    project.write("t.csv", "a\n2\n")
    assert count_applied(project) == 0
    project.write("t.csv", "a\n3\n")
    assert count_applied(project) == 1


@pytest.mark.parametrize("target_type", ["postgresql", "delta"])
def test_full_refresh_publishes_all_windows_or_none(project, request, target_type):
    target = create_target(target_type, project, request)
    dump_steps = target.create_dump_steps(t={"mode": "merge_overwrite", "keys": ["id"]})
    write_days(project, "id,v,old", "1,1,x\n2,2,x")
    project.write_pipelines(p=define_days(1, LOAD_WINDOW, set_types(v="string"), *dump_steps))
    project.run_command("run", "./p")
    write_days(project, "id,v", "1,1\n2,2\n2,3")
    checks = [{"sql": "select count(*) from t having count(*) != 2"}]
    project.write_pipelines(p=define_days(2, LOAD_WINDOW, *dump_steps, checks=checks))
    assert_error(project.run_command("run", "./p", "--full-refresh", status=1), "not-found", "2024-01-02")
    assert read_cells(target, "id", "v", "old") == [(1, "1", "x"), (2, "2", "x")]
    write_days(project, "id,v", None, "2,2.5")
    assert count_applied(project, "--full-refresh") == 2
    assert read_cells(target, "id", "v") == [(1, 1), (2, 2.5)]
    assert "old" not in target.read_rows("t")[0]
    assert target_type != "delta" or target.count_commits("t") == 2
    assert project.get_dirty_reasons() == {}


def test_shared_inputs_dirty_the_windows_that_they_affect(project):
    def count_pending():
        return project.run_json("plan", "./p")[0]["windows"]["pending"]

    rows = "at\n2024-01-01\n2024-01-02\n"
    project.write("in/a.csv", rows)
    project.write("rate.txt", "1")
    read_rate = project.write_row_script("read_rate", "open('rate.txt').read()")
    project.write_pipelines(p=define_days(2, step("load", from_="in/*.csv", name="t"), read_rate))
    project.run_command("run", "./p")
    for path, text, pending_count in [
        ("in/a.csv", f"{rows}2024-01-03\n", 0),
        ("in/a.csv", f"{rows}2024-01-03\n2024-01-01\n", 1),
        ("in/a.csv", rows.replace("01\n", "05\n") + "2024-01-03\n", 2),
        ("in/a.csv", rows, 0),
        ("rate.txt", "12", 2),
        ("rate.txt", "1", 0),
        ("in/b.csv", "at\n2024-01-03\n", 0),
        ("in/b.csv", "at\n2024-01-02\n", 1),
    ]:
        project.write(path, text)
        assert count_pending() == pending_count, (path, text)
    assert count_applied(project, "--until", "2024-01-02") == 1
    assert count_pending() == 1
    assert (count_applied(project), count_pending()) == (1, 0)
    (project / "in/b.csv").unlink()
    assert count_pending() == 2
