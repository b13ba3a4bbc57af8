import csv
import os
import shutil
import signal

import pytest

from support.project import REPOSITORY, Project, assert_error, dump, load, set_types, step, wait_until

TEN_ROWS = "id,price,category\n" + "".join(f"{index},{index}.50,{'ab'[index % 2]}\n" for index in range(10))
LOAD_WITH_KEY = [load(), step("set_keys", primaryKey="id")]


def run_with_checks(project, text, *checks, status=1):
    """Publish `TEN_ROWS`, then run on `text` with `checks`, and return the result."""
    project.transform_csv(TEN_ROWS)
    original_files = project.read_files()
    project.write("t.csv", text)
    project.write_pipelines(p={"pipeline": [load(), dump()], "checks": list(checks)})
    [result] = project.run_json("run", "./p", status=status)
    assert (project.read_files() == original_files) == (status == 1 or text == TEN_ROWS)
    assert not project.list_temporary_files()
    return result


def test_stage_validation_example(tmp_path):
    project = Project(shutil.copytree(REPOSITORY / "pipelines/stage-validation", tmp_path / "example"))
    project.run_command("run", "./stage")
    original_files = project.read_files()
    [result] = project.run_json("run", "./stage", "--var", "delivery=second", status=1)
    assert [check["status"] for check in result["checks"]] == ["passed", "failed", "passed"]
    assert (project / result["checks"][0]["table"]).read_text() == "table,column,value\ndfa,c,missing\n"
    assert "dfa no longer has 'c'." in result["error"]
    assert project.read_files() == original_files
    assert "- field c (integer)" in project.run_command("diff", "./stage")
    project.run_command("accept", "./stage")
    assert project.read_output("dfa").startswith("a,b\n")
    assert project.get_dirty_reasons("--var", "delivery=second") == {}
    project.assert_valid()
    assert_error(project.run_command("accept", "./stage", status=1), "no-version", "./stage")


def test_every_check_runs_and_reports_its_own_status(project):
    removed_rows = {"sql": "select id from old.t anti join new.t using (id) order by id", "on_failure": "warn"}
    checks = [
        {"row_count": {"min": 9}},
        {"null_share": {"max": "0%"}},
        {"drift": {"field": "price", "max": "50%"}},
        {"sql": "from t; from t where price < 0"},
        removed_rows,
    ]
    results = run_with_checks(project, "".join(TEN_ROWS.splitlines(keepends=True)[:9]), *checks)["checks"]
    assert [result["status"] for result in results] == ["failed", "passed", "passed", "failed", "warned"]
    assert "`min` is 9" in results[0]["message"]
    assert "more than one select" in results[3]["message"]
    assert (project / results[4]["table"]).read_text() == "id\n8\n9\n"


def test_check_fails_if_its_field_or_table_was_removed(project):
    for name in "tuv":
        project.write(f"{name}.csv", TEN_ROWS)
    project.run(load(), load("u"), load("v"), dump())
    project.write("t.csv", "id\n1\n")
    checks = [{"drift": {"field": "price", "max": "1%"}}, {"null_share": {"max": "1%"}, "tables": "v"}]
    output = project.run_failing(load(), load("u"), dump(), checks=checks)
    assert_error(output, "check-failed", "t no longer has 'price'", "table v is missing")


def test_removed_table_and_changed_type_fail(project):
    project.write("t.csv", TEN_ROWS)
    project.write("u.csv", "a\n1\n")
    checks = ["no_removed_fields", "no_type_changes", {"row_count": {"max_drop": "50%", "tables": "t"}}]
    project.run(load(), load("u"), dump(), checks=checks)
    output = project.run_failing(load(), set_types(id="string"), dump(), checks=checks)
    assert_error(output, "check-failed", "table u is missing", "'id' was integer", "is string")
    assert "row_count (pipeline-spec.yaml, line" in output.partition("passed")[0]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("assert new.row_count('t') == 10, 'too few'", "AssertionError: too few"),
        ("return False", "returned False"),
        ("raise CheckFailed('no', {'a': [1]})", "no\nIts table has 1 row"),
    ],
)
def test_custom_check_fails_or_warns(project, body, message):
    project.environment["PYTHONOPTIMIZE"] = "1"
    project.write("custom.py", f"from streamdag import CheckFailed\ndef check(new, old):\n    {body}\n")
    assert message in run_with_checks(project, "id\n1\n", {"run": "custom"})["checks"][0]["message"]
    assert message.replace("\n", "\n    ") in project.run(
        load(), dump(), checks=[{"run": "custom", "on_failure": "warn"}]
    )
    assert project.read_output() == "id\n1\n"


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("new['missing']", "There is no new table 'missing'"),
        ("os.kill(os.getpid(), 9)", "signal 9"),
        ("os._exit(0)", "status 0"),
        ("return new['t'].collect()['id'] > 0", "returned a series"),
        ("return new['t'].cast(bool)", "returned a table of booleans"),
    ],
)
def test_crashing_check_fails_despite_on_failure_warn(project, body, message):
    project.write("custom.py", f"import os\ndef check(new, old):\n    {body}\n")
    assert message in run_with_checks(project, "id\n1\n", {"run": "custom", "on_failure": "warn"})["error"]


