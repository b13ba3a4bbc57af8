"""The dashboard's list and graph of 500 pipelines. The server is already running, and each request makes it plan."""

import json
import sys
from dataclasses import dataclass

import psutil
from commands import Command
from harness import BACKGROUND_PROCESSES, STREAMDAG, Benchmark
from planning import create_no_op_command

_HTTP_CLIENT_CODE = """
import socket, sys
with socket.create_connection(("127.0.0.1", int(sys.argv[1]))) as server:
    server.sendall(f"GET {sys.argv[2]} HTTP/1.0\\r\\nHost: 127.0.0.1\\r\\n\\r\\n".encode())
    head, _, body = server.makefile("rb").read().partition(b"\\r\\n\\r\\n")
sys.stdout.buffer.write(body)
sys.exit(head.split()[1] != b"200")
"""


@dataclass
class _RequestCommand(Command):
    server_pid: int = 0

    def measure_peak_bytes(self):
        """Return the PSS of the server and its workers after one response. The client is excluded."""
        self.run()
        server = psutil.Process(self.server_pid)
        return sum(process.memory_full_info().pss for process in [server, *server.children()])


def prepare_list(directory, scale):
    return _prepare_request(directory, "pipelines", lambda response: response)


def prepare_graph(directory, scale):
    return _prepare_request(directory, "graph", lambda graph: [node for node in graph["nodes"] if not node["source"]])


def _prepare_request(directory, route, extract_pipelines):
    peer_command = create_no_op_command()
    empty_variables = dict.fromkeys(("DPP_BASE_PATH", "DPP_BASIC_AUTH_USERNAME", "DPP_BASIC_AUTH_PASSWORD"), "")
    server = Command([STREAMDAG, "serve", "--port", "0"], peer_command.directory, empty_variables).start()
    BACKGROUND_PROCESSES.callback(server.terminate)
    port = server.stdout.readline().rpartition(":")[2].strip("/\n")
    arguments = [sys.executable, "-S", "-c", _HTTP_CLIENT_CODE, port, f"/api/{route}?fresh"]
    command = _RequestCommand(arguments, directory, server_pid=server.pid)

    def compare_results():
        states = [pipeline["state"] for pipeline in extract_pipelines(json.loads(command.run()))]
        return set(states) == {"clean"} and peer_command.run() == f"{len(states)} clean\n"

    return Benchmark(command, peer_command, "`no-op`", 2, compare_results, repeat_count=15, clears_state=False)


WORKLOADS = {"dashboard-list": prepare_list, "dashboard-graph": prepare_graph}
