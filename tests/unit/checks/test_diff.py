import random
from collections import Counter

import pytest

from streamdag.checks.versions import row_diff
from streamdag.checks.versions.diff import diff_versions
from streamdag.compute.duckdb_engine import DuckDBEngine
from support.checks import create_table


def diff_tables(directory, new, old):
    [table_diff] = diff_versions({"t": new}, {"t": old}, DuckDBEngine(directory, 200_000_000), max_samples=100)
    return table_diff


def test_numbers_are_compared_by_value(tmp_path):
    equal = [("1.5", "1.50000000000000000000"), ("-0.0", "0"), ("1E+3", "1000"), ("NaN", "NaN"), ("", "")]
    different = [("0.1", "0.10000000000000000001"), ("1E+5000", "1E+6000"), ("", "0")]
    old, new = (
        create_table({"id": "integer", "n": "number"}, [(str(index), text) for index, text in enumerate(texts)], ["id"])
        for texts in zip(*equal, *different, strict=True)
    )
    assert [row["key"]["id"] for row in diff_tables(tmp_path, new, old).samples["changed"]] == ["5", "6", "7"]


@pytest.mark.parametrize("seed", range(40))
def test_row_counts_and_samples_match_a_multiset_difference(tmp_path, monkeypatch, seed):
    monkeypatch.setattr(row_diff, "_MEMORY_PER_ROW", [25, 10_000_000][seed % 2])
    rng = random.Random(seed)
    key = [[], ["a"], ["a", "b"]][seed % 3]

    def create_version():
        rows = [tuple(rng.choice([None, "1", "2", "12"]) for _ in "abc") for _ in range(rng.choice([0, 3, 40]))]
        return Counter(rows), create_table(dict.fromkeys("abc", "string"), rows, key)

    new_rows, new = create_version()
    old_rows, old = create_version()
    actual = diff_tables(tmp_path, new, old)
    only_new = new_rows - old_rows
    only_old = old_rows - new_rows
    new_keys, old_keys = (Counter(row[: len(key) or 3] for row in rows.elements()) for rows in (only_new, only_old))
    changed_count = (new_keys & old_keys).total()
    assert actual.changed == changed_count
    assert actual.added == only_new.total() - changed_count
    assert actual.removed == only_old.total() - changed_count
    assert Counter(tuple(row.values()) for row in actual.samples["added"]) <= only_new
    assert Counter(tuple(row.values()) for row in actual.samples["removed"]) <= only_old
    assert list(map(len, actual.samples.values())) == [actual.added, actual.removed, actual.changed]
    assert all(row["old"] and row["old"] != row["new"] for row in actual.samples["changed"])
