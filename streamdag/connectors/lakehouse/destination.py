"""Delta Lake and Iceberg tables as a destination. Each table has its own transaction."""

import shutil
import sqlite3
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from functools import partial
from pathlib import Path
from urllib.parse import unquote

from streamdag.connectors.destination import (
    LocalStorage,
    StagingContext,
    TableDestination,
    TableSchema,
    Transaction,
    TransactionContext,
)
from streamdag.connectors.lakehouse.layout import (
    DELTA,
    DELTA_LOG,
    ICEBERG,
    ICEBERG_METADATA,
    LOCK_FILE,
    PENDING_WRITE_FILE,
    STAGING_TABLE_DIRECTORY,
    get_delta_commit_path,
    get_table_directory,
    list_delta_commits,
    read_delta_actions,
)
from streamdag.connectors.lakehouse.marks import read_lake_state
from streamdag.model.datasets import DatasetId
from streamdag.model.load_marks import TableState
from streamdag.model.table_loads import TableLoad, TableTarget
from streamdag.process.locks import FileLock, hold_lock
lazy from streamdag.columnar.arrow.decoding import describe_arrow_field, describe_stored_column
lazy from streamdag.columnar.batch import Batch
lazy from streamdag.connectors.lakehouse.backup import write_backup
lazy from streamdag.connectors.lakehouse.columns import plan_table_change
lazy from streamdag.connectors.lakehouse.loading import maintain_lake_table, open_lake_transactions, open_target_table
lazy from streamdag.connectors.lakehouse.pending_writes import clean_up_pending_write
lazy from streamdag.connectors.lakehouse.reader import LakeTableReader
lazy from streamdag.connectors.lakehouse.table import LakeTable, translate_lake_errors
lazy from streamdag.connectors.table_backup import stage_native_backup

ALSO = (DELTA, ICEBERG)


class Destination(TableDestination):
    """A write's `destination` is the table format. Its options are `compression` and, for Iceberg, `catalog`."""

    is_local = True
    enforces_keys = True
    supports_maintenance = True
    requires_subprocess = True

    def get_dataset_id(self, target: TableTarget) -> DatasetId:
        return DatasetId(str(get_table_directory(target)))

    def get_schema(self, target: TableTarget) -> TableSchema | None:
        if (schema := _open_for_reading(target).schema) is None:
            return None
        field_types = {column.name: describe_stored_column(column)["type"] for column in schema}
        declared_key = target.write.primary_key  # neither format stores one
        return TableSchema(field_types, declared_key if field_types.keys() >= set(declared_key) else ())

    def get_merged_types(self, target: TableTarget[TableLoad], field_types: Mapping[str, str]) -> Mapping[str, str]:
        change = plan_table_change(_open_for_reading(target), target.write)
        return {column.name: describe_arrow_field(column)["type"] for column in change.schema}

    def read_table(self, target: TableTarget, temporary_directory: Path, batch_bytes: int) -> Iterator[Batch]:
        if (table := _open_for_reading(target)).schema is not None:
            yield from LakeTableReader(table, batch_bytes).read_batches()

    def read_table_state(self, target: TableTarget) -> TableState | None:
        return read_lake_state(target)

    def open_transactions(
        self, staged: Sequence[TableTarget[TableLoad]], context: TransactionContext
    ) -> AbstractContextManager[Sequence[Transaction]]:
        return open_lake_transactions(staged, context)

    def back_up_table(self, target: TableTarget, context: StagingContext) -> TableLoad:
        with translate_lake_errors(f"Cannot copy {target.write.table!r}, to keep it"):
            return stage_native_backup(
                target.write, context.run_directory, partial(write_backup, open_target_table(target))
            )

    def get_local_storage(self, target: TableTarget) -> LocalStorage:
        log_name = DELTA_LOG if target.write.destination == DELTA else ICEBERG_METADATA
        return LocalStorage(commit_log_directory=str(get_table_directory(target) / log_name))

    def get_cleanup_path(self, target: TableTarget) -> Path | None:
        return None if target.write.options.get("catalog") else get_table_directory(target)

    def clean_up(self, path: Path, wait: Callable[[float], None]) -> bool:
        """Remove the uncommitted files of a table. The staging table lists those of Delta, so it is removed last."""
        if (pending_path := path / PENDING_WRITE_FILE).exists():
            with suppress(OSError, sqlite3.Error), hold_lock(FileLock(path / LOCK_FILE), wait):
                clean_up_pending_write(path)
            return not pending_path.exists()
        staging_directory = path / STAGING_TABLE_DIRECTORY
        if staging_directory.exists():
            with suppress(OSError, ValueError), hold_lock(FileLock(path / LOCK_FILE), wait):
                for relative_path in _list_uncommitted_files(path):
                    (path / relative_path).unlink(missing_ok=True)
                for temporary_commit in (path / DELTA_LOG).glob("*#[0-9]*"):
                    temporary_commit.unlink()
                shutil.rmtree(staging_directory)
        return not staging_directory.exists()

    def maintain_table(self, target: TableTarget, instance: str, retention_hours: int) -> str:
        return maintain_lake_table(target, instance, retention_hours)


def _open_for_reading(target: TableTarget) -> LakeTable:
    with translate_lake_errors(f"Cannot read {target.write.table!r} in {target.write.address}"):
        return open_target_table(target)


def _list_uncommitted_files(directory: Path) -> set[str]:
    """Return the staged data files that no commit adds. They are moved into `directory` just before the commit."""
    staging_commit = get_delta_commit_path(directory / STAGING_TABLE_DIRECTORY, 0)
    commits = list_delta_commits(directory)
    if not staging_commit.exists():
        return set()
    is_log_truncated = commits and commits[0] != get_delta_commit_path(directory, 0)
    if is_log_truncated and commits[0].stat().st_mtime >= staging_commit.stat().st_mtime:
        return set()  # the commit that added them may have been removed from the log
    return _list_added_files([staging_commit]) - _list_added_files(commits)


def _list_added_files(commits: Sequence[Path]) -> set[str]:
    return {unquote(action["path"]) for commit in commits for action in read_delta_actions(commit, "add")}
