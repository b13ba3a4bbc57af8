"""The size of decoded Parquet batches."""

import pyarrow as pa
import pyarrow.parquet
import pytest

from support.formats import open_file


def repeat_dictionary_value(count, length):
    return pa.DictionaryArray.from_arrays(pa.array([0] + [1] * (count - 1), pa.int32()), ["", "x" * length])


@pytest.mark.parametrize("layout", ["dictionary", "stored dictionary", "nested", "skewed", "prefixes"])
def test_decoded_batches_stay_small(tmp_path, layout):
    """Each file decodes to 200 MB."""
    array = repeat_dictionary_value(20_000, 10_000)
    options = {"store_schema": layout == "stored dictionary"}
    if layout == "nested":
        array = pa.ListArray.from_arrays(range(0, 20_001, 10), array)
    elif layout == "skewed":
        array = pa.chunked_array([pa.repeat("", 100_000), *[pa.repeat("x" * 100_000, 100)] * 20])
        options["use_dictionary"] = False
    elif layout == "prefixes":
        array = pa.chunked_array([pa.repeat("x" * 10_000, 1000)] * 20)
        options |= {"use_dictionary": False, "column_encoding": "DELTA_BYTE_ARRAY"}
    pyarrow.parquet.write_table(pa.table({"v": array}), tmp_path / "t.parquet", **options)
    table = open_file(tmp_path / "t.parquet", block_bytes=1 << 20)
    row_count = 0
    baseline = pa.total_allocated_bytes()
    for batch in table.read_batches():
        row_count += len(batch)
        assert batch.estimated_bytes < 4 << 20
        assert pa.total_allocated_bytes() - baseline < 100 << 20
    assert row_count == len(array)
