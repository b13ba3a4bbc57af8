"""Printing and formatting that several commands share."""

import os
import sys
import time
from typing import NoReturn

import click

from streamdag.executor.console import escape_control_characters
from streamdag.model.descriptor import to_json
from streamdag.model.run_records import Success


def print_text(text: str, *, to_stderr: bool = False) -> None:
    """Print `text`, which may contain user data, with its control characters escaped."""
    click.echo(escape_control_characters(text), err=to_stderr)


def print_json(value: object) -> None:
    click.echo(to_json(value, ensure_ascii=True))


def print_lock_wait_notice() -> None:
    click.echo("Waiting for a run of the pipeline to end.", err=True)


def describe_version(version: Success) -> str:
    return f"the run of {format_local_time(version.started_at)}"


def format_local_time(timestamp: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(timestamp))


def exit_without_finalization(status: int) -> NoReturn:
    """Skip the interpreter's shutdown, in which unloading polars takes about 5% of a small run's time."""
    sys.stdout.flush()
    os._exit(status)
