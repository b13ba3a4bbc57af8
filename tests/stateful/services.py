"""The servers that all histories of one process share, and running or killing a command in a fork server."""

import json
import re
from contextlib import ExitStack, suppress
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import psutil
from faults.interposer import PUBLISHING, compile_library, intercept_calls

from support import fork_client
from support.project import COMMAND, wait_until
from support.servers import create_postgresql_database, is_alive

_TIMEOUT_SECONDS = 120
_HOOKS_BY_MODULE = {
    f"streamdag.connectors.lakehouse.{name}": f"faults.server_hooks:import_{name}_modules"
    for name in ("delta", "iceberg")
}
# These make every server import the modules of all sources and state stores, so that a target needs only one server.
_COMMON_URLS = frozendict(SOURCE_URL="sqlite://", STATE_URL="redis://")
_SERVER_HOOKS = ("faults.server_hooks:import_common_modules", "faults.server_hooks:install_call_labels")


class KillPoint(NamedTuple):
    """The call before which every process of a command gets SIGKILL. In publishing, only durable calls count."""

    phase: str
    call_index: int


class CommandResult(NamedTuple):
    status: int
    output: str
    is_killed: bool = False

    def parse_json(self):
        """Return the list that `--json` prints after the log."""
        starts = [match.start() for match in re.finditer(r"^\[(\{|\]|$)", self.output, re.MULTILINE)]
        assert starts, f"The command printed no JSON:\n{self.output}"
        return json.loads(self.output[starts[-1] :])


class Services(ExitStack):
    """Each server starts when it is first used. `get_fixture` returns a pytest fixture by name."""

    def __init__(self, directory, library_directory, get_fixture):
        super().__init__()
        self.directory = directory
        self._get_fixture = get_fixture
        self._library_path = compile_library(library_directory)  # a tmpfs may be mounted noexec
        self._fork_servers = {}

    @cached_property
    def postgresql_url(self):
        return create_postgresql_database(self._get_fixture("postgresql"))

    @cached_property
    def redis_url(self):
        return f"redis://{self._get_fixture('redis_host')}/9"

    def run_command(self, project, arguments, kill_point=None):
        server = self._get_fork_server(project)
        killed_processes = []
        call_count = 0

        def run(variables):
            environment = project.environment | variables
            return server.run_command([COMMAND, *arguments], project.root, environment, True, _TIMEOUT_SECONDS)

        def handle_call(call):
            nonlocal call_count
            if call.phase == kill_point.phase and (call.is_durable or call.phase != PUBLISHING):
                if call_count == kill_point.call_index:
                    wait_until(lambda: server.command_pid)
                    killed_processes.extend(_kill_process_tree(server.command_pid))
                call_count += 1

        if not kill_point:
            return CommandResult(*run({}))
        with intercept_calls(handle_call) as variables:
            status, output = run(variables)
        wait_until(lambda: not any(map(is_alive, killed_processes)))
        return CommandResult(status, output, bool(killed_processes))

    def _get_fork_server(self, project):
        """Return a server that has imported the libraries of `project`'s source, target and state."""
        modules = fork_client.list_preloaded_modules(["run"], project.root, project.environment | _COMMON_URLS)
        modules += tuple(hook for name, hook in _HOOKS_BY_MODULE.items() if name in modules)
        if modules not in self._fork_servers:
            self._fork_servers[modules] = server = fork_client.ForkServer(
                (*modules, *_SERVER_HOOKS),
                LD_PRELOAD=str(self._library_path),
                PYTHONPATH=str(Path(__file__).parents[1]),  # to import the hooks
            )
            self.callback(server.close)
        return self._fork_servers[modules]


def _kill_process_tree(pid):
    command = psutil.Process(pid)
    processes = [command, *command.children(recursive=True)]
    for send_signal in (psutil.Process.suspend, psutil.Process.kill):  # so that none handles the exit of another
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                send_signal(process)
    return processes
