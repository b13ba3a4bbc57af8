"""The marks and row counts of lake tables, from their metadata files. Neither format's library is imported.

Each commit of a load has all the table's marks, so a table that is restored to a version has that version's marks.
"""

import json
import sqlite3
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from streamdag.connectors.lakehouse.layout import (
    DELTA,
    DIGEST_PROPERTY,
    ICEBERG_CATALOG_FILE,
    INSTANCE_PROPERTY,
    MARKS_PROPERTY,
    RUN_PROPERTY,
    get_table_directory,
    list_delta_commits,
    parse_iceberg_identifier,
    read_delta_actions,
)
from streamdag.errors import StreamdagError
from streamdag.model.load_marks import UNKNOWN_STATE, LoadMark, TableState
from streamdag.model.table_loads import TableTarget

_DELTA_UPDATE_OPERATIONS = ("UPDATE", "MERGE")  # these remove a file in order to rewrite it
_ICEBERG_TABLE_QUERY = "select metadata_location from iceberg_tables where table_namespace = ? and table_name = ?"


def encode_marks(marks: Iterable[LoadMark]) -> str:
    return json.dumps([mark._asdict() for mark in marks])


def read_lake_state(target: TableTarget) -> TableState | None:
    location, write = target
    if write.options.get("catalog"):  # only pyiceberg can ask a named catalog for its tables
        return UNKNOWN_STATE
    try:
        if write.destination == DELTA:
            return read_delta_state(get_table_directory(target))
        path = find_iceberg_metadata(Path(location), write.table)
        return parse_iceberg_state(json.loads(path.read_bytes())) if path and path.exists() else None
    except (OSError, ValueError, sqlite3.Error) as error:
        raise StreamdagError(f"The table {write.table!r} is damaged: {error}", code="lake-table-error") from None


def read_delta_state(directory: Path) -> TableState | None:
    if not (commits := list_delta_commits(directory)):
        return None
    is_log_complete = int(commits[0].stem) == 0
    marks: dict[str, LoadMark] = {}
    has_removed_rows = has_updated_rows = False
    for commit, metadata in _iterate_delta_history(commits):
        if RUN_PROPERTY not in metadata:
            if not marks:
                removes_rows = _changes_data(commit, "remove")
                has_removed_rows |= removes_rows and metadata.get("operation") not in _DELTA_UPDATE_OPERATIONS
                has_updated_rows |= removes_rows or _changes_data(commit, "add")
            continue
        if MARKS_PROPERTY in metadata:
            marks = {mark.writer_id: mark for mark in _decode_marks(metadata[MARKS_PROPERTY])} | marks
            break
        writer_id = next(read_delta_actions(commit, "txn"), {}).get("appId", "").rpartition(":")[2]
        digest = None if marks else metadata.get(DIGEST_PROPERTY)
        marks.setdefault(writer_id, LoadMark(writer_id, metadata[INSTANCE_PROPERTY], metadata[RUN_PROPERTY], digest))
    if not (marks or is_log_complete):
        return UNKNOWN_STATE
    row_count = None if has_updated_rows or not marks else next(iter(marks.values())).row_count
    if row_count is None and is_log_complete:
        row_count = _count_delta_rows(commits)
    return TableState(tuple(marks.values()), row_count, has_removed_rows and bool(marks), has_updated_rows)


def parse_iceberg_state(metadata: Mapping[str, Any]) -> TableState:
    """Return the state of the table whose metadata file has the content `metadata`."""
    snapshots = {snapshot["snapshot-id"]: snapshot for snapshot in metadata.get("snapshots", ())}
    properties = metadata.get("properties", {})
    snapshot = snapshots.get(metadata.get("current-snapshot-id"))
    summary: Mapping[str, str] = snapshot.get("summary", {}) if snapshot else {"total-records": "0"}
    row_count = int(summary["total-records"]) if "total-records" in summary else None
    operations = set()
    while snapshot and RUN_PROPERTY not in (summary := snapshot.get("summary", {})):
        operations.add(summary.get("operation"))
        snapshot = snapshots.get(snapshot.get("parent-snapshot-id"))
    if not snapshot:
        # The properties have the last marks. They apply if the load's snapshot has expired, but not after a rollback.
        is_rolled_back = any(RUN_PROPERTY in other.get("summary", {}) for other in snapshots.values())
        summary = {} if is_rolled_back else properties
    if MARKS_PROPERTY in summary:
        marks = _decode_marks(summary[MARKS_PROPERTY])
    else:
        marks = tuple(_list_legacy_iceberg_marks(properties, summary)) if summary else ()
    return TableState(marks, row_count, bool(marks) and "delete" in operations, bool(operations - {"replace"}))


def _decode_marks(text: str) -> tuple[LoadMark, ...]:
    return tuple(LoadMark._make(map(mark.get, LoadMark._fields)) for mark in json.loads(text))


def _list_legacy_iceberg_marks(properties: Mapping[str, str], summary: Mapping[str, str]) -> Iterator[LoadMark]:
    """Yield the marks of streamdag 0.1.0. A run later than that of `summary`, the last load's, was rolled back."""
    last_run_id = summary.get(RUN_PROPERTY)
    run_ids = {
        name.removeprefix(f"{RUN_PROPERTY}."): run_id
        for name, run_id in properties.items()
        if name.startswith(f"{RUN_PROPERTY}.")
    }
    for writer_id, run_id in run_ids.items():
        if last_run_id and last_run_id not in run_ids.values():
            run_id = last_run_id
        digest = summary.get(DIGEST_PROPERTY) if run_id == last_run_id else None
        yield LoadMark(writer_id, properties[INSTANCE_PROPERTY], run_id, digest)


def find_iceberg_metadata(warehouse: Path, table: str) -> Path | None:
    if not (catalog_path := warehouse / ICEBERG_CATALOG_FILE).exists():
        return None
    *namespace, name = parse_iceberg_identifier(table)
    with closing(sqlite3.connect(catalog_path)) as connection:
        if not connection.execute("select 1 from sqlite_master where name = 'iceberg_tables'").fetchone():
            return None
        row = connection.execute(_ICEBERG_TABLE_QUERY, (".".join(namespace), name)).fetchone()
    return Path(row[0].removeprefix("file://")) if row else None


def _iterate_delta_history(commits: list[Path]) -> Iterator[tuple[Path, dict[str, Any]]]:
    """Yield each commit with its `commitInfo`, newest first, without those that a RESTORE has undone."""
    restored_version = None
    for commit in reversed(commits):
        if restored_version is not None and int(commit.stem) > restored_version:
            continue
        metadata = next(read_delta_actions(commit, "commitInfo"), {})
        version = str(metadata.get("operationParameters", {}).get("version"))
        if metadata.get("operation") == "RESTORE" and version.isdigit():
            restored_version = int(version)
        else:
            yield commit, metadata


def _changes_data(commit: Path, action_type: str) -> bool:
    return any(action.get("dataChange", True) for action in read_delta_actions(commit, action_type))


def _count_delta_rows(commits: list[Path]) -> int | None:
    """Return the row count from the statistics in a complete log, or None if a data file has none."""
    row_counts: dict[str, int | None] = {}
    for commit in commits:
        for action in read_delta_actions(commit, "remove"):
            row_counts.pop(unquote(action["path"]), None)
        for action in read_delta_actions(commit, "add"):
            row_counts[unquote(action["path"])] = json.loads(action.get("stats") or "{}").get("numRecords")
    return None if None in row_counts.values() else sum(filter(None, row_counts.values()))
