"""Files that are written on their targets' file systems, and renamed to them only if the whole run succeeds."""

import hashlib
import os
import shutil
from pathlib import Path

from streamdag.errors import ConflictError
from streamdag.model.record import frozen_record
from streamdag.storage.input_tracker import create_hasher

_STAGING_MANIFEST = "staging"


@frozen_record
class FileMove:
    """A closed staged file, and the path that it replaces when the run is published."""

    staged: str
    target: str
    size: int
    md5: str  # for the descriptor
    digest: str  # for state

    def apply(self) -> None:
        """Rename the file to its target at once, without a journal. This is for output that no run publishes."""
        os.makedirs(os.path.dirname(self.target), exist_ok=True)
        os.replace(self.staged, self.target)


class StagedFile:
    def __init__(self, target: Path, run_directory: Path) -> None:
        self._path = create_staging_path(target, run_directory)
        self._target = os.path.realpath(target)
        self._hasher = create_hasher()
        self._file = self._path.open("xb")
        self._md5 = hashlib.md5(usedforsecurity=False)
        self._size = 0

    def write(self, data: bytes | memoryview) -> None:
        self._file.write(data)
        self._md5.update(data)
        self._hasher.update(data)
        if hasattr(os, "posix_fadvise"):  # starts the writeback now, which shortens the final fsync
            os.posix_fadvise(self._file.fileno(), self._size, len(data), os.POSIX_FADV_DONTNEED)
        self._size += len(data)

    def copy_from(self, source: Path | str) -> None:
        with open(source, "rb") as file:
            while data := file.read(1 << 22):
                self.write(data)

    def close(self) -> FileMove:
        with self._file:
            self._file.flush()
            os.fsync(self._file.fileno())
        return FileMove(str(self._path), self._target, self._size, self._md5.hexdigest(), self._hasher.hexdigest())


def create_staging_path(target: Path, run_directory: Path) -> Path:
    """Return a new path on the file system of `target`, so that publishing it is one rename."""
    real_path = Path(os.path.realpath(target))
    parent = next(directory for directory in real_path.parents if directory.exists())
    if real_path.is_dir() or not parent.is_dir():
        reason = "it is a directory" if real_path.is_dir() else f"{parent} is a file"
        raise ConflictError(f"Cannot write {target}: {reason}.", code="unwritable-target")
    directory = parent / f".streamdag-{run_directory.name}"
    if not directory.exists():
        record_cleanup_path(run_directory, _STAGING_MANIFEST, directory)
        directory.mkdir(mode=0o700, exist_ok=True)
    return directory / os.urandom(8).hex()


def record_cleanup_path(run_directory: Path, manifest: str, path: Path) -> None:
    """Append `path` to `manifest` before creating files there, so that they are found if the run is killed."""
    with (run_directory / manifest).open("ab") as file:
        file.write(os.fsencode(os.path.relpath(path, run_directory.resolve())) + b"\0")


def list_cleanup_paths(run_directory: Path, manifest: str) -> list[Path]:
    manifest_path = run_directory / manifest
    entries = manifest_path.read_bytes().split(b"\0")[:-1] if manifest_path.exists() else []
    return [run_directory / os.fsdecode(entry) for entry in dict.fromkeys(entries)]


def remove_staging_directories(run_directory: Path) -> bool:
    """Remove the run's staged files, and return whether none remains, as some do on a read-only file system."""
    directories = list_cleanup_paths(run_directory, _STAGING_MANIFEST)
    for directory in directories:
        shutil.rmtree(directory, ignore_errors=True)
    return not any(map(os.path.exists, directories))