def test_run_killed_during_a_check_changes_nothing(project):
    project.transform_csv(TEN_ROWS)
    original_files = project.read_files()
    project.write("t.csv", "id\n1\n")
    project.write(
        "slow.py", "import time\ndef check(new, old):\n    open('started', 'w').close()\n    time.sleep(60)\n"
    )
    project.write_pipelines(p={"pipeline": [load(), dump()], "checks": [{"run": "slow"}]})
    with project.start("run", "./p") as process:
        wait_until((project / "started").exists)
        os.kill(process.pid, signal.SIGKILL)
    wait_until(lambda: not project.list_temporary_files())
    assert (project.read_files(), list(project.get_dirty_reasons())) == (original_files, ["./p"])


def test_check_has_parameters_tables_and_tracked_inputs(project):
    source = """
        import os
        def check(new, old, *, min_rows: int):
            assert list(new) == ["t"] and set(old) <= {"t"}
            assert all(side[name].collect().height >= min_rows for side in (new, old) for name in side)
            print(open("note.txt").read(), len(old))
    """
    project.write_script("custom", source)
    project.write("t.csv", "id\n" + "1\n" * 50_000)
    project.write("u.csv", "a\n1\n")
    project.write("note.txt", "old tables:")
    check = {"run": "custom", "tables": ["t"], "parameters": {"min_rows": 2}}
    for count in (0, 1):
        assert f"old tables: {count}" in project.run(load(), load("u"), dump(), checks=[check])
        assert project.get_dirty_reasons() == {}
    project.write("note.txt", "")
    project.write_script("custom", source + "\n")
    project.write_pipelines(
        p={"pipeline": [load(), load("u"), dump()], "checks": [check | {"parameters": {"min_rows": 3}}]}
    )
    assert project.get_dirty_reasons() == {"./p": ["its `checks` changed", "custom.py changed", "note.txt changed"]}


def test_descriptor_checks_read_no_rows(project):
    project.write(
        "custom.py", "def check(new, old):\n    assert old.row_count('t') == 10 and old.schema('t')['fields']\n"
    )
    project.transform_csv(TEN_ROWS)
    (project / "out/t.csv").unlink()
    checks = ["no_removed_fields", "no_type_changes", {"row_count": {"max_drop": 0}}, {"run": "custom"}]
    project.run(load(), dump(), checks=checks)
    assert project.read_output() == TEN_ROWS


@pytest.mark.parametrize(
    "target",
    [dump(format="parquet"), dump(format="json", add_filehash_to_path=True), step("dump_to_zip", out_file="out/p.zip")],
)
def test_old_version_is_the_published_output_even_without_state(project, target):
    project.write("t.csv", TEN_ROWS)
    project.run(load(), target)
    shutil.rmtree(project / ".streamdag")
    project.write("t.csv", TEN_ROWS.replace("3.50", "-1"))
    query = "select new.t.price as actual from new.t join old.t using (id) where actual != old.t.price"
    assert "actual = '-1" in project.run_failing(load(), target, checks=[{"sql": query}])


def test_earlier_dump_of_the_same_resource_is_checked(project):
    steps = [load(), dump("raw"), step("filter", in_=[{"id": 1}]), dump()]
    checks = [{"row_count": {"max_drop": 0}}]
    project.write("t.csv", TEN_ROWS)
    project.run(*steps, checks=checks)
    project.write("t.csv", "id\n1\n")
    assert "t#2 has 1 row, and had 10" in project.run_failing(*steps, checks=checks)


@pytest.mark.parametrize(("mode", "ids"), [("rewrite", [9, 10]), ("append", range(11)), ("update", range(11))])
def test_database_table_is_checked_as_it_would_be_after_the_load(project, database, mode, ids):
    steps = [*LOAD_WITH_KEY, step("dump_to_sql", tables={"prices": {"resource-name": "t", "mode": mode}})]
    project.write("custom.py", "def check(new, old):\n    assert old.row_count('t') in (10, 0) if old else True\n")
    project.write("t.csv", TEN_ROWS)
    checks = ["no_removed_fields", "no_type_changes", {"run": "custom"}]
    project.run(*steps, checks=checks)
    assert project.get_dirty_reasons() == {}
    changed_row = "" if mode == "append" else "9,1.25,\n"
    project.write("t.csv", f"id,price,category\n{changed_row}10,2,c\n")
    project.write_pipelines(p={"pipeline": steps, "checks": [*checks, {"sql": "from t order by id"}]})
    [result] = project.run_json("run", "./p", status=1)
    assert [check["status"] for check in result["checks"]] == ["passed", "passed", "passed", "failed"]
    assert database("select count(*) from prices") == [(10,)]
    with open(project / result["checks"][3]["table"]) as file:
        checked_rows = [(int(row["id"]), float(row["price"]), row["category"] or None) for row in csv.DictReader(file)]
    [table] = project.run_json("diff", "./p")["tables"]
    assert (table["added"], table["removed"], table["changed"]) == (1, 11 - len(ids), mode != "append")
    project.run_command("accept", "./p")
    assert database("select id, cast(price as float), category from prices order by id") == checked_rows
    assert [row[0] for row in checked_rows] == list(ids)
