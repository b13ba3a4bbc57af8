import shutil

import pytest
import yaml

import streamdag
from support.project import assert_error, dump, load, step

DEV = ("--instance", "dev")
PROD = ("--instance", "prod")


def test_instances_have_separate_variables_state_and_caches(stateful):
    project = stateful
    project.write("t.csv", "a\n1\n2\n3\n")
    project.write("streamdag.yaml", yaml.safe_dump({"instances": {"dev": {"vars": {"rows": 1}}, "prod": None}}))
    steps = [
        load(limit_rows="${var.rows}"),
        {**project.write_counting_script("slow"), "cache": True},
        dump("out/${instance}"),
    ]
    project.write_pipelines(p={"vars": {"rows": None}, "pipeline": steps})
    project.run_command("run", "./p", *PROD)
    assert (project.get_dirty_reasons(*PROD), project.get_dirty_reasons(*DEV)) == ({}, {"./p": ["has never run"]})
    project.run_command(*DEV, "run", "dirty")
    assert [project.read_output(directory=f"out/{name}") for name in ("dev", "prod")] == ["a\n1\n", "a\n1\n2\n3\n"]
    assert project.get_dirty_reasons(*DEV, "--var", "rows=2")["./p"][0] == "its variable rows changed"
    project.run_command("clean", *DEV)
    project.environment["STREAMDAG_INSTANCE"] = "prod"
    project.run_command("run", "./p")
    assert project.count_runs("slow") == 2
    assert_error(project.run_command("plan", "--instance", "prdo", status=2), "unknown-instance", "'prod'")
    assert_error(project.run_command("plan", "--var", "row=2", status=2), "unknown-variable", "'rows'")


def test_run_function_accepts_an_instance_and_variables(project):
    project.write("t.csv", "a\n1\n2\n3\n")
    spec = {"pipeline": [load(limit_rows="${var.n}"), dump("${instance}")], "checks": ["no_type_changes"]}
    [outcome] = streamdag.run(spec, root=project.root, instance="custom", vars={"n": 2})
    assert (project.read_output(directory="custom"), outcome.checks[0]["status"]) == ("a\n1\n2\n", "passed")


def test_instance_can_read_and_be_checked_against_another(project):
    project.write("t.csv", "a\n1\n2\n3\n")
    sample = step("load_resource", url="dependency://./p@prod", resource="t", limit_rows=2)
    checks = [{"row_count": {"max_drop": 0}, "against": "prod"}]
    project.write_pipelines(
        p={"pipeline": [load(), dump("${instance}")], "checks": checks}, q=[sample, dump("q-${instance}")]
    )
    assert_error(project.run_command("run", "./q", *DEV, status=1), "not-found", "prod/datapackage.json")
    assert project.run_for_statuses("+./q", *PROD) == {"./p": "succeeded", "./q": "succeeded"}
    assert project.run_for_statuses("+./q", *DEV) == {"./q": "succeeded"}
    assert project.read_output(directory="q-dev") == "a\n1\n2\n"
    project.write("t.csv", "a\n7\n")
    output = project.run_command("run", "./p", *DEV, status=1)
    assert_error(output, "check-failed", "1 row", "had 3", "`streamdag accept ./p --instance dev`")
    [table] = project.run_json("diff", "./p", *DEV, "--against", "prod")["tables"]
    assert (table["added"], table["removed"]) == (1, 3)
    project.run_command("run", "./p", *PROD, status=1)
    project.run_command("accept", "./p", *PROD)
    assert project.get_dirty_reasons("./q", *DEV)["./q"][0] == "the output of ./p@prod changed"


@pytest.mark.parametrize("target", [dump(), step("dump_to_zip", out_file="out/p.zip")])
def test_instance_cannot_overwrite_the_package_of_another(project, target):
    project.write("t.csv", "a\n1\n")
    project.write_pipelines(p=[load(), target])
    project.run_command("run", "./p", *PROD)
    shutil.rmtree(project / ".streamdag")
    expected_files = project.read_files()
    project.write("t.csv", "a\n2\n")
    for instance in (DEV, ()):
        assert_error(project.run_command("run", "./p", "--force", *instance, status=1), "instance-conflict", "'prod'")
    assert project.read_files() == expected_files


def test_instance_cannot_overwrite_a_file_in_the_package_of_another(project):
    def set_path(path):
        return step("update_resource", resources="t", metadata={"path": path})

    project.write("t.csv", "a\n1\n")
    project.run(load(), step("set_types", on_error="quarantine"), set_path("data/t.csv"), dump())
    project.write_pipelines(p=[load(), set_path("t.rejected.csv"), dump("out/data")])
    assert_error(project.run_command("run", "./p", *DEV, status=1), "instance-conflict", "t.rejected.csv", "'default'")
    project.write_pipelines(p=[load(), dump("out/data")])
    assert_error(project.run_command("run", "./p", *DEV, status=1), "instance-conflict", "out/data/t.csv", "'default'")


def test_tables_belong_to_an_instance_and_are_compared_by_resource(project, database):
    project.write("t.csv", "a\n1\n2\n")
    steps = [load(), step("dump_to_sql", tables={"${var.table}": {"resource-name": "t"}})]
    checks = [{"row_count": {"max_drop": 0, "against": "prod"}}]
    project.write_pipelines(p={"vars": {"table": "t_${instance}"}, "pipeline": steps, "checks": checks})
    project.run_command("run", "./p", *PROD)
    shutil.rmtree(project / ".streamdag")
    output = project.run_command("run", "./p", *DEV, "--var", "table=t_prod", status=1)
    assert_error(output, "instance-conflict", "'t_prod'", "'prod'")
    project.write("t.csv", "a\n1\n")
    assert_error(project.run_command("run", "./p", *DEV, status=1), "check-failed", "1 row", "had 2")
    assert database("select * from t_prod") == [(1,), (2,)]
