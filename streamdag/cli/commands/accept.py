"""`streamdag accept`."""

import click

from streamdag.cli.current_project import create_planner, select_one_pipeline
from streamdag.cli.options import add_instance_options, add_pipeline_argument
from streamdag.cli.output import describe_version, print_lock_wait_notice, print_text
lazy from streamdag.publish.rollback import accept_held_version


@click.command("accept", epilog="Example: streamdag accept ./sales")
@add_pipeline_argument
@add_instance_options
def accept_version(pipeline_id: str) -> None:
    """Publish the run that a check rejected, as `diff` shows it."""
    planner = create_planner()
    pipeline = select_one_pipeline(planner, pipeline_id)
    version = accept_held_version(planner, pipeline, print_lock_wait_notice)
    print_text(f"{pipeline.id} has published {describe_version(version)}.")
