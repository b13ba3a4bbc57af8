"""The rules that turn a step's accesses to paths into its inputs, whether a hook or the observer reports them."""

import os
import re
import sys
import tempfile
from collections.abc import Iterable
from urllib.parse import unquote, urlsplit

from streamdag.process.user_paths import is_user_path
from streamdag.storage.input_tracker import InputTracker, get_file_signature
from streamdag.storage.path_status import (
    CONTENT_ATTRIBUTES,
    EXISTENCE_ATTRIBUTES,
    LINK_ATTRIBUTES,
    PathType,
    add_parent_directories,
    read_path_status,
)

OPENED_SOCKET = "opened a socket"
STARTED_PROCESS = "started a process"

_WRITE_FLAGS = os.O_WRONLY | os.O_TRUNC | os.O_EXCL
_SYSTEM_PATH = re.compile(
    r"(/usr(/local)?)?/(s?bin|lib(32|64|exec)?)/|/nix/store/|/System/|/var/cache/|(/var)?/run/(nscd|systemd)/"
    r"|/usr(/local)?/share/(zoneinfo|locale|i18n|fonts|perl|ca-certificates|nodejs)"
    r"|(/private)?/etc/(ld[.-]|locale|localtime|timezone|passwd|group|nsswitch|host|resolv|gai\.conf|ssl/|pki/|fonts/"
    r"|perl/|python|selinux/|alternatives/|os-release|mime\.types)|/var/lib/sss/"
)
_PREFIX_ENTRIES = ("bin", "lib", "lib64", "share/zoneinfo", "pyvenv.cfg")
_HOME_CACHES = (".cache", ".duckdb", "Library/Caches")
_SQLITE_LOG_SUFFIX = "-wal"
_SQLITE_SUFFIXES = (_SQLITE_LOG_SUFFIX, "-journal", "-shm")


def make_absolute(path: str) -> str:
    """Like `os.path.abspath`, without normalizing. The working directory need not exist for an absolute `path`."""
    return path if path.startswith("/") else f"{os.getcwd().removesuffix('/')}/{path}"


