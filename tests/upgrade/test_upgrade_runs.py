"""An upgrade rewrites the output of pipelines that overwrite, and their dependants do not take that for new data."""

from support.project import dump, load, step
from support.servers import Database

# Its output depends on streamdag's version, as a reader's may.
VERSIONED_STEP = "import streamdag\nrow['note'] = streamdag.__version__"
APPEND = step("dump_to_sql", engine="sqlite:///target.db", tables={"t": {"resource-name": "t", "mode": "append"}})


def install_version(project, version):
    """Make streamdag report `version` in `project`, through a `sitecustomize` hook.

    The hook is an input of user code, so its content does not depend on `version`.
    """
    project.write("../hook/sitecustomize.py", "import os, streamdag\nstreamdag.__version__ = os.environ['VERSION']")
    project.environment |= {"PYTHONPATH": str(project.root.parent / "hook"), "VERSION": version}


def count_rows(project):
    return Database(f"sqlite:///{project / 'target.db'}")("select count(*) from t")[0][0]


def test_consecutive_upgrades_and_forced_runs_append_nothing_but_new_rows_do(project):
    project.write("t.csv", "id,note\n1,a\n")
    project.write_pipelines(
        source=[load(), project.write_row_script("versioned", VERSIONED_STEP), dump()],
        relay=[step("load", from_="out/t.csv"), dump("relayed")],
        target={
            "dependencies": [{"pipeline": "./source"}, {"datapackage": "relayed/datapackage.json"}],
            "pipeline": [step("load", from_="relayed/t.csv"), APPEND],
        },
    )
    project.run_for_statuses("dirty")

    install_version(project, "8.0.0")
    project.run_command("run", "./relay", "--force")  # out of order, so that it runs again for its input alone
    assert project.run_for_statuses("dirty") == {"./source": "succeeded", "./relay": "succeeded"}
    install_version(project, "9.0.0")
    project.run_command("run", "./source")
    assert project.run_for_statuses("./source,dirty") == {"./source": "succeeded", "./relay": "succeeded"}
    assert (project.read_output(directory="relayed"), count_rows(project)) == ("id,note\n1,9.0.0\n", 1)

    install_version(project, "10.0.0")
    project.write("t.csv", "id,note\n2,a\n")
    assert project.run_for_statuses("dirty").keys() == {"./source", "./relay", "./target"}
    assert count_rows(project) == 2


def test_upgrade_does_not_read_cache_entries_of_another_version(project):
    """An entry pickles some values by class path, which may differ between versions."""
    project.write("t.csv", "a\n1\n")
    steps = [load(), {**project.write_counting_script("counting"), "cache": True}, dump()]
    for version, expected_run_count in (("1.0", 1), ("1.0", 1), ("1.1", 2)):
        install_version(project, version)
        project.run(*steps)
        assert project.count_runs("counting") == expected_run_count
