"""Planning, checks, diff, lineage and crash recovery on the example plugin's destination."""

import json
import os

import pytest

from support.project import REPOSITORY, assert_error, dump, load, step

pytestmark = pytest.mark.fused
KILL_HOOK = """
import itertools, os
from fixed_width.destinations.json_table import JsonTransaction

commit = JsonTransaction.commit
counter = itertools.count()
if os.environ.get("KILL_AT_COMMIT"):
    JsonTransaction.commit = lambda self: os.kill(os.getpid(), 9) if next(counter) == {commit_count} else commit(self)
"""


@pytest.fixture
def project(project, tmp_path_factory):
    site = tmp_path_factory.mktemp("site")
    metadata = site / "example_plugin-1.0.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text("Name: example-plugin\nVersion: 1.0\n")
    (metadata / "entry_points.txt").write_text("[streamdag.plugins]\nfixed = fixed_width\n")
    (site / "fixed_width").symlink_to(REPOSITORY / "docs/example-plugin/fixed_width")
    project.environment["PYTHONPATH"] = str(site)
    return project


def dump_table(table="t", **parameters):
    return step("fixed.dump_to_json_table", resource="t", path="tables", table=table, **parameters)


def read_rows(project, table="t"):
    return [tuple(row.values()) for row in json.loads((project / f"tables/{table}.json").read_bytes())["rows"]]


def test_planner_orders_readers_and_detects_a_dropped_table(project):
    project.write("t.csv", "id\n1\n")
    project.write_pipelines(
        reader=[step("load", from_="tables/t.json", name="t", property="rows"), dump()],
        writer=[load(), dump_table()],
        sibling=[load(), dump_table("other")],
    )
    order = list(project.run_for_statuses("all"))
    assert order.index("./writer") < order.index("./reader")
    assert project.read_output() == "id\n1\n"
    (project / "tables/t.json").unlink()
    reasons = project.get_dirty_reasons()
    assert (reasons.keys(), reasons["./writer"]) == ({"./writer", "./reader"}, ["its table t was dropped"])


def test_overwrite_after_a_watermark_is_a_spec_error(project):
    project.write("t.csv", "id\n1\n")
    project.write_pipelines(
        p=[load(watermark="id"), dump_table()], q=[load(watermark="id"), dump_table("u", mode="append")]
    )
    output = project.run_command("run", "all", status=1)
    assert_error(output, "unsafe-overwrite", "pipeline-spec.yaml", "'t'")
    assert [path.name for path in (project / "tables").glob("*.json")] == ["u.json"]


def test_check_gets_the_merged_table_and_diff_shows_the_rejected_run(project):
    steps = [load(), dump_table(mode="merge_upsert", keys=["id"])]
    checks = [{"row_count": {"max": 2}}]
    project.write("t.csv", "id,name\n1,a\n2,b\n")
    project.run(*steps, checks=checks)
    project.write("t.csv", "id,name\n2,c\n3,d\n")
    assert_error(project.run(*steps, checks=checks, status=1), "check-failed", "3")
    assert read_rows(project) == [("1", "a"), ("2", "b")]
    [table] = project.run_json("diff", "./p")["tables"]
    assert (table["added"], table["removed"], table["changed"]) == (1, 0, 1)
    project.run_command("accept", "./p")
    assert read_rows(project) == [("1", "a"), ("2", "c"), ("3", "d")]


def test_rollback_restores_an_overwritten_table(project):
    original = {"marks": [], "columns": {"id": "integer", "note": "text"}, "rows": [{"id": "7", "note": None}]}
    project.write("tables/t.json", json.dumps(original))
    for text in ("id\n1\n", "id\n2\n"):
        project.write("t.csv", text)
        project.run(load(), dump_table())
    for expected in (("1",), ("7", None)):
        project.run_command("rollback", "./p")
        assert read_rows(project) == [expected]


def test_lineage_names_the_table_and_its_columns(project):
    project.write("t.csv", "id,unrelated\n1,2\n")
    project.run(load(), step("rename_fields", fields={"id": "key"}), dump_table())
    graph = json.loads(project.run_command("lineage", "--column", "key", "--format", "json"))
    columns = [(node["table"], node["column"]) for node in graph["nodes"] if node["table"]]
    assert columns == [("tables/t.json", "key"), ("t.csv", "id")]


@pytest.mark.parametrize("commit_count", [0, 1])
def test_kill_between_commits_neither_loses_nor_repeats_rows(project, commit_count):
    """Recovery completes a run after its first commit. It discards one before that, which therefore runs again."""
    steps = [load(), dump_table("first", mode="append"), dump_table("second", mode="append"), dump()]
    project.write("t.csv", "id\n1\n")
    project.run(*steps)
    project.write("t.csv", "id\n2\n")
    project.write("hook/sitecustomize.py", KILL_HOOK.format(commit_count=commit_count))
    project.environment["PYTHONPATH"] += f"{os.pathsep}hook"
    project.environment["KILL_AT_COMMIT"] = "1"
    assert_error(project.run(*steps, status=1), "process-died")
    del project.environment["KILL_AT_COMMIT"]
    assert project.run_for_statuses("dirty") == ({} if commit_count else {"./p": "succeeded"})
    assert read_rows(project, "first") == read_rows(project, "second") == [("1",), ("2",)]
    assert project.read_output() == "id\n2\n"
    assert [*project.list_temporary_files(), *project.root.rglob("*.prepared")] == []


def test_primary_key_holds_over_the_whole_table(project):
    steps = load(), step("set_keys", primaryKey="id"), dump_table(mode="append")
    for text in ("id\n1.5\n", "id\n2.5\n"):
        project.write("t.csv", text)
        project.run(*steps)
    project.write("t.csv", "id\n3.5\n1.50\n")
    assert_error(project.run(*steps, status=1), "key-violated", "id = 1.5")
    assert len(read_rows(project)) == 2
    assert "id = 1.5" in project.run(*steps, constraints="warn")
    assert len(read_rows(project)) == 4
