"""What is known about a resource that has only some of its source's rows, and which writes are right for it."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from enum import StrEnum
from typing import Literal, NamedTuple, Self

from streamdag.errors import SpecError, format_list
from streamdag.model.record import frozen_record
from streamdag.model.table_loads import TableWrite
from streamdag.model.watermarks import ColumnWatermark
from streamdag.model.write_modes import WriteMode

INVALID_INCREMENT = "invalid-increment"  # the error code of a violation
type RowOrder = Literal["ascending", "descending"] | None  # by the watermark's columns


class Reload(StrEnum):
    """Which loaded rows a source sends again with its new rows."""

    NONE = "none"
    HIGHER = "higher"  # those at or above the lowest new row, if it is below the watermark
    TIES = "ties"  # the same, also if it is at the watermark
    GROUPS = "groups"  # all rows of each merge key that has a new row
    EXPORTS = "exports"  # the same, but a file that sends a group again replaces the rows of earlier files


@frozen_record(kw_only=True)
class MergeRule:
    """What a watermarked source must send, so that a merge gives the result of a full run."""

    reload: Reload = Reload.NONE
    # For whole groups: a regular expression for each key's name in the source, or None if a step sets it.
    key_patterns: Sequence[str | None] = ()
    row_order: RowOrder = None
    drops_repeats: bool = False  # a row that equals a loaded row is not new, however often it occurs
    # The source sets these once it has seen its new rows: the unchanged files, and the database's rows, to read too.
    required_files: frozenset[str] = frozenset()
    read_bounds: Mapping[str, ColumnWatermark | None] | None = None

    @property
    def reads_groups(self) -> bool:
        return self.reload in (Reload.GROUPS, Reload.EXPORTS)


class FieldOrigin(NamedTuple):
    """Identifies the values of a field through renames and copies."""

    step: str  # the step that computed them; '' for the source
    name: str


class Grouping(NamedTuple):
    """A step whose output for a row depends on the rows with equal `keys`."""

    step: str
    keys: frozenset[FieldOrigin]
    other_fields: frozenset[FieldOrigin]
    # `highest` keeps each key's highest row by the watermark, and `row` any other of its rows.
    result: Literal["highest", "row", "window", "aggregate"]


@frozen_record(kw_only=True)
class Increment:
    """The rows past a watermark, or those of one file before a `split`. It travels in the stream's header."""

    watermark: str | None = None  # the load's name; None before a `split`
    origins: Mapping[str, FieldOrigin] = frozendict()  # by field
    order_types: Mapping[FieldOrigin, str] = frozendict()  # the watermark's columns, each with its type in the source
    row_order: RowOrder = None
    rule: MergeRule | None = None  # None if no step declares a merge
    group_keys: frozenset[FieldOrigin] | None = None  # set if it has all rows of each value of these fields
    distinct_keys: frozenset[FieldOrigin] | None = None  # set if no row equals a loaded row in these fields
    has_late_rows: bool | None = None  # whether a new row may be below a loaded one; None if unknown
    groupings: tuple[Grouping, ...] = ()
    changed_by: Mapping[FieldOrigin, str] = frozendict()  # the step that changed or removed each of `group_keys`
    concatenated_by: str | None = None  # the step that added the rows of another load
    has_complete_rows: bool = False  # whether that load has no watermark
    violation: str | None = None  # why no write is right

    def copy_fields(self, step: str, sources: Mapping[str, str | None]) -> Self:
        """Return the increment with the fields `sources`. Each is copied from the named field, or computed if None."""
        origins = {name: self.origins.get(source or "") or FieldOrigin(step, name) for name, source in sources.items()}
        lost_keys = (self.group_keys or frozenset()).difference(origins.values())
        return replace(self, origins=origins, changed_by={**dict.fromkeys(lost_keys, step), **self.changed_by})

    def group_rows(
        self,
        step: str,
        keys: Iterable[str],
        result: Literal["first", "row", "window", "aggregate"],
        latest_by: Sequence[str] = (),
    ) -> Self:
        """Return the increment after `step` has combined the rows with equal `keys` into `result`."""
        key_origins = self._get_origins(keys)
        other_fields = frozenset(self.origins.values()) - key_origins
        is_by_watermark = bool(latest_by) and [self.origins.get(name) for name in latest_by] == list(self.order_types)
        if is_by_watermark or (result == "first" and self.row_order == "descending"):
            grouping = Grouping(step, key_origins, other_fields, "highest")
        else:
            grouping = Grouping(step, key_origins, other_fields, "row" if result == "first" else result)
        return replace(self, groupings=(*self.groupings, grouping))

    def filter_rows(self, step: str) -> Self:
        if any(grouping.result == "aggregate" for grouping in self.groupings):
            return self.require_all_rows(step, "filters aggregates, so a row that an earlier run wrote could remain")
        return self

    def require_all_rows(self, step: str, reason: str) -> Self:
        return replace(self, violation=self.violation or f"{step} {reason}")

    def get_order_fields(self, field_types: Mapping[str, str]) -> list[str]:
        """Return the fields that have the watermark's columns, or none if one was removed, changed or made text."""
        names = {
            origin: name
            for name, origin in self.origins.items()
            if origin in self.order_types and (field_types.get(name, "string") != "string" or self._is_text(origin))
        }
        return [names[origin] for origin in self.order_types] if len(names) == len(self.order_types) else []

    def keeps_highest_row(self, write: TableWrite, primary_key: Collection[str]) -> bool:
        """Return whether `write` stores one row for each of its keys, which must be the highest by the watermark."""
        if write.mode is WriteMode.MERGE_OVERWRITE:
            return self.group_keys is None and bool(primary_key) and set(primary_key) <= set(write.merge_keys)
        return write.mode.is_keyed

    def validate_write(self, write: TableWrite, primary_key: Collection[str]) -> None:
        """Raise if `write`, whose resource has `primary_key`, would not give the result of a full run."""
        if violation := self.violation or self._find_violation(write, primary_key):
            raise SpecError(describe_violation(violation, self.watermark or "", write.table), code=INVALID_INCREMENT)

    def _find_violation(self, write: TableWrite, primary_key: Collection[str]) -> str | None:
        keys = self._get_origins(get_version_keys(write))
        keeps_highest = self.keeps_highest_row(write, primary_key)
        accepts_other_rows = keeps_highest or not (write.mode.is_keyed or self.has_complete_rows)
        if self.concatenated_by and not (accepts_other_rows and self.group_keys is None):
            return f"{self.concatenated_by} combines the rows with those of another resource"
        if lost_keys := sorted((self.group_keys or frozenset()) - keys) if write.mode.is_keyed else []:
            return f"{self.changed_by.get(lost_keys[0], 'a step')} changes the merge key {lost_keys[0].name!r}"
        # A duplicate from another run violates such a key, which fails the run.
        enforced_keys = [self._get_origins(key) for key in (primary_key, *write.unique_keys)]
        has_ties = self.rule is not None and self.rule.reload is Reload.TIES
        for grouping in self.groupings:
            is_within_key = write.mode.is_keyed and keys.isdisjoint(grouping.other_fields)
            is_selection = grouping.result in ("highest", "row")
            if not (
                (is_within_key and self.group_keys is not None)
                or (is_within_key and grouping.result == "highest" and keeps_highest)
                or (grouping.result == "highest" and has_ties and grouping.keys == keys)
                or (is_selection and keeps_highest and not grouping.other_fields)
                or (is_selection and grouping.keys in enforced_keys and grouping.keys != keys)
                or (is_selection and self.distinct_keys is not None and self.distinct_keys <= grouping.keys)
            ):
                return describe_grouping(grouping.step, sorted(origin.name for origin in grouping.keys))
        if write.mode is WriteMode.MERGE_OVERWRITE and not (keeps_highest or has_ties) and self.group_keys is None:
            return "the step that merges does not declare its `TableWrite` in its traits, and needs whole groups"
        return None

    def _get_origins(self, names: Iterable[str]) -> frozenset[FieldOrigin]:
        return frozenset(self.origins.get(name) or FieldOrigin("?", name) for name in names)

    def _is_text(self, origin: FieldOrigin) -> bool:
        return self.order_types[origin] == "string"


