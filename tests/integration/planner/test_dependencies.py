import json

import psutil
import pytest

from support.project import assert_error, dump, load, step
from support.specs import NO_OP, depend_on


def load_package(url):
    return step("load_resource", url=url, resource="t")


@pytest.fixture
def upstream_steps(stateful):
    stateful.write("t.csv", "id,v\n1,a\n")
    return [load(), step("delete_fields", fields=["v"]), dump("up")]


@pytest.mark.parametrize(
    "reference_type", ["dependency://", "descriptor", "data file", "datapackage:", "user code", "dpp's url"]
)
def test_dependant_is_dirty_only_if_upstream_output_changed(stateful, upstream_steps, reference_type):
    stateful.write("u.csv", "id\n0\n")
    user_code_steps = [step("load", from_="u.csv", name="t"), step("copy"), dump()]
    source = (
        "open('up/t.csv')"
        if reference_type == "user code"
        else "open(url('./up').replace('datapackage.json', 't.csv'))"
    )
    import_line = "from datapackage_pipelines.wrapper import get_dependency_datapackage_url as url"
    stateful.write_row_script("copy", f"{import_line}\nrow['id'] = {source}.read().split()[1]")
    downstream = {
        "dependency://": [load_package("dependency://./up"), dump()],
        "descriptor": [load_package("up/datapackage.json"), dump()],
        "data file": [step("load", from_="up/t.csv"), dump()],
        "datapackage:": {"dependencies": [{"datapackage": "up"}], "pipeline": [load_package("up"), dump()]},
        "user code": user_code_steps,
        "dpp's url": depend_on("./up", steps=user_code_steps),
    }[reference_type]
    stateful.write_pipelines(down=downstream, up=upstream_steps)
    assert stateful.run_for_statuses("dirty") == {"./up": "succeeded", "./down": "succeeded"}
    stateful.write("t.csv", "id,v\n1,b\n")
    assert stateful.get_dirty_reasons() == {"./up": ["t.csv changed"], "./down": ["waits on ./up"]}
    assert stateful.run_for_statuses("dirty") == {"./up": "succeeded"}
    stateful.write("t.csv", "id,v\n2,b\n")
    assert list(stateful.run_for_statuses("dirty")) == ["./up", "./down"]
    assert (stateful.read_output(), stateful.get_dirty_reasons()) == ("id\n2\n", {})


def test_upstream_without_outputs_dirties_dependants_on_every_run(stateful):
    stateful.write_pipelines(a=[NO_OP], b=depend_on("./a"))
    stateful.run_command("run", "all")
    stateful.run_command("run", "./a")
    assert stateful.get_dirty_reasons() == {"./b": ["./a has run since"]}


def test_file_written_by_user_code_is_an_edge(project):
    project.write("u.csv", "a\n1\n")
    writer = project.write_row_script("writer", "open('t.csv', 'w').write('a\\n' + row['a'])")
    project.write_pipelines(down=[load(), dump()], up=[load("u"), writer])
    for value in "12":
        project.write("u.csv", f"a\n{value}\n")
        project.run_command("run", "dirty")
        assert (project.read_output(), project.get_dirty_reasons()) == (f"a\n{value}\n", {})


def test_external_package_dependency(project):
    project.write_pipelines(p={"dependencies": [{"datapackage": "in/datapackage.json"}], "pipeline": [NO_OP]})
    assert_error(project.run_command(), "not-found", "(E)\n\tpipeline-spec.yaml, line 3: ", "in/datapackage.json")
    assert project.run_for_statuses("all", status=1) == {"./p": "failed"}
    project.write_package("in", {"name": "t", "path": "t.csv"})
    project.write("in/t.csv", "a")
    project.run_command("run", "dirty")
    project.write("in/t.csv", "b")
    assert project.get_dirty_reasons() == {"./p": ["the output of in/datapackage.json changed"]}
    project.write("in/datapackage.json", json.dumps({"hash": "1"}))
    project.run_command("run", "dirty")
    project.write("in/datapackage.json", json.dumps({"hash": "1", "title": "new"}))
    assert project.get_dirty_reasons() == {}


