"""The records that describe a write to a table: `TableWrite` before its rows are staged, `TableLoad` afterwards."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any, Generic, NamedTuple, TypeVar

from streamdag.model.identifiers import join_qualified_name
from streamdag.model.record import frozen_record
from streamdag.model.write_modes import VALID_FROM, WriteMode


class ForeignKey(NamedTuple):
    columns: tuple[str, ...]
    table: str
    parent_columns: tuple[str, ...]


@frozen_record(kw_only=True)
class ValueProfile:
    """Properties of a column's staged values, by which a destination rejects a column type that would change one."""

    storage_type: str | None = None  # the field's hint, if every value fits it
    has_nested_arrays: bool = False
    has_trailing_spaces: bool = False
    narrower_type: str | None = None  # another logical type that stores every value with the same text
    scale: int = 0  # the maximum number of decimal places, excluding trailing zeros
    # The first value of each category that some column types would change.
    naive_value: str | None = None
    nanosecond_value: str | None = None
    non_float_value: str | None = None
    fractional_second_value: str | None = None
    non_base64_value: str | None = None  # in a field whose format is `binary`


@frozen_record(kw_only=True)
class TableWrite:
    """The table that a step writes, and how."""

    destination: str  # a name in the registry
    address: str  # as the spec gives it; state stores it without credentials
    table: str
    resource: str
    mode: WriteMode = WriteMode.OVERWRITE
    schema: str | None = None  # the database schema
    options: Mapping[str, Any] = frozendict()  # JSON values that only the destination interprets
    merge_keys: Sequence[str] = ()
    effective_column: str | None = None  # for SCD2
    # The load first deletes the rows of its pipeline's windows that start in [since, until). Times are ISO text in UTC.
    window: tuple[str, str] | None = None
    window_owner: str | None = None  # the pipeline's writer id; None in a load that version 0.1.0 staged
    # That version wrote rows with no owner. They count as this pipeline's, unless their window has one of these starts.
    foreign_window_starts: tuple[str, ...] = ()
    primary_key: tuple[str, ...] = ()
    unique_keys: tuple[tuple[str, ...], ...] = ()
    indexes: Sequence[Sequence[str]] = ()
    foreign_keys: tuple[ForeignKey, ...] = ()
    partition_by: Sequence[str] = ()
    is_quarantine: bool = False  # whether the table holds the quarantined rows of `resource`
    is_refresh: bool = False  # whether the table's rows and schema are discarded before `mode` is applied

    def __post_init__(self) -> None:
        """Normalize the values that a processor takes from its parameters: a mode's name, lists and a dict."""
        object.__setattr__(self, "mode", WriteMode(self.mode))
        object.__setattr__(self, "merge_keys", tuple(self.merge_keys))
        object.__setattr__(self, "indexes", tuple(map(tuple, self.indexes)))
        object.__setattr__(self, "partition_by", tuple(self.partition_by))
        object.__setattr__(self, "options", frozendict(self.options))

    @property
    def qualified_name(self) -> str:
        return join_qualified_name(self.schema, self.table)

    @property
    def is_overwrite(self) -> bool:
        return self.mode is WriteMode.OVERWRITE

    @property
    def replaces_table(self) -> bool:
        """Whether the table has only this write's rows and columns afterwards."""
        return self.is_overwrite or self.is_refresh

    @property
    def window_bounds(self) -> tuple[datetime, datetime]:
        assert self.window
        return datetime.fromisoformat(self.window[0]), datetime.fromisoformat(self.window[1])

    @property
    def identity_columns(self) -> tuple[str, ...]:
        """The columns on which a later row replaces an earlier row. Only an upsert and SCD2 have any."""
        if self.mode is WriteMode.SCD2:
            return (*self.merge_keys, VALID_FROM)
        return tuple(self.merge_keys) if self.mode is WriteMode.MERGE_UPSERT else ()


@frozen_record(kw_only=True)
class TableLoad(TableWrite):
    """A write, with the rows that were staged for it."""

    rows_path: str  # a CSV file with no header; empty in the record of a published run
    row_count: int
    digest: str  # of that file
    columns: Mapping[str, str]  # the logical type of each column, in the file's order
    empty_columns: tuple[str, ...] = ()  # those with only nulls, whose logical type is provisional
    # None in a load that version 0.1.0 staged. Recovery commits it without the checks that need profiles.
    profiles: Mapping[str, ValueProfile] | None = None
    scales: Mapping[str, int] = frozendict()  # the scale of a new decimal column, for each column that fits one
    is_increment: bool = False  # whether the rows are only those past a watermark
    is_backup: bool = False  # whether `rows_path` is instead the destination's own copy of a table, to restore

    def get_profile(self, column: str) -> ValueProfile:
        return (self.profiles or {}).get(column) or ValueProfile()


class WindowMerge(NamedTuple):
    """How the merge keys of a window's load relate to the rows of its pipeline's windows. The latest window wins."""

    replaced_starts: frozenset[datetime] = frozenset()  # of the earlier windows whose rows it replaces
    is_superseded: bool = False  # whether it omits rows because a later window has their key
    has_removed_keys: bool = False  # whether it deletes a key that it no longer has, which an earlier window may have


_Write_co = TypeVar("_Write_co", bound=TableWrite, default=TableWrite, covariant=True)  # mypy would infer invariance


class TableTarget(NamedTuple, Generic[_Write_co]):
    """A write whose address is resolved. It is never stored, because `location` may contain credentials."""

    location: str  # a URL or a path
    write: _Write_co
