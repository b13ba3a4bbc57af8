"""Forking child processes, reading their pipes, and detecting that a parent has exited."""

import contextlib
import os
import select
import selectors
import signal
import sys
import threading
import traceback
import warnings
from collections.abc import Callable, Iterable
from typing import Any

from streamdag.redaction import redact

_EXIT_POLL_SECONDS = 0.1
_REAP_POLL_SECONDS = 0.001  # for a child that has closed its pipes
_READ_BYTES = 1 << 16


class Cancelled(BaseException):
    """The parent process has exited, or has cancelled this process's work."""


class ParentMonitor:
    """Watches `fd`, the read end of a pipe that is never written. It reaches EOF when the parent closes it or exits."""

    def __init__(self, fd: int) -> None:
        self._fd = fd

    def wait(self, seconds: float) -> None:
        """Sleep for `seconds`. Raise `Cancelled` as soon as the pipe is closed."""
        if wait_readable(self._fd, seconds):
            raise Cancelled


def wait_readable(fd: int, timeout: float | None) -> bool:
    """Return whether `fd` has data or reaches EOF within `timeout` seconds."""
    poller = select.poll()
    poller.register(fd, select.POLLIN)
    return bool(poller.poll(None if timeout is None else max(0, timeout) * 1000))


def fork_process(main: Callable[[], Any], keep_fds: Iterable[int]) -> int:
    """Run `main` in a new process group that inherits only `keep_fds` and the standard streams. Return its pid."""
    sys.stdout.flush()
    sys.stderr.flush()
    # Until the child has its own handlers, a signal would run the parent's clean-up in it.
    signal_mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT, signal.SIGTERM})
    # Python warns of any other thread. These are the libraries' idle pools and lease renewals, which no child uses.
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        pid = os.fork()
    if pid:
        with contextlib.suppress(OSError):  # the child makes the same call, and may be first
            os.setpgid(pid, pid)
        signal.pthread_sigmask(signal.SIG_SETMASK, signal_mask)
        return pid
    try:
        os.setpgid(0, 0)
        for signal_number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(signal_number, signal.SIG_IGN)  # discards a pending signal
            signal.signal(signal_number, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, signal_mask)
        # The descriptors are redirected, not closed, because objects inherited from the parent may still close them.
        null_fd = os.open(os.devnull, os.O_RDWR)
        for fd in set(map(int, os.listdir("/dev/fd"))) - {0, 1, 2, null_fd, *keep_fds}:
            os.dup2(null_fd, fd, inheritable=False)
        main()
        os._exit(0)
    except BaseException as error:
        # Written directly, as formatting a traceback imports modules and opens files, which may be what failed.
        os.write(2, redact(f"{error!a}\n").encode())
        sys.stderr.write(redact(traceback.format_exc()))
    finally:
        os._exit(1)


def build_module_command(module: str) -> list[str]:
    """Return the command that runs streamdag's `module` in a new interpreter, where project files shadow no library."""
    return [sys.executable, "-P", "-X", "lazy_imports=normal", "-m", module]


def call_on_parent_exit(parent_fd: int, callback: Callable[[], object]) -> None:
    """Call `callback` in a background thread when the pipe `parent_fd` reaches EOF."""

    def wait_for_eof() -> None:
        os.read(parent_fd, 1)
        callback()

    threading.Thread(target=wait_for_eof, daemon=True).start()


