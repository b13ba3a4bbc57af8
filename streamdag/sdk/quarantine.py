"""Quarantined rows. They reach the dumps through files outside the stream, so no later step processes them."""

import os
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import polars as pl

from streamdag.columnar.batch import Batch, bind_batches
from streamdag.columnar.casting import to_text_column
from streamdag.columnar.column import Column
from streamdag.columnar.field import Field
from streamdag.columnar.spool import append_batches, read_batches
from streamdag.errors import format_list
from streamdag.model.descriptor import Descriptor
from streamdag.model.record import frozen_record
from streamdag.model.traces import StepTrace, TableChange

# In a stored batch these columns are keyed by their index, which cannot collide with a field's name.
_METADATA_FIELD_TYPES = {"_source": "string", "_line": "integer", "_row": "integer", "_reason": "string"}


class RowFilter(NamedTuple):
    """How a step removes rows. `keep` computes the mask from `fields` alone; it is None if that is not possible."""

    fields: Mapping[str, Field]
    keep: Callable[[Batch], pl.Series] | None


@frozen_record
class Quarantine:
    """The rows that one step rejected from one resource."""

    resource: str
    fields: tuple[str, ...]
    trace_name: str  # the resource's name in the steps' traces
    withheld_fields: frozenset[str] = frozenset()  # their cells must not be published
    path: str = ""
    batch_count: int = 0
    is_dumped: bool = False

    def read_batches(self) -> Iterator[Batch]:
        if self.batch_count:
            yield from read_batches(self.path, self.batch_count)

    def append_batches(self, batches: Iterable[Batch], directory: Path) -> Quarantine:
        path = self.path or os.path.join(tempfile.mkdtemp(dir=directory), "quarantine")
        added_count = sum(1 for _ in append_batches(path, batches))
        return replace(self, path=path, batch_count=self.batch_count + added_count)

    def replace_batches(self, batches: Iterable[Batch], directory: Path) -> Quarantine:
        return replace(self, path="", batch_count=0).append_batches(batches, directory)

    def withhold_changed_fields(self, trace: StepTrace) -> Quarantine:
        """Withhold the fields that a later step, described by `trace`, removes or may change."""
        change = trace["changed"].get(
            self.trace_name, TableChange(input_name=self.trace_name, fields=list(self.fields))
        )
        is_opaque = trace["opaque"] and self.trace_name not in trace["unchanged_tables"]
        if is_opaque or self.trace_name in trace["removed_tables"] or change.get("input_name") != self.trace_name:
            return self._withhold_fields(self.fields)
        return self._withhold_fields([*set(self.fields).difference(change["fields"]), *change.get("derived", {})])

    def withhold_removed_rows(self, row_filter: RowFilter, directory: Path) -> Quarantine:
        """Clear the cells of each row that `row_filter` would remove, or of every row if it cannot be evaluated."""
        fields, keep = row_filter
        if keep is None or not set(self.fields).difference(self.withheld_fields).issuperset(fields):
            return self._withhold_fields(self.fields)

        def clear_removed_rows(batch: Batch) -> Batch:
            # A cell that was cast before it was rejected has the default format, and not that of its field.
            default_fields = {name: field.with_default_format for name, field in fields.items()}
            is_kept = keep(replace(batch, fields=fields)) & keep(replace(batch, fields=default_fields))
            indexes = pl.select(pl.when(is_kept).then(pl.int_range(len(batch)))).to_series()
            return batch.replace_columns({name: batch.get_column(name).take(indexes) for name in self.fields})

        return self.replace_batches(map(clear_removed_rows, self.read_batches()), directory)

    def _withhold_fields(self, names: Iterable[str]) -> Quarantine:
        return replace(self, withheld_fields=self.withheld_fields.union(names))


