"""`streamdag schema`."""

import click

lazy from streamdag.spec.json_schema import serialize_spec_schema


@click.command("schema", epilog="Example: streamdag schema > .pipeline-spec.schema.json")
def print_spec_schema() -> None:
    """Print the JSON Schema of specs, for completion and validation in an editor."""
    click.echo(serialize_spec_schema(), nl=False)
