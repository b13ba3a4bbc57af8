"""The rules for the steps between a watermarked source and the tables that it feeds.

They use traits, and so know only part of what the steps do. `Increment.validate_write` decides when the steps run.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from streamdag.model.config.diagnostics import Diagnostic
from streamdag.model.identifiers import build_case_insensitive_pattern, matches_name_pattern
from streamdag.model.increments import (
    INVALID_INCREMENT,
    MergeRule,
    Reload,
    RowOrder,
    describe_grouping,
    describe_violation,
)
from streamdag.model.table_loads import TableWrite
from streamdag.model.traits import StepTraits
from streamdag.model.write_modes import WriteMode
from streamdag.spec.pipeline import Pipeline


class _Feed(NamedTuple):
    """A table that a source feeds."""

    source: StepTraits
    transforms: dict[int, StepTraits]  # the steps in between that may change its rows, by position
    write: TableWrite

    @property
    def primary_key(self) -> list[str]:
        steps = reversed([self.source, *self.transforms.values()])
        return _normalize_names(next(filter(None, (step.primary_key for step in steps)), ()))

    @property
    def watermark_columns(self) -> list[str]:
        return list(self.source.source.watermark_columns if self.source.source else ())

    def list_steps(self, *, before: int | None = None) -> list[StepTraits]:
        return [step for position, step in self.transforms.items() if before is None or position < before]


def get_merge_rule(pipeline: Pipeline, position: int) -> MergeRule | None:
    """Return the rule for the source at `position`, or None if it has no watermark or needs only its new rows."""
    if not pipeline.steps[position].watermark_name:
        return None
    feeds = list(_list_feeds(pipeline, position))
    rules = [rule for feed in feeds if (rule := _build_merge_rule(feed))]
    if not rules:
        return None
    rule = max(rules, key=lambda rule: list(Reload).index(rule.reload))
    if rule.reload is Reload.HIGHER and any(feed.write.mode is WriteMode.APPEND for feed in feeds):
        rule = replace(rule, reload=Reload.NONE)  # the dump then rejects a late row that it cannot compare
    return replace(rule, row_order=next(filter(None, (rule.row_order for rule in rules)), None))


def find_increment_errors(pipeline: Pipeline, position: int) -> Iterator[Diagnostic]:
    """Yield the errors that traits show in the steps after the watermarked source at `position`."""
    feeds = [feed for feed in _list_feeds(pipeline, position) if feed.write.mode is not WriteMode.SCD2]
    rules = {_get_reloaded_rows(_build_merge_rule(feed)) for feed in feeds}
    if len(rules) > 1:
        message = (
            "One table needs a key's earlier rows to be reloaded with a new row, and another must not receive them. "
            "Use a separate pipeline for each table; or, if each has its own load, give each load a `name`."
        )
        yield Diagnostic(("pipeline", position), "invalid-watermark", message)
    name = pipeline.steps[position].watermark_name or ""
    for feed in feeds:
        # The run decides if a step may have renamed a resource or a key, or has declared a key that traits omit.
        is_known = all(step.fields_written is not None and not step.fields_renamed for step in feed.list_steps())
        if not (is_known and feed.write.mode is WriteMode.APPEND and feed.write.resource == name):
            continue
        for index, step in feed.transforms.items():
            if step.grouping and step.grouping.keys and _normalize_names(step.grouping.keys) != feed.primary_key:
                violation = describe_grouping(pipeline.steps[index].name, step.grouping.keys)
                message = describe_violation(violation, name, feed.write.table)
                yield Diagnostic(("pipeline", index), INVALID_INCREMENT, message)


def _list_feeds(pipeline: Pipeline, position: int) -> Iterator[_Feed]:
    all_traits = [step.traits for step in pipeline.steps]
    source = all_traits[position]
    other_resources = {
        traits.source.resource_name for index, traits in enumerate(all_traits) if traits.source and index != position
    }
    source_name = source.source and source.source.resource_name
    for index in range(position + 1, len(all_traits)):
        for write in all_traits[index].table_writes:
            if write.resource not in other_resources and not write.is_overwrite:
                names = [write.resource, source_name or write.resource]
                transforms = {
                    number: step
                    for number, step in enumerate(all_traits[position + 1 : index], position + 1)
                    if not (step.source or step.datasets_written) and any(map(step.applies_to, names))
                }
                yield _Feed(source, transforms, write)


def _get_reloaded_rows(rule: MergeRule | None) -> object:
    """Return a value that is equal for rules that one load can serve together."""
    if rule is None or rule.reload in (Reload.NONE, Reload.HIGHER):
        return None
    return rule.reload, tuple(rule.key_patterns)


def _build_merge_rule(feed: _Feed) -> MergeRule | None:
    write = feed.write
    steps = feed.list_steps()
    groupings = {position: step.grouping for position, step in feed.transforms.items() if step.grouping}
    # A step that compares whole rows needs no others with the same key.
    keyed_groupings = {position: item for position, item in groupings.items() if item.keys != () or feed.primary_key}
    if not write.mode.is_keyed:
        return MergeRule(drops_repeats=True) if len(keyed_groupings) < len(groupings) else None
    keys = _normalize_names(write.merge_keys) or feed.primary_key
    patterns = [_find_source_pattern(name, steps) for name in keys]
    has_one_row_per_key = not keys or bool(feed.primary_key and set(feed.primary_key) <= set(keys))
    is_upsert = write.mode is not WriteMode.MERGE_OVERWRITE or has_one_row_per_key
    keeps_first = is_upsert and any(grouping.keeps_first for grouping in keyed_groupings.values())
    row_order: RowOrder = "descending" if keeps_first else "ascending" if is_upsert else None
    if not all(_keeps_highest(feed, position, keys, is_upsert=is_upsert) for position in keyed_groupings):
        return MergeRule(reload=Reload.GROUPS, key_patterns=patterns, row_order=row_order)
    if not is_upsert:
        return (
            MergeRule(reload=Reload.TIES)
            if keyed_groupings
            else MergeRule(reload=Reload.EXPORTS, key_patterns=patterns)
        )
    if all(_is_published(name, steps) for name in feed.watermark_columns):  # the dump compares the rows itself
        return MergeRule(row_order=row_order if keeps_first else None)
    return MergeRule(reload=Reload.NONE if write.mode is WriteMode.SCD2 else Reload.HIGHER, row_order=row_order)


def _keeps_highest(feed: _Feed, position: int, merge_keys: Sequence[str], *, is_upsert: bool) -> bool:
    """Return whether the step at `position` keeps the highest row of each of `merge_keys` by the watermark."""
    grouping = feed.transforms[position].grouping
    assert grouping
    earlier_steps = feed.list_steps(before=position)
    if grouping.keeps_first:
        return is_upsert and not any(step.spills for step in earlier_steps)
    order_patterns = [_find_source_pattern(name, earlier_steps) for name in grouping.latest_by]
    if not _match_names(order_patterns, feed.watermark_columns):
        return False
    keys = _normalize_names(grouping.keys or feed.primary_key)
    later_steps = feed.list_steps()[len(earlier_steps) :]
    key_patterns = [_find_source_pattern(name, later_steps) for name in merge_keys]
    return is_upsert or (
        len(keys) == len(key_patterns)
        and all(any(_match_names([pattern], [name]) for pattern in key_patterns) for name in keys)
    )


def _is_published(column: str, steps: Iterable[StepTraits]) -> bool:
    """Return whether traits show that the source's `column` reaches the table unchanged."""
    return not any(
        step.fields_written is None
        or column.lower() in _normalize_names(step.fields_written)
        or step.removes(column)
        or any(matches_name_pattern(pattern, column) for pattern in step.fields_renamed)
        for step in steps
    )


def _match_names(patterns: Sequence[str | None], names: Sequence[str]) -> bool:
    return len(patterns) == len(names) and all(
        pattern and matches_name_pattern(pattern, name) for pattern, name in zip(patterns, names, strict=True)
    )


def _normalize_names(names: Iterable[str]) -> list[str]:
    return sorted(name.lower() for name in names)


def _find_source_pattern(field_name: str, transforms: Sequence[StepTraits]) -> str | None:
    """Return a pattern for the field's name before `transforms`, or None if one of them writes its values."""
    pattern = build_case_insensitive_pattern(field_name)
    for step in reversed(transforms):
        if any(matches_name_pattern(pattern, name) for name in step.fields_written or ()):
            return None
        renames = step.fields_renamed.items()
        pattern = next((old for old, new in renames if matches_name_pattern(pattern, new)), pattern)
    return pattern
