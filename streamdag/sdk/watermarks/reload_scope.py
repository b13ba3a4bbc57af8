"""Which unchanged files, or older rows of a database, may have rows that a merge needs again."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from streamdag.columnar.batch import Batch
from streamdag.columnar.field import Field
from streamdag.compute.row_keys import TupleKey
from streamdag.errors import DataError
from streamdag.model.identifiers import matches_name_pattern
from streamdag.model.increments import MergeRule, Reload
from streamdag.model.watermarks import ColumnWatermark, Watermark
from streamdag.sdk.watermarks.positions import Positions, PositionTracker

# The lowest and the highest value, by `TYPE NAME` for the text of a key, and by `position NAME` for a watermark column.
type ValueRanges = dict[str, list[Any]]
_MAX_KEY_LENGTH = 64


def find_key_names(rule: MergeRule, fields: Mapping[str, Field]) -> list[str]:
    """Return the source's columns for the merge keys of `rule`. A key that a step computes has none."""
    matches = (
        next((name for name in fields if matches_name_pattern(pattern, name)), None)
        for pattern in filter(None, rule.key_patterns)
    )
    return list(filter(None, matches))


def extend_ranges(ranges: ValueRanges, batch: Batch, key_names: Sequence[str], positions: Positions) -> None:
    columns = {f"position {name}": values for name, values in positions.items()}
    for name in key_names:
        keys = TupleKey([name])(batch, nulls_match=False).fill_null("")
        columns[f"{batch.get_field(name).type} {name}"] = keys.str.head(_MAX_KEY_LENGTH)
    for name, values in columns.items():
        bounds: list[Any] = [values.min(), values.max(), *ranges.get(name, ())]
        ranges[name] = [min(bounds), max(bounds)]


def widen_rule(
    rule: MergeRule,
    stored: Watermark,
    batches: Iterable[Batch],
    fields: Mapping[str, Field],
    skipped: Sequence[str],
    *,
    is_filtered: bool,
) -> MergeRule:
    """Return `rule` with what else must be read, given the `batches` that have the new rows and the `skipped` files.

    `is_filtered` means that a database has returned only the rows from the watermark's lower bounds.
    """
    is_database = is_filtered and rule.reads_groups
    if rule.reload is Reload.NONE or not (skipped or is_database):
        return rule
    key_names = find_key_names(rule, fields)
    bound_batches = (replace(batch, fields=fields) for batch in batches if len(batch))
    if is_database:
        return replace(rule, read_bounds=_find_read_bounds(stored, bound_batches, key_names, fields))
    tracker = PositionTracker(stored, 0)
    first_column = stored.columns[0]
    new_ranges: ValueRanges = {}
    has_rows = has_nulls = False
    for batch in bound_batches:
        positions = {} if rule.reads_groups else tracker.compute_positions(batch, fields)
        has_rows = True
        has_nulls |= first_column not in positions or positions[first_column].has_nulls()
        extend_ranges(new_ranges, batch, key_names, positions)

    def is_required(ranges: Mapping[str, Any]) -> bool:
        """A file whose ranges are unknown is required."""
        if rule.reads_groups:
            known = ((ranges[name], new_range) for name, new_range in new_ranges.items() if name in ranges)
            return all(old[0] <= new[1] and new[0] <= old[1] for old, new in known)
        if has_nulls:
            return True
        name = f"position {first_column}"
        watermark = stored.column_watermarks.get(first_column)
        highest = ranges[name][1] if name in ranges else watermark and watermark.highest
        return highest is not None and bool(highest >= new_ranges[name][0])

    required = (name for name in skipped if has_rows and is_required(stored.file_ranges.get(name, {})))
    return replace(rule, required_files=frozenset(required))


def _find_read_bounds(
    stored: Watermark, batches: Iterable[Batch], key_names: Sequence[str], fields: Mapping[str, Field]
) -> dict[str, ColumnWatermark | None] | None:
    """Return bounds that select all rows with the keys of `batches`: from the lowest key, or else the whole table."""
    if {name.lower() for name in stored.columns} <= {name.lower() for name in key_names}:
        return None  # a group is at or above the watermark's own bounds
    whole_table: dict[str, ColumnWatermark | None] = {
        name: replace(watermark, is_queryable=False) for name, watermark in stored.column_watermarks.items()
    }
    ordered_names = (name for name in key_names if fields[name].type in ("date", "datetime", "integer"))
    if (name := next(ordered_names, None)) is None or name.lower() in map(str.lower, stored.columns):
        return whole_table
    tracker = PositionTracker(Watermark(columns=(name,)), 0)
    lowest_keys: list[Any] = []
    with suppress(DataError):
        for batch in batches:
            if (keys := tracker.compute_positions(batch, fields).get(name)) is None or keys.has_nulls():
                return whole_table
            lowest_keys.append(keys.min())
        return {name: replace(tracker.formats[name], lower_bound=min(lowest_keys))} if lowest_keys else None
    return whole_table
