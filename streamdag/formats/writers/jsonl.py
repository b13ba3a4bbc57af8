"""JSON Lines: an object on each line, with its keys in the schema's order, and every digit of its numbers."""

import polars as pl

from streamdag.columnar.batch import Batch
from streamdag.columnar.field import Field
from streamdag.formats import writing
from streamdag.formats.json import serialization

ALSO = ("ndjson",)


class Writer(writing.Writer):
    format = "jsonl"
    mediatype = "application/jsonl"
    stores_json_values = True
    distinguishes_null = True
    like_dpp = False

    def write(self, batch: Batch) -> None:
        self.file.write(serialization.encode_terminated(self._serialize_rows(batch), "\n"))

    def finish(self) -> None:
        super().finish()
        self.describe_native_nulls()

    def _serialize_rows(self, batch: Batch) -> pl.Series:
        cells = {field.name: self._serialize_column(batch, field) for field in self.fields}
        return serialization.serialize_objects(cells, like_dpp=self.like_dpp)

    def _serialize_column(self, batch: Batch, field: Field) -> pl.Series:
        column = batch.columns[field.name]
        if serialization.is_nested(column, field):
            return serialization.serialize_nested_cells(column, field, like_dpp=self.like_dpp)
        return serialization.serialize_cells(column, self.text(batch, field), field, like_dpp=self.like_dpp)
