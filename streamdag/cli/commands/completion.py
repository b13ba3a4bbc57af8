"""`streamdag completion`."""

import click
from click.shell_completion import get_completion_class

_PROGRAM_NAMES = ("streamdag", "dpp")


@click.command("completion", epilog='Example: eval "$(streamdag completion bash)"')
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def print_completion_script(context: click.Context, shell: str) -> None:
    """Print a shell script that completes commands, options and pipeline ids."""
    completion_class = get_completion_class(shell)
    assert completion_class
    for name in _PROGRAM_NAMES:
        click.echo(completion_class(context.find_root().command, {}, name, f"_{name.upper()}_COMPLETE").source())
