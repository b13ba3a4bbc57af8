"""The request that a reader receives, and the tables that it returns."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import field
from itertools import groupby
from operator import length_hint
from typing import Any, Literal

import polars as pl

from streamdag.columnar.batch import Batch, limit_batches
from streamdag.columnar.casting import nullify_missing_values
from streamdag.columnar.column import Column
from streamdag.columnar.field import Field
from streamdag.errors import DataError, SpecError, StreamdagError, format_list
from streamdag.model.descriptor import Descriptor, find_duplicates
from streamdag.model.record import frozen_record
from streamdag.model.storage_types import STORAGE_TYPE
from streamdag.model.watermarks import ColumnWatermark

# Writes batches to disk, and returns an iterable that can read them any number of times.
type SpoolFactory = Callable[[Iterable[Batch]], Iterable[Batch]]

MAX_COLUMNS = 20_000
MAX_DEPTH = 100
DEPTH_LIMIT_MESSAGE = f"values may be nested at most {MAX_DEPTH} levels deep"
WHITESPACE = " \t\r\n"
_UNTYPED_FIELD = Field({"name": "cell", "type": "any"})
_DPP_SAMPLE_ROWS = 1000
_CELL_OVERHEAD_BYTES = 64
_MAX_CHUNK_BYTES = 16 << 20
_MAX_NOTICES = 5
# A reader yields it between rows after each block of input, because `chunk_rows` does not measure nested values.
END_OF_BLOCK = sentinel("END_OF_BLOCK")


@frozen_record
class TableLayout:
    """The position of a table's header, and the rules that select its data rows."""

    # 'auto' to detect it; a row number; the first and last row numbers; the column names; or None for no header.
    headers: str | int | Sequence[int | str] | None = "auto"
    header_separator: str = " "  # joins the cells of a header of several rows
    skip_rows: Sequence[Any] = ()
    strip: bool = True
    rename_duplicates: Callable[[list[str]], list[str]] | None = None
    keep_empty_rows: bool = False
    # 'footer' drops trailing notes and pads other rows. 'report' marks short and long rows with a `RowDefect`.
    short_rows: Literal["pad", "reject", "footer", "report"] = "pad"


@frozen_record
class ReadRequest:
    """The second argument of a reader's `read(source, request)`."""

    format: str
    layout: TableLayout
    options: Mapping[str, Any]  # the step's parameters
    block_bytes: int
    spool: SpoolFactory = field(repr=False)  # for a format that is slow to parse twice
    row_limit: int | None = None  # a hint: the caller discards any rows beyond it
    # For an incremental load: each column's watermark, and whether a file, given its name and version, was loaded.
    lower_bounds: Mapping[str, ColumnWatermark | None] | None = None
    is_loaded: Callable[[str, Any], bool] | None = None
    knows_fields: bool = False  # whether the last run recorded the fields, so that no file is required
    window: tuple[str, str] | None = None  # the bounds of the run's window, as ISO 8601 text

    @property
    def encoding(self) -> str:
        return str(self.options.get("encoding") or "utf-8")


class Table:
    """Named columns of uncast cells: either text, or the values that the format stores."""

    source_name: str  # for messages
    column_names: list[str]
    generated_names: Sequence[str] = ()  # the names of the columns that have no header
    declared_fields: Mapping[str, Descriptor] = {}  # the fields whose types the format declares
    is_all_text = False
    # True if the format has its own string type and null, so that '' is a value and "1.10" is not a number.
    has_typed_strings = False
    has_null_blanks = False  # whether dpp reads a blank cell of this format as None
    allows_decimal_comma = False  # whether 1,5 may be a number

    def list_unterminated_columns(self) -> Sequence[str]:
        """Return the columns of a text file, if the last pass found no line break at its end."""
        return ()

    def read_batches(self) -> Iterator[Batch]:
        """Yield all rows. Each call starts from the first row."""
        raise NotImplementedError

    @property
    def notice(self) -> str:
        """A message about the rows that the last pass skipped or padded, or ''."""
        return ""

    def is_typed(self, name: str) -> bool:
        """Return whether `has_typed_strings` applies to the column `name`."""
        return self.has_typed_strings

    def is_untyped_in_dpp(self, name: str) -> bool:
        """Return whether dpp's sample of the column has a null. dpp then infers no type, and writes `str(value)`."""
        sample = limit_batches(self.read_batches(), _DPP_SAMPLE_ROWS) if self.has_null_blanks else ()
        return any(batch.columns[name].is_null().any() for batch in sample)

    def list_used_column_names(self) -> list[str]:
        """Return the names of the columns that have a header or a value."""
        unused_names = set(self.generated_names)
        for batch in self.read_batches() if unused_names else ():
            unused_names = {name for name in unused_names if get_empty_mask(batch.columns[name]).all()}
        return [name for name in self.column_names if name not in unused_names]


