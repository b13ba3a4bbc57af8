"""What a processor declares about a step. Safety rules, the dependency graph, lineage and the optimizer read only this.

A field pattern is a name or a regular expression, as in `matches_name_pattern`.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY
from enum import StrEnum
from typing import Any

from streamdag.model.identifiers import matches_name_pattern
from streamdag.model.parameter_types import Selector
from streamdag.model.record import frozen_record
from streamdag.model.table_loads import TableWrite
from streamdag.model.write_modes import WriteMode

# The names that a traits function can import from `streamdag`.
__all__ = [
    "DatasetRead",
    "Execution",
    "FileWrite",
    "RowGrouping",
    "SourceTraits",
    "StepTraits",
    "TableWrite",
    "TypeDeclarations",
    "WriteMode",
    "to_field_patterns",
    "to_name_list",
]


class Execution(StrEnum):
    ROW_WISE = "row_wise"  # the output for a row depends on that row alone
    BLOCKING = "blocking"  # the result depends on all rows, so the step must not run on a partition
    OPAQUE = "opaque"  # unknown


@frozen_record
class DatasetRead:
    """A dataset that a step reads."""

    address: str
    _: KW_ONLY
    table: str | None = None  # in a database or a warehouse
    query: str | None = None
    member: str | None = None  # in an archive
    is_required: bool = True


@frozen_record
class FileWrite:
    """A file, or a directory that receives a package."""

    address: str
    _: KW_ONLY
    is_directory: bool = False
    # None if it is unknown: a local file then counts as overwritten, and a database is checked when the step runs.
    mode: WriteMode | None = WriteMode.OVERWRITE


@frozen_record(kw_only=True)
class SourceTraits:
    """The traits of a step that adds the datasets that it reads to the package."""

    resource_name: str | None = None  # if it adds exactly one resource, whose name is known
    watermark_columns: Sequence[str] = ()
    row_limit: int | None = None
    is_partitionable: bool = False  # it can run once for each file of a glob
    accepts_type_hints: bool = False  # it skips inference for the `declared_types` of the next step


@frozen_record(kw_only=True)
class TypeDeclarations:
    """Table Schema properties by field pattern. None removes the field."""

    types: Mapping[str, Mapping[str, Any] | None]
    is_regex: bool = True
    tolerates_errors: bool = False  # a cell that does not match its type does not fail the step


@frozen_record(kw_only=True)
class RowGrouping:
    """A step's output for a row depends on the rows with equal `keys`, and on no others."""

    keys: Sequence[str] | None = ()  # if empty, the primary key or else all fields; None if only the run shows them
    latest_by: Sequence[str] = ()  # if it keeps the row of each key that is highest in these fields
    keeps_first: bool = False  # if it keeps the first row of each key


@frozen_record(kw_only=True)
class StepTraits:
    """The defaults describe a step about which nothing is known."""

    execution: Execution = Execution.OPAQUE
    spills: bool = False  # it needs a share of the memory budget
    runs_user_code: bool = False  # for a standard processor whose parameters name user code

    datasets_read: Sequence[DatasetRead] = ()
    datasets_written: Sequence[FileWrite | TableWrite] = ()
    source: SourceTraits | None = None
    referenced_pipelines: Sequence[str] = ()  # those whose tables its foreign keys refer to

    resources: Selector = None  # those that the traits below apply to
    fields_read: Sequence[str] | None = None  # patterns; None if unknown
    fields_written: Sequence[str] | None = None  # names; None if unknown
    fields_renamed: Mapping[str, str] = frozendict()  # from a pattern to the new name; the first match applies
    fields_removed: Sequence[str] = ()  # patterns
    fields_kept: Sequence[str] | None = None  # patterns, if it removes every other field
    primary_key: Sequence[str] = ()  # if it declares one
    declared_types: TypeDeclarations | None = None
    grouping: RowGrouping | None = None
    # Although it is not row-wise, it may get a subset of the rows: it only reorders or counts them, or it tells each
    # resource's `increment` what it needs.
    accepts_increment: bool = False
    copies_resources: bool = False
    concatenates_resources: bool = False

    def applies_to(self, resource_name: str) -> bool:
        """Return whether `resources` may select the resource. An index may select any."""
        if isinstance(self.resources, str):
            return matches_name_pattern(self.resources, resource_name)
        return not isinstance(self.resources, list) or resource_name in self.resources

    def removes(self, field_name: str) -> bool:
        is_kept = self.fields_kept is None or any(matches_name_pattern(item, field_name) for item in self.fields_kept)
        return not is_kept or any(matches_name_pattern(pattern, field_name) for pattern in self.fields_removed)

    @property
    def is_valid_on_increment(self) -> bool:
        return self.execution is Execution.ROW_WISE or self.accepts_increment

    @property
    def determines_lineage(self) -> bool:
        """Whether each output row is derived from one input row, through the fields that the step declares."""
        has_field_sets = self.fields_read is not None and self.fields_written is not None
        has_other_inputs = self.source or self.datasets_read or self.concatenates_resources or self.fields_renamed
        return self.execution is Execution.ROW_WISE and has_field_sets and not has_other_inputs

    @property
    def table_writes(self) -> list[TableWrite]:
        return [write for write in self.datasets_written if isinstance(write, TableWrite)]

    @property
    def file_writes(self) -> list[FileWrite]:
        return [write for write in self.datasets_written if isinstance(write, FileWrite)]


def to_field_patterns(names: Iterable[str], *, is_regex: bool = False) -> list[str]:
    """Return `names` as field patterns. They are escaped, unless they are regular expressions already."""
    return list(names if is_regex else map(re.escape, names))


def to_name_list(names: object) -> list[str]:
    """Return a parameter that is one name, a list of names or None, as a list."""
    return [str(name) for name in (names if isinstance(names, list) else [names])] if names else []
