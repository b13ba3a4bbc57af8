"""`datapackage_pipelines.utilities.dirtools`: listing, hashing and comparing directories. Patterns are gitignore's."""

import hashlib
import json
import os
import tarfile
import tempfile
from collections.abc import Callable, Iterable, Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Self

from pathspec import GitIgnoreSpec


def load_patterns(exclude_file: str = ".exclude") -> list[str]:
    return [line for line in Path(exclude_file).read_text().splitlines() if line]


def filehash(filepath: str, blocksize: int = 4096) -> str:
    with open(filepath, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def compute_diff(dir_base: dict[str, Any], dir_cmp: dict[str, Any]) -> dict[str, list[str]]:
    """Return the changes from the earlier state `dir_cmp` to the later state `dir_base`."""
    new_files = set(dir_base["files"])
    old_files = set(dir_cmp["files"])
    return {
        "created": sorted(new_files - old_files),
        "deleted": sorted(old_files - new_files),
        "updated": sorted(name for name in new_files & old_files if dir_base["index"][name] != dir_cmp["index"][name]),
        "deleted_dirs": sorted(set(dir_cmp["subdirs"]) - set(dir_base["subdirs"])),
    }


class File:
    def __init__(self, path: str) -> None:
        self.path = os.path.abspath(path)
        self.file = os.path.basename(path)

    def hash(self) -> str:
        return filehash(self.path)

    def compress_to(self, archive_path: str | None = None) -> str:
        return _write_archive(archive_path, os.path.dirname(self.path), [self.file])


class Dir:
    def __init__(
        self, directory: str = ".", exclude_file: str = ".exclude", excludes: Iterable[str] = (".git/", ".hg/", ".svn/")
    ) -> None:
        if not os.path.isdir(directory):
            raise TypeError(f"`directory` must be an existing directory; got {directory!r}.")
        self.path = os.path.abspath(directory)
        self.directory = os.path.basename(directory)
        self.parent = os.path.dirname(self.path)
        self.exclude_file = os.path.join(self.path, exclude_file)
        self.patterns = [*excludes, *(load_patterns(self.exclude_file) if os.path.isfile(self.exclude_file) else ())]
        self._exclusions = GitIgnoreSpec.from_lines(self.patterns)

    def relpath(self, path: str) -> str:
        return os.path.relpath(path, self.path)

    def is_excluded(self, path: str) -> bool:
        return self._exclusions.match_file(self.relpath(path) + ("/" if os.path.isdir(path) else ""))

    def walk(self) -> Iterator[tuple[str, list[str], list[str]]]:
        """Like `os.walk`, without excluded paths and symbolic links."""
        for root, directories, files in os.walk(self.path):
            for names in (directories, files):
                paths = {name: os.path.join(root, name) for name in names}
                names[:] = [
                    name for name, path in paths.items() if not (self.is_excluded(path) or os.path.islink(path))
                ]
            yield root, directories, files

    def iterfiles(self, pattern: str | None = None, abspath: bool = False) -> Iterator[str]:
        return self._match_names(((root, names) for root, _, names in self.walk()), pattern, abspath)

    def itersubdirs(self, pattern: str | None = None, abspath: bool = False) -> Iterator[str]:
        return self._match_names(((root, names) for root, names, _ in self.walk()), pattern, abspath)

    def files(
        self, pattern: str | None = None, sort_key: Any = None, sort_reverse: bool = False, abspath: bool = False
    ) -> list[str]:
        return sorted(self.iterfiles(pattern, abspath), key=sort_key, reverse=sort_reverse)

    def subdirs(
        self, pattern: str | None = None, sort_key: Any = None, sort_reverse: bool = False, abspath: bool = False
    ) -> list[str]:
        return sorted(self.itersubdirs(pattern, abspath), key=sort_key, reverse=sort_reverse)

    def get(self, pattern: str, sort_key: Any = None, sort_reverse: bool = False, abspath: bool = False) -> str | None:
        return next(iter(self.files(pattern, sort_key, sort_reverse, abspath)), None)

    def find_projects(self, file_identifier: str = ".project") -> list[str]:
        return [name for name in self.subdirs() if Path(self.path, name, file_identifier).is_file()]

    def size(self) -> int:
        return sum(map(os.path.getsize, self.iterfiles(abspath=True)))

    def hash(self, index_func: Callable[[str], object] = os.path.getmtime) -> str:
        return hashlib.sha256("".join(str(index_func(path)) for path in self.files(abspath=True)).encode()).hexdigest()

    def compress_to(self, archive_path: str | None = None) -> str:
        return _write_archive(archive_path, self.path, self.files())

    def _match_names(
        self, entries: Iterable[tuple[str, list[str]]], pattern: str | None, abspath: bool
    ) -> Iterator[str]:
        matcher = GitIgnoreSpec.from_lines([pattern or "*"])
        for root, names in entries:
            for name in filter(matcher.match_file, names):
                path = os.path.join(root, name)
                yield path if abspath else self.relpath(path)


class DirState:
    """A snapshot of a `Dir`. Subtracting an earlier one gives the changes."""

    def __init__(
        self, _dir: Any = None, state: Any = None, index_cmp: Callable[[str], object] = os.path.getmtime
    ) -> None:
        self._directory = _dir
        self.index_cmp = index_cmp
        self.state = state or self.compute_state()

    def index(self) -> dict[str, object]:
        return {name: self.index_cmp(os.path.join(self._directory.path, name)) for name in self._directory.files()}

    def compute_state(self) -> dict[str, Any]:
        index = self.index()
        subdirectories = self._directory.subdirs()
        return {"directory": self._directory.path, "files": list(index), "subdirs": subdirectories, "index": index}

    def __sub__(self, other: DirState) -> dict[str, list[str]]:
        if other.index_cmp != self.index_cmp:
            raise ValueError("States with different `index_cmp` functions cannot be compared.")
        return compute_diff(self.state, other.state)

    def to_json(self, base_path: str = ".", dt: datetime | None = None, fmt: str | None = None) -> str:
        timestamp = (dt or datetime.now(UTC).replace(tzinfo=None)).isoformat()
        path = Path(base_path, (fmt or "{0}@{1}.json").format(os.path.basename(self.state["directory"]), timestamp))
        path.write_text(json.dumps(self.state))
        return str(path)

    @classmethod
    def from_json(cls, path: str) -> Self:
        return cls(state=json.loads(Path(path).read_text()))


def _write_archive(archive_path: str | None, root: str, names: Iterable[str]) -> str:
    archive_path = archive_path or os.path.join(tempfile.mkdtemp(), "archive.tar.gz")
    with tarfile.open(archive_path, "w:gz") as archive:
        for name in names:
            archive.add(os.path.join(root, name), name)
    return archive_path
