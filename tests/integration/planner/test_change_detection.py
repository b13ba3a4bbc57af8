import os
import py_compile
import shutil
import sqlite3
import subprocess
import sys

import pytest

from support.project import dump, load, step

READER = """
import glob, helper, polars
row["v"] += helper.SUFFIX + open("link.txt").read() + os.environ.get("MODE", "") + str("SOURCE" in dict(os.environ))
row["v"] += "".join(open(name).read() for name in glob.glob("parts/*")) + polars.read_csv("native.csv")["a"][0]
try: row["v"] += open("optional.txt").read()
except OSError: pass
open("temporary.txt", "w").write(str(time.time())); open("temporary.txt").read(); os.listdir(".")
"""


def write_spec(project, row_limit=None, **settings):
    steps = [step("load", from_="env://SOURCE", name="t", limit_rows=row_limit), step("reader"), dump()]
    project.write_pipelines(p={"pipeline": steps, **settings})


def create_inputs(project):
    files = {"t.csv": "v\nold\n", "helper.py": "SUFFIX = 'a'", "one.txt": "1", "two.txt": "2", "parts/a": "a"}
    for name, content in {**files, "native.csv": "a\nx\n", "copy.csv": "v\nold\n"}.items():
        project.write(name, content)
    (project / "link.txt").symlink_to("one.txt")
    py_compile.compile(project / "helper.py")
    project.write_row_script("reader", READER)
    project.environment["SOURCE"] = "t.csv"
    write_spec(project)


def edit_preserving_mtime(path, content):
    status = path.stat()
    path.write_text(content)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


def test_each_change_is_detected_and_reported(stateful):
    project = stateful
    changes = {
        "has never run": lambda: create_inputs(project),
        "t.csv changed": lambda: edit_preserving_mtime(project / "t.csv", "v\nnew\n"),
        "helper.py changed": lambda: edit_preserving_mtime(project / "helper.py", "SUFFIX = 'b'"),
        "reader.py changed": lambda: project.write_row_script("reader", READER + "# edited"),
        "link.txt changed": lambda: [(project / "link.txt").unlink(), (project / "link.txt").symlink_to("two.txt")],
        "parts/b is new": lambda: project.write("parts/b", "b"),
        "parts/a was deleted": (project / "parts/a").unlink,
        "optional.txt is new": lambda: project.write("optional.txt", "o"),
        "native.csv changed": lambda: project.write("native.csv", "a\ny\n"),
        "the variable MODE changed": lambda: project.environment.update(MODE="m"),
        "its output out/t.csv was edited": lambda: project.write("out/t.csv", "v\n"),
        "its output out/datapackage.json was deleted": (project / "out/datapackage.json").unlink,
        "its `environment` changed": lambda: write_spec(project, environment={"A": 1}),
        "its spec changed at step 1, load": lambda: write_spec(project, row_limit=5, environment={"A": 1}),
    }
    for reason, change in changes.items():
        change()
        assert project.get_dirty_reasons() == {"./p": [reason]}
        assert project.run_for_statuses("dirty") == {"./p": "succeeded"}
    assert project.read_output() == "v\nnewb2mTruebyo\n"
    assert "- ./p\n" in project.run_command()
    project.environment["SOURCE"] = "copy.csv"
    assert project.get_dirty_reasons() == {"./p": ["the variable SOURCE changed"]}
    assert "- ./p (*)\n" in project.run_command()


def test_irrelevant_changes_leave_the_pipeline_clean(stateful):
    create_inputs(stateful)
    stateful.run_command("run", "dirty")
    stateful.write("t.csv", "v\nold\n")
    stateful.write("temporary.txt", "written by the step")
    stateful.environment["UNREAD"] = "1"
    write_spec(stateful, title="A title", retries=3)
    assert stateful.run_for_statuses("dirty") == stateful.run_for_statuses("./p", "--dirty") == {}
    assert stateful.run_for_statuses("./p") == {"./p": "succeeded"}


def test_moved_project_stays_clean(project):
    create_inputs(project)
    project.run_command("run", "dirty")
    project.root = shutil.move(project.root, project.root.with_name("moved"))
    assert project.get_dirty_reasons() == {}


def test_clean_pipeline_is_planned_without_opening_data_files(stateful):
    stateful.transform_csv("a\n1\n")
    audit_hook = "import sys; sys.addaudithook(lambda event, args: event == 'open' and print('opened', args[0]))"
    command = [sys.executable, "-c", f"{audit_hook}; from streamdag.cli import main; main(['run', 'dirty'])"]
    output = subprocess.check_output(command, cwd=stateful.root, env=stateful.environment, text=True)
    assert ("pipeline-spec.yaml" in output, "1 clean" in output, ".csv" in output) == (True, True, False)


def test_input_modified_during_the_run_leaves_the_pipeline_dirty(stateful):
    edit = stateful.write_row_script(
        "edit", "os.path.exists('done') or __import__('polars').select(a=2).write_csv('t.csv')"
    )
    assert stateful.transform_csv("a\n1\n", edit) == "a\n1\n"
    assert stateful.get_dirty_reasons() == {"./p": ["t.csv changed during the last run"]}


