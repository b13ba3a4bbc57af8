"""The directories and commit logs of lake tables. The planner reads them, so neither format's library is imported."""

import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from streamdag.model.table_loads import TableTarget

DELTA = "delta"
ICEBERG = "iceberg"
DELTA_LOG = "_delta_log"
ICEBERG_METADATA = "metadata"
ICEBERG_CATALOG_FILE = "catalog.db"
# Both formats ignore a name that starts with an underscore.
STAGING_TABLE_DIRECTORY = "_streamdag-draft"
PENDING_WRITE_FILE = "_streamdag-pending.json"
LOCK_FILE = "_streamdag.lock"
# The metadata that streamdag adds to each commit.
RUN_PROPERTY = "streamdag.run"
INSTANCE_PROPERTY = "streamdag.instance"
DIGEST_PROPERTY = "streamdag.digest"
MARKS_PROPERTY = "streamdag.marks"
_MAINTENANCE_OPERATIONS = ("OPTIMIZE", "VACUUM START", "VACUUM END")


def detect_lake_format(location: str, declared_format: str, table: str | None) -> str | None:
    """Return the format of the lake table at `location`, or None if it is not a lake table."""
    if declared_format in (DELTA, ICEBERG):
        return declared_format
    if os.path.isdir(os.path.join(location, DELTA_LOG)):
        return DELTA
    return ICEBERG if table and os.path.isdir(location) else None


def parse_iceberg_identifier(table: str) -> tuple[str, ...]:
    return tuple(table.split(".")) if "." in table else ("default", table)


def get_iceberg_directory(warehouse: str, table: str) -> str:
    return os.path.join(warehouse, *parse_iceberg_identifier(table))


def get_table_directory(target: TableTarget) -> Path:
    """Return the directory of `target`. A Delta table of quarantined rows is a sibling of the dump's table."""
    location, write = target
    if write.destination == ICEBERG:
        return Path(get_iceberg_directory(location, write.table))
    return Path(os.path.normpath(location)).parent / write.table if write.is_quarantine else Path(location)


def get_delta_commit_path(directory: Path, version: int) -> Path:
    return directory / DELTA_LOG / f"{version:020}.json"


def list_delta_commits(directory: Path) -> list[Path]:
    """Return the commit files of the Delta table in `directory`, oldest first."""
    return sorted((directory / DELTA_LOG).glob("[0-9]" * 20 + ".json"))


def read_delta_actions(commit: Path, action_type: str) -> Iterator[dict[str, Any]]:
    with commit.open("rb") as lines:
        yield from (action[action_type] for action in map(json.loads, lines) if action_type in action)


def read_delta_commit_metadata(directory: Path) -> Iterator[dict[str, Any]]:
    """Yield the `commitInfo` of each commit other than maintenance, newest first."""
    for commit in reversed(list_delta_commits(directory)):
        metadata = next(read_delta_actions(commit, "commitInfo"), {})
        if metadata.get("operation") not in _MAINTENANCE_OPERATIONS:
            yield metadata
