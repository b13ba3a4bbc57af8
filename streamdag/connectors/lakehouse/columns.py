"""The Arrow types of a lake table's columns, and the lossless conversion of staged values to them."""

from collections.abc import Iterator, Sequence

import polars as pl
import pyarrow as pa

from streamdag.columnar.arrow.decoding import describe_stored_column, is_list
from streamdag.columnar.arrow.encoding import cast_array, get_hinted_type, get_physical_schema, parse_column
from streamdag.columnar.column import arrow_to_frame
from streamdag.columnar.storage_checks import find_non_float32s, find_non_floats, fits_storage_type
from streamdag.columnar.types.numeric import MAX_DECIMAL_PRECISION, get_scales, strip_trailing_zeros
from streamdag.connectors.exactness import create_inexact_error, validate_temporal_values
from streamdag.connectors.lakehouse.table import LakeTable, TableChange
from streamdag.connectors.logical_types import FIELD_TYPES, ZONED_DATETIME, can_store, can_store_narrowed
from streamdag.connectors.staged_rows import NULL_MARKER
from streamdag.connectors.staging import read_staged_batches
from streamdag.errors import ConflictError
from streamdag.model.schema_comparison import compare_schemas
from streamdag.model.storage_types import get_storage_type
from streamdag.model.table_loads import TableLoad
from streamdag.model.write_modes import VALID_FROM, WINDOW_COLUMNS, WriteMode

_BATCH_BYTES = 8 << 20
_TYPES = {
    "integer": pa.int64(),
    "boolean": pa.bool_(),
    "date": pa.date32(),
    "time": pa.time64("us"),
    "datetime": pa.timestamp("us"),
    ZONED_DATETIME: pa.timestamp("us", "UTC"),
}


def get_arrow_logical_type(column: pa.Field) -> str:
    field = describe_stored_column(column)
    if field["type"] == "string":
        return get_storage_type(field) or "text"
    if getattr(column.type, "tz", None):
        return ZONED_DATETIME
    return field["type"] if field["type"] in FIELD_TYPES else get_storage_type(field) or str(column.type)


def plan_table_change(table: LakeTable, load: TableLoad) -> TableChange:
    """Return the change of `table` to the schema that it has after `load`. Raise if it cannot store the rows."""
    required_columns = {name: pa.field(name, _select_arrow_type(table, load, name)) for name in load.columns}
    partition_by = list(load.partition_by)
    compression = load.options.get("compression")
    if table.schema is None:
        return TableChange(pa.schema(required_columns.values()), partition_by, compression)
    columns = {column.name: column for column in table.schema}
    if load.is_refresh:
        # A field with no value has a provisional type, so it keeps that of its column.
        required_columns |= {name: columns[name].with_nullable(True) for name in load.empty_columns if name in columns}
        schema = pa.schema(required_columns.values())
        partition_by = partition_by or [name for name in table.partition_by if name in required_columns]
        is_replaced = schema != table.schema or partition_by != table.partition_by
        return TableChange(schema, partition_by, compression, replaces_schema=is_replaced)
    difference = compare_schemas(old=_get_logical_types(columns), new=_get_logical_types(required_columns))
    # An upsert would erase a missing column's values, and an overwrite would leave it empty. Other modes write null.
    requires_all_columns = load.mode is WriteMode.MERGE_UPSERT or (load.is_overwrite and not load.window)
    retyped_columns = []
    conflicts = []
    for name, column in columns.items():
        if name in difference.removed and load.row_count and not load.is_quarantine and name not in WINDOW_COLUMNS:
            if requires_all_columns or not column.nullable:
                conflicts.append(f"column {name!r} is not in the rows")
        elif name in difference.changed and name not in load.empty_columns:
            current_type, required_type = difference.changed[name]
            if current_type == "text" and _is_provisional(table, name):
                retyped_columns.append(name)
            elif not _can_store_field(column, load, name, required_type):
                conflicts.append(f"{name!r} is {required_type}, but its column is {current_type}")
    if partition_by and partition_by != table.partition_by:
        conflicts.append(f"it is partitioned by ({', '.join(table.partition_by)}), not ({', '.join(partition_by)})")
    if load.mode is WriteMode.SCD2 and VALID_FROM not in columns:
        conflicts.append(f"it has no column {VALID_FROM!r}, so it is not an scd2 table")
    if conflicts:
        advice = "Declare the fields as the table has them, or replace its rows and schema with --full-refresh."
        lines = [f"The rows do not fit {table.name}. {advice}", *conflicts]
        raise ConflictError("\n  ".join(lines), code="schema-mismatch")
    columns |= {name: required_columns[name] for name in (*retyped_columns, *difference.added)}
    return TableChange(pa.schema(columns.values()), table.partition_by, compression, retyped_columns)


def _get_logical_types(columns: dict[str, pa.Field]) -> dict[str, str]:
    return {name: get_arrow_logical_type(column) for name, column in columns.items()}


def _can_store_field(column: pa.Field, load: TableLoad, name: str, required_type: str) -> bool:
    """Return whether `column`, of another logical type, accepts the field. Conversion validates each value."""
    current_type = get_arrow_logical_type(column)
    if current_type == "uuid":
        return load.columns[name] == "text"
    if current_type.startswith("array<"):
        return load.columns[name] == "json"
    narrower_type = load.get_profile(name).narrower_type
    return can_store(current_type, required_type) or can_store_narrowed(current_type, narrower_type)