def test_unmet_dependency_needs_force(project):
    project.write_pipelines(a=[NO_OP], b=depend_on("./a"), c=depend_on("./aa"))
    assert_error(project.run_command("run", "./b", status=1), "upstream-not-ready", "./a")
    assert_error(project.run_command("run", "./c", status=1), "unknown-pipeline", "./aa", "'./a'")
    assert project.run_for_statuses("b,c", "--force") == {"./b": "succeeded", "./c": "succeeded"}


def test_cycle_fails_only_its_members_and_their_dependants(project):
    project.write_pipelines(a=depend_on("./b"), b=depend_on("./a"), c=depend_on("./a"), d=[NO_OP])
    assert_error(project.run_command(), "dependency-cycle", "./a -> ./b -> ./a")
    assert project.run_for_statuses("all", status=1) == {
        "./a": "failed",
        "./b": "failed",
        "./c": "skipped",
        "./d": "succeeded",
    }


def test_failure_skips_only_dependants(stateful):
    stateful.write_pipelines(
        a=[stateful.write_script("failing", "1 / 0")], b=depend_on("./a"), c=depend_on("./b"), d=[NO_OP]
    )
    expected = {"./a": "failed", "./b": "skipped", "./c": "skipped", "./d": "succeeded"}
    assert stateful.run_for_statuses("all", "--concurrency", "3", status=1) == expected


def test_shared_source_directory_is_not_an_edge(project):
    project.write("data/t.csv", "a\n1\n")
    project.write_pipelines(
        a=[step("load", from_="data/t.csv", name="u"), dump(".")], b=[step("load", from_="data/t.csv")]
    )
    assert project.get_dirty_reasons("b") == {"./b": ["has never run"]}


def test_independent_pipelines_run_concurrently(stateful):
    stateful.write("t.csv", "a\n1\n")
    stateful.write_row_script(
        "barrier", "open(parameters['name'], 'w')\nwhile not all(map(os.path.exists, 'xyz')): time.sleep(0.01)"
    )
    stateful.write_pipelines(
        **{name: {"pipeline": [load(), step("barrier", name=name)], "timeout": "60s"} for name in "xyz"}
    )
    assert set(stateful.run_for_statuses("all", "--concurrency", "3").values()) == {"succeeded"}
    assert "Running 2 at once" in stateful.run_command("run", "all", "--concurrency", "3", "--memory", "200MB")


def test_retries_back_off(project):
    project.write("t.csv", "a\n1\n")
    flaky = project.write_counting_script("flaky", "assert os.path.getsize('../flaky') > 2")
    output = project.run(load(), flaky, dump(), retries=2)
    assert "in 1 s" in output and "in 2 s" in output
    assert project.read_output() == "a\n1\n"
    assert [run["status"] for run in project.run_json("logs", "p", "--list")] == ["succeeded", "failed", "failed"]


def test_timeout_kills_the_step(project):
    project.write("t.csv", "a\n1\n")
    sleeping = project.write_row_script("sleeping", "open('pid', 'w').write(str(os.getpid())); time.sleep(100)")
    assert_error(project.run_failing(load(), sleeping, dump(), timeout="2s"), "timeout", "2 s", "sleeping")
    assert not psutil.pid_exists(int((project / "pid").read_text()))


@pytest.mark.parametrize("selector", ["dirty", "all"])
def test_twenty_concurrent_commands(stateful, selector):
    stateful.write("t.csv", "id\n" + "".join(f"{number}\n" for number in range(5000)))
    stateful.write_pipelines(
        a=[load(), stateful.write_counting_script("a"), dump("a")],
        b=[
            load_package("dependency://./a"),
            {**stateful.write_counting_script("b", "row['id'] += 1"), "cache": True},
            dump("b"),
        ],
        c=[load_package("b"), stateful.write_counting_script("c", "row['id'] *= 2"), dump()],
    )
    runners = [stateful.start("run", selector) for _ in range(20)]
    outputs = [runner.communicate()[0] for runner in runners]
    assert [runner.returncode for runner in runners] == [0] * 20, outputs
    assert stateful.read_output().split()[1:] == [str(2 * (number + 1)) for number in range(5000)]
    assert [stateful.count_runs(name) for name in "abc"] == ([1, 1, 1] if selector == "dirty" else [20, 1, 20])
    assert (stateful.get_dirty_reasons(), stateful.list_temporary_files()) == ({}, [])
    assert len(stateful.run_json("logs", "c", "--list")) == stateful.count_runs("c")