def concatenate_increments(step: str, parts: Sequence[Increment | None]) -> Increment | None:
    """Return the increment of the concatenation of `parts`, which have the same fields. None is a complete resource."""
    increments = list(filter(None, parts))
    if not increments or len(parts) == 1:
        return parts[0]
    first = increments[0]
    field_types = dict.fromkeys(first.origins, "any")
    has_same_order = all(
        part.get_order_fields(field_types) == first.get_order_fields(field_types) for part in increments
    )
    sources = {
        name: name
        if all(part.watermark != first.watermark or part.origins.get(name) == origin for part in increments)
        else None
        for name, origin in first.origins.items()
    }
    is_one_load = all(part and part.watermark == first.watermark for part in parts)
    combined = replace(
        first.copy_fields(step, sources),
        order_types=first.order_types if has_same_order else frozendict(),
        row_order=None,
        groupings=tuple(grouping for part in increments for grouping in part.groupings),
        violation=next(filter(None, (part.violation for part in increments)), None),
        concatenated_by=next(
            filter(None, (part.concatenated_by for part in increments)), None if is_one_load else step
        ),
        has_complete_rows=not all(part and not part.has_complete_rows for part in parts),
    )
    return combined if is_one_load else replace(combined, has_late_rows=None)


def get_version_keys(write: TableWrite) -> list[str]:
    """Return the fields by which a row replaces another. In SCD2, each effective time of a key has its own row."""
    return [*write.merge_keys, *filter(None, [write.effective_column])]


def describe_grouping(step: str, keys: Sequence[str]) -> str:
    if not keys:
        return f"{step} combines rows that may arrive in different runs"
    return (
        f"{step} combines rows with equal {format_list(keys)}, which may arrive in different runs. "
        "That needs a merge whose `keys` are among those fields"
    )


def describe_violation(violation: str, watermark: str, table: str) -> str:
    return (
        f"With the `watermark` of {watermark!r}, table {table!r} would differ from the result of a full run: "
        f"{violation}. Change the step, or remove the `watermark`."
    )
