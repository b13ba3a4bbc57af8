"""Calling functions in a thread that has, or lacks, the system call filter. A process inherits its thread's filter."""

import threading
from collections.abc import Callable
from queue import SimpleQueue
from typing import Any


class WorkerThread:
    """Unlike an executor's thread, it starts at once, and accepts calls while the interpreter shuts down."""

    def __init__(self) -> None:
        self._calls = SimpleQueue[Callable[[], None]]()
        self._thread = threading.Thread(target=self._serve_calls, daemon=True)
        self._thread.start()

    def call[Result](self, function: Callable[[], Result], *, is_blocking: bool = False) -> Result:
        """Return the result of `function`. With `is_blocking`, the worker starts another thread for it."""
        if not self._thread.is_alive():  # this process is a fork
            return function()
        outcomes = SimpleQueue[tuple[Any, BaseException | None]]()

        def run_function() -> None:
            try:
                outcomes.put((function(), None))
            except BaseException as error:
                outcomes.put((None, error))

        self._calls.put(threading.Thread(target=run_function, daemon=True).start if is_blocking else run_function)
        result, error = outcomes.get()
        if error:
            raise error
        return result  # type: ignore[no-any-return]

    def _serve_calls(self) -> None:
        while True:
            self._calls.get()()
