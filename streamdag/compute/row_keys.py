"""Encodes each row's key as one string, for joins and deduplication."""

import os
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import reduce
from operator import and_

import polars as pl

from streamdag.columnar.batch import Batch
from streamdag.columnar.casting import cast_column, nullify_missing_values, to_equality_keys
from streamdag.columnar.column import Column
from streamdag.columnar.field import TEXT_TYPES
from streamdag.compute.template import Template, format_column

ROW_NUMBER = "#"
_NULL_SUFFIX = f"\0{os.urandom(8).hex()}"  # ends the key of a null; no cell contains it


class TupleKey:
    """A key of the fields `names`, compared by value, or as text for those in `text_names`.

    Keys sort as dpp's do, which are the fields' texts joined with colons.
    """

    def __init__(self, names: Sequence[str], text_names: Collection[str] = ()) -> None:
        self.names = names
        self._text_names = text_names
        self._null_texts: dict[str, str] = {}

    def __call__(self, batch: Batch, *, nulls_match: bool) -> pl.Series:
        """Return the key of each row. Unless `nulls_match` is true, it is null if any of its fields is."""
        batch = _add_row_number(batch, self.names)
        parts = [self._encode_field(batch, name) for name in self.names]
        texts = [pl.lit(self._fill_nulls(batch, name, part)) for name, part in zip(self.names, parts, strict=True)]
        is_complete = pl.all_horizontal(True, *(pl.lit(part.is_not_null()) for part in parts))
        if len(parts) == 1:
            key = texts[0]
            if parts[0].null_count():
                key = pl.when(is_complete).then(key).otherwise(key + _NULL_SUFFIX)
        else:  # the lengths distinguish (x:y, z) from (x, y:z)
            lengths = [pl.lit(part.str.len_bytes()).cast(pl.String).fill_null("") for part in parts]
            empty_text = pl.lit(pl.repeat("", len(batch), eager=True))
            key = pl.concat_str(pl.concat_str(texts or [empty_text], separator=":"), *lengths, separator="\0")
        return pl.select(key if nulls_match else pl.when(is_complete).then(key)).to_series()

    def _encode_field(self, batch: Batch, name: str) -> pl.Series:
        field = batch.get_field(name)
        column = nullify_missing_values(batch.get_column(name), field)
        if name in self._text_names or field.type in TEXT_TYPES:
            text = format_column(_remove_inferred_types(batch.replace_columns({name: column})), name)
            return text.set(column.is_null(), None)
        cast_cells, invalid_mask = cast_column(column, field)
        keys = to_equality_keys(cast_cells, field)
        # Invalid cells, which a later step may correct, are compared as text.
        return keys if invalid_mask is None else format_column(batch, name).zip_with(invalid_mask, keys)

    def _fill_nulls(self, batch: Batch, name: str, part: pl.Series) -> pl.Series:
        if not part.null_count():
            return part
        null_text = "None" if batch.get_column(name).is_null().any() else ""
        return part.fill_null(self._null_texts.setdefault(name, null_text))


class NullableKey(TupleKey):
    """A key that is null if all its fields are, as such a row has nothing that identifies it."""

    def __call__(self, batch: Batch, *, nulls_match: bool) -> pl.Series:
        return super().__call__(batch, nulls_match=nulls_match).set(select_null_keys(batch, self.names), None)


def select_null_keys(batch: Batch, names: Sequence[str]) -> pl.Series:
    """Return the mask of the rows that have no value in any of the fields `names`."""
    masks = (nullify_missing_values(batch.get_column(name), batch.get_field(name)).is_null() for name in names)
    return reduce(and_, masks)


class TemplateKey:
    """A key from a format string. Rows match if their rendered texts are equal."""

    def __init__(self, text: str) -> None:
        self._template = Template(text)
        self.names = self._template.names

    def __call__(self, batch: Batch, *, nulls_match: bool) -> pl.Series:
        if not self._template.has_formats:
            batch = _remove_inferred_types(batch)
        return self._template.render(_add_row_number(batch, self.names))


def _remove_inferred_types(batch: Batch) -> Batch:
    """Return `batch` with its inferred fields as strings, so that inference cannot make equal cells unequal."""
    fields = {name: field.as_string_field if field.is_inferred else field for name, field in batch.fields.items()}
    return replace(batch, fields=fields)


def _add_row_number(batch: Batch, names: Sequence[str]) -> Batch:
    if ROW_NUMBER not in names or ROW_NUMBER in batch.names:
        return batch
    return batch.replace_columns({ROW_NUMBER: Column(pl.int_range(len(batch), eager=True) + batch.start + 1)})
