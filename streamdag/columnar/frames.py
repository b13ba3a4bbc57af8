"""Conversion between batches and polars frames."""

import itertools
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import polars as pl

from streamdag.columnar.arrow.decoding import decode_record_batch, describe_arrow_field
from streamdag.columnar.batch import Batch, bind_batches
from streamdag.columnar.casting import to_canonical_text
from streamdag.columnar.field import parse_schema_fields
from streamdag.columnar.frame_types import VARIABLE_TYPES, FrameTypeResolver
from streamdag.model.descriptor import Descriptor

_BATCH_ROWS = 32_768


def to_lazy_frame(data: Any) -> pl.LazyFrame:
    if isinstance(data, pl.DataFrame | pl.LazyFrame):
        return data.lazy()
    if type(data).__module__.startswith("pandas"):
        return _convert_pandas_frame(data).lazy()
    if data is None:
        raise TypeError("Expected a table; got None.")
    if isinstance(data, str | bytes) or hasattr(data, "__fspath__"):
        raise TypeError(f"Expected a table; got the path {data!r}. Read it first, for example with polars.scan_csv.")
    return pl.DataFrame(data, infer_schema_length=None).lazy()


def _convert_pandas_frame(data: Any) -> pl.DataFrame:
    frame = data.to_frame() if data.ndim == 1 else data
    frame = frame.set_axis(list(map(str, frame.columns)), axis=1)
    if frame.index.names != [None] or frame.index.dtype.kind not in "iu":  # the index is not just row numbers
        frame = frame.reset_index(drop=all(name in frame.columns for name in frame.index.names))
    # polars would convert a period to its ordinal.
    periods = {name: "string" for name, dtype in frame.dtypes.items() if str(dtype).startswith("period")}
    return pl.DataFrame(frame.astype(periods) if periods else frame)


def spill_to_lazy_frame(batches: Iterator[Batch], resource: Descriptor, directory: Path) -> pl.LazyFrame:
    """Return `batches` as a lazy frame. All but the first are spilled to `directory`, which bounds memory use."""
    resolver = FrameTypeResolver(resource["name"], parse_schema_fields(resource["schema"]))
    parts = []
    for index, batch in enumerate(bind_batches(itertools.chain(batches, [Batch({}, 0)]), resource)):
        frame = pl.DataFrame({name: _convert_column(batch, name, resolver) for name in batch.fields})
        if index and frame.height:
            frame.write_ipc(path := directory / f"{index}.arrow", compression="uncompressed")
            parts.append(pl.scan_ipc(path, glob=False))
        elif not index:
            parts.append(frame.lazy())
    # One duration with months makes its whole column text.
    text_names = {name for part in parts for name, dtype in part.collect_schema().items() if dtype == pl.String}
    durations_as_text = (pl.selectors.duration() & pl.selectors.by_name(text_names)).dt.to_string("iso")
    return resolver.concatenate([part.with_columns(durations_as_text) for part in parts])


def collect_batches(batches: Iterable[Batch], resource: Descriptor) -> pl.DataFrame:
    """Return a whole resource in memory, with the types of `Batch.to_polars` made consistent across `batches`."""
    resolver = FrameTypeResolver(resource["name"], parse_schema_fields(resource["schema"]))
    parts: list[pl.LazyFrame] = []
    for batch in bind_batches(itertools.chain(batches, [Batch({}, 0)]), resource):
        if batch.length or not parts:
            columns = {
                name: resolver.convert(batch, name) if batch.get_field(name).type in VARIABLE_TYPES else batch[name]
                for name in batch.names
            }
            parts.append(pl.LazyFrame(columns))
    return resolver.concatenate(parts).collect()


def _convert_column(batch: Batch, name: str, resolver: FrameTypeResolver) -> pl.Series:
    """Return the column `name` of `batch` as a series. A type that polars lacks is returned as canonical text."""
    field = batch.fields[name]
    if field.type in VARIABLE_TYPES:
        return resolver.convert(batch, name)
    column = batch.get_cast_column(name)
    if (
        field.type == "duration"
        and (values := column.to_python())
        and not any(hasattr(value, "months") for value in values)
    ):
        return pl.Series(values=values, dtype=pl.Duration("us"))
    return column.to_polars() if field.field_type.has_canonical_text else to_canonical_text(column, field)


def describe_frame_schema(frame: pl.LazyFrame) -> Descriptor:
    columns = pl.DataFrame(schema=frame.collect_schema()).cast({pl.Int128: pl.Int64}).to_arrow().schema
    return {"fields": [describe_arrow_field(column) for column in columns]}


def iterate_frame_batches(frame: pl.LazyFrame) -> Iterator[Batch]:
    for part in frame.collect_batches(chunk_size=_BATCH_ROWS):
        # These bypass Arrow: a decimal at the working scale must lose its padding, and Arrow has no 128-bit integer.
        direct_columns = Batch.from_polars(
            part.select(pl.selectors.decimal() | pl.selectors.by_dtype(pl.Int128))
        ).columns
        for records in part.cast({pl.Int128: pl.Boolean}).rechunk().to_arrow().to_batches():
            yield decode_record_batch(records).replace_columns(direct_columns)
