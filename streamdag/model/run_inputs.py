"""The inputs of a run, as state and the step cache store them. Paths are relative to the project's root."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from streamdag.model.datasets import DatasetId
from streamdag.model.record import frozen_record

# Replaces the digest of a file that changed during the run, so that the file matches no digest afterwards.
UNSTABLE_DIGEST = "unstable"

# The attributes of a path that a step observed, by name. `storage/path_status.py` defines them.
type PathStatus = Mapping[str, str | int | None]


class FileDigest(NamedTuple):
    """A cached digest, which is valid while the file has this signature."""

    signature: tuple[int, ...]
    digest: str


class DirectoryListing(NamedTuple):
    directory: str
    pattern: str
    names: tuple[str, ...]  # those that matched `pattern`

    @property
    def glob(self) -> str:
        return f"{self.directory}/{self.pattern}"


class UncheckedInput(NamedTuple):
    """An input whose changes cannot be detected, such as a subprocess's output."""

    step_index: int
    description: str


@frozen_record
class UrlInput:
    address: str
    part: str  # a path relative to `address`, for a file of a package
    name: str  # for messages
    version: Any  # a JSON value that the remote store compares
    is_table: bool = False  # whether it is the tables of a database that a step declares


@frozen_record
class RunInputs:
    files: Mapping[str, str | None] = frozendict()  # digests; None for a file that a step tried to open and was missing
    listings: tuple[DirectoryListing, ...] = ()
    urls: tuple[UrlInput, ...] = ()
    variables: Mapping[str, str] = frozendict()  # digests of environment variables
    unchecked: tuple[UncheckedInput, ...] = ()
    written: tuple[str, ...] = ()  # the files that steps wrote directly, which are not inputs
    statuses: Mapping[str, PathStatus] = frozendict()  # of the paths that user code tested or called `stat` on
    distributions: Mapping[str, str | None] = frozendict()  # versions; None for one that failed to import
    # The paths, listing globs and URL names that user code read, or that a step's `inputs` names.
    code_inputs: tuple[str, ...] = ()
    view_tables: tuple[DatasetId, ...] = ()  # those that its views select from; they affect only the run order
