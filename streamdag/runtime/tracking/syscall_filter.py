"""A step's side of the observation of its system calls."""

import os
import pickle
import posix
import socket
import struct
import tempfile
from collections.abc import Callable

from streamdag.errors import StreamdagError
from streamdag.process.seccomp import ARCHITECTURES, get_architecture_name, install_filter
from streamdag.runtime.tracking.access_recorder import AccessRecorder
from streamdag.runtime.tracking.syscalls import REQUEST_PREFIX, Request, index_syscalls


def start_observation(observer_fd: int | None) -> bool:
    """Filter this thread, and send the listener to the `SyscallObserver` at `observer_fd`. Return whether it works."""
    if observer_fd is None or not (architecture_name := get_architecture_name()):
        return False
    calls = {number: syscall.exemptions for number, syscall in index_syscalls(architecture_name).items()}
    with socket.socket(fileno=observer_fd) as connection:
        try:
            listener_fd = install_filter(ARCHITECTURES[architecture_name], calls)
        except OSError:
            return False
        try:  # a filtered call would block until the listener is sent, and `socket.send_fds` may import a module
            connection.sendmsg([b"."], [(socket.SOL_SOCKET, socket.SCM_RIGHTS, struct.pack("i", listener_fd))])
        finally:
            os.close(listener_fd)
    return send_request(Request.CONNECT, os.getcwd())


def send_request(request: Request, argument: str = "") -> bool:
    """Return whether the observer executed `request`. The calling thread must have the filter."""
    return posix.access(f"{REQUEST_PREFIX}{request}/{argument}", os.F_OK)


def collect_accesses(recorder: AccessRecorder, run_directory: str, log_notice: Callable[[str], None]) -> None:
    """Add to `recorder` what the observer has recorded so far."""
    with tempfile.NamedTemporaryFile(prefix="accesses-", dir=run_directory) as file:
        if not send_request(Request.EXPORT, file.name):
            raise StreamdagError(f"Cannot write the step's inputs to {file.name}.", code="io-error")
        observed: AccessRecorder = pickle.load(file)
    for program in sorted(observed.unprivileged_programs - recorder.unprivileged_programs):
        log_notice(
            f"{program} ran without its setuid or setgid privileges, because streamdag tracks what it opens. "
            "Start it with `subprocess`, or from an `exec` step that has no `inputs`."
        )
    recorder.merge(observed)
