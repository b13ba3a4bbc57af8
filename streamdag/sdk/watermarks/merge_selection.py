"""Selection of the rows that a watermarked source sends: its new rows, and the loaded rows that a merge needs again."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import polars as pl

from streamdag.columnar.batch import Batch
from streamdag.columnar.column import Column
from streamdag.columnar.concatenation import FrameSlicer
from streamdag.columnar.field import Field
from streamdag.columnar.spool import Spool
from streamdag.compute.duckdb_engine import add_row_positions
from streamdag.compute.row_keys import TupleKey
from streamdag.errors import DataError
from streamdag.model.descriptor import resolve_name_case
from streamdag.model.increments import INVALID_INCREMENT, FieldOrigin, Increment, MergeRule, Reload
from streamdag.model.watermarks import ColumnWatermark, Watermark
from streamdag.sdk.context import StepContext
from streamdag.sdk.watermarks.classified_batch import ClassifiedBatch
from streamdag.sdk.watermarks.reload_scope import ValueRanges, extend_ranges, find_key_names
from streamdag.sdk.watermarks.row_digests import digest_rows

_POSITION_TYPES = {"string": pl.String(), "number": pl.Float64(), "date": pl.Int64(), "datetime": pl.Int64()}
_INTEGER_POSITION_TYPE = pl.Decimal(38, 0)
_KEYED_QUERY = "select {} over (partition by key) as is_sent, false as is_replaced, row_position from rows"
_GROUPS_QUERY = _KEYED_QUERY.format("is_known and bool_or(is_new)")
_DISTINCT_QUERY = _KEYED_QUERY.format("bool_and(is_new)")
# A part is the rows of one group in one file. Of identical rows, as many are sent as are new or loaded.
_EXPORTS_QUERY = """
    with all_rows as materialized (from rows),
    parts as (
        select key, file, max(position0) as highest, bool_or(bool_or(is_new or is_changed)) over (partition by key)
            as is_touched, not bool_or(count(distinct position0) > 1) over (partition by file) as is_snapshot
        from all_rows group by key, file
    ),
    touched_rows as (from all_rows join parts using (key, file) where is_touched),
    replaced_parts as (
        select key, file, true as is_replaced from parts where is_touched and is_snapshot
        qualify highest < max(highest) over (partition by key)
        union select key, file, true from touched_rows qualify highest < max(highest) over (partition by key, digest)
    ),
    sent_rows as (
        select row_position, is_replaced, is_replaced is null and count_if(is_known) over (partition by key, digest)
            >= row_number() over (partition by key, digest order by is_replaced nulls first, not is_known, row_position)
            as is_sent
        from touched_rows left join replaced_parts using (key, file)
    )
    select coalesce(is_sent, false) as is_sent, coalesce(is_replaced, false) as is_replaced, row_position
    from all_rows left join sent_rows using (row_position)"""


class MergeSelector:
    def __init__(self, stored: Watermark, merge_rule: MergeRule | None) -> None:
        self._stored = stored
        self._declared_rule = merge_rule
        self._rule = merge_rule or MergeRule()
        self._opened_files: dict[str, int] = {}  # each with its index
        self._file_ranges: dict[str, Any] = dict(stored.file_ranges)
        self._lowest_new: Any = None  # in the first watermark column
        self._has_new_nulls = False
        self._has_replaced_rows = False

    def get_read_bounds(self, bounds: dict[str, ColumnWatermark | None]) -> dict[str, ColumnWatermark | None]:
        """Return the bounds to push down to the source, given the `bounds` that the new rows need."""
        return {**bounds, **(self._rule.read_bounds or {})}

    def requires_file(self, name: str) -> bool:
        """Return whether the file `name` must be read although it is unchanged."""
        return name in self._rule.required_files

    def record_opened_file(self, name: str) -> None:
        self._opened_files.setdefault(name, len(self._opened_files))
        self._file_ranges.pop(name, None)

    def get_file_ranges(self, listed_files: Collection[str]) -> dict[str, Mapping[str, Any]]:
        return {name: ranges for name, ranges in self._file_ranges.items() if name in listed_files}

    def select_rows(
        self, context: StepContext, classified: Iterable[ClassifiedBatch], fields: Mapping[str, Field]
    ) -> Iterator[Batch]:
        """Return the rows to send, and set the step's increment. For a merge, `classified` is consumed at once."""
        rule = self._rule
        origins = {name: FieldOrigin("", name) for name in fields}
        order_names = [resolve_name_case(name, fields) for name in self._stored.columns]
        increment = context.increments.source = Increment(
            origins=origins,
            order_types={origins[name]: fields[name].type for name in order_names if name in fields},
            rule=self._declared_rule,
            row_order=rule.row_order,
            has_late_rows=None if self._stored.column_watermarks else False,
        )
        if not self._declared_rule:
            return (rows.batch.filter(rows.is_new) for rows in classified)
        key_names = list(fields) if rule.drops_repeats else find_key_names(rule, fields)
        batches, facts = self._spool_rows(context, classified, fields, key_names)
        key_origins = frozenset(origins[name] for name in key_names)
        context.increments.source = replace(
            increment,
            group_keys=key_origins if rule.reads_groups else None,
            distinct_keys=key_origins if rule.drops_repeats else None,
            has_late_rows=self._has_late_rows(includes_ties=len(order_names) > 1),
        )
        masks = context.create_spool(
            Batch.from_polars(mask.to_frame("is_sent")) for mask in self._compute_masks(context, facts)
        )
        if self._has_replaced_rows and len(key_names) < len(rule.key_patterns):
            raise DataError(
                "A file may send a group of `merge_overwrite` again with a higher `watermark` value. A step computes "
                "the merge key, so the load cannot determine which rows it replaces. Merge on the source's own "
                "columns; or, to keep each key's highest rows, add a `deduplicate` with the merge's `keys`, "
                "`latest_by` and `keep_ties`; or, to keep the rows of all files, remove the `watermark`.",
                code=INVALID_INCREMENT,
            )
        # With row ids, a replaced row would count as rejected by a step, and could never be sent again.
        rows = (replace(batch, row_ids=None) for batch in batches) if self._has_replaced_rows else batches
        selected = (
            (batch.filter(mask["is_sent"]), frame.filter(mask["is_sent"]))
            for batch, frame, mask in zip(rows, _read_frames(facts), masks, strict=True)
        )
        if not rule.row_order or self._is_sorted(facts):
            return (batch for batch, _ in selected if len(batch))
        keyed_batches = ((_build_sort_keys(frame), batch) for batch, frame in selected if len(batch))
        return context.engine.sort_batches(keyed_batches, descending=rule.row_order == "descending")

    def _spool_rows(
        self,
        context: StepContext,
        classified: Iterable[ClassifiedBatch],
        fields: Mapping[str, Field],
        key_names: Sequence[str],
    ) -> tuple[Spool, Spool]:
        """Return the rows that may be sent, and for each of their batches the columns that decide it."""
        rule = self._rule
        batches = context.create_spool()
        key = TupleKey(key_names)

        def generate_facts() -> Iterator[Batch]:
            for rows in classified:
                batch = replace(rows.batch, fields=fields)
                frame = pl.DataFrame({"is_new": rows.is_new, "is_known": rows.is_new | rows.is_loaded})
                frame = frame.with_columns(self._get_positions(rows, fields))
                self._record_new_positions(rows)
                file = self._find_file(batch.source or "")
                if file and rule.reload is not Reload.NONE:
                    ranges: ValueRanges = self._file_ranges.setdefault(file, {})
                    extend_ranges(ranges, batch, key_names, rows.positions)
                if rule.reads_groups or rule.drops_repeats:
                    frame = frame.with_columns(key=key(batch, nulls_match=True))
                if self._compares_files:
                    frame = frame.with_columns(
                        file=pl.lit(self._opened_files.get(file or "", -1), pl.Int32),
                        is_changed=pl.lit(file not in rule.required_files),
                        digest=digest_rows(rows.normalized_batch.columns),
                    )
                    mask = pl.repeat(True, len(batch), eager=True)
                else:
                    mask = frame["is_known" if rule.reload is not Reload.NONE or rule.drops_repeats else "is_new"]
                for kept in batches.record_batches([rows.batch.filter(mask)] if mask.any() else []):
                    yield Batch({series.name: Column(series) for series in frame.filter(mask)}, len(kept))

        return batches, context.create_spool(generate_facts())

    @property
    def _compares_files(self) -> bool:
        return self._rule.reload is Reload.EXPORTS and len(self._opened_files) > 1

    def _compute_masks(self, context: StepContext, facts: Spool) -> Iterator[pl.Series]:
        """Yield, for each batch of `facts`, the mask of the rows to send."""
        rule = self._rule
        if self._compares_files:
            query = _EXPORTS_QUERY
        elif rule.drops_repeats:
            query = _DISTINCT_QUERY
        elif rule.reads_groups and not all(frame["is_new"].all() for frame in _read_frames(facts)):
            query = _GROUPS_QUERY
        else:
            yield from map(self._select_higher_rows, _read_frames(facts))
            return
        rows = add_row_positions(_read_frames(facts))
        results = FrameSlicer(context.engine.run_sorted_query(query, ["row_position"], rows=rows))
        for batch in facts:
            result = results.read_rows(len(batch))
            self._has_replaced_rows |= result["is_replaced"].any()
            yield result["is_sent"]

    def _select_higher_rows(self, frame: pl.DataFrame) -> pl.Series:
        """Return the mask of the new rows, and of the loaded rows that may be higher than a new row with their key."""
        if not self._has_late_rows(includes_ties=self._rule.reload is Reload.TIES or len(self._stored.columns) > 1):
            return frame["is_new"]
        if self._has_new_nulls:
            return frame["is_known"]
        is_higher: pl.Series = frame["position0"] >= self._lowest_new
        return frame["is_new"] | is_higher.fill_null(False)

    def _has_late_rows(self, *, includes_ties: bool) -> bool:
        """Return whether a new row is below the stored watermark in its first column, or has no value there."""
        if not self._stored.has_rows:
            return False
        watermark = self._stored.column_watermarks.get(self._stored.columns[0])
        if self._has_new_nulls or self._lowest_new is None or watermark is None:
            return self._has_new_nulls
        return bool(self._lowest_new < watermark.highest or (includes_ties and self._lowest_new == watermark.highest))

    def _record_new_positions(self, rows: ClassifiedBatch) -> None:
        positions = rows.positions.get(self._stored.columns[0], pl.repeat(None, len(rows.batch), eager=True))
        positions = positions.filter(rows.is_new)
        self._has_new_nulls |= positions.has_nulls()
        if (lowest := positions.min()) is not None:
            self._lowest_new = lowest if self._lowest_new is None else min(self._lowest_new, lowest)

    def _get_positions(self, rows: ClassifiedBatch, fields: Mapping[str, Field]) -> Iterator[pl.Expr]:
        """Yield the positions in each watermark column, in a type that is the same for every batch."""
        for index, name in enumerate(self._stored.columns):
            position_type = _POSITION_TYPES.get(fields[resolve_name_case(name, fields)].type, _INTEGER_POSITION_TYPE)
            yield pl.lit(rows.positions.get(name)).cast(position_type).alias(f"position{index}")

    def _is_sorted(self, facts: Spool) -> bool:
        """Return whether the rows are all new, and in ascending order already."""
        if self._rule.row_order != "ascending" or len(self._stored.columns) > 1:
            return False
        last_positions: list[pl.Series] = []
        for frame in _read_frames(facts):
            positions = pl.concat([*last_positions, frame["position0"]])
            if positions.has_nulls() or not (positions.is_sorted() and frame["is_new"].is_sorted()):
                return False
            last_positions = [positions.tail(1)]
        return True

    def _find_file(self, source_name: str) -> str | None:
        """Return the file of a batch, whose source starts with its name and may continue with a sheet or a member."""
        if len(self._opened_files) == 1:
            return next(iter(self._opened_files))
        prefixes = (source_name[:end] for end in range(len(source_name), 0, -1))
        return next((prefix for prefix in prefixes if prefix in self._opened_files), None)


def _read_frames(facts: Spool) -> Iterator[pl.DataFrame]:
    return (pl.DataFrame({name: column.data for name, column in batch.columns.items()}) for batch in facts)


def _build_sort_keys(frame: pl.DataFrame) -> list[pl.Series]:
    """Return the keys that order rows by position, with a null lowest and a new row above a loaded one that ties."""
    positions = frame.select(pl.col(r"^position\d+$"))
    return [*(key for series in positions for key in (series.is_not_null(), series)), frame["is_new"]]
