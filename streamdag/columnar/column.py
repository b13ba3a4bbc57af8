"""One column of a batch, in its current encoding."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, datetime, time
from decimal import Decimal
from enum import Enum
from types import SimpleNamespace
from typing import Any

import polars as pl

from streamdag.columnar import pickling
from streamdag.columnar.types import FIELD_TYPES
from streamdag.columnar.types.numeric import WORKING_SCALE, strip_trailing_zeros

PLAIN = "plain"
PICKLED = "pickled"


class _Absent(Enum):
    ABSENT = "absent"


# The value of a key that a row does not have. It is distinct from None.
ABSENT = _Absent.ABSENT


class Pickled(bytes):
    """A value that was pickled when its row was yielded, so that later mutation does not affect it."""


_NATIVE_DTYPES: dict[type, type[pl.DataType]] = {
    str: pl.String,
    int: pl.Int64,
    float: pl.Float64,
    bool: pl.Boolean,
    date: pl.Date,
}


@dataclass(frozen=True, slots=True)
class Column:
    """A series, and the `encoding` that defines how its cells map to Python values.

    PLAIN: the values are the series' own. Text that has not been cast is plain.
    PICKLED: each cell is a pickle, and null means that the row has no such key.
    The name of a type with canonical text: each cell is the canonical text of a valid value of that type.
    """

    data: pl.Series
    encoding: str = PLAIN

    @classmethod
    def from_python(cls, values: Sequence[Any]) -> Column:
        """Return `values` in the cheapest encoding that preserves them exactly."""
        types = set(map(type, values)) - {type(None)} or {str}
        value_type = types.pop() if len(types) == 1 else None
        if value_type in _NATIVE_DTYPES:
            try:
                return cls(pl.Series(values=values, dtype=_NATIVE_DTYPES[value_type]))
            except TypeError, ValueError, OverflowError:
                pass  # an integer beyond 64 bits, or text with a lone surrogate
        elif value_type is Decimal:
            return cls(_create_string_series([None if value is None else str(value) for value in values]), "number")
        elif value_type in (datetime, time) and not any(
            value.tzinfo or value.fold for value in values if value is not None
        ):
            texts = [None if value is None else value.isoformat() for value in values]
            return cls(_create_string_series(texts), value_type.__name__)
        cells = [
            None if value is ABSENT else bytes(value) if type(value) is Pickled else pickling.dumps(value)
            for value in values
        ]
        return cls(pl.Series(values=cells, dtype=pl.Binary), PICKLED)

    @classmethod
    def from_polars(cls, series: pl.Series) -> Column:
        dtype = series.dtype
        if isinstance(dtype, pl.Decimal):
            text = series.cast(pl.String)
            # Trailing zeros at the working scale are padding, not significant digits.
            return cls(strip_trailing_zeros(text) if dtype.scale >= WORKING_SCALE else text, "number")
        if isinstance(dtype, pl.Datetime) and dtype.time_unit == "ns" and (series.dt.nanosecond() % 1000 != 0).any():
            # Python's datetime would truncate the nanoseconds.
            return cls(series.dt.strftime("%Y-%m-%dT%H:%M:%S%.f" + ("%:z" if dtype.time_zone else "")), "datetime")
        if dtype == pl.Time and (series.dt.nanosecond() % 1000 != 0).any():
            return cls(series.dt.strftime("%H:%M:%S%.f"), "time")
        if dtype == pl.Int128:
            return cls(series.cast(pl.String), "integer")
        if dtype == pl.Object:
            return cls.from_python(series.to_list())
        if dtype in (pl.Null, pl.Categorical, pl.Enum):
            return cls(series.cast(pl.String))
        return cls(series)

    @classmethod
    def repeat(cls, value: Any, length: int) -> Column:
        single = cls.from_python([value])
        return cls(single.data.new_from_index(0, length), single.encoding)

    @property
    def is_text(self) -> bool:
        return self.encoding == PLAIN and self.data.dtype == pl.String

    def to_python(self, absent: Any = None) -> list[Any]:
        if self.encoding == PLAIN:
            return self.data.to_list()
        if self.encoding == PICKLED:
            return [absent if cell is None else pickling.loads(cell) for cell in self.data.to_list()]
        deserialize = FIELD_TYPES[self.encoding].deserialize
        return [None if cell is None else deserialize(cell) for cell in self.data.to_list()]

    def to_polars(self) -> pl.Series:
        if self.encoding == PLAIN:
            return self.data
        if self.encoding != PICKLED:
            return FIELD_TYPES[self.encoding].to_series(self.data)
        values = self.to_python()
        reencoded = Column.from_python(values)
        return pl.Series(values=values, dtype=pl.Object) if reencoded.encoding == PICKLED else reencoded.to_polars()

    def is_null(self) -> pl.Series:
        nulls = self.data.is_null()
        return nulls | (self.data == pl.Series([pickling.dumps(None)])) if self.encoding == PICKLED else nulls

    def fill_absent(self) -> Column:
        """Return the column with None for each row that has no such key."""
        if self.encoding != PICKLED:
            return self
        return Column(self.data.fill_null(pl.Series([pickling.dumps(None)])), PICKLED)

    def create_nulls(self, length: int) -> Column:
        """Return a column of `length` None values in this column's encoding."""
        return Column(self.data.clear(length), self.encoding).fill_absent()

    def take(self, indexes: pl.Series) -> Column:
        return Column(self.data.gather(indexes), self.encoding)

    def get_cell(self, index: int) -> Any:
        return Column(self.data.slice(index, 1), self.encoding).to_python()[0]

    def __len__(self) -> int:
        return len(self.data)


def from_arrow(array: Any) -> pl.Series:
    """Convert `array` through the Arrow C interface. Given a pyarrow array, polars would import pyarrow.compute."""
    method = "__arrow_c_array__" if hasattr(array, "__arrow_c_array__") else "__arrow_c_stream__"
    exporter: Any = SimpleNamespace(**{method: getattr(array, method)})
    return pl.Series(exporter)


def _create_string_series(values: list[str | None]) -> pl.Series:
    return pl.Series(values=values, dtype=pl.String)


def arrow_to_frame(records: Any) -> pl.DataFrame:
    """Convert a pyarrow record batch or table with `from_arrow`."""
    return pl.DataFrame(dict(zip(records.schema.names, map(from_arrow, records.columns), strict=True)))