class AccessRecorder:
    """Each `path` is absolute. It may have `..` after a symbolic link, and so is not normalized."""

    def __init__(self, tracker: InputTracker, run_directory: str, working_directory: str) -> None:
        self.tracker = tracker
        self.unprivileged_programs: set[str] = set()  # setuid programs that ran under the filter
        self._run_directory = run_directory
        self._working_directory = working_directory
        self._read_write_paths: set[str] = set()
        self._tested_paths: set[str] = set()  # those whose status user code read itself
        self._real_directories: set[str] = set()  # those with no symbolic link in their path
        self._incidental = InputTracker()  # the statuses that libraries read
        self._interpreter_prefixes = {
            sys.prefix,
            sys.base_prefix,
            *map(os.path.realpath, (sys.prefix, sys.base_prefix)),
        }
        directories = [
            run_directory,
            *(os.path.join(prefix, name) for prefix in self._interpreter_prefixes for name in _PREFIX_ENTRIES),
            *(os.path.expanduser(f"~/{name}") for name in _HOME_CACHES),
            *filter(None, [os.environ.get("XDG_CACHE_HOME")]),
        ]
        # The project may itself be in a cache or a system directory.
        prefix = os.path.join(working_directory, "")
        excluded_prefixes = (os.path.join(directory, "") for directory in directories)
        self._excluded_prefixes = tuple(entry for entry in excluded_prefixes if not prefix.startswith(entry))
        match = _SYSTEM_PATH.match(prefix)
        self._project_prefix = match and (prefix[: prefix.find("/", match.end()) + 1] or prefix)

    def is_input_path(self, path: str) -> bool:
        """Return whether `path` is outside the interpreter, the libraries, the system, caches and temporary files."""
        path = os.path.normpath(path) + os.sep
        if "\0" in path or "/__pycache__/" in path or not (is_user_path(path) or path.startswith("/dev/shm/")):
            return False
        if "/datapackage_pipelines_" in path or (self._project_prefix and path.startswith(self._project_prefix)):
            return not path.startswith(self._run_directory)
        return not (path.startswith(self._excluded_prefixes) or _SYSTEM_PATH.match(path))

    def record_plain_read(self, path: str) -> bool:
        """Record the read of a regular file in a directory that was already resolved, with one system call.

        Return False, and record nothing, for any other `path`.
        """
        if path.rpartition("/")[0] not in self._real_directories or path.endswith(_SQLITE_SUFFIXES):
            return False
        signature = get_file_signature(path, follow_symlinks=False)
        if signature and self.is_input_path(path):
            self.tracker.files.setdefault(path, signature)
        return bool(signature)

    def record_open(self, path: str, flags: int) -> None:
        if flags & _WRITE_FLAGS:
            self.record_write(path)
        elif self.is_input_path(path) and not self._record_sqlite_file(path):
            self._record_read(path, may_write=bool(flags & os.O_RDWR))

    def record_database(self, name: str) -> None:
        """Record that SQLite opens the database `name`, which is a path or a URI, and may be relative."""
        if name in ("", ":memory:"):
            return
        path = make_absolute(unquote(urlsplit(name).path) if name.startswith("file:") else name)
        self.record_open(path, os.O_RDWR)
        self.record_open(path + _SQLITE_LOG_SUFFIX, os.O_RDWR)

    def record_write(self, path: str) -> None:
        """Record that the step creates, replaces or removes `path`."""
        if self.is_input_path(path) and not self._record_sqlite_file(path):
            tracker = self.tracker
            new_paths = {os.path.abspath(path), os.path.realpath(path)} - tracker.written
            tracker.rewritten |= {new_path for new_path in new_paths if new_path in tracker.files}
            tracker.written |= new_paths

    def record_new_directory(self, path: str) -> None:
        if not os.path.exists(path):
            self.record_write(path)

    def record_listing(self, directory: str, pattern: str = "*") -> None:
        if self.is_input_path(directory):
            self.tracker.track_listing(directory, pattern)

    def record_status(self, path: str, attributes: Iterable[str], *, by_library: bool = False) -> None:
        """A test `by_library` does not make `path` a download cache: polars tests each file that it writes."""
        if self.is_input_path(path) and not self._record_sqlite_file(path):
            self.tracker.track_status(path, attributes)
            if not by_library:
                self._tested_paths.add(os.path.abspath(path))

    def record_library_stat(self, path: str) -> None:
        """Record a `stat` whose use is unknown. Libraries call it on each file that they open or list."""
        if self.is_input_path(path) and not self._record_sqlite_file(path):
            is_file = read_path_status(path, EXISTENCE_ATTRIBUTES)["type"] == PathType.FILE
            self._incidental.track_status(path, CONTENT_ATTRIBUTES if is_file else EXISTENCE_ATTRIBUTES)

    def merge(self, other: AccessRecorder) -> None:
        """Add what `other` recorded of the same process. It is idempotent."""
        other.tracker.files |= self.tracker.files
        self.tracker.merge(other.tracker)
        self._incidental.merge(other._incidental)
        self._read_write_paths |= other._read_write_paths
        self._tested_paths |= other._tested_paths
        self.unprivileged_programs |= other.unprivileged_programs

    def finish(self) -> None:
        tracker = self.tracker
        for path in self._read_write_paths:
            before, after = tracker.files.get(path), get_file_signature(path)
            # Reading a database may change its ctime, or create an empty write-ahead log.
            if before and after and before[:3] == after[:3]:
                tracker.files[path] = after
            elif after and after[0] and path not in tracker.written:
                tracker.written.add(path)
                tracker.rewritten.add(path)
        # A file that the step creates only if it is missing, and then reads, is an input of the next run.
        missing_paths = {path for path, status in tracker.statuses.items() if not status.get("type")}
        tracker.rewritten |= missing_paths & self._tested_paths & tracker.written & tracker.files.keys()
        self._select_statuses()

    def _select_statuses(self) -> None:
        """Add the statuses that libraries read, and remove those that other inputs imply."""
        tracker = self.tracker
        read_paths = {path for path, signature in tracker.files.items() if signature}
        read_directories = set(map(os.path.dirname, read_paths))
        globbed_directories = read_directories & {
            directory for directory, pattern in tracker.listings if pattern == "*"
        }
        covered_paths = read_paths | {directory for directory, pattern in tracker.listings if pattern != "*"}
        for path, status in self._incidental.statuses.items():
            if path not in covered_paths and os.path.dirname(path) not in globbed_directories:
                tracker.statuses[path] = {**status, **tracker.statuses.get(path, {})}
        # Resolving a path tests each of its ancestors, which differ when the project or the interpreter is moved.
        roots = (".", self._run_directory, tempfile.tempdir or "/tmp", *self._interpreter_prefixes, *sys.path)
        root_paths = add_parent_directories(
            os.path.normpath(os.path.join(self._working_directory, root)) for root in roots
        )
        implied_paths = add_parent_directories(read_paths)
        for path, status in list(tracker.statuses.items()):
            is_implied = path in root_paths or (path in implied_paths and not status.get("link"))
            if is_implied and status.keys() <= set(LINK_ATTRIBUTES):
                del tracker.statuses[path]

    def _record_read(self, path: str, *, may_write: bool) -> None:
        self.tracker.track_file(path)
        absolute_path = os.path.abspath(path)
        if not self.tracker.files.get(absolute_path) and read_path_status(path, ["type"])["type"] == PathType.PIPE:
            self.tracker.unchecked.add("read a named pipe")
        if (directory := os.path.dirname(path)) == os.path.realpath(directory):
            self._real_directories.add(directory)
        if may_write:
            self._read_write_paths |= {absolute_path, os.path.realpath(path)}

    def _record_sqlite_file(self, path: str) -> bool:
        """Return whether `path` is an auxiliary file of an open database. Of those, only the log has committed rows."""
        if not path.endswith(_SQLITE_SUFFIXES):
            return False
        if os.path.abspath(path.rpartition("-")[0]) not in self.tracker.files:
            return False
        if path.endswith(_SQLITE_LOG_SUFFIX):
            self._record_read(path, may_write=True)
        return True
