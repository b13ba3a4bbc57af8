"""Temporary Parquet files of canonical text, for rows whose column types are known only after the last row."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import polars as pl
lazy import pyarrow.parquet

from streamdag.columnar.batch import Batch
from streamdag.columnar.column import arrow_to_frame
from streamdag.columnar.field import Field
from streamdag.columnar.json_columns import serialize_column
from streamdag.columnar.statistics import ColumnStatistics


def open_text_writer(path: Path, schema: Any) -> Any:
    """Return a ParquetWriter for the Arrow `schema`, configured for speed rather than for size."""
    return pyarrow.parquet.ParquetWriter(path, schema, compression="lz4", use_dictionary=False, write_statistics=False)


def read_row_groups(path: Path, columns: list[str] | None = None) -> Iterator[pl.DataFrame]:
    with pyarrow.parquet.ParquetFile(path) as file:
        for index in range(file.num_row_groups):
            yield arrow_to_frame(file.read_row_group(index, columns))


class TextColumnFile:
    """Writes cast rows to `path`, and collects the `statistics` of each of `fields`."""

    def __init__(self, fields: Iterable[Field], path: Path) -> None:
        self.statistics = list(map(ColumnStatistics, fields))
        self.path = path
        self.empty_frame = pl.DataFrame(schema={f"c{index}": pl.String for index in range(len(self.statistics))})
        self._writer = open_text_writer(path, self.empty_frame.to_arrow().schema)

    def write_batch(self, batch: Batch) -> None:
        columns = {}
        for column_name, statistics in zip(self.empty_frame.columns, self.statistics, strict=True):
            field = statistics.field
            columns[column_name] = statistics.update(serialize_column(batch.get_cast_column(field.name, field), field))
        self._writer.write_table(pl.DataFrame(columns).to_arrow())

    def close(self) -> None:
        self._writer.close()

    def read_frames(self) -> Iterator[pl.DataFrame]:
        return read_row_groups(self.path)
