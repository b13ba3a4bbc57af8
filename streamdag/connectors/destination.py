"""The Destination contract. This module, and each destination's own, must import no data library at module level.

A dump stages its rows during the run. The publisher then opens the transactions of every destination, prepares all,
writes the journal, and commits all. After a crash, the next command opens the same transactions again: if one has
committed it prepares and commits the others, and otherwise it discards the run.
"""

import os
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import cache
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from streamdag.connectors.logical_types import get_field_types
from streamdag.errors import SpecError, format_suggestion
from streamdag.model.datasets import DatasetId
from streamdag.model.record import frozen_record
from streamdag.model.schema_comparison import compare_schemas
from streamdag.model.table_loads import TableLoad, TableTarget, TableWrite, WindowMerge
from streamdag.model.write_modes import WriteMode
from streamdag.registry import (
    ExtensionType,
    convert_plugin_errors,
    find_extension,
    is_plugin_module,
    list_extension_names,
)
from streamdag.storage.dataset_ids import identify_dataset
lazy from streamdag.columnar.batch import Batch
lazy from streamdag.columnar.field import Field
lazy from streamdag.connectors.staging import stage_rows
lazy from streamdag.connectors.table_backup import stage_published_rows
lazy from streamdag.connectors.target_verification import TargetVerifier, VerifiedLoad
lazy from streamdag.model.load_marks import LoadMark, TableState, Writer

# A dataclass would evaluate these annotations, and with them the lazy imports.
type _Verifier = TargetVerifier
type _LoadReporter = Callable[[VerifiedLoad], None]

# The methods that run outside a step, where nothing else handles a plugin's exceptions. Each returns a plain value.
_RUNNER_METHODS = (
    "back_up_table",
    "clean_up",
    "count_rows",
    "get_cleanup_path",
    "get_dataset_id",
    "get_local_storage",
    "get_merged_types",
    "get_schema",
    "maintain_table",
    "read_table_state",
    "resolve_location",
    "validate_access",
)


class TableSchema(NamedTuple):
    field_types: Mapping[str, str]  # the Table Schema type of each column, in the table's order
    primary_key: tuple[str, ...] = ()


class LocalStorage(NamedTuple):
    """The local paths that change when a load commits. Change detection snapshots them across an upgrade."""

    data_file: str | None = None
    commit_log_directory: str | None = None  # each commit adds a JSON file to it


@frozen_record
class StagingContext:
    """What a destination may use inside a step."""

    run_directory: Path  # for temporary files
    batch_bytes: int
    display_name: str  # of the address, without secrets
    log_notice: Callable[[str], None]


@frozen_record
class TransactionContext:
    run_id: str
    verifier: _Verifier
    check_cancelled: Callable[[], None] = lambda: None  # call it during long operations; it raises to cancel them
    wait: Callable[[float], None] = time.sleep  # sleeps between attempts to take a lock, and may raise to cancel
    fails_on_violation: bool = True  # otherwise a violated key is a notice
    log_notice: Callable[[str], None] = lambda text: None
    report_window_merge: Callable[[WindowMerge], None] = lambda merge: None  # for each merge of a window, in `prepare`
    report_load: _LoadReporter = lambda verified: None

    @property
    def writer(self) -> Writer:
        return self.verifier.writer

    def verify_load(self, load: TableLoad, state: TableState | None) -> VerifiedLoad:
        """Raise if `load` must not be applied to its table, whose `state` was read under the lock."""
        verified = self.verifier.verify_load(load, state)
        self.report_load(verified)
        return verified

    def build_marks(self, verified: VerifiedLoad, row_count: int | None) -> tuple[LoadMark, ...]:
        """Return the marks to commit in place of the table's. `row_count` is that of the table after the load."""
        self.report_load(verified._replace(is_marked=True))
        return self.verifier.build_marks(verified, self.run_id, row_count)


class Transaction(ABC):
    """The changes that one atomic commit publishes."""

    @abstractmethod
    def is_committed(self) -> bool:
        """Return whether this run has committed already, before a crash. The commit itself must record that."""

    @abstractmethod
    def prepare(self) -> None:
        """Do all the work that can fail, without making any change visible to readers."""

    @abstractmethod
    def commit(self) -> None:
        """Make the prepared changes visible and durable."""


class Destination[Target, Staged](ABC):
    """A type of storage that runs publish to. An extension module defines a subclass named `Destination`.

    One stateless instance serves every dataset of that type.
    """

    @abstractmethod
    def get_dataset_id(self, target: Target) -> DatasetId:
        """Return the identity of `target`, from its text alone. A relative path stays relative."""

    @abstractmethod
    def open_transactions(
        self, staged: Sequence[Staged], context: TransactionContext
    ) -> AbstractContextManager[Sequence[Transaction]]:
        """Lock the targets of `staged`, and return the transactions that publish it, in commit order.

        On exit, discard whatever was prepared and not committed.
        """


