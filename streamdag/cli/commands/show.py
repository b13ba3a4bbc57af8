"""`streamdag show`."""

import click
import yaml

from streamdag.cli.current_project import create_planner, select_one_pipeline
from streamdag.cli.options import add_instance_options, add_pipeline_argument
from streamdag.cli.output import print_json
from streamdag.errors import SpecError, UsageError
from streamdag.executor.console import escape_control_characters
from streamdag.redaction import redact
from streamdag.spec.diagnostics import combine_errors


@click.command("show", epilog="Example: streamdag show ./orders_bronze_to_silver")
@add_pipeline_argument
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@add_instance_options
def print_compiled_dataflow(pipeline_id: str, as_json: bool) -> None:
    """Print the pipeline that a dataflow compiles to, as a spec."""
    pipeline = select_one_pipeline(create_planner(), pipeline_id)
    if pipeline.errors:
        error = combine_errors(pipeline.errors)
        raise SpecError(escape_control_characters(str(error)), code=error.code)
    if not pipeline.dataflow:
        message = f"{pipeline.id} is not a dataflow. It is defined in {pipeline.format_location(())}."
        raise UsageError(message, code="invalid-argument")
    pipeline.register_secrets()
    spec = {pipeline.dataflow.flow.name: redact(pipeline.dataflow.definition, is_metadata=True)}
    if as_json:
        print_json(spec)
    else:
        click.echo(yaml.safe_dump(spec, sort_keys=False, allow_unicode=True).rstrip("\n"))
