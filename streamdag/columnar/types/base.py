"""The interface of a Table Schema type, and helpers for its implementations."""

from collections.abc import Callable
from typing import Any, Protocol

import polars as pl

from streamdag.errors import SpecError
from streamdag.model.descriptor import Descriptor

_MIN_DEDUPLICATED_ROWS = 5000
Parser = Callable[[Any], Any]


class UnrepresentableCellError(ValueError):
    """No polars type can represent the cell at `index` together with the rest of its column."""

    def __init__(self, index: int, message: str) -> None:
        super().__init__(message)
        self.index = index


class FieldDefinition(Protocol):
    """The attributes of a `Field` that its type reads."""

    name: str
    type: str
    format: str
    descriptor: Descriptor
    is_inferred: bool
    deduplicate: AdaptiveDeduplicator


class FieldType:
    """A Table Schema type.

    `create_parser` and `serialize` define it for single values. The methods on series are vectorized fast paths, and
    must give the same results.
    """

    name: str
    # If true, a cast column is stored as canonical text, the text that a dump writes, so that 1.50 stays 1.50.
    has_canonical_text = False
    # Text that matches this pattern is valid and canonical.
    canonical_pattern = ""

    def create_parser(self, field: FieldDefinition) -> Parser:
        """Return a function that parses a cell of `field`, and raises ValueError if the cell is invalid."""
        raise NotImplementedError

    def serialize(self, value: Any, field: FieldDefinition) -> str:
        return str(value)

    def deserialize(self, text: str) -> Any:
        """Return the value of the canonical `text`."""
        raise NotImplementedError

    def canonicalize(self, text: pl.Series, field: FieldDefinition) -> pl.Series:
        """Convert `text` to canonical text where that is cheap. No other result may match `canonical_pattern`."""
        return text

    def is_all_canonical(self, text: pl.Series, field: FieldDefinition) -> bool:
        return match_cells(field.deduplicate(text), self.canonical_pattern).all()

    def to_series(self, text: pl.Series) -> pl.Series:
        """Convert the canonical `text` to this type's polars type."""
        raise NotImplementedError

    def to_exact_series(self, text: pl.Series) -> pl.Series:
        """Like `to_series`, but raise UnrepresentableCellError if a value would change: user code may write it back."""
        return self.to_series(text)

    def to_key_text(self, text: pl.Series) -> pl.Series:
        """Normalize the canonical `text`, so that equal values have equal text."""
        return text

    def to_approximate_order(self, text: pl.Series) -> pl.Series | None:
        """Return a series in which a smaller item implies a smaller value. Equal items imply nothing."""
        return None

    def get_cast_hint(self, field: FieldDefinition, cell: Any) -> str:
        """Return a sentence that suggests how to make `cell` valid for `field`, or ''."""
        return ""


class AdaptiveDeduplicator:
    """Reduces each batch of a column to its distinct cells, until a batch has too few duplicates for that to help."""

    def __init__(self) -> None:
        self._is_effective = True

    def __call__(self, text: pl.Series) -> pl.Series:
        if not self._is_effective or len(text) < _MIN_DEDUPLICATED_ROWS:
            return text
        distinct = text.unique()
        self._is_effective = len(distinct) < len(text) / 4
        return distinct


def create_null_series(text: pl.Series) -> pl.Series:
    """Return a null for each cell of `text`, which is the result of a fast path that does not apply."""
    return text.clear(len(text))


def match_cells(text: pl.Series, pattern: str) -> pl.Series:
    """Return a mask of the cells of `text` that `pattern` matches in full. It is null for a null cell."""
    return text.str.contains(f"^(?:{pattern})$")


def map_masked_cells(text: pl.Series, mask: pl.Series, convert: Callable[[str], str | None]) -> pl.Series:
    """Return `text` with `convert` applied where `mask` is true. It is called once for each distinct cell."""
    indexes = mask.arg_true()
    if indexes.is_empty():
        return text
    cells = text.gather(indexes)
    distinct = cells.unique()
    converted = pl.Series([convert(cell) for cell in distinct.to_list()], dtype=pl.String)
    return text.clone().scatter(indexes, cells.replace_strict(distinct, converted, return_dtype=pl.String))


def require_string(cell: Any) -> str:
    if not isinstance(cell, str):
        raise ValueError(cell)
    return cell


def create_frictionless_parser(field: FieldDefinition, *keys: str) -> Parser:
    """Return frictionless's parser for `field` with the properties `keys`. Only rare types need that slow import."""
    import frictionless

    descriptor = {"name": "value", "type": field.type, "format": field.format}
    descriptor |= {key: field.descriptor[key] for key in keys if key in field.descriptor}
    try:
        read_cell = frictionless.Field.from_descriptor({**descriptor, "missingValues": []}).create_cell_reader()
    except frictionless.FrictionlessException as error:
        reasons = "; ".join(reason.note for reason in error.reasons) or error.error.note
        message = f"Field {field.name!r} is not a valid {field.type} field: {reasons}"
        raise SpecError(message, code="invalid-field") from None

    def parse(cell: Any) -> Any:
        value, errors = read_cell(cell)
        if errors:
            raise ValueError(cell)
        return value

    return parse
