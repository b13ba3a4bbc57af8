"""Stages resources as typed DuckDB views, and maps types between Table Schema and DuckDB."""

import glob
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

import polars as pl
lazy import duckdb

from streamdag.columnar import pickling
from streamdag.columnar.batch import Batch
from streamdag.columnar.column import PICKLED, Column
from streamdag.columnar.column_profile import ColumnProfile
from streamdag.columnar.field import Field
from streamdag.columnar.json_columns import serialize_column
from streamdag.columnar.text_parquet import open_text_writer, read_row_groups
from streamdag.columnar.types.numeric import MAX_DECIMAL_PRECISION
from streamdag.errors import DataError, StreamdagError
from streamdag.model.descriptor import find_duplicates
from streamdag.model.identifiers import quote_identifier

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

_SQL_TYPES = {"boolean": "boolean", "date": "date", "year": "integer"}
_FIELD_TYPES = {
    "integer": ("tinyint", "smallint", "integer", "bigint", "hugeint", "bignum"),
    "number": ("float", "double", "decimal"),
    "boolean": ("boolean",),
    "date": ("date",),
    "datetime": ("timestamp",),
    "time": ("time",),
    "duration": ("interval",),
    "array": ("list", "array"),
    "object": ("struct", "map"),
}
# As in a bigint. With a precision of 38, DuckDB would round to the lower scale wherever it combines two decimals.
_MIN_INTEGER_DIGITS = 19


class StagedTable:
    """A resource's cast rows as text in a Parquet file, as the column types are known only after the last row.

    The cells of a field whose values are Python objects are also stored as pickles.
    """

    def __init__(self, name: str, fields: Mapping[str, Field], batches: Iterable[Batch], directory: Path) -> None:
        if duplicates := find_duplicates(field.lower() for field in fields if field.isascii()):
            message = f"SQL ignores letter case, so {name!r} has two fields {duplicates[0]!r}. Rename one."
            raise DataError(message, code="duplicate-field")
        self.name = name
        self.byte_count = 0
        self.profiles = {field.name: ColumnProfile(field) for field in fields.values()}
        self.text_columns = {field: f"text{index}" for index, field in enumerate(fields)}
        self.exact_columns = {
            field.name: f"pickle{index}" if is_pickled(field) else f"text{index}"
            for index, field in enumerate(fields.values())
        }
        self._path = Path(tempfile.mkdtemp(dir=directory)) / "rows"
        empty_batch = Batch({}, 0, fields=fields)
        schema = self._serialize_batch(empty_batch).schema
        with open_text_writer(self._path, schema) as writer:
            for batch in chain([empty_batch], filter(len, batches)):
                writer.write_table(rows := self._serialize_batch(batch))
                self.byte_count += rows.get_total_buffer_size()

    def create_view(self, database: DuckDBPyConnection, expressions: Mapping[str, str], schema: str = "main") -> None:
        """Create a view of this table in `schema` of `database`.

        `expressions` has the SQL for each column of the view, in terms of `text_columns` and `exact_columns`.
        """
        columns = ", ".join(f"{expression} as {quote_identifier(name)}" for name, expression in expressions.items())
        path = glob.escape(str(self._path)).replace("'", "''")
        database.execute(
            f"create view {quote_identifier(self.name, schema)} as select {columns} from read_parquet('{path}')"
        )

    def read_cells(self, field_name: str) -> Iterator[pl.DataFrame]:
        """Yield the cells of the field `field_name`, in the columns `text` and `exact`."""
        text = self.text_columns[field_name]
        exact = self.exact_columns[field_name]
        for frame in read_row_groups(self._path, list({text, exact})):
            yield frame.select(text=text, exact=exact)

    def _serialize_batch(self, batch: Batch) -> Any:
        columns = {}
        for name, profile in self.profiles.items():
            values = batch.get_cast_column(name, profile.field)
            columns[self.text_columns[name]] = text = serialize_column(values, profile.field)
            profile.update(text)
            if is_pickled(profile.field):
                columns[self.exact_columns[name]] = _pickle_cells(values)
        return pl.DataFrame(columns).to_arrow()


def is_pickled(field: Field) -> bool:
    return not field.field_type.has_canonical_text and field.type != "string"


def _pickle_cells(column: Column) -> pl.Series:
    if column.encoding == PICKLED:
        return column.data
    return pl.Series(values=[pickling.dumps(value) for value in column.to_python()], dtype=pl.Binary)


def deserialize_cells(cells: pl.Series, field_type: str) -> Column:
    """Return the column for `cells`, which come from the `exact_columns` of a `StagedTable`."""
    if cells.dtype == pl.Binary:
        return Column.from_python(Column(cells, PICKLED).to_python())
    return Column(cells, field_type)


def add_view(
    database: DuckDBPyConnection, name: str, fields: Mapping[str, Field], batches: Iterable[Batch], directory: Path
) -> None:
    """Create a view for computing statistics. A column that fits no type gets the closest one."""
    table = StagedTable(name, fields, batches, directory)
    casts = {field: f"{column}::{get_sql_type(table.profiles[field])}" for field, column in table.text_columns.items()}
    table.create_view(database, casts)


def get_sql_type(profile: ColumnProfile, min_scale: int = 0) -> str:
    """Return the DuckDB type for a column. It represents every value exactly unless `profile.type_conflict` is set."""
    statistics = profile.statistics
    match profile.field.type:
        case "integer" | "number" if not statistics.fits_decimal:
            return "double"
        case "integer":
            return "bigint" if statistics.fits_64_bits else "hugeint"
        case "number":
            scale = max(statistics.scale, min(min_scale, MAX_DECIMAL_PRECISION - statistics.integer_digits))
            precision = min(MAX_DECIMAL_PRECISION, max(_MIN_INTEGER_DIGITS, statistics.integer_digits) + scale)
            return f"decimal({precision},{scale})"
        case "datetime":
            base_type = "timestamptz" if statistics.has_offset else "timestamp"
            return f"{base_type}_ns" if profile.has_nanoseconds else base_type
        case "time":
            if statistics.has_offset:
                return "timetz"
            return "time_ns" if profile.has_nanoseconds else "time"
    return _SQL_TYPES.get(profile.field.type, "varchar")


def get_field_type(sql_type_id: str) -> str:
    """Return the Table Schema type for the `id` of a DuckDB type."""
    signed_type = sql_type_id.removeprefix("u")
    return next((name for name, prefixes in _FIELD_TYPES.items() if signed_type.startswith(prefixes)), "string")


@contextmanager
def translate_query_errors() -> Iterator[None]:
    try:
        yield
    except (duckdb.Error, OSError) as error:
        raise StreamdagError(f"The query failed: {error}", code="query-failed") from None
