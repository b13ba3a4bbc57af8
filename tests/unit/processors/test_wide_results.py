"""A step whose output rows are much wider than its input rows builds them in small batches."""

from importlib import import_module

import pytest

from streamdag.testing import run_processor

ROW_COUNT = 10_000
CELL_BYTES = 10_000
PARAMETERS = {
    "join": {"source": {"name": "s", "key": ["k"]}, "target": {"name": "t", "key": ["k"]}, "fields": {"wide": None}},
    "sql": {"name": "t", "query": f"select repeat(k::varchar, {CELL_BYTES}) as wide from t"},
    "add_computed_field": {
        "resources": "t",
        "fields": [{"operation": "format", "target": "wide", "with_": "{k}" + "x" * (CELL_BYTES - 1)}],
    },
}


@pytest.mark.parametrize("name", PARAMETERS)
def test_batches_are_bounded_by_bytes(name):
    lengths, sizes = [], []

    def record_size(batch):
        assert (batch["wide"].str.len_bytes() == CELL_BYTES).all()
        lengths.append(len(batch))
        sizes.append(batch.estimated_bytes)
        return batch.slice(0, 0)

    def measure_batches(package):  # in the same step, because the stream would split a large batch
        getattr(import_module(f"streamdag.processors.{name}"), name)(package, **PARAMETERS[name])
        package["t"].map_batches(record_size)

    tables = {"s": [{"k": 1, "wide": "x" * CELL_BYTES}], "t": [{"k": 1}] * ROW_COUNT}
    run_processor(measure_batches, tables)
    assert sum(lengths) == ROW_COUNT
    assert max(sizes) < 40_000_000
