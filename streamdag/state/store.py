"""The `Store` contract: JSON values by record type and key, atomic writes, and locks.

A store is a module named for its URL scheme, with a function `open_store(url, root, project, instance) -> Store`.
A path in `url` is relative to `root`.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any

from streamdag.errors import ConflictError
from streamdag.process.locks import Lock

# A write raises the store's version to this one, so that earlier releases refuse it. See `migrations`.
FORMAT_VERSION = 2
# A record type, a key and a JSON value. A value of None deletes the record.
type RecordChange = tuple[str, str, Any]


class Store(ABC):
    """The state of one instance of one project. Opening and reading a store must not require write access to it."""

    @abstractmethod
    def get_all(self, record_type: str) -> dict[str, Any]:
        """Return every value of `record_type`, by key."""

    @abstractmethod
    def get(self, record_type: str, key: str) -> Any:
        """Return one value, or None."""

    @abstractmethod
    def write(self, changes: Iterable[RecordChange], held_locks: Sequence[Lock] = ()) -> None:
        """Apply `changes` in order, and set the format version, in one transaction.

        If one of `held_locks` was lost, write nothing and raise `StateLostError`.
        """

    @abstractmethod
    def list_projects(self, record_type: str) -> list[str]:
        """Return the projects, including this one, whose instance of this name has a value of `record_type`."""

    @abstractmethod
    def create_lock(self, name: str) -> Lock:
        """Return an unacquired lock, which is released when the process that holds it exits."""


def validate_format_version(version: int, store_name: str) -> None:
    if version > FORMAT_VERSION:
        raise ConflictError(
            f"The state in {store_name} is from a newer streamdag: its format is {version}, and this version supports "
            f"formats up to {FORMAT_VERSION}. Upgrade streamdag to use it.",
            code="state-format-unsupported",
        )
