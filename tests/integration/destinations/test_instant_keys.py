import pytest

from support.project import assert_error, load, step

pytestmark = pytest.mark.fused

FIRST_ROWS = "k,v,day\n2024-01-01T00:30:00.9999+01:00,1,2024-01-01\n2024-01-01T00:30:00.9998+01:00,2,2024-01-01\n"
SAME_INSTANT = "k,v,day\n2023-12-31T23:30:00.9999Z,3,2024-01-02\n"


@pytest.mark.parametrize("mode", ["merge_upsert", "merge_overwrite", "scd2"])
def test_merge_key_matches_the_same_instant_with_another_offset(project, database, mode):
    table = {"resource-name": "t", "mode": mode, "keys": ["k"], "effective_column": "day" if mode == "scd2" else None}
    for rows in (FIRST_ROWS, SAME_INSTANT):
        project.write("t.csv", rows)
        project.run(load(), step("dump_to_sql", tables={"t": table}))
    assert database(f"select v from t {'where __is_current' if mode == 'scd2' else ''} order by v") == [(2,), (3,)]


def test_primary_key_in_sqlite_rejects_the_same_instant_with_another_offset(project):
    append = step("dump_to_sql", engine="sqlite:///t.db", tables={"t": {"resource-name": "t", "mode": "append"}})
    project.write("t.csv", FIRST_ROWS)
    project.run(load(), step("set_keys", primaryKey="k"), append)
    project.write("t.csv", SAME_INSTANT)
    assert_error(project.run(load(), step("set_keys", primaryKey="k"), append, status=1), "key-violated", "k")
