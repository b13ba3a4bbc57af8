import random
from collections import Counter

import pytest

from streamdag.columnar.batch import bind_batches
from streamdag.columnar.rows import BatchBuilder
from streamdag.compute.duckdb_engine import DuckDBEngine
from streamdag.model.keys import resolve_keys
from streamdag.validation.key_checks import find_key_violations
from streamdag.validation.key_sets import KeySets

KEY_FIELDS = ["n", "s"]
CHILD_SCHEMA = {
    "fields": [{"name": "n", "type": "integer"}, {"name": "s"}],
    "foreignKeys": [{"fields": KEY_FIELDS, "reference": {"resource": "parent", "fields": KEY_FIELDS}}],
}
PARENT_SCHEMA = {"fields": [{"name": "n", "type": "number"}, {"name": "s"}], "primaryKey": KEY_FIELDS}


def find_row_numbers(rows, predicate):
    return [row_number for row_number, row in enumerate(rows, 1) if predicate((row["n"], row["s"]))]


@pytest.mark.parametrize("seed", range(25))
def test_violations_match_an_in_memory_check(tmp_path, seed):
    rng = random.Random(seed)
    numbers = [*range(rng.choice([3, 40])), None, *rng.choice([[], [10**25]])]
    parents, children = (
        [{"n": rng.choice(numbers), "s": rng.choice(["a", "A", "a:", None])} for _ in range(rng.choice([0, 5, 90]))]
        for _ in range(2)
    )
    resources = [{"name": "child", "schema": CHILD_SCHEMA}, {"name": "parent", "schema": PARENT_SCHEMA}]
    key_sets = KeySets(resolve_keys(resources), tmp_path)
    for resource, rows in zip(resources, (children, parents), strict=True):
        for batch in bind_batches(BatchBuilder(rows, 3000), resource):
            key_sets.spill_batch(batch)

    counts = Counter((row["n"], row["s"]) for row in parents)
    expected = {
        "no parent": find_row_numbers(children, lambda key: None not in key and key not in counts),
        "a duplicate key": find_row_numbers(parents, lambda key: None not in key and counts[key] > 1),
        "a null in the key": find_row_numbers(parents, lambda key: None in key),
    }
    actual = {
        violation.reason: (violation.count, [sample.row for sample in violation.samples])
        for violation in find_key_violations(key_sets, DuckDBEngine(tmp_path, 10**8))
    }
    assert actual == {reason: (len(rows), rows[:10]) for reason, rows in expected.items() if rows}
