"""Tracking of a step's inputs, and the signatures and digests that detect changes to them."""

import glob
import os
import stat
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

import xxhash

from streamdag.errors import ConflictError
from streamdag.model.run_inputs import UNSTABLE_DIGEST, UrlInput
from streamdag.storage.path_status import read_path_status

# A file's size, inode, mtime and ctime. Every edit changes at least one of them.
FileSignature = list[int]


def get_file_signature(path: str, *, follow_symlinks: bool = True) -> FileSignature | None:
    """Return the signature of `path`, or None if it is not a regular file."""
    try:
        status = os.stat(path, follow_symlinks=follow_symlinks)
    except OSError, ValueError:
        return None
    return (
        [status.st_size, status.st_ino, status.st_mtime_ns, status.st_ctime_ns]
        if stat.S_ISREG(status.st_mode)
        else None
    )


def create_hasher() -> xxhash.xxh3_128:
    return xxhash.xxh3_128()


def digest_value(value: object) -> str:
    return xxhash.xxh3_128_hexdigest(ascii(value).encode())


def digest_file(path: str | os.PathLike[str], size: int | None = None) -> str:
    """Return the digest of the file at `path`, or of its first `size` bytes."""
    hasher = create_hasher()
    with open(path, "rb", buffering=0) as file:
        remaining_bytes = os.fstat(file.fileno()).st_size if size is None else size
        while data := file.read(min(remaining_bytes, 1 << 18)):
            hasher.update(data)
            remaining_bytes -= len(data)
    return hasher.hexdigest()


def list_glob_matches(directory: str, pattern: str) -> list[str]:
    """Return the sorted names under `directory` that match `pattern`. Hidden files are excluded."""
    return sorted(name for name in glob.glob(pattern, root_dir=directory, recursive=True) if "__pycache__" not in name)


@dataclass
class InputTracker:
    """Records each input's state at its first access, so that a change during the run is detected."""

    files: dict[str, FileSignature | None] = field(default_factory=dict)
    listings: dict[tuple[str, str], list[str]] = field(default_factory=dict)  # by directory and pattern
    urls: list[UrlInput] = field(default_factory=list)
    variables: dict[str, str] = field(default_factory=dict)  # digests only, as a value may be a secret
    statuses: dict[str, dict[str, str | int | None]] = field(default_factory=dict)
    distributions: dict[str, str | None] = field(default_factory=dict)
    unchecked: set[str] = field(default_factory=set)  # descriptions of the inputs whose changes cannot be detected
    written: set[str] = field(default_factory=set)
    rewritten: set[str] = field(default_factory=set)  # read and then written; their state after the run is recorded
    # Files that this run has staged a replacement for: the content on disk is the previous run's output.
    forbidden: set[str] = field(default_factory=set)
    is_user_code: bool = False
    declared: InputTracker | None = None  # the inputs that the step's `inputs` names, which this tracker has too
    is_own_output: Callable[[str], bool] | None = None  # whether a listing must omit an absolute path

    def track_file(self, path: str | os.PathLike[str]) -> None:
        real_path = os.path.realpath(path)
        if real_path in self.forbidden:
            self.files[real_path] = None
            self.validate_reads()
        paths = {real_path}
        # A symbolic link is an input too, as its target can change.
        if (absolute_path := os.path.abspath(path)) != real_path and os.path.realpath(absolute_path) == real_path:
            paths.add(absolute_path)
        for tracked_path in paths:
            if tracked_path not in self.files:
                self.files[tracked_path] = get_file_signature(tracked_path)

    def track_listing(self, directory: str, pattern: str = "*") -> list[str]:
        key = (os.path.abspath(directory), pattern)
        if key not in self.listings:
            names = list_glob_matches(*key)
            if is_own_output := self.is_own_output:
                names = [name for name in names if not is_own_output(os.path.join(key[0], name))]
            self.listings[key] = names
        return self.listings[key]

    def track_pattern(self, pattern: str) -> bool:
        """Track a file, a directory's contents, or a glob's matches. Return whether `pattern` matched anything."""
        if os.path.isfile(pattern):
            self.track_file(pattern)
            return True
        directory, pattern = (pattern, "**") if os.path.isdir(pattern) else (".", pattern)
        for name in self.track_listing(directory, pattern):
            self.track_file(os.path.join(directory, name))
        return directory != "." or bool(self.track_listing(directory, pattern))

    def track_status(self, path: str, attributes: Iterable[str]) -> None:
        # Normalizing `..` is wrong after a symbolic link.
        status = self.statuses.setdefault(os.path.realpath(path) if "/.." in path else os.path.abspath(path), {})
        if new_attributes := [name for name in attributes if name not in status]:
            status |= read_path_status(path, new_attributes)

    def track_variable(self, name: str, value: str | None) -> None:
        self.variables.setdefault(name, digest_value((name, value)))

    def merge(self, other: InputTracker) -> None:
        """Add the inputs of another process of the step. A file with two signatures gets [], which matches none."""
        for path, signature in other.files.items():
            self.files[path] = signature if self.files.get(path, signature) == signature else []
        for path, other_status in other.statuses.items():
            status = self.statuses.setdefault(path, {})
            status |= {
                name: value if status.get(name, value) == value else UNSTABLE_DIGEST
                for name, value in other_status.items()
            }
        self.distributions = other.distributions | self.distributions
        self.listings = other.listings | self.listings
        self.variables = other.variables | self.variables
        self.urls += other.urls
        self.unchecked |= other.unchecked
        self.written |= other.written
        self.rewritten |= other.rewritten
        self.is_user_code |= other.is_user_code
        self.declared = self.declared or other.declared

    def validate_reads(self) -> None:
        """Raise if a forbidden file was opened, even if the step caught the error or opened it before it was staged."""
        if paths := self.forbidden.intersection(self.files):
            raise ConflictError(
                f"The step opened {os.path.relpath(min(paths))}, which an earlier step of this run dumps. The new file "
                "is published only when the whole run has passed. Use the rows in the stream, or a later pipeline.",
                code="unpublished-input",
            )
