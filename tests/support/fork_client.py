"""Running a command in a fork of a process that has imported its libraries, as imports dominate a small run's time.

STREAMDAG_TEST_REAL=1 spawns a new interpreter for every command instead.
"""

import atexit
import json
import os
import re
import select
import signal
import socket
import subprocess
import sys
import time
import zlib
from contextlib import suppress
from pathlib import Path

_SPAWN_INTERVAL = 12
_MAX_IDLE_SERVERS = 8
_START_TIMEOUT_SECONDS = 120
# Variables that Python or a library reads only at start-up.
_STARTUP_VARIABLE = re.compile(r"(PYTHON|POLARS_|ARROW_|LC_|LD_|SSL_).*|TZ|LANG|TMPDIR|HOME")

_PLANNING_MODULES = ("streamdag.__main__", "streamdag.cli.commands.run", "streamdag.cli.commands.plan", "difflib")
_PYARROW_WITHOUT_NUMPY = ("streamdag.executor.preload:import_pyarrow_without_numpy",)
_RUNNING_MODULES = (
    *("streamdag.executor.runner", "streamdag.checks.runner", "streamdag.validation.key_checks", "duckdb"),
    *("streamdag.formats.readers.csv", "streamdag.formats.writers.csv"),
    *("streamdag.processors.load", "streamdag.processors.dump_to_path"),
)
_DATA_COMMANDS = {"run", "validate", "diff", "maintain"}
# More modules, by a pattern in the specs or the variables. A missed match only makes a command slower.
_MODULES_BY_PATTERN = {
    r"\bredis://|DPP_REDIS_HOST": ("redis",),
    r"sqlite:|postgresql": (
        "sqlalchemy.dialects.sqlite",
        "streamdag.connectors.sql.sqlite",
        "streamdag.connectors.sql.postgresql",
    ),
    r"postgresql": ("psycopg",),
    r"dump_to_delta": ("streamdag.connectors.lakehouse.delta",),
    r"dump_to_iceberg": ("streamdag.connectors.lakehouse.iceberg",),
    r"http://": ("httpx", "httpcore"),
}
_USER_CODE = re.compile(r"\b(flow|code|file.formatters):|DPP_PROCESSOR_PATH")

_idle_servers = []


def _select_startup_variables(environment):
    return {name: value for name, value in environment.items() if _STARTUP_VARIABLE.fullmatch(name)}


_STARTUP_ENVIRONMENT = _select_startup_variables(os.environ)


def _read_specs(directory):
    return " ".join(path.read_text(errors="replace") for path in directory.rglob("*.yaml") if path.is_file())


def can_fork(directory, environment, command_number):
    """Return False for a sample of commands: a fork hides missing imports, and has a fixed hash seed."""
    if os.environ.get("STREAMDAG_TEST_REAL") or _select_startup_variables(environment) != _STARTUP_ENVIRONMENT:
        return False
    return zlib.crc32(f"{command_number} {_read_specs(directory)}".encode()) % _SPAWN_INTERVAL != 0


def run_forked(arguments, directory, environment, *, with_stderr, timeout):
    """Return the command's exit status and output."""
    modules = list_preloaded_modules(arguments, directory, environment)
    server = _pop_idle_server(modules) or ForkServer(modules)
    try:
        result = server.run_command(arguments, directory, environment, with_stderr, timeout)
    except BaseException:
        server.close()
        raise
    _idle_servers.append(server)
    if len(_idle_servers) > _MAX_IDLE_SERVERS:
        _idle_servers.pop(0).close()
    return result


def list_preloaded_modules(arguments, directory, environment):
    """Return the names of the modules to preload for the command `arguments`.

    As in the real command, planning imports no data library, and pyarrow imports numpy only if there is user code.
    """
    variables = (f"{name}={value}" for name, value in environment.items() - os.environ.items())
    text = " ".join([_read_specs(directory), *variables])
    modules = [name for pattern, names in _MODULES_BY_PATTERN.items() if re.search(pattern, text) for name in names]
    if _DATA_COMMANDS.isdisjoint(arguments):
        return (*_PLANNING_MODULES, *(name for name in modules if name == "redis"))
    has_user_code = _USER_CODE.search(text) or any(directory.rglob("*.py"))
    return (*_PLANNING_MODULES, *(() if has_user_code else _PYARROW_WITHOUT_NUMPY), *_RUNNING_MODULES, *modules)


def _pop_idle_server(modules):
    for server in list(_idle_servers):
        if server.modules == modules:
            with suppress(ValueError):  # another thread has removed it
                _idle_servers.remove(server)
                return server
    return None


@atexit.register
def _close_idle_servers():
    while _idle_servers:
        _idle_servers.pop().close()


class ForkServer:
    """A running fork_server.py that has imported `modules`."""

    def __init__(self, modules, **variables):
        self.modules = modules
        self.command_pid = None
        self._requests, server_socket = socket.socketpair()
        self._replies = self._requests.makefile("rb")
        environment = {name: value for name, value in os.environ.items() if not _STARTUP_VARIABLE.fullmatch(name)}
        with server_socket:
            self._process = subprocess.Popen(
                [sys.executable, Path(__file__).with_name("fork_server.py"), str(server_socket.fileno()), *modules],
                env=environment | _STARTUP_ENVIRONMENT | variables,
                pass_fds=[server_socket.fileno()],
                stdout=subprocess.PIPE,  # so that `sys.stdout` is configured for a pipe
                stderr=subprocess.STDOUT,
            )

    def run_command(self, arguments, directory, environment, with_stderr, timeout):
        deadline = time.monotonic() + timeout
        request = {"arguments": arguments, "directory": directory, "environment": environment}
        read_descriptor, write_descriptor = os.pipe()
        with open(read_descriptor, "rb", buffering=0) as pipe:
            with open(write_descriptor, "wb"), open(os.devnull, "r+b") as null:
                descriptors = [null.fileno(), write_descriptor, write_descriptor if with_stderr else null.fileno()]
                socket.send_fds(self._requests, [b"."], descriptors)
            self._requests.sendall(json.dumps(request, default=os.fspath).encode() + b"\n")
            self.command_pid = self._read_reply(_START_TIMEOUT_SECONDS)
            output = bytearray()
            poller = select.poll()
            poller.register(pipe)
            while True:
                if not poller.poll(max(0, deadline - time.monotonic()) * 1000):
                    raise subprocess.TimeoutExpired(arguments, timeout, bytes(output))
                if not (chunk := pipe.read(1 << 16)):
                    break
                output += chunk
        status = self._read_reply(timeout)
        self.command_pid = None
        return status, re.sub("\r\n?", "\n", output.decode())

    def _read_reply(self, timeout):
        self._requests.settimeout(timeout)
        try:
            return int(self._replies.readline())
        except ValueError, ConnectionError:
            raise RuntimeError(f"The fork server exited: {self._process.stdout.read().decode()}") from None

    def close(self):
        if self.command_pid:
            with suppress(ProcessLookupError):
                os.kill(self.command_pid, signal.SIGKILL)
        self._replies.close()
        self._requests.close()
        self._process.stdout.close()
        self._process.wait()
