"""Writing the rows of a table to the file from which the publisher loads them."""

import io
import tempfile
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from datetime import datetime
from pathlib import Path

import polars as pl

from streamdag.columnar.batch import Batch
from streamdag.columnar.column import Column
from streamdag.columnar.field import Field
from streamdag.columnar.json_columns import serialize_column
from streamdag.columnar.statistics import ColumnStatistics
from streamdag.columnar.storage_checks import TEXT_PATTERNS, matches_pattern
from streamdag.columnar.types.numeric import (
    MAX_DECIMAL_PRECISION,
    WORKING_SCALE,
    get_max_or_zero,
    get_scales,
    strip_trailing_zeros,
)
from streamdag.connectors.logical_types import FIELD_TYPES, ZONED_DATETIME, get_field_logical_type
from streamdag.connectors.staged_rows import NULL_MARKER
from streamdag.formats.csv.dialect import Dialect
from streamdag.formats.csv.parser import CsvFile
from streamdag.model.table_loads import TableLoad, TableWrite, ValueProfile
from streamdag.model.write_modes import IS_CURRENT, VALID_FROM, VALID_TO, WINDOW_OWNER, WINDOW_SINCE
from streamdag.storage.input_tracker import create_hasher
from streamdag.storage.resolver import LocalFile

type TemporalFormatter = Callable[[pl.Series], pl.Series]

_MAX_EXAMPLE_LENGTH = 80
_WINDOW_COLUMNS = {WINDOW_SINCE: ZONED_DATETIME, WINDOW_OWNER: "text"}
_SCD2_COLUMNS = {VALID_FROM: ZONED_DATETIME, VALID_TO: ZONED_DATETIME, IS_CURRENT: "boolean"}
_INTEGER_PATTERN = r"0|-?[1-9][0-9]{0,18}"
_TEXT_NARROWING_PATTERNS = {
    "integer": _INTEGER_PATTERN,
    "number": r"-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?",
    "boolean": "true|True|TRUE|false|False|FALSE",
    "date": TEXT_PATTERNS["date"],
    "time": TEXT_PATTERNS["time"],
    "datetime": TEXT_PATTERNS["timestamp"].replace("T", "[T ]"),
    ZONED_DATETIME: TEXT_PATTERNS["timestamptz"].replace("T", "[T ]"),
    "json": r"(?s:\{.*\}|\[.*\])",  # The database validates it.
}
# By field type: an existing column of one of these logical types accepts the field if every value matches its pattern.
_NARROWING_PATTERNS = {
    "string": _TEXT_NARROWING_PATTERNS,
    "any": _TEXT_NARROWING_PATTERNS,
    "number": {"integer": rf"(?:{_INTEGER_PATTERN})(?:\.0+)?"},
    "integer": {"boolean": "0|1"},
}


def stage_rows(
    write: TableWrite,
    fields: Sequence[Field],
    batches: Iterable[Batch],
    directory: Path,
    format_temporal: TemporalFormatter | None = None,
) -> Generator[Batch, None, TableLoad]:
    """Yield each of the cast `batches` after writing it to a file in `directory`, and return the load.

    The metadata columns of a window or of SCD2 are staged, but not yielded. `format_temporal` converts the ISO text of
    datetimes and times to the destination's syntax.
    """
    metadata_types = _WINDOW_COLUMNS if write.window else _SCD2_COLUMNS if write.effective_column else {}
    staged_fields = [field for field in fields if field.name not in metadata_types]
    staged_fields += [Field({"name": name, "type": FIELD_TYPES[metadata_types[name]]}) for name in metadata_types]
    columns = {field.name: _ColumnSerializer(field, format_temporal) for field in staged_fields}
    path = Path(tempfile.mkdtemp(dir=directory)) / "rows.csv"
    path.touch()
    hasher = create_hasher()
    row_count = 0
    for batch in batches:
        content = _serialize_batch(batch.replace_columns(_build_metadata_columns(write, batch)), columns.values())
        with path.open("ab") as file:
            file.write(content)
        hasher.update(content)
        row_count += len(batch)
        del content  # not needed while the next step processes the batch
        yield batch
    return TableLoad(
        **vars(write),
        rows_path=str(path),
        row_count=row_count,
        digest=hasher.hexdigest(),
        columns=frozendict({name: column.logical_type for name, column in columns.items()} | metadata_types),
        empty_columns=tuple(
            name for name, column in columns.items() if column.statistics.is_empty and name not in metadata_types
        ),
        profiles=frozendict({name: column.profile for name, column in columns.items()}),
        scales=frozendict(
            {name: scale for name, column in columns.items() if (scale := column.decimal_scale) is not None}
        ),
    )


def read_staged_batches(load: TableLoad, batch_bytes: int) -> Iterator[Batch]:
    """Yield the staged rows as text, in which a null is `NULL_MARKER`."""
    if not load.row_count:
        return
    file = CsvFile(LocalFile(Path(load.rows_path), load.table), "utf-8", Dialect(), batch_bytes)
    for grid in file.read_grids(mark_blank_lines=False):
        columns = {
            name: Column(column.data.str.replace(" ", "T")) if logical_type.startswith("datetime") else column
            for (name, logical_type), column in zip(load.columns.items(), grid.columns, strict=True)
        }
        yield Batch(columns, len(grid.lines))


