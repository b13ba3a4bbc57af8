"""Exposes batches as dict-like rows to Python code, and converts the rows that it yields back to batches."""

import itertools
import threading
from collections.abc import Iterable, Iterator, Mapping, MutableMapping
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from sys import getsizeof
from typing import Any

import polars as pl

from streamdag.columnar import pickling
from streamdag.columnar.batch import Batch
from streamdag.columnar.column import ABSENT, PICKLED, PLAIN, Column, Pickled
from streamdag.columnar.row_cursors import RowCursor
from streamdag.errors import DataError, format_value

_IMMUTABLE_TYPES = frozenset(
    {str, int, float, bool, bytes, Decimal, date, datetime, time, timedelta, type(None), type(ABSENT)}
)
_OBJECT_HEADER_BYTES = getsizeof(None)
_MAX_BATCH_ROWS = 65_536
_MAX_ROWS_PER_SIZE_SAMPLE = 32
_sequence_numbers = itertools.count()


class _BatchValues(dict[Any, list[Any]]):
    """The Python values of a batch, by column. A column is converted when a row first reads it."""

    def __init__(self, batch: Batch, typed: bool) -> None:
        self.batch = batch
        self.cursor = RowCursor(batch)
        self.is_typed = typed
        self.names = dict.fromkeys(batch.names if typed else batch.columns)
        self.sequence_number = next(_sequence_numbers)
        # Columns that may contain mutable values, or be absent from some rows.
        self.irregular_columns: dict[Any, list[Any]] = {}

    def convert_column(self, name: Any) -> list[Any]:
        if name not in self.names:
            raise KeyError(name)
        if name in self.irregular_columns:
            return self.irregular_columns[name]
        column = self.batch.get_cast_column(name) if self.is_typed else self.batch.columns[name]
        values = column.to_python(absent=ABSENT)
        (self.irregular_columns if column.encoding == PICKLED or column.data.dtype.is_nested() else self)[name] = values
        return values


class LazyMapping(MutableMapping[Any, Any]):
    """A mapping whose subclass builds the dict `inner` when all the items are needed."""

    __slots__ = ()

    @property
    def inner(self) -> dict[Any, Any]:
        raise NotImplementedError

    def __iter__(self) -> Iterator[Any]:
        return iter(self.inner)

    def __len__(self) -> int:
        return len(self.inner)

    def __repr__(self) -> str:
        return repr(self.inner)


class Row(LazyMapping):
    """A dict-like view of one row of a batch. Only the columns that are read are converted to Python values."""

    __slots__ = ("_cells", "_cursor", "_edits", "_index")
    _cells: _BatchValues | None
    _cursor: RowCursor  # set only when `_cells` is released
    _index: int
    _edits: dict[Any, Any]

    def __getitem__(self, name: Any) -> Any:
        cells = self._cells
        if name in self._edits or cells is None:
            value = self._edits[name]
        elif name in cells:
            return cells[name][self._index]
        else:
            value = cells.convert_column(name)[self._index]
            if type(value) not in _IMMUTABLE_TYPES:
                self._edits[name] = value  # the caller may mutate it
        if value is ABSENT:
            raise KeyError(name)
        return value

    def __setitem__(self, name: Any, value: Any) -> None:
        self._edits[name] = value

    def __delitem__(self, name: Any) -> None:
        self[name]  # raises KeyError if the key is absent
        if self._cells is None:
            del self._edits[name]
        else:
            self._edits[name] = ABSENT

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (self.copy(),)

    def __or__(self, other: Mapping[Any, Any]) -> dict[Any, Any]:
        return {**self.inner, **other}

    def __ror__(self, other: Mapping[Any, Any]) -> dict[Any, Any]:
        return {**other, **self.inner}

    def keys(self) -> Any:
        return self.inner.keys()

    def values(self) -> Any:
        return self.inner.values()

    def items(self) -> Any:
        return self.inner.items()

    def copy(self) -> dict[Any, Any]:
        return self.inner.copy()

    @property
    def inner(self) -> dict[Any, Any]:
        """The row as a dict, which from now on stores all its values. The name is that of dpp's `LazyJsonLine`."""
        cells = self._cells
        if cells is not None:
            index, edits = self._index, self._edits
            values = {
                name: edits[name] if name in edits else (cells.get(name) or cells.convert_column(name))[index]
                for name in cells.names
            } | edits
            if cells.irregular_columns or edits:
                values = {name: value for name, value in values.items() if value is not ABSENT}
            self._cursor = cells.cursor
            self._cells, self._edits = None, values
        return self._edits

    def _evaluate(self) -> dict[Any, Any]:
        """Return a new dict of the row's values. Processors call this method of dpp's `LazyJsonLine`."""
        return self.copy()

    @property
    def dirty(self) -> bool:
        """Whether the row may differ from the one that was received."""
        return self._cells is None or bool(self._edits)


def describe_row(row: Row) -> str:
    """Return the resource, the row number and the source line of a row that `iterate_rows` produced."""
    cursor = row._cursor if row._cells is None else row._cells.cursor
    return cursor.describe_row(row._index)


def iterate_rows(batches: Iterable[Batch], *, typed: bool) -> Iterator[Row]:
    """Return the rows of `batches`. If `typed` is true, values are cast to their fields' types."""
    return itertools.chain.from_iterable(_iterate_batch_rows(_BatchValues(batch, typed)) for batch in batches)


