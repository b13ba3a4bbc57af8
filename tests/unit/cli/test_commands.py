import shlex

import click
import pytest
from click.shell_completion import ShellComplete
from click.testing import CliRunner

from streamdag.cli import main

COMMAND_NAMES = [
    *("accept", "clean", "completion", "diff", "init", "lineage", "logs", "maintain", "new", "plan", "rollback"),
    *("run", "scheduler", "schema", "serve", "server", "show", "validate", "watermark", "worker"),
]


def test_every_command_is_found_by_its_declared_name():
    assert [main.get_command(None, name).name for name in main.list_commands(None)] == COMMAND_NAMES


@pytest.mark.parametrize("name", ["options", "__init__", "run.py", "./p", ""])
def test_other_names_are_not_commands(name):
    assert main.get_command(None, name) is None


@pytest.mark.parametrize("name", main.list_commands(None))
def test_each_command_has_a_valid_example(name):
    command = main.get_command(None, name)
    assert "Example: " in CliRunner().invoke(command, ["--help"]).output
    example = command.epilog.partition(f"streamdag {name}")[2].partition("\n")[0]
    command.make_context(name, shlex.split(example.partition(" > ")[0].removesuffix(')"')), click.Context(main))


def list_completions(line):
    *words, incomplete = line.split(" ")
    return ShellComplete(main, {}, "streamdag", "").get_completions(words, incomplete)


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("ro", "rollback"),
        ("run --con", "--concurrency"),
        ("run ", "./reports/monthly ./sales ./stock all dirty"),
        ("run s", "sales stock"),
        ("maintain d", "dirty"),
        ("--instance dev plan ./sales,+./r", "./sales,+./reports/monthly"),
        ("logs ", "./reports/monthly ./sales ./stock"),
        *((f"{name} ./sa", "./sales") for name in ("accept", "diff", "rollback", "show", "watermark")),
    ],
)
def test_completions(project, monkeypatch, line, expected):
    project.write_pipelines(sales=[], stock=[], **{"a b; c": []})
    project.write_pipelines("reports", monthly=[])
    project.write("broken/pipeline-spec.yaml", "a: [")
    monkeypatch.chdir(project.root)
    assert [completion.value for completion in list_completions(line)] == expected.split()


@pytest.mark.parametrize("name", ["new", "validate"])
def test_path_arguments_complete_as_files(name):
    assert [completion.type for completion in list_completions(f"{name} ")] == ["file"]