class _ColumnSerializer:
    """Serializes one field of each batch, and accumulates the profile of its values."""

    def __init__(self, field: Field, format_temporal: TemporalFormatter | None) -> None:
        self.field = field
        self.statistics = ColumnStatistics(field)
        self._format_temporal = format_temporal
        self._scale = 0
        self._has_trailing_spaces = False
        self._fractional_second_value: str | None = None
        self._non_base64_value: str | None = None
        self._is_binary = self.statistics.storage_type == "binary"
        self._narrowing_patterns = {} if self._is_binary else _NARROWING_PATTERNS.get(field.type, {})

    @property
    def logical_type(self) -> str:
        if not self.statistics.fits_64_bits:
            return "number"
        if self.statistics.storage_type == "json":
            return "json"
        return get_field_logical_type(self.field.type, has_offset=self.statistics.has_offset)

    @property
    def decimal_scale(self) -> int | None:
        """The scale of a new decimal column, with room for later loads; or None if no decimal type fits."""
        statistics = self.statistics
        if self.logical_type != "number" or not statistics.fits_decimal:
            return None
        if self.field.type != "number":
            return 0
        return max(statistics.scale, min(WORKING_SCALE, MAX_DECIMAL_PRECISION - statistics.integer_digits))

    @property
    def profile(self) -> ValueProfile:
        statistics = self.statistics
        return ValueProfile(
            storage_type=statistics.storage_type,
            has_nested_arrays=statistics.has_nested_arrays,
            has_trailing_spaces=self._has_trailing_spaces,
            narrower_type=None if statistics.is_empty else next(iter(self._narrowing_patterns), None),
            scale=self._scale,
            naive_value=statistics.naive_value,
            nanosecond_value=statistics.nanosecond_value,
            non_float_value=statistics.non_float_value,
            fractional_second_value=self._fractional_second_value,
            non_base64_value=self._non_base64_value,
        )

    def serialize(self, batch: Batch) -> pl.Series:
        field = self.field
        text = self.statistics.update(serialize_column(batch.columns[field.name], field))
        self._narrowing_patterns = {
            logical_type: pattern
            for logical_type, pattern in self._narrowing_patterns.items()
            if matches_pattern(text, pattern)
        }
        if not field.field_type.has_canonical_text:
            self._validate_text(batch, text)
            self._has_trailing_spaces = self._has_trailing_spaces or text.str.ends_with(" ").any()
        if self.statistics.scale > self._scale:
            self._scale = max(self._scale, get_max_or_zero(get_scales(strip_trailing_zeros(text))))
        if field.type == "boolean":
            return (text == "True").cast(pl.Int8).cast(pl.String)
        if field.type not in ("datetime", "time"):
            return text
        if not self._fractional_second_value:
            self._fractional_second_value = next(iter(text.filter(text.str.contains(r"\.\d*[1-9]")).head(1)), None)
        return self._format_temporal(text) if self._format_temporal else text

    def _validate_text(self, batch: Batch, text: pl.Series) -> None:
        if len(indexes := (text.str.contains("\0", literal=True) | (text == NULL_MARKER)).arg_true()):
            raise batch.create_cell_error(
                indexes[0], self.field.name, "A table cannot hold the control characters in this text."
            )
        if self._is_binary and not self.statistics.storage_type and not self._non_base64_value:
            invalid_values = text.filter(~text.str.contains(f"^(?:{TEXT_PATTERNS['binary']})$"))
            self._non_base64_value = invalid_values[0][:_MAX_EXAMPLE_LENGTH]


def _serialize_batch(batch: Batch, columns: Iterable[_ColumnSerializer]) -> memoryview:
    buffer = io.BytesIO()
    frame = pl.DataFrame({str(index): column.serialize(batch) for index, column in enumerate(columns)})
    frame.write_csv(buffer, include_header=False, quote_style="non_numeric", null_value=NULL_MARKER)
    return buffer.getbuffer()


def _build_metadata_columns(write: TableWrite, batch: Batch) -> dict[str, Column]:
    if write.window:
        since = Column.repeat(datetime.fromisoformat(write.window[0]).isoformat(), len(batch))
        return {
            WINDOW_SINCE: Column(since.data, "datetime"),
            WINDOW_OWNER: Column.repeat(write.window_owner, len(batch)),
        }
    if not (name := write.effective_column):
        return {}
    if not len(batch):
        return dict.fromkeys(_SCD2_COLUMNS, Column.repeat(None, 0))
    if len(null_indexes := batch.columns[name].is_null().arg_true()):
        raise batch.create_cell_error(null_indexes[0], name, "the `effective_column` must have a value.")
    if (field_type := batch.get_field(name).type) not in ("date", "datetime"):
        problem = f"the `effective_column` must be a date or a datetime, and is of type {field_type}."
        raise batch.create_cell_error(0, name, problem)
    timestamps = batch[name].cast(pl.Datetime("us", "UTC")).dt.strftime("%Y-%m-%dT%H:%M:%S%.6f+00:00")
    return {
        VALID_FROM: Column(timestamps, "datetime"),
        VALID_TO: Column.repeat(None, len(batch)),
        IS_CURRENT: Column(Column.repeat("True", len(batch)).data, "boolean"),
    }
