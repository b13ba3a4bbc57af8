"""A step's record of where its fields come from. Traces are JSON objects, which state and cache entries store."""

from collections.abc import Iterable
from typing import Literal, NotRequired, TypedDict, get_args

# From the strongest to the weakest. `rows`: the input determines the set of rows or values, or their order.
Dependence = Literal["copied", "computed", "rows", "opaque"]
_DEPENDENCES = get_args(Dependence)
# A table of the step's input; one of its fields, or None for its rows; and how the output depends on it.
FieldUse = tuple[str | None, str | None, Dependence]


class StoredTable(TypedDict):
    """A table outside the stream."""

    location: str  # relative to the spec's directory, and without secrets
    table: NotRequired[str]
    query: NotRequired[str]
    renamed: NotRequired[bool]  # the field names are not the file's headers
    packaged: NotRequired[bool]  # the field names are those of its package's schema


class TableChange(TypedDict, total=False):
    """A step's change to one table. A field that is not `derived` is copied from `input_name` or from `source`."""

    fields: list[str]
    input_name: str
    source: StoredTable
    query: str
    derived: dict[str, list[FieldUse]]
    rows: list[FieldUse]


class WrittenTable(TypedDict):
    target: StoredTable
    table: str | None  # None for quarantined rows
    types: dict[str, str]
    rows: int
    bytes: NotRequired[int]
    fields_by_title: NotRequired[dict[str, str]]  # if the headers are titles
    keys: NotRequired[list[str]]  # the merge keys
    added: NotRequired[dict[str, list[str]]]  # the columns that the write mode adds, each with its source fields


class StepTrace(TypedDict):
    name: str
    opaque: bool
    changed: dict[str, TableChange]
    removed_tables: list[str]
    unchanged_tables: list[str]  # those that an opaque step is known not to have changed
    written: list[WrittenTable]
    declared: NotRequired[dict[str, list[str]]]  # the step's `lineage` in the spec


def get_weaker_dependence(first: Dependence, second: Dependence) -> Dependence:
    return max(first, second, key=_DEPENDENCES.index)


def weaken_uses(uses: Iterable[FieldUse], limit: Dependence) -> list[FieldUse]:
    """Return `uses`, each with a dependence that is no stronger than `limit`."""
    return [(table, field, get_weaker_dependence(limit, dependence)) for table, field, dependence in uses]
