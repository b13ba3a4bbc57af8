"""`streamdag init`."""

import click

from streamdag.cli.current_project import open_recovered_project
from streamdag.cli.options import add_instance_options


@click.command("init", epilog="Example: streamdag init")
@add_instance_options
def delete_run_state() -> None:
    """Make every pipeline dirty by deleting all run records, but not outputs or caches."""
    open_recovered_project().state.delete_runs()
    click.echo("Every pipeline is dirty now.")
