"""Steps under Python's lazy imports, and failures that a step cannot report itself."""

import subprocess
import sys

import pytest

from support.project import dump, load, step

REPORT_MODE = """
    import sys
    import helper
    import never_installed
    from datapackage_pipelines.wrapper import process
    # The runner imported these before it forked, though this step has not used them.
    assert {"polars", "pyarrow", "streamdag.sdk.loading.source_resource"} <= sys.modules.keys()
    import pandas
    assert pandas.DataFrame({"a": [1]})["a"].sum() == 1
    process(process_row=lambda row, *_: {"id": f"{helper.PREFIX}-{sys.get_lazy_imports()}"})
"""


@pytest.mark.parametrize("setting", ["variable", "option", "pipeline"])
def test_global_lazy_mode_applies_to_user_code_and_its_modules_are_tracked(project, setting):
    project.write("t.csv", "id\na\n")
    project.write("helper.py", "PREFIX = 'x'")
    variables = {"PYTHON_LAZY_IMPORTS": "all"}
    steps = [load(), project.write_script("report_mode", REPORT_MODE), step("sort", **{"sort-by": "{id}"}), dump()]
    project.write_pipelines(p={"pipeline": steps, "environment": variables if setting == "pipeline" else {}})
    options = ["-X", "lazy_imports=all"] if setting == "option" else []
    environment = project.environment | (variables if setting == "variable" else {})
    command = [sys.executable, *options, "-m", "streamdag", "run", "./p"]
    subprocess.run(command, cwd=project.root, env=environment, check=True)
    assert project.read_output() == "id\nx-all\n"
    project.write("helper.py", "PREFIX = 'y'")
    assert project.get_dirty_reasons() == {"./p": ["helper.py changed"]}


def test_lazy_import_is_tracked_on_first_use(project):
    source = """
        lazy import unused
        lazy from helper import PREFIX
        lazy from streamdag import Package, processor
        @processor
        def add_prefix(package: Package, *, separator: str):
            for table in package.select():
                table.map_rows(lambda row: {"id": PREFIX + separator + row["id"]})
    """
    project.write("helper.py", "PREFIX = 'x'")
    project.write("unused.py", "")
    add_prefix = project.write_script("add_prefix", source) | {"parameters": {"separator": 1}}
    assert project.transform_csv("id\na\n", add_prefix) == "id\nx1a\n"
    project.write("helper.py", "PREFIX = 'y'")
    project.write("unused.py", "1")
    assert project.get_dirty_reasons() == {"./p": ["helper.py changed"]}


def test_failed_lazy_import_has_a_traceback(project):
    output = project.run_failing(project.write_script("broken", "lazy import never_installed\nnever_installed.call()"))
    assert "broken.py" in output and "never_installed" in output


def test_error_that_also_breaks_error_reporting_is_shown(project):
    source = """
        import sys
        def raise_error(event, arguments):
            if event in ("open", "import", "object.__getattr__"):
                raise RuntimeError("the hook failed")
        sys.addaudithook(raise_error)
        sys.stderr.close()
        open("t.csv")
    """
    assert "the hook failed" in project.run_failing(project.write_script("broken", source))
