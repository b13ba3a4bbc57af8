"""`streamdag worker`."""

import sys
from contextlib import suppress
from pathlib import Path

import click

from streamdag.cli.options import create_usage_error
from streamdag.cli.reporters import ServiceLogReporter
from streamdag.executor.pool import MIN_MEMORY_PER_PIPELINE
from streamdag.model.options import parse_memory_size
lazy from streamdag.distributed.worker import run_worker


@click.command("worker", epilog="Example: streamdag worker --concurrency 2 --memory 2GB")
@click.option("--concurrency", type=click.IntRange(1), default=1, help="The maximum number of concurrent pipelines.")
@click.option("--memory", default="1GB", show_default=True, help="The total memory limit of all pipelines.")
def start_worker(concurrency: int, memory: str) -> None:
    """Run the pipelines and windows that `run --distributed` submits, until stopped."""
    memory_bytes = parse_memory_size(memory)
    if memory_bytes // concurrency < MIN_MEMORY_PER_PIPELINE:
        message = f"Each pipeline needs 100MB; got --memory {memory} with --concurrency {concurrency}. Raise --memory."
        raise create_usage_error(message, code="invalid-argument")
    with suppress(KeyboardInterrupt):
        run_worker(Path.cwd().resolve(), concurrency, memory_bytes, ServiceLogReporter(sys.stdout, verbose=False).log)
