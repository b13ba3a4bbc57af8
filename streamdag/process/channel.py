"""Requests to a child process and its replies, as pickled messages over two pipes.

A child may send notifications before it replies. A StreamdagError in its handler is raised again in the parent.
"""

import os
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple, Self
lazy import subprocess

from streamdag.errors import StreamdagError
from streamdag.process.message_pipe import MessageReceiver, MessageSender
from streamdag.process.supervision import (
    build_module_command,
    call_on_parent_exit,
    describe_exit_status,
    fork_process,
    kill_process_group,
    wait_for_exit,
    wait_readable,
)

_READ_BYTES = 1 << 16
_WAIT_CALLBACK_SECONDS = 0.1
type RequestHandler = Callable[[Any], Any]


class ChildExitedError(StreamdagError):
    """A child process exited before it replied."""

    code = "process-died"


class _Reply(NamedTuple):
    value: Any


class _ErrorReply(NamedTuple):
    error_class: type[StreamdagError]
    message: str
    code: str


class Channel:
    """One process's end of the two pipes."""

    def __init__(self, read_fd: int, write_fd: int) -> None:
        self.read_fd = read_fd
        self._write_fd = write_fd
        self._sender = MessageSender(write_fd)
        self._receiver = MessageReceiver()
        self._messages = deque[Any]()
        self._unparsed_bytes = 0

    @classmethod
    def from_standard_streams(cls) -> Self:
        """Return the end of a child that `ChildProcess.spawn` started. Its stdout is redirected to stderr."""
        channel = cls(0, os.dup(1))
        os.dup2(2, 1)
        return channel

    def send(self, message: Any) -> None:
        """Send `message`. It is discarded if the other end is closed."""
        self._sender.send(message)

    def receive(self, timeout: float | None = None, max_bytes: int | None = None) -> Any:
        """Return the next message. Raise TimeoutError after `timeout` seconds, or EOFError if the other end closed."""
        deadline = None if timeout is None else time.monotonic() + timeout
        while not self._messages:
            if not wait_readable(self.read_fd, None if deadline is None else deadline - time.monotonic()):
                raise TimeoutError
            if not (data := os.read(self.read_fd, _READ_BYTES)):
                raise EOFError
            self._unparsed_bytes += len(data)
            if max_bytes is not None and self._unparsed_bytes > max_bytes:
                raise StreamdagError(f"The reply exceeds the limit of {max_bytes:,} bytes.", code="limit-exceeded")
            self._messages.extend(self._receiver.feed(data))
        self._unparsed_bytes = 0
        return self._messages.popleft()

    def __iter__(self) -> Iterator[Any]:
        """Yield messages until the other end is closed."""
        with suppress(EOFError):
            while True:
                yield self.receive()

    def serve(self, handler: RequestHandler) -> None:
        """Reply to each request until the parent closes its end."""
        for request in self:
            self.reply(handler, request)

    def reply(self, handler: RequestHandler, request: Any) -> None:
        """Send the result of `handler(request)`, or the StreamdagError that it raises."""
        try:
            self.send_reply(handler(request))
        except StreamdagError as error:
            # A subclass may be in a module that imports a data library.
            error_class = next(base for base in type(error).__mro__ if base.__module__ == StreamdagError.__module__)
            self.send(_ErrorReply(error_class, str(error), error.code))  # `str` redacts this process's secrets

    def send_reply(self, value: Any) -> None:
        self.send(_Reply(value))

    def close_output(self) -> None:
        """Signal EOF to the other end. Another thread may still call `send`, so the descriptor stays valid."""
        redirect_to_null(self._write_fd)

    def close(self) -> None:
        os.close(self._write_fd)
        os.close(self.read_fd)