def _select_arrow_type(table: LakeTable, load: TableLoad, name: str) -> pa.DataType:
    profile = load.get_profile(name)
    storage_type = profile.storage_type
    hinted_type = get_hinted_type(storage_type, has_nested_arrays=profile.has_nested_arrays)
    logical_type = load.columns[name]
    is_unsupported = storage_type == "json" or (storage_type == "uuid" and not table.supports_uuid)
    # A partition value is written as text in a path.
    is_partition = name in load.partition_by and logical_type != "number"
    if hinted_type is not None and not is_unsupported and not is_partition:
        return hinted_type
    if logical_type == "number":
        return pa.decimal128(MAX_DECIMAL_PRECISION, load.scales[name]) if name in load.scales else pa.float64()
    return pa.string() if logical_type == "time" and not table.supports_time else _TYPES.get(logical_type, pa.string())


def _is_provisional(table: LakeTable, name: str) -> bool:
    """Return whether the text column `name` has only nulls, so that streamdag inferred its type from no value."""
    if not table.instance or name in table.partition_by:
        return False
    batches = (batch for file in table.list_data_files() for batch in table.read_data_file(file, [name]))
    return all(column.null_count == len(column) for batch in batches for column in batch.columns)


def read_staged_frames(load: TableLoad, schema: pa.Schema) -> Iterator[pl.DataFrame]:
    """Yield the staged rows, converted to `schema`. The first frame is empty."""
    empty = _create_empty_frame(schema)
    yield empty
    for batch in read_staged_batches(load, _BATCH_BYTES):
        texts = (
            column.data.replace(NULL_MARKER, None).alias(name)
            for name, column in batch.columns.items()
            if name in empty.columns
        )
        values = (_convert_text(text, load, schema.field(text.name)).alias(text.name) for text in texts)
        yield _conform_frame(pl.DataFrame(list(values)), empty.schema)


def convert_to_frame(records: pa.RecordBatch | pa.Table, change: TableChange, names: Sequence[str]) -> pl.DataFrame:
    """Return the columns `names` of a data file's `records`, with the types that they have after `change`."""
    physical_schema = get_physical_schema(records.schema)
    frame = arrow_to_frame(records if physical_schema == records.schema else records.cast(physical_schema))
    frame = frame.drop(name for name in change.retyped_columns if name in frame and frame[name].is_null().all())
    expected = _create_empty_frame(pa.schema(map(change.schema.field, names)))
    return _conform_frame(frame if frame.width else pl.DataFrame(height=records.num_rows), expected.schema)


def convert_to_arrow(frame: pl.DataFrame, schema: pa.Schema) -> pa.Table:
    arrays = list(map(cast_array, frame.to_arrow().columns, schema.types, strict=True))
    return pa.Table.from_arrays(arrays, schema=schema)


def _create_empty_frame(schema: pa.Schema) -> pl.DataFrame:
    return arrow_to_frame(pa.Table.from_batches([], get_physical_schema(schema)))  # `empty_table` would import pandas


def _conform_frame(frame: pl.DataFrame, schema: pl.Schema) -> pl.DataFrame:
    """Return `frame` with exactly the columns of `schema`. A column that it lacks is null."""
    missing_columns = [
        pl.lit(None, data_type).alias(name) for name, data_type in schema.items() if name not in frame.columns
    ]
    return frame.with_columns(missing_columns).select(
        pl.col(name).cast(data_type) for name, data_type in schema.items()
    )


def _convert_text(text: pl.Series, load: TableLoad, column: pa.Field) -> pl.Series:
    staged_type = load.columns[column.name]
    logical_type = get_arrow_logical_type(column)
    if text.null_count() and not column.nullable:
        message = f"Column {column.name!r} of the table is not nullable, and the rows have nulls."
        raise ConflictError(message, code="schema-mismatch")
    if text.null_count() == len(text):
        return pl.repeat(None, len(text), eager=True)
    if logical_type == "text":
        return text.replace({"1": "True", "0": "False"}) if staged_type == "boolean" else text
    if logical_type in ("datetime", ZONED_DATETIME, "time"):
        profile = load.get_profile(column.name)
        validate_temporal_values(column.name, profile, column.type, has_time_zone=logical_type == ZONED_DATETIME)
    if logical_type not in ("integer", "number"):
        _validate_storage_type(text, column, logical_type)
        return parse_column(text, column.type)
    is_narrowed = (staged_type, logical_type) == ("number", "integer")
    values = parse_column(strip_trailing_zeros(text) if is_narrowed else text, column.type)
    changed = _find_changed_numbers(text, values)
    if staged_type == "text":
        changed = changed.append(text.filter(text != strip_trailing_zeros(text)))
    if len(changed):
        advice = "Round the values, or declare the field a string in a new table."
        raise create_inexact_error(column.name, column.type, changed[0], advice)
    return values


def _validate_storage_type(text: pl.Series, column: pa.Field, storage_type: str) -> None:
    def has_valid_values(cells: pl.Series) -> bool:
        is_flat = not is_list(column.type) or (cells.str.starts_with("[") & ~cells.str.starts_with("[[")).all()
        return is_flat and fits_storage_type(cells, storage_type)

    if (storage_type == "uuid" or is_list(column.type)) and not has_valid_values(text):
        index = next(index for index in range(len(text)) if not has_valid_values(text.slice(index, 1)))
        raise create_inexact_error(column.name, column.type, text[index], "Change the value, or write to a new table.")


def _find_changed_numbers(text: pl.Series, values: pl.Series) -> pl.Series:
    if values.dtype.is_float():
        return find_non_float32s(text) if values.dtype == pl.Float32 else find_non_floats(text)
    is_changed = values.is_null() & text.is_not_null()
    if isinstance(values.dtype, pl.Decimal):
        is_changed |= get_scales(strip_trailing_zeros(text)) > values.dtype.scale
        is_changed |= text.str.contains("E", literal=True)
    return text.filter(is_changed)
