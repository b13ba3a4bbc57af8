"""Selection of the rows of a source that no earlier run has loaded.

Every row's digest is compared with the stored digests whose positions overlap. A row that matches none is new, unless
it is late, or below the digest bounds, where it counts as loaded.
"""

import copy
import logging
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby
from typing import Any, NamedTuple

import polars as pl

from streamdag.columnar.batch import Batch
from streamdag.columnar.column import Column
from streamdag.columnar.field import Field
from streamdag.errors import ConflictError, DataError, format_count, format_list
from streamdag.formats.field_inference import parse_hinted_fields
from streamdag.model.descriptor import Descriptor
from streamdag.model.increments import MergeRule, Reload
from streamdag.model.watermarks import ColumnWatermark, LateRows, PositionType, Watermark
from streamdag.sdk.context import StepContext
from streamdag.sdk.watermarks.classified_batch import ClassifiedBatch
from streamdag.sdk.watermarks.corrections import CorrectionFinder, describe_unterminated_line
from streamdag.sdk.watermarks.frame_files import FrameFile
from streamdag.sdk.watermarks.merge_selection import MergeSelector
from streamdag.sdk.watermarks.positions import PositionTracker, combine_masks, select_late, select_untracked
from streamdag.sdk.watermarks.read_rows import KeyedBatch, ReadRows, set_bits, slice_mask
from streamdag.sdk.watermarks.row_digests import digest_rows
from streamdag.sdk.watermarks.row_identity import RowMatcher
from streamdag.sdk.watermarks.row_observer import create_row_ids
from streamdag.sdk.watermarks.row_recorder import RowOutcome, RowRecorder
from streamdag.sdk.watermarks.segments import POSITION_PREFIX, get_positions, read_segment
from streamdag.sdk.watermarks.source_layouts import SourceLayout, create_layout
from streamdag.sdk.watermarks.staged_watermark import StagedWatermark
from streamdag.sdk.watermarks.stored_rows import StoredRows
lazy from streamdag.sdk.watermarks.legacy_digests import LegacyRows


class WatermarkOptions(NamedTuple):
    columns: Sequence[str]
    look_back: float = 0
    late_rows: LateRows = "fail"
    allows_pushdown: bool = True  # whether the source may omit the rows below the lower bounds
    keeps_all_digests: bool = True  # otherwise every row below the lower bounds counts as loaded
    is_edited_in_place: bool = True  # as files are. In a table, a row that leaves its position was updated
    options_digest: str = ""  # of the read options: a file is read again if they have changed
    merge_rule: MergeRule | None = None


