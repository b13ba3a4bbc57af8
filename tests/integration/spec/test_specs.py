import subprocess
import sys

import pytest

from support.project import assert_error, dump, load, step
from support.specs import NO_OP


def test_unknown_id_is_a_usage_error(project):
    project.write_pipelines(sales=[NO_OP])
    assert_error(project.run_command("run", "./sale", status=2), "unknown-pipeline", "'./sales'")


def test_selector_runs_each_match(project):
    project.write_pipelines(a=[NO_OP], ab=[NO_OP], b=[NO_OP])
    project.write_pipelines("sub", c=[NO_OP])
    assert [result["id"] for result in project.run_json("run", "./sub/c,./a%")] == ["./a", "./ab", "./sub/c"]


def test_invalid_spec_does_not_affect_other_pipelines(project):
    project.write("a/pipeline-spec.yaml", "x:\n  pipeline: [\n")
    project.write_pipelines("b", invalid=[step("unknown")], valid=[NO_OP])
    listing = project.run_command()
    assert_error(listing, "invalid-yaml", "- ./a/pipeline-spec.yaml (*)(E)\n\ta/pipeline-spec.yaml, line 3: ")
    assert_error(listing, "unknown-processor", "- ./b/invalid (*)(E)\n")
    assert_error(project.run_command("plan"), "unknown-processor", "./b/invalid: invalid")
    assert project.run_json("plan", "b/invalid")[0]["error_codes"] == ["unknown-processor"]
    results = project.run_json("run", "all", status=1)
    assert [result["success"] for result in results] == [False, False, True]
    assert [result["error_code"] for result in results[:2]] == ["invalid-yaml", "unknown-processor"]
    assert_error(project.run_command("run", "./a/x", status=1), "invalid-yaml")


@pytest.mark.parametrize(
    ("steps", "code"),
    [([step("filtr")], "unknown-processor"), ([step("filtr"), step("load")], "invalid-spec")],
)
def test_spec_error_is_reported_before_any_step_starts(project, steps, code):
    first = project.write_script("first", "open('started', 'w')")
    assert_error(project.run_failing(first, *steps), code, "line 5", "'filtr'")
    assert not (project / "started").exists()


def test_unknown_keys_are_logged_and_trailing_tabs_allowed(project):
    project.write(
        "pipeline-spec.yaml", "p:\n  owner: ann\t\n  pipeline:\n  - run: printer\n    parameters: {colour: red}\n"
    )
    output = project.run_command("run", "p", "--verbose")
    assert "line 2: The unknown key 'owner'" in output
    assert "line 5: The unknown key 'colour'" in output


def test_processors_are_resolved_in_dpp_order(project):
    project.write("sub/t.csv", "a\nx\n")
    project.write("site/datapackage_pipelines_pack/__init__.py", "")
    project.environment |= {"DPP_PROCESSOR_PATH": "none;one:two", "PYTHONPATH": str(project / "site")}
    paths = ["sub/near", "one/near", "sub/my/deep", "up", "one/far", "two/far", "two/printer", "one/pack/task"]
    for path in [*paths, "site/datapackage_pipelines_pack/processors/task"]:
        project.write_row_script(path, f"row['a'] += ' {path[:3]}'")
    names = ["near", "my.deep", "..up", "far", "printer", "pack.task"]
    project.write_pipelines("sub", p=[load(), *map(step, names), dump()])
    project.run_command("run", "./sub/p")
    assert project.read_output(directory="sub/out") == "a\nx sub sub up one two sit\n"


def test_environment_reaches_addresses_and_user_code(project):
    project.write("data.csv", "a\nx\n")
    copy_variable = project.write_row_script("copy_variable", "row['a'] = os.environ['DEBUG']")
    project.run(
        step("load", from_="env://FILE", name="t"),
        copy_variable,
        dump(),
        environment={"FILE": "data.csv", "DEBUG": True},
    )
    assert project.read_output() == "a\nTrue\n"


def test_listing_imports_no_data_library(project):
    source = "import polars\nfrom streamdag import *\n@processor(traits=StepTraits())\ndef custom(package): ..."
    table = step("dump_to_sql", engine="sqlite:///a.db", tables={"t": {"resource-name": "t"}})
    lake = step("dump_to_iceberg", resource="t", path="lake", table="t")
    project.write_pipelines(p=[load(), project.write_script("custom", source), table, lake, dump()])
    command = [sys.executable, "-X", "importtime", "-m", "streamdag"]
    result = subprocess.run(command, cwd=project.root, capture_output=True, text=True, check=True)
    assert "- ./p (*)\n" in result.stdout
    assert not {line.split()[-1] for line in result.stderr.splitlines()} & {
        "polars",
        "pyarrow",
        "duckdb",
        "frictionless",
    }
