"""What a table records about its loads, and what state records about a pipeline's tables."""

from typing import NamedTuple

from streamdag.model.record import frozen_record
from streamdag.model.table_loads import TableWrite


class Writer(NamedTuple):
    """The identity of a pipeline in the tables that it writes. It does not depend on the project's path."""

    id: str  # a digest of `project` and `pipeline`
    instance: str
    project: str = ""  # the `project` setting
    pipeline: str = ""


class LoadMark(NamedTuple):
    """The last load of one writer into a table. streamdag 0.1.0 wrote only the first four fields."""

    writer_id: str  # in 0.1.0, a digest of the project's path and the pipeline's id
    instance: str
    run_id: str
    digest: str | None  # of the staged rows
    project: str | None = None
    pipeline: str | None = None
    source_digest: str | None = None  # of the addresses that the pipeline reads, which a rename does not change
    sample_digest: str | None = None  # of the first line of its last staged file that had rows
    refresh_id: str | None = None  # of the command, if the load was part of a full refresh
    has_lost_rows: bool | None = None  # set by another writer's load that found rows missing
    data_version: str | None = None  # it changes unless the load leaves the rows and columns as they are
    # Each load updates these in every mark of the table.
    row_count: int | None = None
    foreign_row_count: int | None = None  # the rows that streamdag did not write


class TableState(NamedTuple):
    """An existing table's marks and its current size."""

    marks: tuple[LoadMark, ...]
    row_count: int | None  # None if it cannot be read
    has_removed_rows: bool = False  # whether the table's log shows that another program has deleted rows
    has_updated_rows: bool = False  # the same, for any change of rows
    is_known: bool = True


UNKNOWN_STATE = TableState((), None, is_known=False)  # of a table whose marks cannot be read


@frozen_record
class LoadRecord:
    """The last load of a pipeline into one table."""

    write: TableWrite  # without credentials
    run_id: str  # that of the table's mark
    digest: str
    min_row_count: int
    is_exact: bool = True  # false if 0.1.0 may have made no commit, so that the mark is of an earlier run
    has_watermark: bool = False  # whether a watermark has recorded the rows


@frozen_record
class TargetRecord:
    """What a pipeline's tables must contain for its watermarks and windows to be valid."""

    loads: tuple[LoadRecord, ...] = ()
    invalidated_at: float = 0  # a window that was applied up to this time may have no rows in the tables
    has_older_rows: bool = False  # whether an earlier version of the steps produced some of the rows
    is_rewound: bool = False  # by `watermark --reset` or `--replay`, which accepts the tables as they are
