"""Applying a window's load to a table's rows one at a time, for a destination with no set-based implementation."""

from collections.abc import Hashable, Iterable, Mapping
from datetime import datetime
from typing import Any

from streamdag.model.table_loads import TableWrite, WindowMerge
from streamdag.model.write_modes import WINDOW_OWNER, WINDOW_SINCE


def get_own_window_start(write: TableWrite, row: Mapping[str, Any]) -> datetime | None:
    """Return the start of the window that wrote `row`, or None if that was not a window of the pipeline of `write`."""
    if row.get(WINDOW_SINCE) is None:
        return None
    start = datetime.fromisoformat(str(row[WINDOW_SINCE]))
    if (owner := row.get(WINDOW_OWNER)) is None:
        return None if start.isoformat() in write.foreign_window_starts else start
    return start if owner == write.window_owner else None


def is_in_window(write: TableWrite, start: datetime | None) -> bool:
    """Return whether `write` deletes the rows of its pipeline's window at `start`."""
    since, until = write.window_bounds
    return start is not None and since <= start < until


def compare_window_keys(
    write: TableWrite, staged_keys: set[Hashable], rows: Iterable[tuple[Hashable, Mapping[str, Any]]]
) -> tuple[WindowMerge, set[Hashable]]:
    """Compare `staged_keys` with the table's `rows`, each with its key. Also return the keys of later windows."""
    since, until = write.window_bounds
    replaced_starts = set()
    superseded_keys = set()
    has_removed_keys = False
    for key, row in rows:
        if (start := get_own_window_start(write, row)) is None:
            continue
        if key not in staged_keys:
            has_removed_keys |= since <= start < until
        elif start < since:
            replaced_starts.add(start)
        elif start >= until:
            superseded_keys.add(key)
    return WindowMerge(frozenset(replaced_starts), bool(superseded_keys), has_removed_keys), superseded_keys
