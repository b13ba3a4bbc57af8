"""Arguments and options that several commands share."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

import click

from streamdag.cli.completion import complete_pipeline_id
from streamdag.errors import append_error_code
from streamdag.spec.variables import CommandLineValue

add_pipeline_argument = click.argument("pipeline_id", metavar="PIPELINE", shell_complete=complete_pipeline_id)


@dataclass
class InstanceOptions:
    """The values of --instance and --var, collected from before and after the command's name."""

    name: str | None = None
    variables: dict[str, CommandLineValue] = field(default_factory=dict)


def get_instance_options() -> InstanceOptions:
    options: InstanceOptions = click.get_current_context().meta.setdefault(__name__, InstanceOptions())
    return options


def add_instance_options[Command: Callable[..., Any]](command: Command) -> Command:
    add_instance = click.option(
        "--instance", metavar="NAME", callback=_store_instance, expose_value=False, help="The project instance to use."
    )
    add_variable = click.option(
        "--var",
        metavar="NAME=VALUE",
        multiple=True,
        callback=_store_variables,
        expose_value=False,
        help="Set a variable.",
    )
    return add_instance(add_variable(command))


def parse_assignments(assignments: Iterable[str]) -> dict[str, str]:
    """Parse the values of a NAME=VALUE option."""
    values = {}
    for assignment in assignments:
        name, separator, value = assignment.partition("=")
        if not (name and separator):  # the text is not quoted, as it may be a secret
            raise click.BadParameter(append_error_code("The format must be NAME=VALUE.", "invalid-argument"))
        values[name] = value
    return values


def create_usage_error(message: str, code: str) -> click.UsageError:
    """Return an error that click prints below the command's usage line."""
    return click.UsageError(append_error_code(message, code), click.get_current_context())


def _store_instance(_context: click.Context, _parameter: click.Parameter, name: str | None) -> None:
    if name == "":
        raise click.BadParameter(append_error_code("The name must not be empty.", "invalid-argument"))
    if name:
        get_instance_options().name = name


def _store_variables(_context: click.Context, _parameter: click.Parameter, assignments: tuple[str, ...]) -> None:
    for name, value in parse_assignments(assignments).items():
        get_instance_options().variables[name] = CommandLineValue(value)
