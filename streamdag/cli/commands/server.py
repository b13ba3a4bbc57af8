"""`streamdag server`."""

import ctypes
import os
import signal
import subprocess
import sys
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path

import click

from streamdag.cli.options import add_instance_options, get_instance_options
from streamdag.distributed.broker import is_redis_url
from streamdag.errors import StreamdagError
from streamdag.spec.settings import read_settings

_PR_SET_PDEATHSIG = 1


@click.command("server", epilog="Example: streamdag server --port 8080")
@click.option("--host", help="The dashboard's address, as in `serve`.")
@click.option("--port", type=click.IntRange(0, 65535), help="The dashboard's port, as in `serve`.")
@click.option(
    "--workers",
    "worker_count",
    type=click.IntRange(1),
    default=2,
    show_default=True,
    help="The maximum number of concurrent runs.",
)
@add_instance_options
def run_services(host: str | None, port: int | None, worker_count: int) -> None:
    """Run the dashboard and the scheduler, and also a worker if the state is in Redis."""
    instance = get_instance_options()
    instance_arguments = [f"--instance={instance.name}"] if instance.name else []
    instance_arguments += [f"--var={name}={value}" for name, value in instance.variables.items()]
    address_arguments = [f"--{name}={value}" for name, value in (("host", host), ("port", port)) if value is not None]
    arguments_by_command = {"serve": [*address_arguments, *instance_arguments]}
    if is_redis_url(read_settings(Path.cwd()).state):
        arguments_by_command["scheduler"] = [
            "--distributed",
            f"--concurrency={max(4, worker_count)}",
            *instance_arguments,
        ]
        arguments_by_command["worker"] = [f"--concurrency={worker_count}", f"--memory={worker_count}GB"]
    else:
        arguments_by_command["scheduler"] = [f"--concurrency={worker_count}", *instance_arguments]
    _supervise_commands(arguments_by_command)


def _supervise_commands(arguments_by_command: Mapping[str, list[str]]) -> None:
    """Run each command in a subprocess. Terminate all of them on an interrupt, or when any one exits."""
    processes: dict[int, tuple[str, subprocess.Popen[bytes]]] = {}
    try:
        with suppress(KeyboardInterrupt):
            for name, arguments in arguments_by_command.items():
                process = subprocess.Popen(
                    [sys.executable, "-P", "-m", "streamdag", name, *arguments],
                    process_group=0,
                    preexec_fn=partial(_set_parent_death_signal, os.getpid()),
                )
                processes[process.pid] = (name, process)
            while (pid := os.wait()[0]) not in processes:
                pass
            name, _ = processes.pop(pid)
            raise StreamdagError(f"`streamdag {name}` exited, so the other services were stopped.", code="process-died")
    finally:
        for signal_number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(signal_number, signal.SIG_IGN)
        for _, process in processes.values():
            process.terminate()
        for _, process in processes.values():
            process.wait()


def _set_parent_death_signal(parent_pid: int) -> None:
    """On Linux, request SIGTERM when the parent dies, so that a killed server leaves no orphaned scheduler."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGTERM))
    if os.getppid() != parent_pid:
        os._exit(1)
