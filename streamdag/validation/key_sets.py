"""Spills key columns to disk as rows stream through a step, so that the keys can be checked afterwards."""

import tempfile
from dataclasses import dataclass, field
from pathlib import Path

import polars as pl

from streamdag.columnar.batch import Batch
from streamdag.columnar.casting import to_canonical_text, to_equality_keys
from streamdag.model.keys import Key


@dataclass
class KeySet:
    """The spilled key columns of one resource: Parquet files with `row`, `line`, and a column per field."""

    columns: dict[str, str]  # the generated column name for each field name
    files: dict[str, str | None] = field(default_factory=dict)  # the source file of each path's rows


class KeySets:
    """The keys of one package, and the key set of each resource that they involve."""

    def __init__(self, keys: list[Key], directory: Path) -> None:
        self.keys = keys
        self.by_resource: dict[str, KeySet] = {}
        for key in self.keys:
            for resource, name in key.columns:
                columns = self.by_resource.setdefault(resource, KeySet({})).columns
                columns.setdefault(name, f"key{len(columns)}")
        self.directory = Path(tempfile.mkdtemp(prefix="keys-", dir=directory)) if self.keys else directory
        self._file_count = 0
        # The unique keys whose values have been strictly ascending so far, each with its last row.
        self._ascending_keys: dict[Key, pl.DataFrame | None] = {key: None for key in keys if not key.parent}

    @property
    def unverified_keys(self) -> list[Key]:
        """The keys that need a check. Strictly ascending values are unique, so their keys need none."""
        return [key for key in self.keys if key not in self._ascending_keys]

    def spill_batch(self, batch: Batch, excluded_mask: pl.Series | None = None) -> Batch:
        """Write the key columns of `batch`, without the rows in `excluded_mask`, and return `batch` unchanged."""
        key_set = self.by_resource.get(batch.resource)
        if key_set is None or not len(batch):
            return batch
        columns: dict[str, pl.Series] = {}
        for name, alias in key_set.columns.items():
            columns |= _build_key_columns(batch, name, alias)
        frame = pl.DataFrame(columns).with_columns(
            row=pl.int_range(batch.start + 1, batch.start + 1 + len(batch)),
            line=pl.lit(batch.lines).cast(pl.Int64),
        )
        if excluded_mask is not None and (frame := frame.filter(~excluded_mask)).is_empty():
            return batch
        for key in [key for key in self._ascending_keys if key.resource == batch.resource]:
            self._update_ascending_key(key, frame.select(key_set.columns[name] for name in dict.fromkeys(key.fields)))
        self._file_count += 1
        path = self.directory / f"{self._file_count}.parquet"
        frame.write_parquet(path, compression="uncompressed", statistics=False)
        key_set.files[str(path)] = batch.source
        return batch

    def _update_ascending_key(self, key: Key, cells: pl.DataFrame) -> None:
        if (last_row := self._ascending_keys.pop(key)) is not None:
            if last_row.schema != cells.schema:
                return
            cells = pl.concat([last_row, cells])
        is_ascending = pl.lit(False)
        for name in reversed(cells.columns):
            is_ascending = (pl.col(name) > pl.col(name).shift()) | (
                (pl.col(name) == pl.col(name).shift()) & is_ascending
            )
        if not any(cells.null_count().row(0)) and cells.select(is_ascending.slice(1).all()).item():
            self._ascending_keys[key] = pl.DataFrame(cells.tail(1).to_dict(as_series=False), schema=cells.schema)


def _build_key_columns(batch: Batch, name: str, alias: str) -> dict[str, pl.Series]:
    column = batch.get_cast_column(name)
    field = batch.fields[name]
    keys = to_equality_keys(column, field)
    if field.type == "integer" and (integers := keys.cast(pl.Int64, strict=False)).null_count() == keys.null_count():
        keys = integers
    if field.type in ("number", "datetime", "time"):
        # Messages need the canonical text: the key of 1.10 is 1.1, and that of an instant is a count of seconds.
        return {alias: keys, f"{alias}_text": to_canonical_text(column, field)}
    return {alias: keys}
