"""`streamdag rollback`."""

import click

from streamdag.cli.current_project import create_planner, select_one_pipeline
from streamdag.cli.options import add_instance_options, add_pipeline_argument
from streamdag.cli.output import describe_version, print_lock_wait_notice, print_text
lazy from streamdag.publish.rollback import roll_back_version


@click.command("rollback", epilog="Example: streamdag rollback ./sales")
@add_pipeline_argument
@add_instance_options
def roll_back_pipeline(pipeline_id: str) -> None:
    """Republish the previous version. `accept` undoes a rollback."""
    planner = create_planner()
    pipeline = select_one_pipeline(planner, pipeline_id)
    version = roll_back_version(planner, pipeline, print_lock_wait_notice)
    undo_command = planner.project.format_command("accept", pipeline.id)
    description = describe_version(version.success)
    if version.is_original:
        description = "the files and tables that it first overwrote"
        if any(not write.is_overwrite for step in pipeline.steps for write in step.traits.table_writes):
            description += ". The tables that it appends to or merges into are unchanged"
    print_text(f"{pipeline.id} is back at {description}. To undo that, run {undo_command}.")
