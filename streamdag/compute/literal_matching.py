"""Compares cells with the literals in a spec."""

from typing import Any

import polars as pl

from streamdag.columnar.batch import Batch
from streamdag.columnar.casting import cast_column, to_canonical_text, to_equality_keys
from streamdag.columnar.column import Column
from streamdag.columnar.field import Field, create_untyped_field
from streamdag.errors import SpecError


def match_literals(batch: Batch, name: str, literals: list[Any]) -> pl.Series:
    """Return a mask of the rows in which the field `name` equals one of `literals`, compared as the field's type.

    An invalid cell is compared without casting, so that a filter can remove it.
    """
    column = batch.get_column(name)
    field = batch.get_field(name)
    cast_cells, invalid_mask = cast_column(column, field)
    if field.type == "string" and column.is_text:
        literals = [variant for literal in literals for variant in _expand_boolean_literal(literal, column.data, name)]
    values = _parse_literals(field, literals)
    cast_values = cast_column(Column.from_python(values), field.with_default_format).column
    literal_keys = to_equality_keys(cast_values, field).drop_nulls()
    cell_keys = to_equality_keys(cast_cells, field)
    matches = cell_keys == literal_keys[0] if len(literal_keys) == 1 else cell_keys.is_in(literal_keys.implode())
    matches = matches.fill_null(None in values)
    if field.type == "any" and not cast_cells.is_text:
        matches |= _match_python_values(cast_cells, literals)  # so that 1 equals 1.0
    if invalid_mask is None:
        return matches
    text_matches = to_canonical_text(column, create_untyped_field(name)).is_in(list(map(str, literals)))
    return (text_matches.fill_null(False) | _match_python_values(column, literals)).zip_with(invalid_mask, matches)


def find_unparseable_literals(field: Field, literals: list[Any]) -> list[Any]:
    """Return the `literals` that are not valid values of `field`."""
    return [literal for literal in literals if not _parse_literals(field, [literal])]


def _expand_boolean_literal(literal: Any, cells: pl.Series, name: str) -> list[Any]:
    """Return the texts that a boolean `literal` may stand for. YAML also parses yes, no, on and off as booleans."""
    if not isinstance(literal, bool):
        return [literal]
    ambiguous = cells.filter(cells.str.to_lowercase().is_in(["yes", "on"] if literal else ["no", "off"]))
    if len(ambiguous):
        raise SpecError(
            f"YAML parses an unquoted {ambiguous[0]} as {str(literal).lower()}, but the field {name!r} contains text. "
            "Put the value in quotes.",
            code="ambiguous-literal",
        )
    return [str(literal), str(literal).lower(), str(literal).upper()]


def _parse_literals(field: Field, literals: list[Any]) -> list[Any]:
    values = []
    for literal in literals:
        try:
            values.append(field.parse_literal(literal))
        except ValueError:
            continue  # no valid cell can equal it
    return values


def _match_python_values(column: Column, literals: list[Any]) -> pl.Series:
    return pl.Series(values=[value in literals for value in column.to_python()], dtype=pl.Boolean)