class EmptyTable(Table):
    def __init__(self, source_name: str) -> None:
        self.source_name = source_name
        self.column_names = []

    def read_batches(self) -> Iterator[Batch]:
        return iter(())


class Records(Table):
    """A table of `rows`: mappings, or data frames of several rows. Each distinct key is a column."""

    def __init__(
        self,
        source: str,
        rows: Iterable[Mapping[str, Any] | pl.DataFrame],
        request: ReadRequest,
        *,
        sort_keys: bool = False,
    ) -> None:
        self.source_name = source
        self.column_names = []
        self._strip = request.layout.strip
        self._order_keys = sorted if sort_keys else list
        self._batches = request.spool(self._build_batches(rows))
        if "" in self.column_names:
            index = self.column_names.index("")
            self.column_names[index] = generate_column_name(index, self.column_names)

    def read_batches(self) -> Iterator[Batch]:
        for batch in self._batches:
            # The keys that first occur in a later batch.
            padding = [Column.repeat(None, len(batch))] * (len(self.column_names) - len(batch.columns))
            yield Batch(dict(zip(self.column_names, [*batch.columns.values(), *padding], strict=True)), len(batch))

    def _build_batches(self, rows: Iterable[Any]) -> Iterator[Batch]:
        for row_type, group in groupby(rows, type):
            if row_type is pl.DataFrame:
                yield from map(self._convert_frame, group)
            else:
                yield from map(self._convert_rows, chunk_rows(group))

    def _convert_rows(self, rows: list[Mapping[str, Any]]) -> Batch:
        self._add_column_names(rows)
        columns = {}
        for name in self.column_names:
            try:
                columns[name] = build_column([row.get(name) for row in rows], strip=self._strip)
            except StreamdagError as error:
                raise DataError(f"{self.source_name}, column {name!r}: {error}", code=error.code) from None
        return Batch(columns, len(rows))

    def _convert_frame(self, frame: pl.DataFrame) -> Batch:
        self._add_column_names([frame.columns])
        if self._strip:
            frame = frame.with_columns(pl.col(pl.String).str.strip_chars(WHITESPACE))
        height = frame.height
        columns = {series.name: Column(series) for series in frame.get_columns() if series.null_count() < height}
        return Batch({name: columns.get(name) or Column.repeat(None, height) for name in self.column_names}, height)

    def _add_column_names(self, rows: Sequence[Iterable[str]]) -> None:
        if new_names := set().union(*rows).difference(self.column_names):
            self.column_names += dict.fromkeys(key for row in rows for key in self._order_keys(row) if key in new_names)
            validate_column_count(self.source_name, len(self.column_names))


