"""Editing the text of cells."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import polars as pl

from streamdag.columnar.batch import Batch
from streamdag.columnar.casting import cast_column
from streamdag.columnar.column import Column
from streamdag.columnar.concatenation import replace_masked_cells
from streamdag.columnar.types import FIELD_TYPES
from streamdag.compute.regex_replace import replace_pattern
from streamdag.compute.template import format_column
from streamdag.errors import SpecError

_METACHARACTER = re.compile(r"[\\.^$*+?{}\[\]|()]")


class Substitution(NamedTuple):
    pattern: re.Pattern[str]
    replacement: str


def compile_substitution(pattern: str, replacement: str) -> Substitution:
    try:
        expression = re.compile(pattern)
        expression.sub(replacement, "")  # validates the group references
    except (re.error, IndexError) as error:
        raise SpecError(f"Cannot replace {pattern!r} with {replacement!r}: {error}.", code="invalid-pattern") from None
    return Substitution(expression, replacement)


def apply_substitutions(batch: Batch, name: str, substitutions: Sequence[Substitution]) -> Batch:
    """Edit the column `name`. A null stays null, unless a pattern is exactly `None`."""
    column = batch.get_column(name)
    field = batch.get_field(name)
    text = original_text = column.data if column.is_text else format_column(batch, name)
    for pattern, replacement in substitutions:
        if pattern.pattern.strip("^$") == "None":
            text = text.fill_null("None")
        text = _substitute_text(text, pattern, replacement)
    if not column.is_text and field.type == "any":  # no later cast would restore the types of the other cells
        is_edited = text.ne_missing(original_text)
        return batch.replace_columns({name: replace_masked_cells(column, Column(text.filter(is_edited)), is_edited)})
    if not column.is_text and field.field_type.has_canonical_text:
        # The text came from cast values, so it has the default format and not the field's.
        values, invalid_mask = cast_column(Column(text), field.with_default_format)
        if invalid_mask is None and cast_column(Column(text), field).column.data.ne_missing(values.data).any():
            return batch.replace_columns({name: values})
    return batch.replace_columns({name: Column(text)})


def _substitute_text(text: pl.Series, pattern: re.Pattern[str], replacement: str) -> pl.Series:
    if pattern.pattern and not _METACHARACTER.search(pattern.pattern) and "\\" not in replacement:
        return text.str.replace_all(pattern.pattern, replacement, literal=True)
    return replace_pattern(text, pattern, replacement)


def uncast_columns(batch: Batch, names: Iterable[str]) -> Batch:
    """Turn those of the columns `names` that contain cast values as canonical text into plain text."""
    columns = {name: batch.get_column(name) for name in names}
    return batch.replace_columns(
        {name: Column(column.data) for name, column in columns.items() if column.encoding in FIELD_TYPES}
    )
