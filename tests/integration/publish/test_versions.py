import os
import shutil

from support.project import assert_error, dump, load, step


def publish_each(project, *texts, steps=None, **settings):
    """Run the pipeline on each of `texts`, and return the published files after each run."""
    snapshots = []
    for text in texts:
        project.write("t.csv", text)
        project.run(*(steps or [load(), dump()]), **settings)
        snapshots.append(project.read_files())
    return snapshots


def list_archived_files(project):
    return list(project.root.glob(".streamdag/versions/*/*"))


def test_rollback_reaches_every_retained_version(stateful):
    project = stateful
    snapshots = publish_each(project, "a\n1\n", "a\n2\n", "a\n3\n", "a\n4\n", "a\n4\n")
    assert len(list_archived_files(project)) == 6
    assert any(file.samefile(project / "out/t.csv") for file in list_archived_files(project))
    for files in (snapshots[2], snapshots[1]):
        project.run_command("rollback", "./p")
        assert (project.read_files(), project.get_dirty_reasons()) == (files, {})
    assert_error(project.run_command("rollback", "./p", status=1), "no-version", "./p")
    project.run_command("accept", "./p")
    assert project.read_files() == snapshots[2]
    project.write("t.csv", "a\n5\n")
    assert project.get_dirty_reasons() == {"./p": ["t.csv changed"]}
    assert not project.list_temporary_files()


def test_rollback_restores_the_set_of_files_and_dirties_dependants(project):
    project.write("t.csv", "a\n1\n")
    project.write("u.csv", "b\n1\n")
    reader = [step("load_resource", url="dependency://./p", resource=0), dump("copy")]
    for name in "tu":
        project.write_pipelines(p=[load(name), dump()], q=reader)
        project.run_command("run", "all")
    project.run_command("rollback", "./p")
    assert sorted(os.listdir(project / "out")) == ["datapackage.json", "t.csv"]
    assert list(project.get_dirty_reasons()) == ["./q"]


def test_rollback_restores_deleted_output_and_rejects_an_edited_version(project):
    publish_each(project, "a\n1\n")
    with open(project / "out/t.csv", "a") as file:
        file.write("9\n")
    _, second, _ = publish_each(project, "a\n1\n", "a\n2\n", "a\n3\n")
    shutil.rmtree(project / "out")
    project.run_command("rollback", "./p")
    assert project.read_files() == second
    with open(project / "out/t.csv", "a") as file:
        file.write("9\n")
    [last] = publish_each(project, "a\n4\n")
    for command in ("rollback", "diff"):
        assert_error(project.run_command(command, "./p", status=1), "corrupt-version", "out/t.csv")
    assert project.read_files() == last


def test_versions_can_be_deleted_or_disabled(project):
    publish_each(project, "a\n1\n", "a\n2\n")
    project.run_command("clean", "--versions")
    assert (list_archived_files(project), project.read_output()) == ([], "a\n2\n")
    publish_each(project, "a\n3\n", keep_versions=0)
    assert list_archived_files(project) == []
    assert_error(project.run_command("diff", "./p", status=1), "no-version", "./p")


def test_rollback_of_a_table_and_a_zip_together(project, database):
    def build_steps(mode):
        tables = {"t": {"resource-name": "t", "mode": mode}}
        return [load(), step("dump_to_sql", tables=tables), step("dump_to_zip", out_file="out/p.zip")]

    first, _ = publish_each(project, "a,b\n1,x\n", "a\n2\n3\n", steps=build_steps("rewrite"))
    assert [
        (table["name"], table["added"], table["fields_removed"]) for table in project.run_json("diff", "./p")["tables"]
    ] == [(name, 2, {"b": "string"}) for name in ("t", "t#sql")]
    project.run_command("rollback", "./p")
    assert (database("select * from t"), project.read_files(), project.get_dirty_reasons()) == ([(1, "x")], first, {})
    publish_each(project, "a,b\n4,y\n", steps=build_steps("append"))
    assert_error(project.run_command("rollback", "./p", status=1), "irreversible-load", "'t'")
    assert len(database("select * from t")) == 2


def test_diff_text_and_json(project):
    old = "id,price,code,legacy\n1,1.50,7,x\n2,2,8,x\n3,3,9,x\n"
    new = "id,price,code,note\n4,4,\x1b[0m,y\n2,2.25,8,\n1,1.5,7,y\n"
    publish_each(project, old, new, steps=[load(), step("set_keys", primaryKey="id"), dump()])
    assert project.run_command("diff", "./p").splitlines()[1:] == [
        "t: 3 rows",
        "  + field note (string)",
        "  - field legacy (string)",
        "  ~ field code: integer -> string",
        "  1 row added, 1 removed, 1 changed, by id",
        r"    + id '4', price '4', code '\x1b[0m', note 'y'",
        "    - id '3', price '3', code '9', legacy 'x'",
        "    ~ id '2': price '2' -> '2.25'",
    ]
    [table] = project.run_json("diff", "./p")["tables"]
    assert table["samples"]["changed"] == [{"key": {"id": "2"}, "old": {"price": "2"}, "new": {"price": "2.25"}}]