def test_failure_preserves_the_last_success(stateful):
    stateful.transform_csv("a\n1\n")
    stateful.run_expecting_error("a\n1,2\n")
    assert stateful.get_dirty_reasons() == {"./p": ["t.csv changed"]}
    stateful.write("t.csv", "a\n1\n")
    assert stateful.get_dirty_reasons() == {}


def test_declared_inputs_are_tracked(project):
    project.write("data/deep/a.bin", "a")
    project.write("notes.txt", "a")
    project.run({**step("update_package"), "inputs": ["data", "*.txt", "later.bin"]})
    for name, reason in {"data/deep/a.bin": "changed", "more.txt": "is new", "later.bin": "is new"}.items():
        project.write(name, "b")
        assert f"{name} {reason}" in project.get_dirty_reasons()["./p"]


def test_sqlite_file_read_by_user_code_is_tracked(project):
    database = sqlite3.connect(project / "lookup.db", isolation_level=None)
    database.executescript("pragma journal_mode = wal; create table t (a)")
    project.transform_csv(
        "a\n1\n",
        project.write_row_script("query", "import sqlite3; sqlite3.connect('lookup.db').execute('select * from t')"),
    )
    assert project.get_dirty_reasons() == {}
    database.execute("insert into t values (1)")
    assert project.get_dirty_reasons() == {"./p": ["lookup.db-wal changed"]}


def test_imported_libraries_are_not_inputs(project):
    project.transform_csv(
        "a\n1\n",
        project.write_row_script(
            "imports", "import pandas, requests, tempfile; tempfile.TemporaryDirectory().cleanup()"
        ),
    )
    assert project.get_dirty_reasons() == {}


@pytest.mark.parametrize(
    ("settings", "cache", "expected"),
    [
        ({}, False, "that cannot be checked"),
        ({"max_age": "1h"}, False, None),
        ({"max_age": "1ms"}, False, "`max_age` has passed"),
        ({"schedule": {"crontab": "0 0 29 2 *"}}, False, None),
        ({"max_age": "1ms"}, True, None),
    ],
)
def test_unchecked_input_is_dirty_unless_cached_or_unexpired(project, settings, cache, expected):
    project.write("t.csv", "a\n1\n")
    project.run(load(), {**project.write_row_script("shell", "os.system('true')"), "cache": cache}, dump(), **settings)
    reasons = project.get_dirty_reasons().get("./p", [])
    assert [reason.partition(":")[0] for reason in reasons] == (
        [f"shell started a process, and {expected}"] if expected else []
    )


def test_schedule_tick_expires_an_unchecked_input(project):
    project.write("t.csv", "a\n1\n")
    project.run(load(), project.write_row_script("shell", "os.system('true')"), schedule={"crontab": "0 6 mon * *"})
    with sqlite3.connect(project / ".streamdag/state.db") as state:
        state.execute(
            "update records set value = json_set(value, '$.started_at', unixepoch() - 8 * 86400) where kind = 'success'"
        )
    assert project.get_dirty_reasons() == {"./p": ["shell started a process, and its schedule has ticked"]}


def test_obsolete_files_are_deleted_unless_edited(stateful):
    for name in "tuv":
        stateful.write(f"{name}.csv", "a\n1\n")
    stateful.run(load(), load("u"), load("v"), dump())
    stateful.write("out/v.csv", "edited")
    stateful.run(load(), dump())
    stateful.run(load(), dump("elsewhere"))
    assert sorted(path.name for path in stateful.read_files()) == ["datapackage.json", "t.csv", "v.csv"]


def test_pipeline_that_reads_its_own_output_becomes_clean(stateful):
    stateful.write("t.csv", "a\n1\n")
    previous = step(
        "load_resource", url="out/datapackage.json", resources={"t": {"name": "old", "path": "old.csv"}}, required=False
    )
    for _ in range(2):
        stateful.run(previous, load(), dump())
        assert stateful.get_dirty_reasons() == {}


def test_missing_paths_and_files_updated_in_place_are_inputs(project):
    body = """
    import glob, pathlib
    glob.glob("in/*/x.csv"), list(pathlib.Path("late").glob("*.csv")), os.path.expandvars("$MODE")
    try: import optional
    except ImportError: pass
    notes = open("notes.txt").read(); open("notes.txt", "w").write(notes + ".")
    """
    for name in ("t.csv", "notes.txt", "in/2021/other"):
        project.write(name, "v\n1\n")
    optional_load = step("load_resource", url="package", resource="t", required=False)
    project.run(load(), project.write_row_script("reader", body), optional_load, dump())
    assert project.get_dirty_reasons() == {}
    for name in ("in/2021/x.csv", "late/a.csv", "optional.py", "notes.txt", "package/datapackage.json"):
        project.write(name, "")
    project.environment["MODE"] = "m"
    assert set(project.get_dirty_reasons()["./p"]) == {
        *(f"{name} is new" for name in ("in/2021/x.csv", "late/a.csv", "optional.py", "package/datapackage.json")),
        "notes.txt changed",
        "the variable MODE changed",
    }


def test_empty_selector_is_a_usage_error(project):
    project.write_pipelines(p=[load()])
    project.run_command("run", "", status=2)
    assert project.get_dirty_reasons() == {"./p": ["has never run"]}
