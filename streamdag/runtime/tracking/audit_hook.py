"""Tracking the inputs of user code. The observer records its files; audit events do where there is no observer."""

import _posixsubprocess
import functools
import os
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from streamdag.runtime.tracking.access_recorder import OPENED_SOCKET, STARTED_PROCESS, AccessRecorder, make_absolute
from streamdag.runtime.tracking.call_origin import Origin, find_origin, is_importing_library, is_library_call
from streamdag.runtime.tracking.environment_hook import track_environment
from streamdag.runtime.tracking.import_hooks import ImportTracker
from streamdag.runtime.tracking.stat_hook import track_directory_entries, track_statuses
from streamdag.runtime.tracking.syscall_filter import collect_accesses, send_request, start_observation
from streamdag.runtime.tracking.syscalls import Request
from streamdag.runtime.tracking.worker_thread import WorkerThread
from streamdag.sdk.context import StepContext
from streamdag.storage.credentials import register_environment
lazy from streamdag.runtime.tracking import fallback_hooks

_PROCESS_EVENTS = (
    *("subprocess.Popen", "_posixsubprocess.fork_exec"),
    *("os.system", "os.exec", "os.posix_spawn", "os.fork", "os.forkpty"),
)
_UNCHECKED_REASONS = {
    **dict.fromkeys(("socket.connect", "socket.sendto", "socket.getaddrinfo"), OPENED_SOCKET),
    **dict.fromkeys(_PROCESS_EVENTS, STARTED_PROCESS),
}
_REMOVAL_PATH_COUNTS = {"os.remove": 1, "os.rmdir": 1, "os.rename": 2}  # the number of arguments that are paths
_GLOB_MODULE_EVENT = "glob.glob/2"
_GLOB_EVENTS = (_GLOB_MODULE_EVENT, "pathlib.Path.glob", "pathlib.Path.rglob")
_PATH_EVENTS = ("open", "os.listdir", "os.scandir", "os.mkdir", "sqlite3.connect", *_REMOVAL_PATH_COUNTS)
_EVENTS = frozenset({*_PATH_EVENTS, *_UNCHECKED_REASONS, *_GLOB_EVENTS, "ctypes.dlopen"})
_SPAWN_FUNCTIONS = (
    *((subprocess, "_fork_exec"), (_posixsubprocess, "fork_exec")),
    *((os, "posix_spawn"), (os, "posix_spawnp"), (os, "system")),
)


class _ThreadState(threading.local):
    is_paused = False


