import yaml

from support.project import dump, load, step, wait_until

ADD_UNTIL = step("add_computed_field", fields=[{"target": "until", "operation": "constant", "with": "${window.until}"}])


def define_windowed(cron, end, *steps, **settings):
    return {"windows": {"cron": cron, "begin": "2024-01-01", "end": end}, "pipeline": list(steps), **settings}


def count_statuses(project, name):
    [entry] = project.run_json("plan", name)
    return {status: count for status, count in entry["windows"].items() if count}


def test_windows_run_once_and_a_backfill_dirties_overlapping_dependants(stateful):
    project = stateful
    project.write("t.csv", "a\n1\n")
    project.write_pipelines(
        fine=define_windowed("0 */12 * * *", "2024-01-03T12:00", load(), ADD_UNTIL, dump("out/fine/${window.since}")),
        coarse=define_windowed(
            "@daily", "2024-01-04", load(), dump("out/${window.since}"), dependencies=[{"pipeline": "./fine"}]
        ),
    )
    assert (count_statuses(project, "./fine"), count_statuses(project, "./coarse")) == ({"pending": 5}, {"blocked": 3})
    fine, coarse = project.run_json("run", "all", "--concurrency", "3")
    assert (fine["stats"], coarse["stats"]) == ({"windows_applied": 5}, {"windows_applied": 2, "windows_blocked": 1})
    assert "./fine has a gap from 2024-01-03T12:00:00+00:00 to 2024-01-04T00:00:00+00:00" in coarse["error"]
    assert (
        project.read_output(directory="out/fine/2024-01-02T12:00:00+00:00") == "a,until\n1,2024-01-03T00:00:00+00:00\n"
    )
    backfill_arguments = ("./fine", "--since", "2024-01-02T13:00", "--until", "2024-01-03")
    assert project.run_json("run", *backfill_arguments)[0]["stats"] == {"windows_applied": 1}
    project.write("t.csv", "a\n1\n2024-02-01\n")  # a row for a later window dirties none
    assert project.run_for_statuses("all") == {"./coarse": "blocked"}
    project.run_command("run", *backfill_arguments)
    assert (
        project.get_dirty_reasons()["./coarse"][0]
        == "1 window pending (2024-01-02T00:00:00+00:00): the output of ./fine changed"
    )
    (project / "out/fine/2024-01-01T00:00:00+00:00/t.csv").unlink()
    assert count_statuses(project, "./fine") == {"applied": 4, "pending": 1}
    project.run_command("init")
    assert count_statuses(project, "./fine") == {"pending": 5}


def test_failed_window_blocks_only_its_dependants(project):
    load_window = step("load", from_="${window.since}.csv", name="t")
    load_upstream = step("load_resource", url="dependency://./a", resource="t")
    project.write_pipelines(
        a=define_windowed("@daily", "2024-01-03", load_window, dump("a/${window.since}")),
        b=define_windowed("@daily", "2024-01-03", load_upstream, dump("b/${window.since}")),
        c={"pipeline": [load(), dump()], "dependencies": [{"pipeline": "./a"}]},
    )
    project.write("t.csv", "a\n1\n")
    project.write("2024-01-02T00:00:00+00:00.csv", "day\n2\n")
    assert project.run_for_statuses("all", status=1) == {"./a": "failed", "./b": "succeeded", "./c": "blocked"}
    assert (count_statuses(project, "./a"), count_statuses(project, "./b")) == (
        {"applied": 1, "error": 1},
        {"applied": 1, "blocked": 1},
    )
    project.write("2024-01-01T00:00:00+00:00.csv", "day\n1\n")
    assert set(project.run_for_statuses("dirty").values()) == {"succeeded"}
    assert [project.read_output(directory=f"b/2024-01-0{day}T00:00:00+00:00") for day in "12"] == [
        "day\n1\n",
        "day\n2\n",
    ]
    assert project.get_dirty_reasons() == {}
    project.write("2024-01-01T00:00:00+00:00.csv", "day\n7\n")
    assert [result["stats"].get("windows_applied") for result in project.run_json("run", "dirty")] == [1, 1, None]


def test_late_file_dirties_its_window(project):
    project.write_pipelines(p=define_windowed("@daily", "2024-01-02", step("load", from_="${window.since}/*.csv")))
    project.write("2024-01-01T00:00:00+00:00/a.csv", "a\n1\n")
    assert (project.run_for_statuses("all"), project.get_dirty_reasons()) == ({"./p": "succeeded"}, {})
    project.write("2024-01-01T00:00:00+00:00/b.csv", "a\n2\n")
    assert project.get_dirty_reasons()["./p"][0].endswith("/b.csv is new")


def test_window_is_running_only_while_its_runner_is_alive(project):
    project.write("t.csv", "a\n1\n")
    project.write_pipelines(
        p=define_windowed(
            "@daily", "2024-01-02", load(), project.write_row_script("slow", "open('../started', 'w'); time.sleep(60)")
        )
    )
    with project.start("run", "./p") as process:
        wait_until((project.root.parent / "started").exists)
        assert count_statuses(project, "./p") == {"running": 1}
        process.kill()
    wait_until(lambda: count_statuses(project, "./p") == {"pending": 1})


def test_dependency_on_another_project(project, tmp_path):
    other = type(project)(tmp_path / "other")
    state_url = f"sqlite:///{tmp_path}/shared.db"
    for member, name in ((project, "reports"), (other, "warehouse")):
        member.write("streamdag.yaml", yaml.safe_dump({"project": name, "state": state_url}))
        member.write("t.csv", "a\n1\n")
    other.write_pipelines(orders=define_windowed("@daily", "2024-01-02", load()))
    project.write_pipelines(
        p={"pipeline": [load(), dump()], "dependencies": [{"pipeline": "./orders", "project": "warehouse"}]}
    )
    output = project.run_command("run", "./p", status=1)
    assert "./orders of warehouse" in output and "[invalid-dependency]" in output
    other.run_command("plan")
    assert "./orders of warehouse has a gap" in project.run_command("run", "./p")
    other.run_command("run", "all")
    assert (project.run_for_statuses("dirty"), project.get_dirty_reasons()) == ({"./p": "succeeded"}, {})
    other.run_command("run", "all", "--since", "2024-01-01")
    assert project.get_dirty_reasons() == {"./p": ["the output of ./orders of warehouse changed"]}
