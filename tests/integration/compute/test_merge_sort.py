import math
import random

import polars as pl
import pytest

from streamdag.columnar.batch import Batch
from streamdag.compute.duckdb_engine import DuckDBEngine

FLOATS = [None, math.nan, math.inf, -math.inf, 0.0, 1.5, -2.0]
TEXTS = [None, "", "a", "B", "é", "a\0", "a longer text than twelve bytes", "😀"]


def sort_random_rows(directory, seed):
    """Return the original index of each row, in sorted order."""
    rng = random.Random(seed)
    keyed_batches = []
    row_count = 0
    for length in (rng.choice([0, 1, 30, 200]) for _ in range(25)):
        floats = pl.Series(rng.choices(FLOATS, k=length), dtype=pl.Float64)
        texts = pl.Series(rng.choices(TEXTS, k=length), dtype=pl.String)
        batch = Batch.from_polars(pl.DataFrame({"index": pl.int_range(row_count, row_count + length, eager=True)}))
        keyed_batches.append(([floats.sort() if seed % 3 else floats, texts], batch))
        row_count += length
    batches = DuckDBEngine(directory, 200_000_000, 2_000).sort_batches(keyed_batches, descending=bool(seed % 2))
    indexes = [index for batch in batches for index in batch.get_column("index").to_python()]
    assert len(indexes) == row_count
    return indexes


@pytest.mark.parametrize("seed", range(6))
def test_chunked_sort_matches_single_sort(tmp_path, monkeypatch, seed):
    expected = sort_random_rows(tmp_path, seed)
    monkeypatch.setattr(DuckDBEngine, "max_sort_bytes", [1, 5_000, 20_000][seed // 2])
    assert sort_random_rows(tmp_path, seed) == expected
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("max_sort_bytes", [1, 30_000, 10**9])
def test_query_result_is_sorted_for_any_chunk_size(tmp_path, monkeypatch, max_sort_bytes):
    monkeypatch.setattr(DuckDBEngine, "max_sort_bytes", max_sort_bytes)
    keys = random.Random(1).sample([*range(5_000), None], 5_001)
    frames = pl.DataFrame({"key": keys}).iter_slices(700)
    engine = DuckDBEngine(tmp_path, 200_000_000, 4_000)
    result = pl.concat(engine.run_sorted_query("select key * 2 as doubled, key from t", ["key"], t=frames))
    assert result.to_dict(as_series=False) == {"doubled": [*range(0, 10_000, 2), None]}
    assert not list(tmp_path.iterdir())


def test_rows_with_equal_keys_are_merged_exactly_once(tmp_path, monkeypatch):
    monkeypatch.setattr(DuckDBEngine, "max_sort_bytes", 30_000)
    rows = pl.DataFrame({"a": random.Random(1).choices(range(3), k=20_000), "b": 0, "n": range(20_000)})
    engine = DuckDBEngine(tmp_path, 200_000_000, 20_000)
    result = pl.concat(engine.run_sorted_query("select *, a as key from t", ["a", "b"], t=rows.iter_slices(700)))
    assert result["key"].is_sorted()
    assert result["n"].sort().equals(rows["n"])