class WatermarkFilter:
    def __init__(self, context: StepContext, options: WatermarkOptions) -> None:
        self._stored = stored = context.task.source.watermark or Watermark(columns=tuple(options.columns))
        if set(stored.columns) != set(options.columns):
            raise ConflictError(
                f"The stored watermark is on {format_list(stored.columns)}. "
                "To change its columns, run with --full-refresh.",
                code="watermark-columns-changed",
            )
        self._context = context
        self._options = options
        self._merge_selector = MergeSelector(stored, options.merge_rule)
        self._tracker = PositionTracker(stored, options.look_back)
        self._stored_rows = StoredRows(stored.segments, partial(read_segment, context.task.run))
        self._recorder = RowRecorder(stored.columns[0], context.run_directory)
        # The parts of the next watermark.
        self.fields = list(copy.deepcopy(stored.fields))
        self.inferred_types = stored.inferred_types
        self._boundaries = stored.boundaries
        self._file_versions: dict[str, Any] = {}
        self._unterminated_lines = dict(stored.unterminated_lines)

        self._typed_names: Collection[str] = ()
        self._read_row_count = self._new_row_count = self._skipped_row_count = self.skipped_file_count = 0

    @property
    def lower_bounds(self) -> dict[str, ColumnWatermark | None]:
        bounds = {name: self._tracker.initial.get(name) for name in self._stored.columns}
        if not self._options.allows_pushdown:
            bounds = {name: bound and replace(bound, is_queryable=False) for name, bound in bounds.items()}
        return self._merge_selector.get_read_bounds(bounds)

    def is_loaded(self, name: str, version: Any) -> bool:
        """Record the file's `version`, and return whether it can be skipped: it is unchanged, and no merge needs it."""
        self._file_versions[name] = [version, self._options.options_digest]
        is_unchanged = bool(version) and self._stored.files.get(name) == self._file_versions[name]
        if is_unchanged and not self._merge_selector.requires_file(name):
            self.skipped_file_count += 1
            return True
        self._merge_selector.record_opened_file(name)
        return False

    def filter_new_rows(
        self,
        resource_name: str,
        batches: Iterable[Batch],
        layouts: Sequence[SourceLayout],
        schema: Descriptor,
        type_hints: Mapping[str, Descriptor],
        typed_names: Collection[str] = (),
    ) -> Iterator[Batch]:
        """Return the rows of `batches` to send, and stage the step's watermark once they are consumed.

        `type_hints` has the field properties that the next step declares. In the columns `typed_names`, the source
        distinguishes '' from null.
        """
        self._typed_names = frozenset(typed_names)
        self.fields = copy.deepcopy(schema["fields"])
        fields = parse_hinted_fields(schema, type_hints)
        keyed_batches = self._add_keys(batches, layouts, fields)
        is_first_source = len(layouts) == 1 and not (self._stored.has_rows or self._stored.provider_values)
        classified = (
            map(self._classify_as_new, keyed_batches) if is_first_source else self._classify_rows(keyed_batches)
        )
        return self._stage_at_end(resource_name, self._merge_selector.select_rows(self._context, classified, fields))

    def _add_keys(
        self, batches: Iterable[Batch], layouts: Sequence[SourceLayout], fields: Mapping[str, Field]
    ) -> Iterator[KeyedBatch]:
        layouts_by_name = {layout.name: layout for layout in layouts}

        def find_layout(batch: Batch) -> SourceLayout:
            name = batch.source or ""
            return layouts[0] if len(layouts) == 1 else layouts_by_name.get(name) or create_layout(name, fields)

        for layout, source_batches in groupby(filter(len, batches), find_layout):
            first_index = self._read_row_count
            for batch in source_batches:
                yield (rows := KeyedBatch(batch, self._compute_keys(batch, layout, fields), layout))
            self._unterminated_lines.pop(layout.name, None)
            if line := describe_unterminated_line(rows, self._read_row_count - first_index - 1):
                self._unterminated_lines[layout.name] = line

    def _compute_keys(self, batch: Batch, layout: SourceLayout, fields: Mapping[str, Field]) -> pl.DataFrame:
        positions = self._tracker.compute_positions(batch, fields)
        cells = self._tracker.normalize_times(batch, positions).columns
        keys = pl.DataFrame({"digest": digest_rows(cells, self._typed_names)}).with_row_index(
            offset=self._read_row_count
        )
        self._read_row_count += len(batch)
        return keys.with_columns(
            *(values.alias(POSITION_PREFIX + column) for column, values in positions.items()),
            source=pl.lit(layout.source_id, pl.UInt64),
            is_late=select_late(positions, self._tracker.initial, len(batch)),
            is_untracked=select_untracked(positions, self._tracker.initial, len(batch)),
        )

    def _classify_as_new(self, rows: KeyedBatch) -> ClassifiedBatch:
        no_rows = combine_masks(len(rows.batch))
        return self._record_rows(rows, is_new=~no_rows, is_loaded=no_rows, is_migrated=no_rows, is_skipped=no_rows)

    def _classify_rows(self, keyed_batches: Iterator[KeyedBatch]) -> Iterator[ClassifiedBatch]:
        read_rows = ReadRows(keyed_batches, self._context.run_directory)
        self._identify_rows(read_rows)
        if self._options.late_rows == "fail":
            self._validate_no_late_rows(read_rows)
        for rows in read_rows:
            is_unknown = read_rows.select_unknown(rows.keys)
            is_skipped = read_rows.select_late_arrivals(rows.keys) & (self._options.late_rows == "skip")
            yield self._record_rows(
                rows,
                is_new=is_unknown & ~rows.keys["is_untracked"] & ~is_skipped,
                is_loaded=slice_mask(read_rows.is_loaded, rows.keys) | (is_unknown & rows.keys["is_untracked"]),
                is_migrated=slice_mask(read_rows.is_migrated, rows.keys),
                is_skipped=is_skipped,
            )

    def _identify_rows(self, read_rows: ReadRows) -> None:
        digest = partial(digest_rows, typed_names=self._typed_names)
        merge_keys = self._context.task.source.merge_keys
        rule = self._options.merge_rule
        matcher = RowMatcher(
            read_rows,
            self._stored_rows,
            self._stored.columns,
            self._normalize,
            digest,
            self._context.run_directory,
            is_merged=merge_keys is not None,
            is_upsert=merge_keys is not None and rule is not None and rule.reload in (Reload.NONE, Reload.HIGHER),
        )
        skips_late_rows = self._options.late_rows == "skip"
        matcher.match_stored_rows(skips_late_rows=skips_late_rows)
        matcher.mark_copies()
        if self._stored.boundaries:
            self._boundaries = LegacyRows(self._stored, matcher).migrate_rows()
        matcher.mark_copies_with_other_columns()
        if self._options.is_edited_in_place and self._stored.segments:
            finder = CorrectionFinder(matcher, merge_keys, self._find_identifier(), skips_late_rows=skips_late_rows)
            finder.mark_completed_lines(self._stored.unterminated_lines)
            finder.mark_corrected_rows()
        elif merge_keys is not None:
            self._remove_updated_rows()

    def _remove_updated_rows(self) -> None:
        """Discard the digests of the rows that have left the source, so that an update that restores one is merged."""
        for rows in self._stored_rows.read_rows(lambda segment: not segment.is_rejected, is_unmatched=True):
            is_late = select_late(get_positions(rows), self._tracker.initial, rows.height)
            set_bits(self._stored_rows.is_removed, rows["index"].filter(~is_late | (self._options.late_rows == "load")))

    def _find_identifier(self) -> str | None:
        """Return the case-folded name of the first column, unless that is a time of the watermark."""
        columns = self._tracker.formats.items()
        times = {name.casefold() for name, column in columns if column.position_type is PositionType.TIME}
        return next((name for field in self.fields if (name := field["name"].casefold()) not in times), None)

    def _validate_no_late_rows(self, read_rows: ReadRows) -> None:
        late_count = 0
        first_rows = []
        for group in read_rows.groups.values():
            for keys in group.keys:
                if (late_keys := keys.filter(read_rows.select_late_arrivals(keys))).height:
                    late_count += late_keys.height
                    first_rows.append(late_keys["index"][0])
        if late_count:
            bounds = ", ".join(f"{name} {column.lower_bound_value}" for name, column in self._tracker.initial.items())
            raise DataError(
                f"The source has {format_count(late_count, 'row')} below the watermark ({bounds}) that no run has "
                f"loaded. The first is {read_rows.describe_row(min(first_rows), self._stored.columns)}. "
                "Set `late_rows` to load or to skip on the load.",
                code="late-row",
            )

    def _normalize(self, rows: KeyedBatch) -> dict[str, Column]:
        return dict(self._tracker.normalize_times(rows.batch, get_positions(rows.keys)).columns)

    def _record_rows(
        self,
        rows: KeyedBatch,
        *,
        is_new: pl.Series,
        is_loaded: pl.Series,
        is_migrated: pl.Series,
        is_skipped: pl.Series,
    ) -> ClassifiedBatch:
        batch, keys, layout = rows
        positions = get_positions(keys)
        normalized_batch = self._tracker.normalize_times(batch, positions)
        if (is_recorded := is_new | is_migrated | is_skipped).any():
            outcome = pl.when(is_new).then(RowOutcome.SENT).when(is_migrated).then(RowOutcome.MIGRATED)
            recorded_keys = keys.with_columns(outcome=outcome.otherwise(RowOutcome.SKIPPED).cast(pl.UInt8))
            cells = normalized_batch.filter(is_recorded).columns
            self._recorder.add_rows(recorded_keys.filter(is_recorded), cells, layout.columns)
        self._new_row_count += int(is_new.sum())
        self._skipped_row_count += int(is_skipped.sum())
        batch = replace(batch, row_ids=create_row_ids(self._context.task.position or 0, keys["index"]))
        return ClassifiedBatch(batch, normalized_batch, positions, is_new, is_loaded)

    def _stage_at_end(self, resource_name: str, batches: Iterator[Batch]) -> Iterator[Batch]:
        yield from batches
        context = self._context
        removed_rows = FrameFile(context.run_directory)
        if self._stored_rows.is_removed.any():
            removed_rows.append(self._stored_rows.is_removed.to_frame())
        context.outputs.watermark = StagedWatermark(
            load_position=context.task.position or 0,
            resource_name=resource_name,
            watermark=self._build_watermark(),
            column_formats=self._tracker.formats,
            look_back=self._options.look_back,
            keeps_all_digests=self._options.keeps_all_digests,
            read_row_count=self._read_row_count,
            row_files=self._recorder.row_files,
            cell_digests=self._recorder.write_cell_digests(),
            removed_rows=removed_rows,
        )
        context.outputs.counters["count_of_new_rows"] += self._new_row_count
        if self._skipped_row_count:
            context.outputs.counters["count_of_skipped_late_rows"] += self._skipped_row_count
            context.log_notice(f"{resource_name}: {format_count(self._skipped_row_count, 'late row')} skipped.")
        skipped = f"; {format_count(self.skipped_file_count, 'file')} loaded before" if self.skipped_file_count else ""
        logging.info(f"{self._new_row_count:,} new of {format_count(self._read_row_count, 'row')} read{skipped}")

    def _build_watermark(self) -> Watermark:
        lines = self._unterminated_lines.items()
        file_names = tuple(self._file_versions) or ("",)  # a file with no version is not listed
        return replace(
            self._stored,
            column_watermarks=frozendict(self._tracker.initial),
            boundaries=self._boundaries,
            files=frozendict(self._file_versions),
            fields=tuple(self.fields),
            inferred_types=self.inferred_types,
            file_ranges=self._merge_selector.get_file_ranges(self._file_versions),
            provider_values=frozendict(self._tracker.provider_values),
            unterminated_lines={
                name: line for name, line in lines if name in self._file_versions or name.startswith(file_names)
            },
        )
