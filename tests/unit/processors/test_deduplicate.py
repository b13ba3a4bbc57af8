import pytest

from streamdag.testing import run_processor
from support.project import step


def test_primary_key_is_compared_by_value(in_process):
    steps = step("set_keys", primaryKey="k"), step("deduplicate")
    assert in_process.transform_csv("k,v\n1.0,a\n2,b\n1.00,c\n", *steps) == "k,v\n1.0,a\n2,b\n"


def test_whole_rows_are_compared_without_a_primary_key(in_process):
    text = in_process.transform_csv("a,b\nx:y,z\nx,y:z\n,z\n,z\n", step("deduplicate"))
    assert text == "a,b\nx:y,z\nx,y:z\n,z\n"


@pytest.mark.parametrize(("keep_ties", "expected_ids"), [(False, [2, 4]), (True, [1, 2, 4])])
def test_latest_by_keeps_the_highest_row(keep_ties, expected_ids):
    pairs = [("a", 1), ("a", 2), ("a", 2), ("a", None), ("b", None)]
    rows = [{"id": index, "k": key, "version": version} for index, (key, version) in enumerate(pairs)]
    result = run_processor("deduplicate", {"t": rows}, keys=["K"], latest_by=["version"], keep_ties=keep_ties)
    assert [row["id"] for row in result["t"].rows()] == expected_ids