class ConcatenatedTable(Table):
    """The rows of several tables, whose columns are matched by name.

    Letter case is ignored, unless it distinguishes two columns of one table. The column `origin_field`, if given, has
    the source name of each row.
    """

    def __init__(self, tables: Sequence[Table], source_name: str, origin_field: str | None) -> None:
        self.tables = tables
        self.source_name = source_name
        self._origin_field = origin_field
        is_case_sensitive = any(find_duplicates(map(str.casefold, table.column_names)) for table in tables)
        get_key = str if is_case_sensitive else str.casefold
        names_by_key: dict[str, str] = {}
        # Each table, with the output name of each of its columns.
        self._inputs = [
            (table, {name: names_by_key.setdefault(get_key(name), name) for name in table.column_names})
            for table in tables
        ]
        self.column_names = [*names_by_key.values(), *filter(None, [origin_field])]
        if find_duplicates(self.column_names):
            message = f"{source_name} already has a column {origin_field!r}. Choose another `origin_field`."
            raise SpecError(message, code="duplicate-field")
        self.generated_names = [name for table in tables for name in table.generated_names]
        self.allows_decimal_comma = all(table.allows_decimal_comma for table in tables)
        self.is_all_text = all(table.is_all_text for table in tables)
        declarations: dict[str, list[Descriptor | None]] = {}
        for table, output_names in self._inputs:
            for input_name, name in output_names.items():
                declared = table.declared_fields.get(input_name)
                declarations.setdefault(name, []).append(declared and {**declared, "name": name})
        self.declared_fields = {
            name: field for name, fields in declarations.items() if (field := _find_common_field(fields))
        }

    def read_batches(self) -> Iterator[Batch]:
        for table, output_names in self._inputs:
            defaults = {name: table.source_name if name == self._origin_field else None for name in self.column_names}
            for batch in table.read_batches():
                renamed = {output_names[name]: column for name, column in batch.columns.items()}
                columns = {
                    name: renamed.get(name) or Column.repeat(default, len(batch)) for name, default in defaults.items()
                }
                yield Batch(columns, len(batch), batch.source or table.source_name, batch.lines)

    def is_typed(self, name: str) -> bool:
        is_typed_by_input = [
            table.is_typed(input_name)
            for table, output_names in self._inputs
            for input_name, output_name in output_names.items()
            if output_name == name
        ]
        return bool(is_typed_by_input) and all(is_typed_by_input)

    @property
    def notice(self) -> str:
        headers = [name for name in self.column_names if name not in (self._origin_field, *self.generated_names)]
        notices = [f"{table.source_name}: {table.notice}" for table, _ in self._inputs if table.notice]
        for table, output_names in self._inputs:
            if missing_names := [name for name in headers if name not in output_names.values()]:
                notices.append(f"{table.source_name} has no column {format_list(missing_names)}")
        if len(notices) > _MAX_NOTICES:
            notices[_MAX_NOTICES:] = [f"and {len(notices) - _MAX_NOTICES} more"]
        return "; ".join(notices)


def _find_common_field(fields: Sequence[Descriptor | None]) -> Descriptor | None:
    """Return the descriptor that equals all `fields`, omitting a storage type on which they differ; or None."""
    if all(field == fields[0] for field in fields):
        return fields[0]
    stripped = [field and {key: value for key, value in field.items() if key != STORAGE_TYPE} for field in fields]
    return stripped[0] if all(field == stripped[0] for field in stripped) else None


def generate_column_name(index: int, existing_names: Collection[str]) -> str:
    """Return a unique name, such as `field3`, for the column at `index`."""
    name = f"field{index + 1}"
    while name in existing_names:
        name += "_"
    return name


def chunk_rows(rows: Iterable[Any]) -> Iterator[list[Any]]:
    """Group `rows`, which are sequences or mappings, into lists of bounded size. `END_OF_BLOCK` ends a list too."""
    chunk: list[Any] = []
    size = 0
    for row in rows:
        if row is not END_OF_BLOCK:
            chunk.append(row)
            # `length_hint` is the length of a string or of bytes, and 0 for a number.
            lengths = map(length_hint, row.values() if type(row) is dict else row)
            size += _CELL_OVERHEAD_BYTES * (1 + len(row)) + sum(lengths)
        if chunk and (size > _MAX_CHUNK_BYTES or row is END_OF_BLOCK):
            yield chunk
            chunk = []
            size = 0
    if chunk:
        yield chunk


def build_column(values: Sequence[Any], *, strip: bool) -> Column:
    """Return a column of a reader's `values`. With `strip`, strings lose their surrounding whitespace."""
    types = set(map(type, values))
    if types & {list, dict}:
        _validate_depth(values)
    if strip and str in types and not types <= {str, type(None)}:
        values = [value.strip(WHITESPACE) if type(value) is str else value for value in values]
    column = Column.from_python(values)
    return Column(column.data.str.strip_chars(WHITESPACE)) if strip and column.is_text else column


def get_empty_mask(column: Column) -> pl.Series:
    """Return whether each cell of `column` is null or ''."""
    if column.is_text:
        return (column.data == "").fill_null(True)
    return nullify_missing_values(column, _UNTYPED_FIELD).is_null()


def validate_column_count(source_name: str, column_count: int) -> None:
    if column_count > MAX_COLUMNS:
        message = f"{source_name} has more than {MAX_COLUMNS:,} columns, the limit for a table."
        raise DataError(message, code="limit-exceeded")


def _validate_depth(values: Sequence[Any]) -> None:
    for _ in range(MAX_DEPTH + 1):
        containers = [
            value.values() if type(value) is dict else value for value in values if type(value) in (list, dict)
        ]
        if not containers:
            return
        values = [item for container in containers for item in container]
    raise DataError(f"In a cell, {DEPTH_LIMIT_MESSAGE}.", code="limit-exceeded")
