"""Help, usage errors and shell completion."""

import subprocess
import sys

import pytest

from streamdag.cli import main
from support.project import COMMAND, assert_error


def test_help_lists_every_command_and_imports_no_data_library():
    result = subprocess.run([sys.executable, "-X", "importtime", COMMAND, "--help"], capture_output=True, text=True)
    assert "streamdag new sales.csv" in result.stdout
    assert [name for name in main.list_commands(None) if f"\n  {name} " not in result.stdout] == []
    assert not {line.split()[-1] for line in result.stderr.splitlines()} & {"polars", "pyarrow", "duckdb"}


@pytest.mark.parametrize(
    ("arguments", "code", "values"),
    [
        (["rnu", "all"], "unknown-command", ["'rnu'", "'run'"]),
        (["./x"], "unknown-command", ["'./x'", "`streamdag run ID`"]),
        (["run"], "invalid-argument", ["SELECTOR"]),
        (["plan", "--var", "region"], "invalid-argument", ["--var", "NAME=VALUE"]),
        (["--instance", "", "plan"], "invalid-argument", ["--instance"]),
    ],
)
def test_usage_errors(project, arguments, code, values):
    assert_error(project.run_command(*arguments, status=2), code, *values)


def test_bash_completes_for_both_program_names_and_writes_nothing(project):
    project.write_pipelines(sales=[], stock=[])
    project.write("broken/pipeline-spec.yaml", "a: [")
    original_paths = sorted(project.root.rglob("*"))
    script = """
        eval "$(streamdag completion bash)"
        for program in streamdag dpp; do
            COMP_WORDS=($program run ./sa) COMP_CWORD=2 COMPREPLY=()
            $(complete -p $program | cut -d' ' -f5) $program && echo "${COMPREPLY[@]}"
        done
    """
    environment = project.environment | {"PATH": f"{COMMAND.parent}:{project.environment['PATH']}"}
    output = subprocess.check_output(["bash", "-c", script], cwd=project.root, env=environment, text=True)
    assert output == "./sales\n./sales\n"
    assert sorted(project.root.rglob("*")) == original_paths