def _iterate_batch_rows(cells: _BatchValues) -> Iterator[Row]:
    for index in cells.cursor.open():
        row = Row()  # an `__init__` call would double the cost per row
        row._cells, row._index, row._edits = cells, index, {}
        yield row
    cells.cursor.close()


class BatchBuilder:
    """Converts the rows and tables that a step yields to batches of about `max_bytes`.

    A row from an input batch is stored as its index and its edits, so its other columns are never converted.
    """

    def __init__(self, items: Iterable[Any], max_bytes: int) -> None:
        self._items = items
        self._max_bytes = max_bytes
        self._base: _BatchValues | None = None
        self._indexes: list[int | None] = []
        self._edits: list[dict[Any, Any]] = []
        self._lock = threading.Lock()

    def __iter__(self) -> Iterator[Batch]:
        indexes = self._indexes
        all_edits = self._edits
        base = self._base
        byte_count = row_count = 0
        rows_until_sample = 1
        for item in self._items:
            if type(item) is Row and (cells := item._cells) is not None and (cells is base or _is_newer(cells, base)):
                if cells is not base:
                    yield from self.flush()
                    base = self._base = cells
                    byte_count = row_count = 0
                index, edits = item._index, item._edits.copy()
            elif type(item) is dict:
                index, edits = None, item.copy()
            elif isinstance(item, Mapping):
                index, edits = None, dict(item.items())
            else:
                yield from self.flush()
                yield from _convert_table(item)
                continue
            for name in edits:
                if type(edits[name]) not in _IMMUTABLE_TYPES:
                    edits[name] = _pickle_value(name, edits[name])
            indexes.append(index)
            all_edits.append(edits)
            rows_until_sample -= 1
            if not rows_until_sample:
                row_bytes = 1 + sum(map(getsizeof, edits.values())) - _OBJECT_HEADER_BYTES * len(edits)
                rows_until_sample = max(1, min(_MAX_ROWS_PER_SIZE_SAMPLE, self._max_bytes // (8 * row_bytes)))
                byte_count += rows_until_sample * row_bytes
                row_count += rows_until_sample
                if byte_count > self._max_bytes or row_count > _MAX_BATCH_ROWS:
                    yield from self.flush()
                    byte_count = row_count = 0
        yield from self.flush()

    def flush(self) -> list[Batch]:
        """Return the pending rows as zero or one batches. Another thread may call this while the step is running."""
        with self._lock:
            count = len(self._edits)
            indexes = self._indexes[:count]
            edits = self._edits[:count]
            base = self._base
            del self._indexes[:count], self._edits[:count]
            return [_build_batch(base, indexes, edits)] if count else []


def _is_newer(cells: _BatchValues, base: _BatchValues | None) -> bool:
    return base is None or cells.sequence_number > base.sequence_number


def _convert_table(item: Any) -> Iterator[Batch]:
    if isinstance(item, Batch):
        yield item
    elif isinstance(item, pl.DataFrame):
        yield Batch.from_polars(item)
    elif isinstance(item, pl.LazyFrame):
        yield from map(Batch.from_polars, item.collect_batches())
    else:
        message = f"A row must be a dict, but the step yielded a {type(item).__name__}: {format_value(item)}"
        raise DataError(message, code="invalid-row")


def _pickle_value(name: Any, value: Any) -> Pickled:
    try:
        return Pickled(pickling.dumps(value))
    except Exception as error:
        message = f"Field {name!r}: {format_value(value)} cannot be serialized for the next step: {error}"
        raise DataError(message, code="unserializable-value") from None


def _build_batch(base: _BatchValues | None, indexes: list[int | None], edits: list[dict[Any, Any]]) -> Batch:
    """Return a batch with a row for each of `edits`, applied to the row of `base` at its index, if it has one."""
    names = dict.fromkeys(edits[0])
    if len(set().union(*edits)) > len(names):
        names = dict.fromkeys(itertools.chain.from_iterable(edits))
    new_row_count = indexes.count(None)
    if base is None or new_row_count == len(indexes):
        batch = Batch({}, len(edits))
    elif len(indexes) == len(base.batch) and indexes == list(range(len(indexes))):
        batch = base.batch
    else:
        batch = base.batch.take(pl.Series(values=indexes, dtype=pl.UInt32))
        if new_row_count:
            names |= dict.fromkeys(batch.columns)
    columns = {name: _apply_edits(name, batch.columns.get(name), indexes, edits) for name in names}
    return batch.replace_columns(columns)


def _apply_edits(name: Any, original: Column | None, indexes: list[int | None], edits: list[dict[Any, Any]]) -> Column:
    values = [row.get(name, ABSENT) for row in edits]
    if original is None:
        return Column.from_python(values)
    edited_indexes = [index for index, row in enumerate(edits) if name in row or indexes[index] is None]
    edited = Column.from_python([values[index] for index in edited_indexes])
    if len(edited_indexes) == len(edits):
        return edited
    if (edited.encoding != PLAIN and edited.encoding == original.encoding != PICKLED) or (
        edited.is_text and original.is_text
    ):
        return Column(original.data.clone().scatter(edited_indexes, edited.data), original.encoding)
    merged = original.to_python(absent=ABSENT)
    for index in edited_indexes:
        merged[index] = values[index]
    return Column.from_python(merged)
