"""The server for interposer.c. Each call that a command is about to make blocks until this server replies."""

import os
import socket
import subprocess
import tempfile
import threading
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

# Process depths. The process that writes lake tables has the depth of a step.
COMMAND_DEPTH, RUNNER_DEPTH, STEP_DEPTH = range(3)
RUNNING = "running"
PUBLISHING = "publishing"
PHASE_VARIABLE = "FAULTS_PHASE"
DEPTH_VARIABLE = "FAULTS_DEPTH"
_SOCKET_VARIABLE = "FAULTS_SOCKET"


class Call(NamedTuple):
    depth: int  # of the calling process
    phase: str  # RUNNING or PUBLISHING
    name: str
    operand: str  # a path, or the first bytes that are sent

    @property
    def is_durable(self):
        """Whether the call changes what a later reader sees. SQLite commits by unlinking its journal."""
        if self.name == "send":
            return "COMMIT" in self.operand or "'hset'" in self.operand
        return self.name in ("rename", "link", "unlink")


def compile_library(output_directory):
    library_path = output_directory / "interposer.so"
    source_path = Path(__file__).with_suffix(".c")
    subprocess.run(["cc", "-shared", "-fPIC", "-U_FORTIFY_SOURCE", "-o", library_path, source_path, "-ldl"], check=True)
    return library_path


@contextmanager
def _create_socket_path():
    """Yield a path under /proc. A step that connects to any other socket is uncheckable."""
    with tempfile.TemporaryDirectory() as directory:
        directory_fd = os.open(directory, os.O_RDONLY)
        try:
            yield f"/proc/{os.getpid()}/fd/{directory_fd}/socket"
        finally:
            os.close(directory_fd)


@contextmanager
def intercept_calls(handler):
    """Yield the environment variables that send a command's calls to `handler`, which returns an errno or None."""
    handler_errors = []

    def serve_requests():
        with suppress(OSError):  # the listener was shut down
            while True:
                with listener.accept()[0] as connection, suppress(ConnectionError):
                    if request := connection.recv(2048).decode(errors="replace"):
                        depth, phase, name, operand = request.split(" ", 3)
                        connection.send(bytes([get_errno(Call(int(depth), phase, name, operand))]))

    def get_errno(call):
        try:
            return handler(call) or 0
        except Exception as error:
            handler_errors.append(error)
            return 0

    with _create_socket_path() as socket_name, socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener:
        listener.bind(socket_name)
        listener.listen(128)
        thread = threading.Thread(target=serve_requests, daemon=True)
        thread.start()
        try:
            yield {_SOCKET_VARIABLE: socket_name, PHASE_VARIABLE: RUNNING, DEPTH_VARIABLE: ""}
        finally:
            listener.shutdown(socket.SHUT_RDWR)
            thread.join()
    if handler_errors:
        raise handler_errors[0]
