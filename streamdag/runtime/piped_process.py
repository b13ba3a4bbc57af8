"""A subprocess whose stdin is written by a background thread while the caller reads its stdout."""

import os
import subprocess
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from operator import call
from typing import IO

from streamdag.errors import StreamdagError
from streamdag.storage.credentials import register_environment

# Calls a function that starts a process, in the thread whose system call filter the process must inherit.
type Spawner = Callable[[Callable[[], subprocess.Popen[bytes]]], subprocess.Popen[bytes]]


class PipedProcess:
    def __init__(
        self, command: Sequence[str], write_input: Callable[[IO[bytes]], None], spawner: Spawner = call
    ) -> None:
        register_environment(os.environ)  # the subprocess inherits every variable
        try:
            self._process = spawner(lambda: subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE))
        except OSError as error:
            raise StreamdagError(f"Cannot start {command[0]}: {error.strerror}.", code="process-failed") from None
        assert self._process.stdout
        self.name = command[0]
        self.output = self._process.stdout
        self._input_error: BaseException | None = None
        self._input_thread = threading.Thread(target=self._write_input, args=(write_input,), daemon=True)
        self._input_thread.start()

    def wait(self) -> None:
        """Call this at the end of `output`. An error from `write_input` has priority, because it kills the process."""
        status = self._process.wait()
        if not status:
            self._input_thread.join()
        if self._input_error:
            raise self._input_error
        if status:
            outcome = f"exited with status {status}" if status > 0 else f"was killed by signal {-status}"
            raise StreamdagError(f"{self.name} {outcome}.", code="process-failed")

    def _write_input(self, write_input: Callable[[IO[bytes]], None]) -> None:
        assert self._process.stdin
        try:
            write_input(self._process.stdin)
        except BrokenPipeError:
            pass  # the subprocess is not required to read its input
        except BaseException as error:
            self._input_error = error
            self._process.kill()
        with suppress(BrokenPipeError):
            self._process.stdin.close()