def interrupt_on_parent_exit(parent_fd: int) -> None:
    """Raise KeyboardInterrupt in the main thread, once, when the pipe `parent_fd` reaches EOF."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
    call_on_parent_exit(parent_fd, lambda: _signal_main_thread(signal.SIGINT))


def resend_lost_interrupt(unraisable: Any) -> None:
    """Resend the signal of a discarded KeyboardInterrupt to the main thread, as a `sys.unraisablehook`.

    Python discards a KeyboardInterrupt raised in `__del__`, which redis-py runs often.
    """
    signal_numbers = [
        number for number in (signal.SIGINT, signal.SIGTERM) if signal.getsignal(number) is signal.default_int_handler
    ]
    if unraisable.exc_type is KeyboardInterrupt and signal_numbers:
        threading.Timer(0.1, _signal_main_thread, (signal_numbers[0],)).start()
    else:
        sys.__unraisablehook__(unraisable)


def _signal_main_thread(signal_number: int) -> None:
    signal.pthread_kill(threading.main_thread().ident or 0, signal_number)


def kill_process_group(pid: int) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(pid, signal.SIGKILL)


def wait_for_exit(pid: int) -> int:
    """Reap the child `pid`. Return its exit status, or the negated number of the signal that killed it."""
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


def describe_exit_status(status: int) -> str:
    if status >= 0:
        return f"exited with status {status}"
    hint = ", perhaps for lack of memory" if status == -signal.SIGKILL else ""
    return f"was killed by signal {-status} ({signal.strsignal(-status)}){hint}"


class ProcessSupervisor:
    """Dispatches the output and the exits of child processes to callbacks. Its length is the number of children."""

    def __init__(self) -> None:
        self._selector = selectors.PollSelector()
        self._pipes: dict[int, list[int]] = {}
        self._readers: dict[int, Callable[[], None]] = {}
        self._exit_callbacks: dict[int, Callable[[int], None]] = {}

    def __len__(self) -> int:
        return len(self._pipes)

    def watch(self, pid: int, pipes: dict[int, Callable[[bytes], None]], on_exit: Callable[[int], None]) -> None:
        """Take ownership of `pipes`. Each callback gets `b""` at EOF, and `on_exit` is called after all the data."""
        self._pipes[pid] = list(pipes)
        self._exit_callbacks[pid] = on_exit
        for fd, on_data in pipes.items():
            os.set_blocking(fd, False)
            self._selector.register(fd, selectors.EVENT_READ, (pid, on_data))

    def add_reader(self, fd: int, on_readable: Callable[[], None]) -> None:
        """Call `on_readable` whenever `fd` is readable, until `remove_reader`. A child may be blocked until then."""
        self._readers[fd] = on_readable
        self._selector.register(fd, selectors.EVENT_READ)

    def remove_reader(self, fd: int) -> None:
        if self._readers.pop(fd, None):
            self._selector.unregister(fd)

    def poll(self) -> None:
        """Dispatch pending output and exits. Blocks for at most 0.1 seconds."""
        is_exiting = not all(self._pipes.values())
        for key, _ in self._selector.select(_REAP_POLL_SECONDS if is_exiting else _EXIT_POLL_SECONDS):
            if key.data is None:
                if on_readable := self._readers.get(key.fd):
                    on_readable()
                continue
            pid = key.data[0]
            if pid in self._pipes and not self._read_pipe(key.fd):
                self._close_pipe(pid, key.fd)
                if not self._pipes[pid] and not self._readers:
                    self._handle_exit(pid, wait_for_exit(pid))
        # A grandchild may keep the pipes open after the child has exited.
        for pid in list(self._pipes):
            exited_pid, wait_status = os.waitpid(pid, os.WNOHANG)
            if exited_pid:
                self._handle_exit(pid, os.waitstatus_to_exitcode(wait_status))

    def wait_all(self) -> None:
        while self._pipes:
            self.poll()

    def kill_all(self) -> None:
        for pid in self._pipes:
            kill_process_group(pid)
        for pid in list(self._pipes):
            self._handle_exit(pid, wait_for_exit(pid))

    def _read_pipe(self, fd: int) -> bool:
        data = os.read(fd, _READ_BYTES)
        self._selector.get_key(fd).data[1](data)
        return bool(data)

    def _close_pipe(self, pid: int, fd: int) -> None:
        self._selector.unregister(fd)
        self._pipes[pid].remove(fd)
        os.close(fd)

    def _handle_exit(self, pid: int, status: int) -> None:
        kill_process_group(pid)
        for fd in list(self._pipes[pid]):
            with contextlib.suppress(BlockingIOError):
                while self._read_pipe(fd):
                    pass
            self._close_pipe(pid, fd)
        del self._pipes[pid]
        self._exit_callbacks.pop(pid)(status)