class ChildProcess:
    """A child in its own process group, and the parent's end of its channel. `description` names it in errors."""

    def __init__(self, description: str, pid: int, channel: Channel, reap: Callable[[], int]) -> None:
        self.pid = pid
        self.channel = channel
        self.is_busy = False  # a request has no reply yet
        self._description = description
        self._reap = reap
        self._exit_status: int | None = None

    @classmethod
    def fork(cls, description: str, main: Callable[[Channel], object], keep_fds: Iterable[int] = ()) -> Self:
        """Run `main` in a forked child, with the child's end of the channel."""
        with _create_pipes() as (channel, child_fds):
            pid = fork_process(lambda: main(Channel(*child_fds)), keep_fds=[*child_fds, *keep_fds])
        return cls(description, pid, channel, lambda: wait_for_exit(pid))

    @classmethod
    def spawn(cls, description: str, module: str, *arguments: str, cwd: Path | None = None) -> Self:
        """Run `module` in a new interpreter, for a parent that cannot fork. It gets no signal from the terminal."""
        command = [*build_module_command(module), *arguments]
        with _create_pipes() as (channel, (stdin, stdout)):
            process = subprocess.Popen(command, stdin=stdin, stdout=stdout, cwd=cwd, start_new_session=True)
        return cls(description, process.pid, channel, process.wait)

    @property
    def has_exited(self) -> bool:
        """Valid between requests, when the only thing to read is EOF."""
        return self._exit_status is not None or wait_readable(self.channel.read_fd, 0)

    def request(
        self,
        message: Any,
        *,
        on_wait: Callable[[], object] | None = None,
        on_notification: Callable[[Any], object] = lambda _: None,
        max_reply_bytes: int | None = None,
    ) -> Any:
        """Send `message` and return the reply. `on_wait` is called every 0.1 seconds, and may raise to cancel."""
        self.is_busy = True
        self.channel.send(message)
        while not isinstance(reply := self._receive(on_wait, max_reply_bytes), _Reply | _ErrorReply):
            on_notification(reply)
        self.is_busy = False
        if isinstance(reply, _ErrorReply):
            error = reply.error_class(reply.message)
            error.code = reply.code
            raise error
        return reply.value

    def kill(self) -> None:
        if self._exit_status is None:
            kill_process_group(self.pid)

    def close(self) -> None:
        """Close the channel, which tells the child to exit, and wait until it has."""
        self.channel.close()
        self._wait()

    def _receive(self, on_wait: Callable[[], object] | None, max_bytes: int | None) -> Any:
        while True:
            try:
                return self.channel.receive(_WAIT_CALLBACK_SECONDS if on_wait else None, max_bytes)
            except EOFError:
                raise ChildExitedError(f"{self._description} {describe_exit_status(self._wait())}.") from None
            except TimeoutError:
                assert on_wait
            on_wait()

    def _wait(self) -> int:
        if self._exit_status is None:
            self._exit_status = self._reap()
        return self._exit_status


@contextmanager
def fork_server(
    description: str, handler: RequestHandler, on_close: Callable[[], object] = lambda: None
) -> Iterator[ChildProcess]:
    """Fork a child that replies to requests with `handler`, and that exits at once if this process does.

    When the block ends, an idle child calls `on_close` and exits, and a busy child is killed.
    """
    parent_read_fd, parent_write_fd = os.pipe()

    def serve(channel: Channel) -> None:
        call_on_parent_exit(parent_read_fd, lambda: os._exit(1))
        redirect_to_null(0)  # reading the terminal would suspend a background process group
        channel.serve(handler)
        on_close()

    child = ChildProcess.fork(description, serve, keep_fds=[parent_read_fd])
    os.close(parent_read_fd)
    try:
        yield child
    finally:
        if child.is_busy:
            child.kill()
        child.close()
        os.close(parent_write_fd)


def redirect_to_null(fd: int) -> None:
    null_fd = os.open(os.devnull, os.O_RDWR)
    os.dup2(null_fd, fd, inheritable=os.get_inheritable(fd))
    os.close(null_fd)


@contextmanager
def _create_pipes() -> Iterator[tuple[Channel, tuple[int, int]]]:
    """Yield the parent's channel, and the child's read and write descriptors, which are closed after the block."""
    child_read_fd, parent_write_fd = os.pipe()
    parent_read_fd, child_write_fd = os.pipe()
    channel = Channel(parent_read_fd, parent_write_fd)
    try:
        yield channel, (child_read_fd, child_write_fd)
    except BaseException:
        channel.close()
        raise
    finally:
        os.close(child_read_fd)
        os.close(child_write_fd)
