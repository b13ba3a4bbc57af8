"""Restoration of the source text of pass-through columns, as a polars column has one scale and one time zone."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain

import polars as pl

from streamdag.columnar.batch import Batch, bind_batches
from streamdag.columnar.casting import to_equality_keys
from streamdag.columnar.column import Column
from streamdag.columnar.concatenation import FrameSlicer
from streamdag.columnar.field import Field
from streamdag.columnar.frames import iterate_frame_batches
from streamdag.columnar.spool import Spool
from streamdag.compute.duckdb_engine import DuckDBEngine, add_row_positions
from streamdag.formats.datapackage.stored_package import StoredPackage
from streamdag.relations.column_origins import ColumnOrigin

# `cell` is null for a value that has two representations in the source, such as 1.5 and 1.50.
_LOOKUP_QUERY = """
    select cell, row_position from result left join (
        select key, min(cell) as cell from source group by key having min(cell) = max(cell)
    ) using (key)"""


def read_exact_batches(
    frame: pl.LazyFrame,
    origins: Mapping[str, Sequence[ColumnOrigin]],
    tables: Mapping[str, StoredPackage],
    engine: DuckDBEngine,
) -> Iterator[Batch]:
    """Yield the batches of `frame`. `tables` has a single-resource package for each table in `origins`."""
    batches = iterate_frame_batches(frame)
    for name, dtype in frame.collect_schema().items():
        is_zoned = isinstance(dtype, pl.Datetime) and dtype.time_zone is not None
        if name in origins and (is_zoned or dtype.is_decimal() or dtype.is_float()):
            field = Field({"name": name, "type": "datetime" if is_zoned else "number"})
            columns = [_read_column(tables[origin.table], origin.field, engine) for origin in origins[name]]
            batches = _restore_cells(Spool(batches, engine.directory), field, chain(*columns), engine)
    yield from batches


def _restore_cells(spool: Spool, field: Field, source: Iterable[Column], engine: DuckDBEngine) -> Iterator[Batch]:
    columns = chain([Column(pl.Series(dtype=pl.String), field.type)], source)  # a query needs at least one frame
    source_cells = (
        pl.DataFrame({"key": to_equality_keys(column, field), "cell": column.data}).unique() for column in columns
    )
    result = add_row_positions(
        pl.DataFrame({"key": to_equality_keys(batch.get_cast_column(field.name, field), field)}) for batch in spool
    )
    matches = FrameSlicer(engine.run_sorted_query(_LOOKUP_QUERY, ["row_position"], source=source_cells, result=result))
    for batch in filter(len, spool):
        cells = matches.read_rows(len(batch))["cell"].fill_null(batch.get_cast_column(field.name, field).data)
        yield batch.replace_columns({field.name: Column(cells, field.type)})


def _read_column(table: StoredPackage, name: str, engine: DuckDBEngine) -> Iterator[Column]:
    [resource] = table.resources
    batches = table.read_batches(resource, engine.batch_bytes, lambda rows: Spool(rows, engine.directory))
    yield from (batch.get_cast_column(name) for batch in bind_batches(batches, resource))
