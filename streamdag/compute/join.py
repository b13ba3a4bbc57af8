"""Joining a table to the aggregated groups of another."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import chain
from typing import Any, Literal

import polars as pl

from streamdag.columnar.batch import Batch
from streamdag.columnar.column import Column
from streamdag.columnar.concatenation import FrameSlicer, replace_masked_cells
from streamdag.columnar.field import Field
from streamdag.columnar.field_merging import convert_to_field
from streamdag.columnar.spool import Spool
from streamdag.compute.aggregates import Aggregate
from streamdag.compute.duckdb_engine import DuckDBEngine, add_row_positions
from streamdag.compute.grouping import aggregate_groups
from streamdag.compute.row_keys import ROW_NUMBER, TemplateKey, TupleKey
from streamdag.compute.row_packing import RowPacker
from streamdag.errors import SpecError
from streamdag.model.descriptor import NUMERIC_TYPES

type RowKey = TupleKey | TemplateKey
type JoinMode = Literal["inner", "half-outer", "full-outer"]
# An aggregate's label is the name of its result field. A 1-tuple of a name labels the value of that key field
# for a row that exists only in the source.
type AggregateLabel = str | tuple[str]

_MAX_MATCHED_BATCHES = 4  # the source cells that are joined at once may have the bytes of this many batches
_KEY_COLUMN = ""


def get_label_name(label: AggregateLabel) -> str:
    return label if isinstance(label, str) else label[0]


def build_join_keys(
    source_fields: Mapping[str, Field],
    source_key: list[str] | str,
    target_fields: Mapping[str, Field],
    target_key: list[str] | str,
) -> tuple[RowKey, RowKey]:
    """Return both sides' keys. Field lists of equal length match by value, and all other keys as text."""
    for key, fields in ((source_key, source_fields), (target_key, target_fields)):
        if isinstance(key, str) and key in (*fields, ROW_NUMBER):
            raise SpecError(
                f"The key {key!r} is the same text for every row. For the field, write [{key!r}].",
                code="invalid-parameter",
            )
    if isinstance(source_key, str) or isinstance(target_key, str) or len(source_key) != len(target_key):
        return _build_template_key(source_key), _build_template_key(target_key)
    text_pairs = [
        (source_name, target_name)
        for source_name, target_name in zip(source_key, target_key, strict=True)
        if not _have_comparable_types(source_fields.get(source_name), target_fields.get(target_name))
    ]
    return (
        TupleKey(source_key, [name for name, _ in text_pairs]),
        TupleKey(target_key, [name for _, name in text_pairs]),
    )


def _build_template_key(key: list[str] | str) -> TemplateKey:
    return TemplateKey(key if isinstance(key, str) else ":".join(f"{{{name}}}" for name in key))


def _have_comparable_types(*fields: Field | None) -> bool:
    types = {field.type if field else "any" for field in fields}
    return len(types) == 1 or types <= NUMERIC_TYPES


def aggregate_by_key(
    batches: Iterable[Batch], key: RowKey, aggregates: dict[Any, Aggregate], engine: DuckDBEngine
) -> Iterator[tuple[pl.Series, Batch]]:
    """Yield the key text and the aggregates of each group. Null keys form a group."""
    return aggregate_groups(((key(batch, nulls_match=True), batch) for batch in batches), aggregates, engine)


