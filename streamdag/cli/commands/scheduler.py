"""`streamdag scheduler`."""

import sys
from contextlib import suppress
from pathlib import Path

import click

from streamdag.cli.current_project import open_project
from streamdag.cli.options import add_instance_options
from streamdag.cli.reporters import ServiceLogReporter
from streamdag.distributed.pool_selection import get_pool_class
from streamdag.model.options import RunOptions, parse_memory_size
lazy from streamdag.distributed.broker import create_celery_app
lazy from streamdag.scheduler.service import Scheduler


@click.command("scheduler", epilog="Example: streamdag scheduler --instance prod")
@click.option(
    "--concurrency", type=click.IntRange(1), default=4, show_default=True, help="The maximum number of concurrent runs."
)
@click.option("--memory", default="1GB", show_default=True, help="The memory limit of each run.")
@click.option("--distributed", is_flag=True, help="Run the pipelines on workers.")
@click.option(
    "--poll",
    "poll_seconds",
    type=click.FloatRange(0.1),
    default=15,
    show_default=True,
    help="The interval at which specs are reloaded, in seconds.",
)
@click.option("--fuse", is_flag=True, envvar="STREAMDAG_FUSE", help="Run adjacent standard steps in one process.")
@click.option("--verbose", "-v", is_flag=True, help="Show each step's log as it runs.")
@add_instance_options
def run_scheduler(
    concurrency: int, memory: str, distributed: bool, poll_seconds: float, fuse: bool, verbose: bool
) -> None:
    """Run the dirty pipelines, and then each pipeline on its schedule, until stopped."""
    if distributed:
        create_celery_app(Path.cwd().resolve())  # reports a configuration error at start-up, instead of at each tick
    reporter = ServiceLogReporter(sys.stdout, verbose)
    options = RunOptions(memory=parse_memory_size(memory), fuse=fuse)
    with suppress(KeyboardInterrupt):
        Scheduler(open_project, options, get_pool_class(distributed), reporter.show).run(concurrency, poll_seconds)