class QuarantineWriter:
    def __init__(self, quarantine: Quarantine, directory: Path) -> None:
        self.quarantine = quarantine
        self._directory = directory

    def write_rows(self, batch: Batch, indexes: pl.Series, reasons: pl.Series) -> None:
        """Store the rows of `batch` at `indexes` as text, each with its location and its reason."""
        rows = batch.take(indexes)
        sources = pl.repeat(batch.source, len(rows), dtype=pl.String, eager=True)
        metadata = [sources, rows.lines, indexes.cast(pl.Int64) + batch.start + 1, reasons]
        columns: dict[object, Column] = {name: to_text_column(rows.get_column(name)) for name in self.quarantine.fields}
        columns |= {index: Column(cells) for index, cells in enumerate(metadata) if cells is not None}
        self.quarantine = self.quarantine.append_batches([Batch(columns, len(rows))], self._directory)


class StepQuarantines:
    """The quarantines that one step creates, and those that it receives from earlier steps."""

    def __init__(self, directory: Path, log_notice: Callable[[str], None]) -> None:
        self._directory = directory
        self._log_notice = log_notice
        self._writers: list[QuarantineWriter] = []
        self.received: tuple[Quarantine, ...] = ()  # the runtime sets this after the last row
        self.row_filters: dict[str, RowFilter] = {}  # by resource name; they apply to quarantined rows too

    def create_writer(self, resource: str, fields: Iterable[str], trace_name: str) -> QuarantineWriter:
        writer = QuarantineWriter(Quarantine(resource, tuple(fields), trace_name), self._directory)
        self._writers.append(writer)
        return writer

    def list_created(self) -> tuple[Quarantine, ...]:
        return tuple(writer.quarantine for writer in self._writers)

    def withhold_cells(self, quarantines: Iterable[Quarantine], trace: StepTrace) -> tuple[Quarantine, ...]:
        """Return `quarantines` without the cells that this step, described by `trace`, may mask or remove."""
        results = []
        for quarantine in quarantines:
            quarantine = quarantine.withhold_changed_fields(trace)
            if row_filter := self.row_filters.get(quarantine.trace_name):
                quarantine = quarantine.withhold_removed_rows(row_filter, self._directory)
            results.append(quarantine)
        return tuple(results)

    def read_tables(self, dumped_resources: Iterable[Descriptor]) -> Iterator[tuple[Descriptor, Iterator[Batch]]]:
        """Yield a table of text for each resource with quarantined rows. A dump calls this after its last row.

        A cell is withheld unless its field reaches the dump unchanged, because a later step may have masked that field.
        """
        if not self.received:
            return
        self.received = tuple(replace(quarantine, is_dumped=True) for quarantine in self.received)
        schemas = {resource["name"]: resource["schema"] for resource in dumped_resources}
        for name in dict.fromkeys(quarantine.resource for quarantine in self.received):
            dumped_fields = {field["name"] for field in schemas[name]["fields"]} if name in schemas else set()
            quarantines = [quarantine for quarantine in self.received if quarantine.resource == name]
            yield self._build_table(name, quarantines, dumped_fields)

    def _build_table(
        self, resource: str, quarantines: Sequence[Quarantine], dumped_fields: set[str]
    ) -> tuple[Descriptor, Iterator[Batch]]:
        publishable = [dumped_fields.intersection(part.fields) - part.withheld_fields for part in quarantines]
        published_fields = set[str]().union(*publishable)
        fields = dict.fromkeys(name for quarantine in quarantines for name in quarantine.fields)
        if withheld_fields := [name for name in fields if name not in published_fields]:
            self._log_notice(
                f"The rejected rows of {resource!r} are published without {format_list(withheld_fields)}, "
                "which a later step removes or may change."
            )
        column_keys: dict[str, object] = {name: name for name in fields if name in published_fields}
        schema_fields = [{"name": name, "type": "string"} for name in column_keys]
        for index, (name, field_type) in enumerate(_METADATA_FIELD_TYPES.items()):
            while name in fields:
                name = f"_{name}"
            column_keys[name] = index
            schema_fields.append({"name": name, "type": field_type})

        def read_publishable_cells() -> Iterator[Batch]:
            for quarantine, names in zip(quarantines, publishable, strict=True):
                for batch in quarantine.read_batches():
                    cells = batch.keep_columns([*names, *range(len(_METADATA_FIELD_TYPES))]).columns
                    yield Batch({name: cells[key] for name, key in column_keys.items() if key in cells}, len(batch))

        table = {"name": resource, "schema": {"fields": schema_fields}}
        return table, bind_batches(read_publishable_cells(), table)
