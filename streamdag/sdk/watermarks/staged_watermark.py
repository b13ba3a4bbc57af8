"""A load's watermark, which the sink completes: only the rows that have reached the dump move it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import polars as pl

from streamdag.model.record import frozen_record
from streamdag.model.step_task import RunScope
from streamdag.model.watermarks import ColumnWatermark, DigestSegment, Watermark
from streamdag.sdk.watermarks.frame_files import FrameFile, combine_frames
from streamdag.sdk.watermarks.positions import combine_masks, select_untracked
from streamdag.sdk.watermarks.read_rows import set_bits
from streamdag.sdk.watermarks.row_observer import ResourceObservation, RowObserver, get_row_indexes
from streamdag.sdk.watermarks.row_recorder import RowOutcome
from streamdag.sdk.watermarks.segments import (
    CELL_PREFIX,
    SEGMENT_ROWS,
    SegmentWriter,
    get_positions,
    list_offsets,
    read_segment,
)


@frozen_record(kw_only=True)
class StagedWatermark:
    load_position: int  # in the pipeline
    resource_name: str
    watermark: Watermark  # with the positions and the segments that the run started from
    column_formats: Mapping[str, ColumnWatermark]  # of each column that has had a value; the positions do not apply
    look_back: float
    keeps_all_digests: bool  # otherwise only those that the next run can read again
    read_row_count: int
    row_files: Mapping[tuple[str, ...], FrameFile]  # see `RowRecorder`
    cell_digests: FrameFile
    removed_rows: FrameFile  # at most one frame: a mask over the rows of the segments


def complete_watermark(staged: StagedWatermark, observers: Sequence[RowObserver], scope: RunScope) -> Watermark:
    """Return the watermark to publish. Its new segments are written to the run's directory."""
    if not staged.read_row_count:
        return staged.watermark
    observers = [observer for observer in observers if staged.load_position in observer.observed_loads]
    is_passed, is_rejected_by_step, observed_highest = _evaluate_observers(staged, observers)

    def read_rows() -> Iterator[tuple[tuple[str, ...], pl.DataFrame]]:
        for columns, file in staged.row_files.items():
            for frame in combine_frames(file, SEGMENT_ROWS):
                is_sent, is_skipped = (frame["outcome"] == outcome for outcome in (RowOutcome.SENT, RowOutcome.SKIPPED))
                is_rejected = is_skipped | (is_sent & is_rejected_by_step.gather(frame["index"]))
                is_dumped = ~is_skipped & (~is_sent | is_passed.gather(frame["index"]))
                yield columns, frame.with_columns(is_rejected=is_rejected, is_dumped=is_dumped)

    watermark = _advance_columns(staged, (frame.filter("is_dumped") for _, frame in read_rows()), observed_highest)
    writer = SegmentWriter(scope)
    cell_digests = next(iter(staged.cell_digests), pl.DataFrame(schema={"index": pl.UInt32}))
    has_cells = combine_masks(staged.read_row_count)
    set_bits(has_cells, cell_digests["index"])
    for columns, frame in read_rows():
        is_untracked = select_untracked(get_positions(frame), watermark.column_watermarks, frame.height)
        frame = frame.with_columns(has_cells=has_cells.gather(frame["index"])).filter(
            frame["is_rejected"] | ~is_untracked
        )
        for (is_rejected, is_recent), rows in frame.partition_by("is_rejected", "has_cells", as_dict=True).items():
            if is_recent:
                cells = cell_digests.select("index", *(CELL_PREFIX + name for name in columns))
                rows = rows.join(cells, on="index", maintain_order="left")
            writer.add_rows(
                rows.drop("index", "outcome", "is_rejected", "is_dumped", "has_cells"), columns, is_rejected=is_rejected
            )
    retained = list(_retain_segments(staged, watermark, writer, scope))
    return replace(watermark, segments=writer.finish(retained))


