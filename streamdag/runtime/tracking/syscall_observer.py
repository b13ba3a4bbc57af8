"""The runner's side of the observation of a step: it records the system calls that the step's filter reports."""

import ctypes
import os
import pickle
import socket
import stat
import sys
from contextlib import suppress

from streamdag.process.seccomp import ARCHITECTURES, Listener, Notification
from streamdag.process.supervision import ProcessSupervisor
from streamdag.runtime.tracking.access_recorder import OPENED_SOCKET, STARTED_PROCESS, AccessRecorder
from streamdag.runtime.tracking.syscalls import REQUEST_PREFIX, Operation, Request, Syscall, index_syscalls
from streamdag.storage.path_status import EXISTENCE_ATTRIBUTES, LINK_ATTRIBUTES, PERMISSION_ATTRIBUTES

_AT_FDCWD = -100
_O_PATH = 0o10000000
_AF_NETLINK = 16
_MAX_SOCKET_ADDRESS_BYTES = 128


class SyscallObserver:
    """Serves one step from the loop of `processes`. The step sends its listener through the socket `step_fd`."""

    def __init__(
        self, processes: ProcessSupervisor, architecture_name: str, recorder: AccessRecorder, *, is_exec_step: bool
    ) -> None:
        self._processes = processes
        self._audit_id = ARCHITECTURES[architecture_name].audit_id
        self._syscalls = index_syscalls(architecture_name)
        self._is_exec_step = is_exec_step
        self._recorder = recorder
        self._unchecked = recorder.tracker.unchecked
        self._listener: Listener | None = None
        self._opened_paths: set[tuple[str, int]] = set()  # with their flags
        self._opened_directories: set[str] = set()
        self._import_listings: set[tuple[int, str]] = set()
        self._ignored_paths: dict[int, str] = {}  # by thread
        self._pauses: dict[int, Request] = {}  # by thread
        self._socket, step_socket = socket.socketpair()
        self.step_fd = step_socket.detach()
        processes.add_reader(self._socket.fileno(), self._accept_listener)

    def close(self) -> None:
        self._close_socket()
        if self._listener:
            self._processes.remove_reader(self._listener.fd)
            self._listener.close()
            self._listener = None

    def _close_socket(self) -> None:
        self._processes.remove_reader(self._socket.fileno())
        self._socket.close()

    def _accept_listener(self) -> None:
        _, fds, _, _ = socket.recv_fds(self._socket, 1, 1)
        self._close_socket()
        for fd in fds:
            os.set_inheritable(fd, False)
            self._listener = Listener(fd)
            self._processes.add_reader(fd, self._serve_call)

    def _serve_call(self) -> None:
        assert self._listener
        try:
            call = self._listener.receive()
        except EOFError:
            self.close()
            return
        if call:
            is_request = False
            try:
                is_request = self._handle_call(self._listener, call)
            except PermissionError:
                self._unchecked.add("ran code whose memory streamdag may not inspect")
            except OSError:
                pass  # the thread was killed, or the call has an invalid argument and fails too
            self._listener.resume(call, skip_call=is_request)

    def _handle_call(self, listener: Listener, call: Notification) -> bool:
        """Record `call`, or execute it and return True if it is a request."""
        syscall = self._syscalls.get(call.number) if call.audit_id == self._audit_id else None
        if syscall is None or syscall.operation is Operation.CHANGE_ROOT:
            self._unchecked.add("ran a program in a container or for another architecture")
            return False
        is_paused = call.thread_id in self._pauses or Request.PAUSE_PROCESS in self._pauses.values()
        ignored_path = self._ignored_paths.pop(call.thread_id, None)
        for index in syscall.argument_indexes:
            argument = call.arguments[index]
            if syscall.operation is Operation.LIST:
                self._record_listing(call.thread_id, os.readlink(f"/proc/{call.thread_id}/fd/{_to_int(argument)}"))
            elif syscall.operation is Operation.CONNECT:
                size = min(_to_int(call.arguments[index + 1]), _MAX_SOCKET_ADDRESS_BYTES)
                if not is_paused and size > 0:
                    self._record_connection(listener.read_memory(call.thread_id, argument, size))
            elif (path := listener.read_string(call.thread_id, argument)).startswith(REQUEST_PREFIX):
                name, _, request_argument = path.removeprefix(REQUEST_PREFIX).partition("/")
                return name in Request and self._handle_request(call.thread_id, Request(name), request_argument)
            elif not is_paused and path != ignored_path and (path or syscall.operation is Operation.EXECUTE):
                self._record_path(listener, call, syscall, index, path)
        return False

    def _handle_request(self, thread_id: int, request: Request, argument: str) -> bool:
        match request:
            case Request.CONNECT:
                return os.readlink(f"/proc/{thread_id}/cwd") == argument  # /proc may be of another PID namespace
            case Request.IGNORE:
                self._ignored_paths[thread_id] = argument
            case Request.PAUSE_THREAD | Request.PAUSE_PROCESS:
                self._pauses[thread_id] = request
            case Request.RESUME:
                self._pauses.pop(thread_id, None)
            case Request.EXPORT:
                with open(argument, "wb") as file:
                    pickle.dump(self._recorder, file)
        return True

    def _record_path(self, listener: Listener, call: Notification, syscall: Syscall, index: int, path: str) -> None:
        if not path.startswith("/"):
            fd = _to_int(call.arguments[index - 1]) if syscall.is_relative_to_fd else _AT_FDCWD
            directory = os.readlink(f"/proc/{call.thread_id}/{'cwd' if fd == _AT_FDCWD else f'fd/{fd}'}")
            path = os.path.join(directory, path) if path else directory
        next_argument = call.arguments[index + 1]
        match syscall.operation:
            case Operation.OPEN:
                self._record_open(path, _to_int(next_argument))
            case Operation.OPEN_WITH_STRUCT:
                flags = listener.read_memory(call.thread_id, next_argument, 8)
                self._record_open(path, int.from_bytes(flags, sys.byteorder))
            case Operation.STAT:
                self._recorder.record_library_stat(path)
            case Operation.ACCESS:
                tests_permission = _to_int(next_argument) != os.F_OK and os.path.isfile(path)
                self._recorder.record_status(path, PERMISSION_ATTRIBUTES if tests_permission else EXISTENCE_ATTRIBUTES)
            case Operation.READ_LINK:
                self._recorder.record_status(path, LINK_ATTRIBUTES, by_library=True)
            case Operation.WRITE:
                self._recorder.record_write(path)
            case Operation.MAKE_DIRECTORY:
                self._recorder.record_new_directory(path)
            case Operation.EXECUTE:
                self._record_program(path)

    def _record_open(self, path: str, flags: int) -> None:
        is_read = not flags & (os.O_ACCMODE | os.O_TRUNC | os.O_DIRECTORY | _O_PATH)
        if (path, flags) in self._opened_paths or (is_read and self._recorder.record_plain_read(path)):
            return
        if not self._recorder.is_input_path(path):
            return
        if os.path.isdir(path):
            self._opened_directories.add(os.path.realpath(path))
        elif flags & (os.O_DIRECTORY | _O_PATH):
            self._recorder.record_library_stat(path)
        else:
            self._opened_paths.add((path, flags))
            self._recorder.record_open(path, flags)

    def _record_listing(self, thread_id: int, directory: str) -> None:
        """Record the first read of `directory` since it was opened, unless that open was ignored."""
        if directory in self._opened_directories:
            self._opened_directories.remove(directory)
            self._recorder.record_listing(directory, "*.py" if self._is_import_listing(thread_id, directory) else "*")

    def _is_import_listing(self, thread_id: int, directory: str) -> bool:
        """Return whether a Python program lists its script's directory for the first time, as its first import does."""
        if not self._is_exec_step or (thread_id, directory) in self._import_listings:
            return False
        self._import_listings.add((thread_id, directory))
        with open(f"/proc/{thread_id}/cmdline", "rb") as file:
            program, *arguments = os.fsdecode(file.read()).split("\0")
        script = next((argument for argument in arguments if not argument.startswith("-")), "")
        script_directory = os.path.realpath(os.path.join(f"/proc/{thread_id}/cwd", os.path.dirname(script)))
        return os.path.basename(program).startswith("python") and directory == script_directory

    def _record_program(self, path: str) -> None:
        if self._is_exec_step:
            self._recorder.record_open(path, os.O_RDONLY)
        else:
            self._unchecked.add(STARTED_PROCESS)
        if changes_privileges(path):
            self._recorder.unprivileged_programs.add(path)

    def _record_connection(self, address: bytes) -> None:
        """Record a connection, unless it is to the kernel or to a local service such as the name service cache."""
        family = int.from_bytes(address[:2], sys.byteorder)
        path = os.fsdecode(address[2:].partition(b"\0")[0])
        is_system = family == socket.AF_UNIX and path.startswith("/") and not self._recorder.is_input_path(path)
        if not is_system and family not in (socket.AF_UNSPEC, _AF_NETLINK):
            self._unchecked.add(OPENED_SOCKET)


def changes_privileges(program: str) -> bool:
    """Return whether `program` is setuid or setgid for another user or group, which a filter disables."""
    with suppress(OSError):
        status = os.stat(program)
        changes_user = status.st_mode & stat.S_ISUID and status.st_uid != os.geteuid()
        return bool(changes_user or (status.st_mode & stat.S_ISGID and status.st_gid != os.getegid()))
    return False


def _to_int(argument: int) -> int:
    return ctypes.c_int(argument).value
