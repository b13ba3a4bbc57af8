"""Retaining the files and tables that streamdag did not write, before a run first overwrites them."""

import os
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from streamdag.connectors.destination import StagingContext, get_table_destination
from streamdag.errors import ConflictError, format_list
from streamdag.model.datasets import DatasetId
from streamdag.model.run_records import Success
from streamdag.model.table_loads import TableLoad, TableTarget
from streamdag.model.versions import Version, VersionHistory
from streamdag.planner.planner import Planner
from streamdag.process.channel import fork_server
from streamdag.process.locks import Wait
from streamdag.publish.ownership import is_recorded_output
from streamdag.spec.pipeline import Pipeline
from streamdag.spec.table_targets import redact_load, resolve_table_target
from streamdag.storage.input_tracker import digest_value
from streamdag.storage.staging import FileMove

_BATCH_BYTES = 8 << 20


class OriginalContent:
    """What one run would overwrite that no run wrote. The caller holds the pipeline's lock."""

    def __init__(self, planner: Planner, pipeline: Pipeline, history: VersionHistory) -> None:
        self._planner = planner
        self._pipeline = pipeline
        self._history = history
        self._last = planner.successes.get(pipeline.id)
        self._digests_by_path: dict[str, str] = {}
        self._backups: list[TableLoad] = []

    @property
    def paths_by_digest(self) -> dict[str, str]:
        """The files that the version archive must link."""
        to_absolute = self._planner.project.to_absolute_path
        paths = {digest: to_absolute(path) for path, digest in self._digests_by_path.items()}
        return paths | {backup.digest: backup.rows_path for backup in self._backups}

    def find_files(self, moves: Sequence[FileMove]) -> None:
        """Find the existing targets of `moves` that no recorded run wrote, if the run changes one of them."""
        planner = self._planner
        new_digests = {planner.project.to_relative_path(move.target): move.digest for move in moves}
        digests = {
            path: digest
            for path in new_digests
            if os.path.isfile(planner.project.to_absolute_path(path))
            and self._is_original_file(path)
            and (digest := planner.fingerprints.digests.get_digest(path))
        }
        if any(digest != new_digests[path] for path, digest in digests.items()):
            self._digests_by_path = digests

    def back_up_table(self, load: TableLoad, directory: Path, wait: Wait, *, force: bool) -> TableLoad:
        """Stage the table of `load` if it has rows that streamdag did not write. Return the load to apply."""
        if not load.is_overwrite or load.is_backup:
            return load
        last_load = self._find_load(self._last.table_loads, load) if self._last else None
        is_restored = last_load is not None and last_load.is_backup  # another program may have written it since
        target = resolve_table_target(self._pipeline, load)
        state = get_table_destination(load.destination).read_table_state(target)
        if state is None:
            return load
        known_columns: Sequence[str] = ()
        was_replaced = last_load is not None and last_load.is_overwrite
        if not is_restored and (
            was_replaced or (state.marks and not any(mark.foreign_row_count for mark in state.marks))
        ):
            # Marks outlive a SQL table, so another program may have created a different one with its name.
            if not state.row_count or all(mark.row_count in (None, state.row_count) for mark in state.marks):
                return load
            known_columns = (*load.columns, *(last_load.columns if last_load else ()))
        stage_backup = partial(_stage_backup, target, directory, known_columns, force=force or is_restored)
        with fork_server(f"The process that copies the table {load.table!r}", lambda _: stage_backup()) as child:
            backup, has_common_column = child.request(None, on_wait=lambda: wait(0))
        if backup:
            self._backups.append(backup)
        return load if has_common_column else replace(load, is_refresh=True)

    def add_to_history(self, success: Success) -> VersionHistory:
        """Return the history whose latest version is all that the run of `success` replaces."""
        history = self._history
        if not (self._digests_by_path or self._backups):
            return history
        if history.retained:
            base, *older = history.retained
        else:
            base = Version(replace(success, outputs=frozendict(), table_loads=(), package_path=None, stats={}))
            older = []
        outputs = {**base.success.outputs, **self._digests_by_path}
        backups = list(map(redact_load, self._backups))
        loads = (*(load for load in base.success.table_loads if not self._find_load(backups, load)), *backups)
        original = replace(
            base.success,
            outputs=outputs,
            table_loads=loads,
            package_path=success.package_path if success.package_path in outputs else base.success.package_path,
            version=digest_value((sorted(outputs.items()), [load.digest for load in loads])),
        )
        return replace(history, retained=(replace(base, success=original, is_original=True), *older))

    def _is_original_file(self, path: str) -> bool:
        for index, version in enumerate(self._history.retained):
            if path in version.success.outputs:
                return index == 0 and version.is_original  # a rollback has restored it
        return not is_recorded_output(self._planner, path)

    def _find_load(self, loads: Sequence[TableLoad], load: TableLoad) -> TableLoad | None:
        """Return the one of `loads` that writes the table of `load`."""
        dataset_id = self._identify_table(load)
        return next((other for other in loads if self._identify_table(other) == dataset_id), None)

    def _identify_table(self, load: TableLoad) -> DatasetId | None:
        output = self._pipeline.datasets.identify_output(load)
        return output.id if output else None


def _stage_backup(
    target: TableTarget[TableLoad], directory: Path, known_columns: Sequence[str], *, force: bool
) -> tuple[TableLoad | None, bool]:
    """Return the table's backup, and whether it shares a column with the new rows. It may use a data library.

    A table that has one of `known_columns` is streamdag's own, and gets no backup.
    """
    load = target.write
    destination = get_table_destination(load.destination)
    schema = destination.get_schema(target)
    columns = list(schema.field_types) if schema else []
    folded_names = set(map(str.casefold, columns))
    if not folded_names.isdisjoint(map(str.casefold, known_columns)):
        return None, True
    has_common_column = not folded_names.isdisjoint(map(str.casefold, load.columns))
    if not (has_common_column or force):
        raise ConflictError(
            f"streamdag did not write the table {load.qualified_name!r}, and its columns ({format_list(columns)}) "
            f"include none of the new fields ({format_list(load.columns)}). To replace it, add --force; "
            "`streamdag rollback` then restores it.",
            code="unrelated-table",
        )
    context = StagingContext(directory, _BATCH_BYTES, load.qualified_name, lambda text: None)
    return destination.back_up_table(target, context), has_common_column
