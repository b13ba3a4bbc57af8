"""Local files and zips as a destination. A dump stages each file on its target's file system; a commit renames it."""

import os
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from streamdag.connectors import destination
from streamdag.errors import ConflictError, StreamdagError
from streamdag.model.datasets import DatasetId
from streamdag.model.journal import JournalMove
from streamdag.process.locks import FileLock, hold_lock
from streamdag.storage.addresses import DESCRIPTOR_FILE
from streamdag.storage.dataset_ids import identify_dataset

ALSO = ("file",)


class FileChanges(NamedTuple):
    """The files that one run replaces and deletes. Paths are relative to `root`."""

    root: Path
    moves: tuple[JournalMove, ...]
    obsolete_paths: tuple[str, ...] = ()


class FileTransaction(destination.Transaction):
    """A transaction that publishes staged files by renaming them.

    The renames are not atomic together. It commits after every table, and recovery repeats an interrupted commit.
    """

    def __init__(self, changes: FileChanges) -> None:
        self.changes = changes

    def exclude_unchanged(self, is_unchanged: Callable[[str, str], bool]) -> FileTransaction:
        """Return the transaction without each move whose target already has its digest, so readers see no change."""
        moves = tuple(move for move in self.changes.moves if not is_unchanged(move.target_path, move.digest))
        return FileTransaction(self.changes._replace(moves=moves))

    def is_committed(self) -> bool:
        root, moves, obsolete_paths = self.changes
        return not any((root / path).exists() for path in (*(move.staged_path for move in moves), *obsolete_paths))

    def prepare(self) -> None:
        """Raise now for a target that would interrupt the renames."""
        for move in self.changes.moves:
            target = Path(os.path.normpath(self.changes.root / move.target_path))
            if target.is_dir() or not os.access(target.parent, os.W_OK, effective_ids=True):
                message = f"Cannot write {target}: it is a directory, or its directory is read-only."
                raise ConflictError(message, code="unwritable-target")

    def commit(self) -> None:
        """Rename the staged files, with each descriptor after all data files, and delete the obsolete files."""
        root, moves, obsolete_paths = self.changes
        changed_directories: set[Path] = set()
        for move in sorted(moves, key=lambda move: move.target_path.endswith(DESCRIPTOR_FILE)):
            staged = root / move.staged_path
            target = root / move.target_path
            with _translate_os_error(move.target_path):
                if staged.exists():  # otherwise it was renamed before a crash
                    with suppress(FileNotFoundError):
                        shutil.copymode(target, staged)
                    staged.replace(target)
            # The staging directory is in the deepest ancestor that existed. Any below it are new.
            changed_directories.update(
                parent for parent in target.parents if parent.is_relative_to(staged.parent.parent)
            )
        for path in obsolete_paths:
            with _translate_os_error(path):
                (root / path).unlink(missing_ok=True)
            with suppress(OSError):  # unless it is now empty
                os.removedirs((root / path).parent)
        for directory in changed_directories:
            _sync_directory(directory)


class Destination(destination.Destination[str, FileChanges]):
    def get_dataset_id(self, target: str) -> DatasetId:
        """Return the dataset ID of `target`, which is the path of a file, a descriptor or a zip."""
        return identify_dataset(target)

    @contextmanager
    def open_transactions(
        self, staged: Sequence[FileChanges], context: destination.TransactionContext
    ) -> Iterator[list[FileTransaction]]:
        """Lock the target directories themselves, which also excludes other projects."""
        directories = {(changes.root / move.target_path).parent for changes in staged for move in changes.moves}
        with ExitStack() as locks:
            for directory in sorted(directories):
                directory.mkdir(parents=True, exist_ok=True)
                locks.enter_context(hold_lock(FileLock(directory), context.wait))
            yield [FileTransaction(changes) for changes in staged]


@contextmanager
def _translate_os_error(path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        message = f"Publishing stopped at {path}: {error.strerror}. Once that is fixed, the next command finishes it."
        raise StreamdagError(message, code="publish-interrupted") from None


def _sync_directory(directory: Path) -> None:
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