def _evaluate_observers(
    staged: StagedWatermark, observers: Sequence[RowObserver]
) -> tuple[pl.Series, pl.Series, dict[str, Any]]:
    """Return the masks of the rows that no step is known to have dropped, and of those that one has rejected.

    After a step that builds new rows, only values can be followed. So also return the highest position of each column
    in the last step that has it, or None if that step has no rows.
    """
    is_passed = ~combine_masks(staged.read_row_count)
    is_rejected = ~is_passed
    observed_highest: dict[str, Any] = {}
    has_row_ids = True
    for observer in observers:
        field_names, dumped_resource = observer.observed_loads[staged.load_position]
        resource = observer.resources.get(dumped_resource or "") or observer.resources.get(staged.resource_name)
        # User code may have moved rows to any resource, and any step to a resource that replaces this one.
        candidates: Any = [resource] if resource and not observer.is_user_code else observer.resources.values()
        has_row_ids &= not any(candidate.lacks_row_ids for candidate in candidates)
        if has_row_ids:
            is_seen = combine_masks(staged.read_row_count)
            for frame in observer.row_ids:
                set_bits(is_seen, get_row_indexes(staged.load_position, frame.to_series()))
            if resource or is_seen.any():
                is_rejected |= is_passed & ~is_seen & observer.rejects_rows
                is_passed &= is_seen
        elif resource:
            observed_highest |= _get_highest_positions(resource, field_names)
    return is_passed, is_rejected, observed_highest


def _get_highest_positions(resource: ResourceObservation, field_names: Mapping[str, str]) -> dict[str, Any]:
    return {
        column: resource.highest.get(name)
        for column, name in field_names.items()
        if name in resource.highest or not resource.row_count
    }


def _advance_columns(
    staged: StagedWatermark, loaded_rows: Iterator[pl.DataFrame], observed_highest: Mapping[str, Any]
) -> Watermark:
    initial = staged.watermark.column_watermarks
    observed = {
        name: position
        for name, position in observed_highest.items()
        if name in staged.column_formats
        and (position is None or isinstance(position, str) == isinstance(staged.column_formats[name].highest, str))
    }
    # An observed position counts only if a row has it, or if it is not new. Otherwise a step has changed the values.
    confirmed_names = {
        name
        for name, position in observed.items()
        if position is None or (name in initial and position <= initial[name].highest)
    }
    highest: dict[str, Any] = {}
    for frame in loaded_rows:
        for name, values in get_positions(frame).items():
            frame_highest: Any = values.max()
            if frame_highest is not None:
                highest[name] = max(frame_highest, highest.get(name, frame_highest))
                if observed.get(name) is not None and (values == observed[name]).any():
                    confirmed_names.add(name)
    highest |= {name: observed[name] for name in confirmed_names}
    columns = {}
    for name, column in staged.column_formats.items():
        candidates = [highest.get(name), initial[name].highest if name in initial else None]
        if positions := [position for position in candidates if position is not None]:
            columns[name] = column.advance(max(positions), staged.look_back)
    watermark = replace(staged.watermark, column_watermarks=frozendict(columns))
    return _expire_legacy_rows(watermark if staged.keeps_all_digests else watermark.with_digest_bounds())


def _expire_legacy_rows(watermark: Watermark) -> Watermark:
    """Discard the digests of 0.1.0 that are below the lower bounds. Rows up to their positions then count as loaded."""
    columns = dict(watermark.column_watermarks)
    boundaries = []
    for boundary in watermark.boundaries:
        positions = boundary.highest.items()
        if not positions or any(position >= columns[name].lower_bound for name, position in positions):
            boundaries.append(boundary)
            continue
        for name, position in positions:
            column = columns[name]
            digest_bound = max(column.position_type.get_next_position(position), column.digest_bound)
            columns[name] = replace(column, digest_bound=digest_bound)
    return replace(watermark, column_watermarks=frozendict(columns), boundaries=tuple(boundaries))


def _retain_segments(
    staged: StagedWatermark, watermark: Watermark, writer: SegmentWriter, scope: RunScope
) -> Iterator[DigestSegment]:
    """Yield the stored segments that remain unchanged. The rest of one with removed rows goes to `writer`."""
    is_removed = next(iter(staged.removed_rows), None)
    for segment, offset in zip(watermark.segments, list_offsets(watermark.segments), strict=False):
        positions = {name: pl.Series([position]) for name, position in segment.highest.items()}
        if not segment.is_rejected and select_untracked(positions, watermark.column_watermarks, 1).all():
            continue
        if is_removed is not None and (mask := is_removed.to_series().slice(offset, segment.row_count)).any():
            writer.add_rows(
                read_segment(scope, segment).filter(~mask), segment.columns, is_rejected=segment.is_rejected
            )
        else:
            yield segment