class InputAuditor:
    def __init__(self, context: StepContext) -> None:
        """Create it before `sys.path` is changed for the step."""
        self._context = context
        self._tracker = context.input_tracker
        self._recorder = AccessRecorder(self._tracker, str(context.run_directory), os.getcwd())
        self._imports = ImportTracker(self._tracker, shares_libraries=context.shares_libraries)
        self._thread = _ThreadState()
        self._is_observed = False
        self._initial_thread_count = 0

    def start(self) -> None:
        """Install the filter and the hooks. They cannot be removed."""
        if self._context.observer_fd is not None:
            self._spawn_without_filter()
            self._is_observed = start_observation(self._context.observer_fd)
        if not self._is_observed:
            fallback_hooks.install_fallback_hooks(self._recorder)
        self._initial_thread_count = threading.active_count()
        self._imports.install_hooks()
        track_environment(self._tracker)
        track_statuses(self._recorder, lambda: self._thread.is_paused, is_observed=self._is_observed)
        sys.addaudithook(self._handle_event)

    def collect_inputs(self) -> None:
        """Add the accesses that the observer has recorded so far to the step's tracker."""
        if self._is_observed:
            collect_accesses(self._recorder, str(self._context.run_directory), self._context.log_notice)

    def finish(self) -> None:
        self._thread.is_paused = True
        self.collect_inputs()
        self._imports.track_loaded_modules()
        self._recorder.finish()
        if not self._is_observed:
            packages = fallback_hooks.list_native_packages(self._imports.module_names)
            self._tracker.unchecked.update(map(fallback_hooks.describe_unobserved, packages))

    @contextmanager
    def pause(self) -> Iterator[None]:
        """Stop tracking in this thread, for reads that streamdag makes on behalf of user code.

        The libraries' thread pools are paused too, unless they may be working for a thread of user code.
        """
        was_paused = self._thread.is_paused
        pauses_observer = self._is_observed and not was_paused
        if pauses_observer:
            has_user_threads = threading.active_count() > self._initial_thread_count
            send_request(Request.PAUSE_THREAD if has_user_threads else Request.PAUSE_PROCESS)
        self._thread.is_paused = True
        try:
            yield
        finally:
            self._thread.is_paused = was_paused
            if pauses_observer:
                send_request(Request.RESUME)

    def _spawn_without_filter(self) -> None:
        """Start processes from a thread that has no filter, so that setuid programs and daemons work as usual."""
        worker = WorkerThread()

        def wrap_function(spawn: Callable[..., Any]) -> Callable[..., Any]:
            def spawn_untracked(*arguments: Any, **options: Any) -> Any:
                self._thread.is_paused = True
                return spawn(*arguments, **options)

            @functools.wraps(spawn)
            def spawn_in_worker(*arguments: Any, **options: Any) -> Any:
                self._handle_event("os.posix_spawn", ())  # this thread's stack shows whether it is an input
                call = functools.partial(spawn_untracked, *arguments, **options)
                return worker.call(call, is_blocking=spawn.__name__ == "system")

            spawn_in_worker.__module__ = "os"  # for pickle
            return spawn_in_worker

        for module, name in _SPAWN_FUNCTIONS:
            setattr(module, name, wrap_function(getattr(module, name)))

    def _handle_event(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event not in _EVENTS or self._thread.is_paused:
            return
        self._thread.is_paused = True
        try:
            caller = sys._getframe(1)
            is_read = event == "open" and not arguments[2] & os.O_ACCMODE
            # A library may read its settings or its data while it is imported.
            if not is_importing_library(caller) or (is_read and is_library_call(caller)):
                self._track_event(event, arguments)
            elif self._is_observed and event in _PATH_EVENTS:
                for path in _list_paths(event, arguments)[:1]:
                    if self._recorder.is_input_path(os.path.abspath(path)):
                        send_request(Request.IGNORE, path)
        finally:
            self._thread.is_paused = False

    def _track_event(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event in _UNCHECKED_REASONS:
            self._tracker.unchecked.add(_UNCHECKED_REASONS[event])
            if event in _PROCESS_EVENTS:  # the child inherits every variable
                register_environment(os.environ)
        elif event in _GLOB_EVENTS:
            self._track_glob(event, arguments)
        elif event == "ctypes.dlopen":
            if not self._is_observed and find_origin(sys._getframe(2))[0] is not Origin.STREAMDAG:
                self._tracker.unchecked.add(fallback_hooks.describe_unobserved("ctypes"))
        elif not self._is_observed or event == "os.scandir":
            for path in _list_paths(event, arguments):
                self._track_path(event, make_absolute(path), arguments)

    def _track_path(self, event: str, path: str, arguments: tuple[Any, ...]) -> None:
        recorder = self._recorder
        if event == "sqlite3.connect":
            recorder.record_database(os.fsdecode(arguments[0]))
        elif event in ("os.listdir", "os.scandir"):
            recorder.record_listing(path)
            if event == "os.scandir" and recorder.is_input_path(path):
                track_directory_entries(recorder, path, sys._getframe(3))
        elif event == "open":
            recorder.record_open(path, arguments[2])
        elif event == "os.mkdir":
            recorder.record_new_directory(path)
        elif arguments[-1] == -1:  # otherwise the path is relative to a directory's file descriptor
            recorder.record_write(path)

    def _track_glob(self, event: str, arguments: tuple[Any, ...]) -> None:
        """Track the pattern of a glob audit event as a directory listing."""
        directory, pattern = (arguments[2], arguments[0]) if event == _GLOB_MODULE_EVENT else arguments
        directory, pattern = os.fsdecode(directory or "."), os.fsdecode(pattern)
        if event == _GLOB_MODULE_EVENT and not arguments[1]:  # `recursive` is false
            pattern = pattern.replace("**", "*")
        if self._recorder.is_input_path(os.path.abspath(os.path.join(directory, pattern))):
            self._tracker.track_listing(directory, f"**/{pattern}" if event.endswith("rglob") else pattern)


def _list_paths(event: str, arguments: tuple[Any, ...]) -> list[str]:
    """Return the paths of an audit event, without file descriptors and invalid paths."""
    values = arguments[: _REMOVAL_PATH_COUNTS.get(event, 1)]
    paths = [os.fsdecode(value or ".") for value in values if not isinstance(value, int)]
    return [path for path in paths if "\0" not in path]
