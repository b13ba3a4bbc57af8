"""The transactions and the maintenance of lake tables."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace

import pyarrow as pa

from streamdag.connectors.destination import Transaction, TransactionContext
from streamdag.connectors.lakehouse.backup import plan_restoration
from streamdag.connectors.lakehouse.columns import convert_to_arrow, plan_table_change, read_staged_frames
from streamdag.connectors.lakehouse.formats import open_lake_table
from streamdag.connectors.lakehouse.layout import (
    INSTANCE_PROPERTY,
    MARKS_PROPERTY,
    RUN_PROPERTY,
    get_table_directory,
)
from streamdag.connectors.lakehouse.marks import encode_marks
from streamdag.connectors.lakehouse.merging import plan_merge
from streamdag.connectors.lakehouse.table import LakeTable, lock_table_directory, translate_lake_errors
from streamdag.errors import ConflictError
from streamdag.model.table_loads import TableLoad, TableTarget

_MAX_COMMIT_ATTEMPTS = 3


def open_target_table(target: TableTarget) -> LakeTable:
    location, write = target
    directory = get_table_directory(target)
    return open_lake_table(write.destination, location, directory, write.table, write.options.get("catalog"))


@contextmanager
def open_lake_transactions(
    targets: Sequence[TableTarget[TableLoad]], context: TransactionContext
) -> Iterator[list[Transaction]]:
    targets_by_directory = {}
    for target in targets:
        if (directory := get_table_directory(target)) in targets_by_directory:
            message = f"Two steps write the table in {directory}, but a run commits to each table only once."
            raise ConflictError(message, code="duplicate-target")
        targets_by_directory[directory] = target
    with ExitStack() as stack:
        transactions: list[Transaction] = []
        for directory in sorted(targets_by_directory):  # a fixed order prevents deadlocks between runs
            with translate_lake_errors(f"Cannot open the table in {directory}"):
                stack.enter_context(lock_table_directory(directory))
                transaction = _LakeTransaction(targets_by_directory[directory], context)
            stack.callback(transaction.discard)
            transactions.append(transaction)
        yield transactions


def maintain_lake_table(target: TableTarget, instance: str, retention_hours: int) -> str:
    if (directory := get_table_directory(target)).exists():
        with translate_lake_errors("Cannot maintain it"), lock_table_directory(directory):
            if (table := open_target_table(target)).schema is not None:
                _validate_writable(table, instance)
                return "; ".join(table.maintain(retention_hours))
    return "there is no table yet"


class _LakeTransaction(Transaction):
    def __init__(self, target: TableTarget[TableLoad], context: TransactionContext) -> None:
        self._target = target
        self._context = context
        self._table = open_target_table(target)
        self._has_prepared_files = False

    def is_committed(self) -> bool:
        with translate_lake_errors(f"Cannot open the table in {self._table.directory}"):
            context = self._context
            state = self._table.read_state() if context.verifier.policy.is_recovery else None
            # streamdag 0.1.0 committed under an id that depends on the project's path.
            writer_ids = {context.writer.id, context.verifier.legacy_writer_id}
            writer_ids.update(mark.writer_id for mark in (state.marks if state else ()))
            writers = (context.writer._replace(id=writer_id) for writer_id in writer_ids)
            return any(self._table.has_committed(context.run_id, writer) for writer in writers)

    def prepare(self) -> None:
        """Plan the table change and write its data files, without committing them.

        A load that changes nothing makes no commit, so the pipelines that read the table stay clean.
        """
        table = self._table
        context = self._context
        with translate_lake_errors(f"Cannot write {table.name}"):
            _validate_writable(table, context.writer.instance)
            verified = context.verify_load(self._target.write, table.read_state())
            load = verified.load
            files = [] if table.schema is None else table.list_data_files()
            row_count = sum(map(table.count_file_rows, files))
            if load.is_backup:
                change, rows = plan_restoration(table, load)
            elif load.is_overwrite:
                change = plan_table_change(table, load)
                frames = read_staged_frames(load, change.schema)
                rows = (convert_to_arrow(frame, change.schema) for frame in frames if frame.height)
            else:
                change = plan_table_change(table, load)
                change, rows = plan_merge(table, load, change, [] if load.is_refresh else files, context)
            changes_rows = not load.is_overwrite and bool(load.row_count or change.removed_files)
            if not (verified.requires_mark or changes_rows or load.is_refresh or change.schema != table.schema):
                return
            if load.replaces_table:
                change = replace(change, removed_files=files)
            row_count -= sum(map(table.count_file_rows, change.removed_files))

            def iterate_rows() -> Iterator[pa.Table]:
                nonlocal row_count
                for chunk in rows:
                    row_count += chunk.num_rows
                    yield chunk

            def get_metadata() -> dict[str, str]:
                return {
                    RUN_PROPERTY: context.run_id,
                    INSTANCE_PROPERTY: context.writer.instance,
                    MARKS_PROPERTY: encode_marks(context.build_marks(verified, row_count)),
                }

            self._has_prepared_files = True
            table.prepare(change, iterate_rows(), context.writer, get_metadata)

    def commit(self) -> None:
        """Commit the prepared files. If a writer that ignores the lock has committed since, prepare them again."""
        with translate_lake_errors(f"Cannot commit to {self._table.name}"):
            for remaining_attempts in reversed(range(_MAX_COMMIT_ATTEMPTS)):
                if not self._has_prepared_files:
                    return
                self._has_prepared_files = False  # a commit that raises may have been applied, so its files must stay
                try:
                    self._table.commit()
                except Exception:
                    stale_table, self._table = self._table, open_target_table(self._target)
                    if self._table.version == stale_table.version or self.is_committed():
                        raise
                    stale_table.discard()
                    if not remaining_attempts:
                        raise
                    self.prepare()

    def discard(self) -> None:
        if self._has_prepared_files:
            self._table.discard()


def _validate_writable(table: LakeTable, instance: str) -> None:
    if table.schema is None:
        return
    table.validate_writable()
    if table.instance not in (None, instance):
        raise ConflictError(
            f"The instance {instance!r} cannot write {table.name}, which belongs to the instance {table.instance!r}. "
            "Put ${instance} in its path; or to transfer it, drop the table.",
            code="instance-conflict",
        )
