"""The interface of a table format: data files to read, and a commit that replaces some of them."""

import fcntl
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa

from streamdag.connectors.lakehouse.layout import LOCK_FILE
from streamdag.errors import StreamdagError
from streamdag.model.load_marks import TableState, Writer
from streamdag.model.record import frozen_record
from streamdag.storage.input_tracker import InputTracker

READ_BYTES = 8 << 20

type GetMetadata = Callable[[], Mapping[str, str]]  # returns the metadata of a commit


@frozen_record
class TableChange:
    """The content of one commit, other than the new rows."""

    schema: pa.Schema  # after the commit
    partition_by: list[str]
    compression: str | None  # the codec of new data files
    retyped_columns: Sequence[str] = ()  # those that have only nulls, and get another type
    replaces_schema: bool = False  # whether any column, and the partitioning, may differ from the table's
    removed_files: Sequence[Any] = ()  # items of `LakeTable.list_data_files`


class LakeTable(ABC):
    """A snapshot of a table, taken when it is opened."""

    name: str  # for messages
    directory: Path
    schema: pa.Schema | None = None  # None if the table does not exist
    version: object = None  # differs after each commit
    supports_time: bool  # whether the format has a type for a time of day
    supports_uuid: bool

    @property
    @abstractmethod
    def partition_by(self) -> list[str]:
        """The partition columns."""

    @property
    @abstractmethod
    def instance(self) -> str | None:
        """The instance that last wrote the table."""

    @abstractmethod
    def has_committed(self, run_id: str, writer: Writer) -> bool:
        """Return whether `run_id` is the last run of `writer` that committed to the table."""

    @abstractmethod
    def read_state(self) -> TableState | None:
        """Return the marks and the row count, or None if the table does not exist."""

    @abstractmethod
    def count_file_rows(self, file: Any) -> int:
        """Return the row count of `file`, an item of `list_data_files`."""

    @abstractmethod
    def track_inputs(self, input_tracker: InputTracker) -> None:
        """Add to `input_tracker` the files that the next commit changes."""

    @abstractmethod
    def scan_rows(self) -> Iterator[pa.RecordBatch]:
        """Yield all rows, in batches of about `READ_BYTES`."""

    @abstractmethod
    def list_data_files(self) -> list[Any]:
        """Return a handle for each data file, oldest first."""

    @abstractmethod
    def get_column_range(self, file: Any, name: str) -> tuple[Any, Any]:
        """Return the minimum and the maximum of the column `name` in the statistics of `file`. Each may be None."""

    def validate_writable(self) -> None:
        """Raise if the existing table uses a feature that a write would break."""
        return

    @abstractmethod
    def read_data_file(self, file: Any, names: Sequence[str]) -> Iterator[pa.RecordBatch]:
        """Yield the rows of `file`, with those of the columns `names` that it has."""

    def must_rewrite_all(self, change: TableChange) -> bool:
        """Return whether `change` must replace every data file in order to be a single commit."""
        return False

    @abstractmethod
    def prepare(self, change: TableChange, rows: Iterable[pa.Table], writer: Writer, get_metadata: GetMetadata) -> None:
        """Write `rows` to new data files, which are not yet visible to readers. Call `get_metadata` afterwards."""

    @abstractmethod
    def commit(self) -> None:
        """Commit the prepared change. Raise if another writer has committed since the table was opened."""

    @abstractmethod
    def discard(self) -> None:
        """Remove the prepared data files. None of them may have been committed."""

    @abstractmethod
    def maintain(self, retention_hours: int) -> Iterator[str]:
        """Compact and vacuum the table, and yield a summary of each operation, including an unsupported one.

        A longer retention in the table's own properties overrides `retention_hours`.
        """


@contextmanager
def lock_table_directory(directory: Path) -> Iterator[None]:
    """Hold the table's writer lock, which also excludes other projects."""
    directory.mkdir(parents=True, exist_ok=True)
    with (directory / LOCK_FILE).open("a") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


@contextmanager
def translate_lake_errors(error_prefix: str) -> Iterator[None]:
    """Raise any exception as a `StreamdagError`. The libraries' exceptions have no common base class."""
    try:
        yield
    except StreamdagError:
        raise
    except Exception as error:
        cause = str(error).strip() or type(error).__name__
        raise StreamdagError(f"{error_prefix}: {cause}", code="lake-table-error") from None
