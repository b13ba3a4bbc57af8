"""Comparing the rows of two versions of a table, by digest and within a memory limit."""

import glob
import tempfile
from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl

from streamdag.checks.versions.table import VersionTable
from streamdag.columnar.batch import Batch
from streamdag.columnar.casting import nullify_missing_values, to_canonical_text, to_equality_keys
from streamdag.columnar.column import Column
from streamdag.columnar.field import Field
from streamdag.compute.duckdb_engine import DuckDBEngine
from streamdag.model.descriptor import NUMERIC_TYPES
from streamdag.process.thread_map import WORKER_THREAD_COUNT, map_in_threads

_MAX_EXACT_FLOAT_DIGITS = 15
# DuckDB's memory for numbering unmatched rows grows with their count, so the keys are processed in ranges.
_MEMORY_PER_ROW = 25
_OLD_SIDE = -1
_NEW_SIDE = 1
# Returns values that are equal where one field's cells are equal.
type _Normalizer = Callable[[Batch], pl.Series]
# The 1-based numbers of an old row and a new row. One is None for an added or a removed row.
type _RowPair = tuple[Any, Any]

# Rows that both versions have cancel out. Of the rest, an old and a new row with the same key are a changed row.
# Numbering the occurrences keeps that correct when rows or keys repeat.
_INSERT_DIFFERENCES = """
insert into differences
with key_range as not materialized (from digests where key between $first::ubigint and $last::ubigint),
surplus as (select key, cells, sum(side) as net_count from key_range group by all having net_count != 0),
unmatched as (
    select key, side, row from key_range join surplus using (key, cells) where side * net_count > 0
    qualify row_number() over (partition by key, cells order by row desc) <= abs(net_count)
),
numbered as (select *, row_number() over (partition by key, side order by row) as occurrence from unmatched)
select min(row) filter (side < 0) as old_row, min(row) filter (side > 0) as new_row
from numbered group by key, occurrence"""
_CONDITIONS = {"added": "old_row is null", "removed": "new_row is null", "changed": "old_row > 0 and new_row > 0"}


class RowDiff(NamedTuple):
    old_count: int | None
    new_count: int | None
    added: int = 0
    removed: int = 0
    changed: int = 0
    key: Sequence[str] = ()  # the fields by which rows were paired
    samples: Mapping[str, list[Any]] = frozendict()  # by "added", "removed" and "changed"


