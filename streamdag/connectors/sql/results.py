"""The rows of a query, read once and spooled in batches of a bounded size."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import batched
from operator import length_hint
from typing import Any

from streamdag.columnar.batch import Batch
from streamdag.columnar.column import Column
from streamdag.errors import DataError, format_list
from streamdag.formats.table import ReadRequest, Table, build_column
from streamdag.model.descriptor import Descriptor, find_duplicates

# Small, so that rows of several megabytes each fit in memory.
FETCH_ROW_COUNT = 32
_CELL_BYTES = 20


class ColumnReader:
    """Converts the driver's values of one column. Its field may depend on the values that it has converted."""

    def convert_cells(self, cells: Sequence[Any]) -> Sequence[Any]:
        """Return `cells` as values of the field. Raise ValueError for an invalid one."""
        return cells

    def get_field(self) -> Descriptor | None:
        """Return the field's properties, or None to infer them. It is called after all cells are converted."""
        return None

    def finalize_column(self, column: Column) -> Column:
        """Convert a spooled `column` to the encoding that the final field requires."""
        return column


class QueryResult(Table):
    has_typed_strings = True

    def __init__(
        self, source_name: str, names: list[str], readers: list[ColumnReader], rows: Iterable[Any], request: ReadRequest
    ) -> None:
        if duplicates := find_duplicates(names):
            raise DataError(
                f"The query returns more than one column named {format_list(duplicates)}. Rename one with `as`.",
                code="duplicate-field",
            )
        self.source_name = source_name
        self.column_names = names
        self._readers = dict(zip(names, readers, strict=True))
        self._strip = bool(request.options.get("strip"))
        self._batches = request.spool(map(self._create_batch, _group_columns(rows, request.block_bytes)))
        self.declared_fields = {name: field for name, reader in self._readers.items() if (field := reader.get_field())}

    def _create_batch(self, cells_by_column: list[list[Any]]) -> Batch:
        columns = {}
        for (name, reader), cells in zip(self._readers.items(), cells_by_column, strict=True):
            try:
                columns[name] = build_column(reader.convert_cells(cells), strip=self._strip)
            except (ValueError, OverflowError, RecursionError) as error:
                raise DataError(f"{self.source_name}, column {name!r}: {error}", code="invalid-value") from None
        return Batch(columns, len(cells_by_column[0]))

    def read_batches(self) -> Iterator[Batch]:
        for batch in self._batches:
            yield batch.replace_columns(
                {name: reader.finalize_column(batch.columns[name]) for name, reader in self._readers.items()}
            )


def _group_columns(rows: Iterable[Any], max_bytes: int) -> Iterator[list[list[Any]]]:
    columns: list[list[Any]] = []
    size = 0
    for chunk in batched(rows, FETCH_ROW_COUNT, strict=False):
        columns = columns or [[] for _ in chunk[0]]
        for column, cells in zip(columns, zip(*chunk, strict=True), strict=True):
            column += cells
            size += _measure_cells(cells)
        if size >= max_bytes:
            yield columns
            columns = []
            size = 0
    if columns:
        yield columns


def _measure_cells(cells: tuple[Any, ...]) -> int:
    return _CELL_BYTES * len(cells) + sum(map(length_hint, cells))
