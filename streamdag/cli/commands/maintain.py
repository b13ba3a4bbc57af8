"""`streamdag maintain`."""

import sys

import click

from streamdag.cli.completion import complete_selector
from streamdag.cli.current_project import create_planner
from streamdag.cli.options import add_instance_options
from streamdag.cli.output import print_text
from streamdag.connectors.destination import get_table_destination
from streamdag.errors import StreamdagError, UsageError, format_suggestion
from streamdag.planner.selectors import select_pipelines
from streamdag.spec.pipeline import Pipeline
lazy from streamdag.metadata.base import writes_to_connections
lazy from streamdag.publish.transactions import maintain_table
lazy from streamdag.publish.version_locations import list_maintainable_tables


@click.command("maintain", epilog="Example: streamdag maintain ./orders --retention-hours 24")
@click.argument("selector", default="all", shell_complete=complete_selector)
@click.option(
    "--retention-hours",
    type=click.IntRange(0, 10**6),
    default=168,
    show_default=True,
    help="How long a table's previous versions remain readable.",
)
@click.option(
    "--connection",
    "connection_names",
    metavar="NAMES",
    help="Maintain only the tables that dataflows write through these connections.",
)
@add_instance_options
def maintain_tables(selector: str, retention_hours: int, connection_names: str | None) -> None:
    """Compact and vacuum the Delta and Iceberg tables that pipelines write."""
    planner = create_planner()
    pipelines = [planner.graph.pipelines[pipeline_id] for pipeline_id in select_pipelines(selector, planner.graph)]
    for pipeline in pipelines:
        if pipeline.dataflow and pipeline.dataflow.has_provider_failed and pipeline.errors:
            raise StreamdagError(pipeline.errors[0].message, code=pipeline.errors[0].code)
    if connection_names is not None:
        pipelines = _filter_by_connection(pipelines, connection_names)
    targets = {
        get_table_destination(target.write.destination).get_dataset_id(target): target
        for pipeline in pipelines
        for target in list_maintainable_tables(planner, pipeline.id)
    }
    if not targets:
        click.echo("No pipeline writes a Delta or an Iceberg table.")
    exit_status = 0
    for dataset_id, target in targets.items():
        try:
            summary = maintain_table(target, planner.project.instance.name, retention_hours)
        except StreamdagError as error:
            summary = str(error).removesuffix(".")
            exit_status = 1
        print_text(f"{planner.project.to_relative_path(str(dataset_id))}: {summary}.")
    sys.exit(exit_status)


def _filter_by_connection(pipelines: list[Pipeline], connection_names: str) -> list[Pipeline]:
    """Return the dataflow pipelines that write to any of the comma-separated `connection_names`."""
    flows = {
        pipeline: pipeline.dataflow.flow for pipeline in pipelines if pipeline.dataflow and pipeline.dataflow.definition
    }
    for name in connection_names.split(","):
        if not any(writes_to_connections(flow, name) for flow in flows.values()):
            known_names = sorted({flow.destination.connection.name for flow in flows.values()})
            message = f"No dataflow writes to the connection {name!r}. {format_suggestion(name, known_names)}"
            raise UsageError(message, code="unknown-connection")
    return [pipeline for pipeline, flow in flows.items() if writes_to_connections(flow, connection_names)]