class TableDestination(Destination[TableTarget, TableTarget[TableLoad]]):
    """A destination whose datasets are tables with write modes. Only the abstract methods need an implementation."""

    supported_modes: ClassVar[frozenset[WriteMode]] = frozenset(WriteMode)
    is_local: ClassVar[bool] = False  # whether an address must be a local path
    enforces_keys: ClassVar[bool] = False  # whether `prepare` checks the keys; otherwise the publisher reads the table
    supports_maintenance: ClassVar[bool] = False
    # Set it if transactions use polars, pyarrow or DuckDB, which must not run in a process that forks afterwards.
    requires_subprocess: ClassVar[bool] = False

    def resolve_location(self, location: str, base_directory: str) -> str:
        """Return `location`, a path or a URL, in a form that is independent of the working directory."""
        return location if "://" in location else os.path.realpath(os.path.join(base_directory, location))

    def get_dataset_id(self, target: TableTarget) -> DatasetId:
        return identify_dataset(target.location, target.write.qualified_name)

    def validate_access(self, target: TableTarget) -> None:
        """Raise if `target` cannot be written. It is called before any step starts, and must use no data library."""
        return

    def check_connection(self, location: str, context: StagingContext) -> None:
        """Raise if `location` is unreachable. It is called before the first row is read."""
        return

    def stage_batches(
        self, target: TableTarget, fields: Sequence[Field], batches: Iterable[Batch], context: StagingContext
    ) -> Generator[Batch, None, TableLoad]:
        """Yield each of the cast `batches` after staging it, and return the load. The target must not change."""
        return stage_rows(target.write, fields, batches, context.run_directory)

    @abstractmethod
    def get_schema(self, target: TableTarget) -> TableSchema | None:
        """Return the schema of the published table, or None if it does not exist."""

    def get_merged_types(self, target: TableTarget[TableLoad], field_types: Mapping[str, str]) -> Mapping[str, str]:
        """Return the field types that a table with `field_types` has after a load that retains its rows."""
        staged_types = get_field_types(target.write.columns)
        return {**field_types, **compare_schemas(old=field_types, new=staged_types).added}

    @abstractmethod
    def read_table(self, target: TableTarget, temporary_directory: Path, batch_bytes: int) -> Iterator[Batch]:
        """Yield the rows of the published table, as text or as values of the types that `get_schema` returns."""

    def read_keys(
        self, target: TableTarget, key_fields: Mapping[str, Field], context: StagingContext
    ) -> Iterator[Batch]:
        """Yield the `key_fields` of the published table, or nothing if it lacks one of them."""
        if (schema := self.get_schema(target)) and key_fields.keys() <= schema.field_types.keys():
            for batch in self.read_table(target, context.run_directory, context.batch_bytes):
                yield Batch({name: batch.columns[name] for name in key_fields}, len(batch), fields=key_fields)

    def count_rows(self, target: TableTarget) -> int | None:
        """Return the row count of the published table, or None if that requires reading it."""
        return None

    @abstractmethod
    def read_table_state(self, target: TableTarget) -> TableState | None:
        """Return the marks and the row count of the published table, or None if it does not exist.

        Every plan calls it, so it must be fast and import no data library.
        """

    def back_up_table(self, target: TableTarget, context: StagingContext) -> TableLoad:
        """Return a load that restores the published table. It runs in a child process, before a first overwrite."""
        schema = self.get_schema(target)
        assert schema is not None
        return stage_published_rows(
            target.write,
            schema.field_types,
            schema.primary_key,
            self.read_table(target, context.run_directory, context.batch_bytes),
            lambda write, fields, batches: self.stage_batches(target._replace(write=write), fields, batches, context),
        )

    def get_quarantine_prefix(self, first_write: TableWrite, resource_name: str) -> str:
        """Return the name, before `_rejected`, for the quarantined rows of a resource that the dump does not write."""
        return f"{first_write.table}_{resource_name}"

    def get_local_storage(self, target: TableTarget) -> LocalStorage:
        return LocalStorage()

    def get_cleanup_path(self, target: TableTarget) -> Path | None:
        """Return the local path at which a killed transaction would leave files, for `clean_up`."""
        return None

    def clean_up(self, path: Path, wait: Callable[[float], None]) -> bool:
        """Remove what an unfinished transaction left at `path`. Return False to be called again by a later command."""
        return True

    def maintain_table(self, target: TableTarget, instance: str, retention_hours: int) -> str:
        """Compact the table, remove versions older than `retention_hours`, and return a summary."""
        raise NotImplementedError


@cache
def get_destination(name: str) -> Destination[Any, Any]:
    """Return the destination that is registered under `name`, which may be a URL scheme."""
    if (module := find_extension(ExtensionType.DESTINATION, name)) is None:
        suggestion = format_suggestion(name, list_extension_names(ExtensionType.DESTINATION))
        raise SpecError(f"No destination named {name!r} is installed. {suggestion}", code="unknown-destination")
    return _create_instance(module.Destination)


def get_table_destination(name: str) -> TableDestination:
    if not isinstance(destination := get_destination(name), TableDestination):
        raise SpecError(f"The destination {name!r} does not store tables.", code="unknown-destination")
    return destination


@cache
def _create_instance(destination_class: Callable[[], Destination[Any, Any]]) -> Destination[Any, Any]:
    """Create the cached instance of `destination_class`.

    All the names of one destination share an instance, so that their loads share its locks.
    """
    module_name = destination_class.__module__
    with convert_plugin_errors(module_name):
        destination = destination_class()
    if is_plugin_module(module_name) and isinstance(destination, TableDestination):
        for name in _RUNNER_METHODS:
            setattr(destination, name, convert_plugin_errors(module_name)(getattr(destination, name)))
    return destination
