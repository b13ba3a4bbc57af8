"""The journal: all that remains to be done to publish a run, so that any command can complete it after a crash."""

from typing import Any, NamedTuple

from streamdag.model.options import FullRefresh
from streamdag.model.record import frozen_record
from streamdag.model.table_loads import TableLoad
from streamdag.model.upgrade_records import TargetSnapshot


class JournalMove(NamedTuple):
    staged_path: str
    target_path: str
    digest: str
    modified_ns: int  # of the staged file, which identifies it after the rename


@frozen_record(kw_only=True)
class Journal:
    """Paths are relative to the project's root."""

    pipeline_id: str
    pipeline_directory: str
    moves: tuple[JournalMove, ...]
    table_loads: tuple[TableLoad, ...]  # without credentials, which the spec or the environment provides again
    obsolete_paths: tuple[str, ...]
    changes: tuple[tuple[str, str, Any], ...]  # encoded writes to state, committed with the deletion of the journal
    snapshot: TargetSnapshot | None = None  # set if an upgrade is the only cause of the run
    full_refresh: FullRefresh | None = None