def compare_rows(new: VersionTable, old: VersionTable, engine: DuckDBEngine, max_samples: int) -> RowDiff:
    """Compare the fields that both tables have. Each is read once, and again as far as its last sample."""
    normalizers = {name: _select_normalizer(name, new, old) for name in new.fields if name in old.fields}
    keys = (table.primary_key for table in (new, old))
    key = next((fields for fields in keys if fields and normalizers.keys() >= set(fields)), ())
    with tempfile.TemporaryDirectory(dir=engine.directory) as directory:
        old_count = _spill_digests(old, _OLD_SIDE, normalizers, key, Path(directory))
        new_count = _spill_digests(new, _NEW_SIDE, normalizers, key, Path(directory))
        if not (old_count or new_count):
            return RowDiff(0, 0, key=key)
        with engine.connect(preserve_insertion_order=False) as database:
            database.read_parquet(f"{glob.escape(directory)}/*").create_view("digests")
            database.execute("create table differences (old_row bigint, new_row bigint)")
            range_count = 1 + (old_count + new_count) * _MEMORY_PER_ROW // engine.memory_limit
            for start, stop in pairwise(2**64 * index // range_count for index in range(range_count + 1)):
                database.execute(_INSERT_DIFFERENCES, {"first": start, "last": stop - 1})
            counts = ", ".join(f"count(*) filter ({condition})" for condition in _CONDITIONS.values())
            [(added, removed, changed)] = database.sql(f"select {counts} from differences").fetchall()
            sample_query = f"from differences where {{}} order by new_row, old_row limit {max_samples}"
            pairs = {
                change: database.sql(sample_query.format(condition)).fetchall()
                for change, condition in _CONDITIONS.items()
            }
    return RowDiff(old_count, new_count, added, removed, changed, key, _read_samples(new, old, pairs, normalizers, key))


def _read_samples(
    new: VersionTable,
    old: VersionTable,
    pairs: dict[str, list[_RowPair]],
    normalizers: dict[str, _Normalizer],
    key: Sequence[str],
) -> dict[str, list[Any]]:
    all_pairs = [pair for change_pairs in pairs.values() for pair in change_pairs]
    old_rows = _read_rows(old, [old_number for old_number, _ in all_pairs if old_number])
    new_rows = _read_rows(new, [new_number for _, new_number in all_pairs if new_number])

    def describe_change(old_row: Batch, new_row: Batch) -> dict[str, Any]:
        names = [name for name, normalize in normalizers.items() if normalize(old_row)[0] != normalize(new_row)[0]]
        return {
            "key": _format_row(new_row, key),
            "old": _format_row(old_row, names),
            "new": _format_row(new_row, names),
        }

    return {
        "added": [_format_row(new_rows[number]) for _, number in pairs["added"]],
        "removed": [_format_row(old_rows[number]) for number, _ in pairs["removed"]],
        "changed": [
            describe_change(old_rows[old_number], new_rows[new_number]) for old_number, new_number in pairs["changed"]
        ],
    }


def _spill_digests(
    table: VersionTable, side: int, normalizers: dict[str, _Normalizer], key: Sequence[str], directory: Path
) -> int:
    """Write 64-bit digests of each row's `key` and of its cells, and return the row count. The default key is all."""

    def spill_batch(batch: Batch) -> int:
        values = {name: normalize(batch) for name, normalize in normalizers.items()}
        cell_digests = _hash_columns(list(values.values()), len(batch))
        key_digests = _hash_columns([values[name] for name in key], len(batch)) if key else cell_digests
        frame = pl.DataFrame({"key": key_digests, "cells": cell_digests})
        frame = frame.with_columns(side=pl.lit(side, pl.Int8), row=pl.int_range(len(batch)) + batch.start + 1)
        frame.write_parquet(directory / f"{side}-{batch.start}", compression="uncompressed", statistics=False)
        return len(batch)

    return sum(map_in_threads(spill_batch, filter(len, table.read_batches()), WORKER_THREAD_COUNT))


def _hash_columns(columns: list[pl.Series], row_count: int) -> pl.Series:
    digests = pl.zeros(row_count, pl.UInt64, eager=True)
    for column in columns:
        digests = (digests + column.hash()).hash()
    return digests


def _select_normalizer(name: str, new: VersionTable, old: VersionTable) -> _Normalizer:
    """Compare the field `name` by value; or by canonical text, if its type has changed."""
    new_field = new.fields[name]
    old_field = old.fields[name]
    are_both_csv = new.descriptor.get("format") == old.descriptor.get("format") == "csv"
    # A dump writes each value of these types in only one way, so the text needs no cast.
    if (
        are_both_csv
        and new_field.descriptor == old_field.descriptor
        and new_field.type in ("integer", "date", "boolean")
    ):
        return lambda batch: nullify_missing_values(batch.get_column(name), batch.fields[name]).data
    normalize: Callable[[Column, Field], pl.Series]
    if {new_field.type, old_field.type} <= NUMERIC_TYPES:
        normalize = _hash_numbers
    elif new_field.type == old_field.type:
        normalize = to_equality_keys
    else:
        normalize = to_canonical_text
    return lambda batch: normalize(batch.get_cast_column(name), batch.fields[name])


def _hash_numbers(column: Column, field: Field) -> pl.Series:
    """Return a hash of each number in `column`.

    A float distinguishes numbers with few digits, and is much faster to compute than their equality keys.
    """

    def fits_float(text: pl.Series) -> pl.Series:
        is_short = text.str.len_bytes() <= _MAX_EXACT_FLOAT_DIGITS
        return (is_short & ~text.str.contains("E", literal=True)).fill_null(True)

    text = to_canonical_text(column, field)
    if not (is_exact := fits_float(text)).all():
        text = to_equality_keys(column, field)
        is_exact = fits_float(text)
    floats = text.cast(pl.Float64, strict=False) + 0.0  # the addition converts -0.0 to 0.0
    return floats.hash().zip_with(is_exact, text.hash())


def _read_rows(table: VersionTable, row_numbers: list[int]) -> dict[int, Batch]:
    """Return a batch of one row for each of `row_numbers`. Reading stops after the last of them."""
    remaining = sorted(row_numbers, reverse=True)
    rows = {}
    for batch in table.read_batches() if remaining else ():
        while remaining and remaining[-1] <= batch.start + len(batch):
            number = remaining.pop()
            rows[number] = batch.take(pl.Series([number - batch.start - 1]))
        if not remaining:
            break
    return rows


def _format_row(row: Batch, names: Sequence[str] | None = None) -> dict[str, str | None]:
    return {
        name: to_canonical_text(row.get_cast_column(name), row.fields[name])[0]
        for name in (row.fields if names is None else names)
    }
