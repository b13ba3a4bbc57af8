"""Parquet. A column's type must represent all its values, so rows are buffered on disk until `finish`."""

import polars as pl
import pyarrow as pa

from streamdag.columnar.arrow.encoding import cast_array, get_hinted_type, parse_column
from streamdag.columnar.batch import Batch
from streamdag.columnar.statistics import ColumnStatistics
from streamdag.columnar.text_parquet import TextColumnFile
from streamdag.formats import writing
from streamdag.storage.staging import StagedFile

_SIMPLE_TYPES = {"boolean": pa.bool_(), "date": pa.date32(), "year": pa.int64()}
# The first and last complete years in the range of a 64-bit nanosecond timestamp.
_NANOSECOND_YEARS = (1678, 2261)


class Writer(writing.Writer):
    format = "parquet"
    mediatype = "application/vnd.apache.parquet"
    distinguishes_null = True
    stores_json_values = True
    supports_compression = True

    def start(self, file: StagedFile) -> None:
        super().start(file)
        self._buffer = TextColumnFile(self.fields, self.create_temporary_path())

    def write(self, batch: Batch) -> None:
        self._buffer.write_batch(batch)

    def finish(self) -> None:
        import pyarrow.parquet

        self._buffer.close()
        path = self.create_temporary_path()
        schema = pa.schema(
            (statistics.field.name, self._select_type(index, statistics))
            for index, statistics in enumerate(self._buffer.statistics)
        )
        codec = self.settings.options.get("compression") or "zstd"
        level = 1 if codec == "zstd" else None
        with pyarrow.parquet.ParquetWriter(path, schema, compression=codec, compression_level=level) as writer:
            for frame in self._buffer.read_frames():
                arrays = list(map(_convert_text, frame.get_columns(), schema.types, strict=True))
                writer.write_table(pa.Table.from_arrays(arrays, schema=schema))
        self.file.copy_from(path)
        self.resource.pop("encoding")
        self.describe_native_nulls()

    def _select_type(self, index: int, statistics: ColumnStatistics) -> pa.DataType:
        """Return the Arrow type for the column at `index`. It is a string if no other type represents every value."""
        field_type = statistics.field.type
        hinted_type = get_hinted_type(statistics.storage_type, has_nested_arrays=statistics.has_nested_arrays)
        if hinted_type is not None:
            return hinted_type
        if field_type == "integer" and statistics.fits_64_bits:
            return pa.int64()
        if field_type in ("integer", "number") and statistics.fits_decimal:
            return pa.decimal128(statistics.precision, statistics.scale)
        if field_type == "number" and statistics.fits_float:
            return pa.float64()
        if field_type == "time" and not statistics.has_offset:
            return pa.time64("ns")
        if (
            field_type == "datetime"
            and not (statistics.has_offset and statistics.naive_value)
            and not statistics.exceeds_utc_calendar
        ):
            zone = "UTC" if statistics.has_offset else None
            if not statistics.nanosecond_value:
                return pa.timestamp("us", zone)
            if self._fits_nanosecond_range(index):
                return pa.timestamp("ns", zone)
        return _SIMPLE_TYPES.get(field_type, pa.large_string())

    def _fits_nanosecond_range(self, index: int) -> bool:
        years = (frame.to_series(index).str.head(4).cast(pl.Int16) for frame in self._buffer.read_frames())
        return all(column.is_between(*_NANOSECOND_YEARS).all() for column in years)


def _convert_text(text: pl.Series, arrow_type: pa.DataType) -> pa.Array:
    return cast_array(parse_column(text, arrow_type).to_arrow(), arrow_type)
