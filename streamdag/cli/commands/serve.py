"""`streamdag serve`."""

import click

from streamdag.cli.current_project import open_project
from streamdag.cli.options import add_instance_options
from streamdag.registry import import_extra
lazy from streamdag.dashboard.server import serve_dashboard


@click.command("serve", epilog="Example: streamdag serve --port 8080")
@click.option(
    "--host", default="127.0.0.1", envvar="STREAMDAG_HOST", show_default=True, help="The address to listen on."
)
@click.option("--port", type=click.IntRange(0, 65535), default=5000, show_default=True, help="0 selects a free port.")
@add_instance_options
def run_dashboard(host: str, port: int) -> None:
    """Serve the read-only dashboard."""
    for library in ("starlette", "uvicorn"):
        import_extra(library, "serve", "The dashboard")
    serve_dashboard(open_project(), host, port, click.echo)