class GroupJoin:
    """A join of the target's rows with the source's aggregated groups.

    Only the target's keys and the source's groups go through DuckDB. The target's rows are spooled in order.
    """

    def __init__(
        self,
        engine: DuckDBEngine,
        mode: JoinMode,
        group_fields: Mapping[Any, Field],
        target_fields: Mapping[str, Field],
        result_fields: Mapping[str, Field],
    ) -> None:
        """`group_fields` has the field of each aggregate, by its label."""
        self._engine = engine
        self._mode = mode
        self._group_fields = group_fields
        self._target_fields = target_fields
        self._result_fields = result_fields
        self._packer = RowPacker(engine.directory)
        self._match_outcomes: set[bool] = set()

    @property
    def has_only_misses(self) -> bool:
        """Whether the target has rows, and none of them matched."""
        return self._match_outcomes == {False}

    def join_batches(
        self, groups: Iterable[tuple[pl.Series, Batch]], batches: Iterable[Batch], key: RowKey
    ) -> Iterator[Batch]:
        target_spool = Spool((), self._engine.directory)
        matches = self._query_matches(groups, target_spool.record_batches(batches), key)
        max_bytes = _MAX_MATCHED_BATCHES * self._engine.batch_bytes
        for batch in target_spool:
            offset = 0
            while offset < len(batch):
                for frame in self._packer.split(matches.read_rows(len(batch) - offset, max_bytes), max_bytes):
                    yield self._add_matched_columns(batch.slice(offset, frame.height), frame)
                    offset += frame.height
        for remaining_frame in matches.read_remaining():
            yield from map(self._build_source_only_batch, self._packer.split(remaining_frame, max_bytes))

    def _query_matches(
        self, groups: Iterable[tuple[pl.Series, Batch]], batches: Iterable[Batch], key: RowKey
    ) -> FrameSlicer:
        """Return a packed group for each target row, in order. In a full join, the unmatched groups follow."""
        keyed_groups = (batch.replace_columns({_KEY_COLUMN: Column(keys)}) for keys, batch in groups)
        group_spool = Spool(keyed_groups, self._engine.directory)
        # Each side ends with an empty frame, so that DuckDB has a schema even if there are no rows.
        empty_batch = Batch({label: Column.repeat(None, 0) for label in (*self._group_fields, _KEY_COLUMN)}, 0)
        source_frames = (
            self._packer.pack(batch.keep_columns(self._group_fields)).with_columns(key=batch.columns[_KEY_COLUMN].data)
            for batch in chain(group_spool, [empty_batch])
        )
        target_keys = chain((key(batch, nulls_match=False) for batch in batches), [pl.Series(dtype=pl.String)])
        target_frames = add_row_positions(pl.DataFrame({"key": keys}) for keys in target_keys)
        join_type, tiebreaker = ("full", "source.key") if self._mode == "full-outer" else ("left", "true")
        query = f"""
            select source.* exclude (key), row_position, {tiebreaker} as tie
            from target {join_type} join source on target.key = source.key"""
        return FrameSlicer(
            self._engine.run_sorted_query(query, ["row_position", "tie"], source=source_frames, target=target_frames)
        )

    def _add_matched_columns(self, batch: Batch, frame: pl.DataFrame) -> Batch:
        is_matched = frame["layout"].is_not_null()
        self._match_outcomes.update(is_matched.unique())
        matched_columns = self._unpack_columns(frame.filter(is_matched))
        columns = {}
        for name in map(get_label_name, self._group_fields):
            column = batch.columns.get(name) or Column.repeat(None, len(batch))
            if name in self._target_fields:
                column = convert_to_field(column, self._target_fields[name], self._result_fields[name])
            if name in matched_columns:
                column = replace_masked_cells(column.fill_absent(), matched_columns[name], is_matched)
            columns[name] = column
        batch = batch.replace_columns(columns)
        return batch.filter(is_matched) if self._mode == "inner" else batch

    def _build_source_only_batch(self, frame: pl.DataFrame) -> Batch:
        source_columns = self._unpack_columns(frame)
        columns = {
            name: source_columns.get(name) or source_columns.get((name,)) or Column.repeat(None, frame.height)
            for name in self._result_fields
        }
        return Batch(columns, frame.height)

    def _unpack_columns(self, frame: pl.DataFrame) -> dict[Any, Column]:
        columns = self._packer.unpack(frame).columns
        return {
            label: convert_to_field(columns[label], field, self._result_fields[field.name])
            for label, field in self._group_fields.items()
        }
