"""A table of a destination as it is published, or as it will be after its staged rows are loaded."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import chain

import polars as pl

from streamdag.checks.versions.table import VersionTable
from streamdag.columnar.batch import Batch, bind_batches
from streamdag.columnar.casting import to_canonical_text
from streamdag.columnar.spool import Spool
from streamdag.compute.duckdb_engine import DuckDBEngine
from streamdag.compute.row_keys import TupleKey
from streamdag.compute.table_merge import TableMerge
from streamdag.connectors.destination import get_table_destination
from streamdag.connectors.logical_types import get_field_types
from streamdag.connectors.staged_rows import NULL_MARKER
from streamdag.connectors.staging import read_staged_batches
from streamdag.model.descriptor import Descriptor
from streamdag.model.table_loads import TableLoad, TableTarget, TableWrite
from streamdag.model.write_modes import IS_CURRENT, VALID_FROM, VALID_TO, WINDOW_SINCE, WriteMode
from streamdag.registry import convert_plugin_errors

_KEY_COLUMN = "streamdag:key"
_METADATA_TYPES = {
    **dict.fromkeys((WINDOW_SINCE, VALID_FROM, VALID_TO), pl.Datetime("us", "UTC")),
    IS_CURRENT: pl.Boolean(),
}


def open_destination_table(target: TableTarget, engine: DuckDBEngine) -> VersionTable | None:
    """Return the table with the staged rows of `target` applied, if it has any; or None if there is no table."""
    location, write = target
    if not (isinstance(write, TableLoad) and write.rows_path):
        return _open_published_table(target, engine)
    open_table = _open_overwritten_table if write.is_overwrite else _open_merged_table
    return open_table(TableTarget(location, write), engine)


def _open_published_table(target: TableTarget, engine: DuckDBEngine) -> VersionTable | None:
    destination = get_table_destination(target.write.destination)
    if (schema := destination.get_schema(target)) is None:
        return None

    def read_batches() -> Iterator[Batch]:
        with convert_plugin_errors(type(destination).__module__):
            yield from destination.read_table(target, engine.directory, engine.batch_bytes)

    return VersionTable(_build_descriptor(target.write, *schema), read_batches, partial(destination.count_rows, target))


def _open_overwritten_table(target: TableTarget[TableLoad], engine: DuckDBEngine) -> VersionTable:
    load = target.write
    field_types = get_field_types(load.columns)
    if load.empty_columns and (schema := get_table_destination(load.destination).get_schema(target)):
        field_types |= _select_types(schema.field_types, load.empty_columns)  # such a column retains its type
    descriptor = _build_descriptor(load, field_types, load.primary_key)
    return VersionTable(descriptor, partial(read_staged_batches, load, engine.batch_bytes), lambda: load.row_count)


def _open_merged_table(target: TableTarget[TableLoad], engine: DuckDBEngine) -> VersionTable:
    load = target.write
    if existing := None if load.is_refresh else _open_published_table(target, engine):
        existing_types = {name: field.type for name, field in existing.fields.items()}
        field_types = get_table_destination(load.destination).get_merged_types(target, existing_types)
        descriptor = _build_descriptor(load, field_types, existing.primary_key)
    else:
        descriptor = _build_descriptor(load, get_field_types(load.columns), load.primary_key)
        existing = VersionTable(descriptor, tuple, lambda: 0)
    if load.mode is WriteMode.APPEND and not load.window:
        return VersionTable(
            descriptor,
            lambda: chain(existing.read(), read_staged_batches(load, engine.batch_bytes)),
            lambda: existing.row_count + load.row_count,
        )
    return VersionTable(descriptor, partial(_merge_batches, load, descriptor, existing, engine), lambda: None)


def _select_types(field_types: Mapping[str, str], names: Sequence[str]) -> dict[str, str]:
    return {name: field_types[name] for name in names if name in field_types}


def _build_descriptor(write: TableWrite, field_types: Mapping[str, str], primary_key: Sequence[str]) -> Descriptor:
    fields = [{"name": name, "type": field_type} for name, field_type in field_types.items()]
    key = list(primary_key) or [name for name in write.identity_columns if name in field_types]
    return {"name": write.resource, "schema": {"fields": fields, "primaryKey": key, "missingValues": [NULL_MARKER]}}


def _cast_metadata(values: pl.Series, data_type: pl.DataType) -> pl.Series:
    """A database that has no type for a time with an offset stores it as text."""
    is_time_text = values.dtype == pl.String and data_type.is_temporal()
    return values.str.to_datetime("%+", time_zone="UTC") if is_time_text else values.cast(data_type)


def _merge_batches(
    load: TableLoad, descriptor: Descriptor, existing: VersionTable, engine: DuckDBEngine
) -> Iterator[Batch]:
    key = TupleKey(list(load.merge_keys))
    # The merge needs the values of the metadata columns. It carries all other columns as text.
    metadata_types = {name: data_type for name, data_type in _METADATA_TYPES.items() if name in load.columns}

    def convert_to_frames(batches: Iterable[Batch]) -> Iterator[pl.DataFrame]:
        for batch in bind_batches(chain([Batch({}, 0)], batches), descriptor):
            columns = {
                name: to_canonical_text(batch.get_cast_column(name), field)
                for name, field in batch.fields.items()
                if name not in metadata_types
            }
            columns |= {name: _cast_metadata(batch[name], data_type) for name, data_type in metadata_types.items()}
            if load.merge_keys:
                columns[_KEY_COLUMN] = key(batch, nulls_match=True)
            yield pl.DataFrame(columns)

    key_columns = [_KEY_COLUMN] if load.merge_keys else []
    merge = TableMerge(load, key_columns, lambda: convert_to_frames(read_staged_batches(load, engine.batch_bytes)))
    existing_rows = Spool((), engine.directory)
    for frame in convert_to_frames(existing_rows.record_batches(existing.read())):
        merge.scan_existing_rows(frame)
    for frame in chain(map(merge.get_retained_rows, convert_to_frames(existing_rows)), merge.iterate_new_rows()):
        yield Batch.from_polars(frame.drop(_KEY_COLUMN, strict=False))
