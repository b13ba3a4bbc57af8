"""Delta and Iceberg tables through the command, and the behaviours that they share with databases."""

from datetime import UTC, datetime

import pytest

from support.project import assert_error, dump, load, step
from support.targets import DeltaTarget, create_target

pytestmark = pytest.mark.fused
UPSERT = {"mode": "merge_upsert", "keys": ["id"]}


@pytest.fixture(params=["delta", "iceberg"])
def lake(request, project):
    return create_target(request.param, project, request)


def run_on_csv(project, text, *steps, status=0, **keys):
    project.write("t.csv", text)
    return project.run(load(), *steps, status=status, **keys)


def read_cells(target, table, *names):
    return sorted((tuple(row[name] for name in names) for row in target.read_rows(table)), key=str)


def test_values_round_trip_and_a_commit_makes_readers_dirty(project, lake):
    text = (
        "id,a b.c,n,ok,day,at,zoned,clock\n"
        '1,"""q""\n",0.123456789012345678901,True,'
        "2020-01-31,2020-01-31T10:20:30.000500,2020-01-31T10:20:30+00:00,10:20:30\n"
        "2,,,,,,,\n"
    )
    project.write("t.csv", text)
    # The reader is first in the spec, and writes to the same lake.
    project.write_pipelines(
        q=[lake.create_load_step("one"), *lake.create_dump_steps(two={}), dump()],
        p=[load(strip=False), *lake.create_dump_steps(one={})],
    )
    assert list(project.run_for_statuses("all")) == ["./p", "./q"]
    assert project.read_output() == text
    project.run_command("run", "./p")
    assert (project.get_dirty_reasons(), lake.count_commits("one")) == ({}, 1)
    lake.open_table("one").delete("id = 1")
    plan = project.get_dirty_reasons()
    assert plan["./p"] == ["its table one was edited"]
    assert plan["./q"][0].endswith(".json is new")


def test_schema_evolves_and_maintenance_expires_old_versions(project, lake):
    steps = lake.create_dump_steps(t=UPSERT)
    run_on_csv(project, "id,n,later\n1,1.5,\n2,2,\n", *steps)
    run_on_csv(project, "id,n,later,at\n2,3,7,2020-01-01T00:00:00\n", *steps)
    assert read_cells(lake, "t", "id", "n", "later", "at") == [(1, 1.5, None, None), (2, 3, 7, datetime(2020, 1, 1))]
    assert lake.count_commits("t") == 2
    report = project.run_command("maintain", "--retention-hours", "0")
    assert ("removed 1 unused file" if type(lake) is DeltaTarget else "expired 1 snapshot; could not compact") in report
    assert len(lake.read_rows("t")) == 2


def test_incompatible_schema_and_inexact_values_are_rejected(project):
    lake = DeltaTarget(project)
    steps = [*lake.create_dump_steps(t=UPSERT), dump()]
    run_on_csv(project, "id,n,more\n1,1.5,a\n", *steps)
    before = project.read_files()
    output = run_on_csv(project, "id,n\n3,many\n", *steps, status=1)
    assert_error(output, "schema-mismatch", "'n' is text", "column is number", "column 'more'", "--full-refresh")
    output = run_on_csv(project, "id,n,more\n3,0.1234567890123456789,\n", *steps, status=1)
    assert_error(output, "inexact-value", "'n'", "'0.1234567890123456789'")
    assert (lake.count_commits("t"), project.read_files(), project.list_temporary_files()) == (1, before, [])


def test_append_writes_null_for_a_missing_field(project, lake):
    steps = lake.create_dump_steps(t={"mode": "append"})
    run_on_csv(project, "id,note\n1,a\n", *steps)
    run_on_csv(project, "id\n2\n", *steps)
    assert read_cells(lake, "t", "id", "note") == [(1, "a"), (2, None)]


def test_checks_get_the_merged_table_and_accept_publishes_it(project):
    lake = DeltaTarget(project)
    steps = [
        step("set_types", types={"n": {"type": "integer"}}, on_error="quarantine"),
        *lake.create_dump_steps(t={"mode": "scd2", "keys": ["id"], "effective_column": "day"}),
    ]
    checks = [{"sql": "select * from t where not __is_current"}]
    run_on_csv(project, "id,day,n\n1,2020-01-01,1\n2,2020-01-01,x\n", *steps, checks=checks)
    assert read_cells(lake, "t_rejected", "id", "n") == [("2", "x")]
    assert_error(
        run_on_csv(project, "id,day,n\n1,2020-02-01,2\n", *steps, checks=checks, status=1), "check-failed", "1 row"
    )
    [table] = project.run_json("diff", "./p")["tables"]
    assert (table["added"], table["removed"], table["changed"], lake.count_commits("t")) == (1, 0, 1, 1)
    project.run_command("accept", "./p")
    assert read_cells(lake, "t", "n", "__valid_to") == [(1, datetime(2020, 2, 1, tzinfo=UTC)), (2, None)]
    assert "cannot be rolled back" in project.run_command("rollback", "./p", status=1)


def test_overwrite_is_rolled_back_and_belongs_to_its_instance(project):
    lake = DeltaTarget(project)
    for text in ("id\n1\n", "id\n2\n"):
        run_on_csv(project, text, *lake.create_dump_steps(t={}))
    project.run_command("rollback", "./p")
    assert (lake.read_rows("t"), project.get_dirty_reasons()) == ([{"id": 1}], {})
    assert_error(project.run_command("run", "./p", "--instance", "dev", status=1), "instance-conflict", "'default'")


@pytest.mark.parametrize("database", ["sqlite"], indirect=True)
def test_check_gets_the_columns_that_an_upsert_omits(project, database):
    steps = [step("dump_to_sql", tables={"t": {"resource-name": "t", **UPSERT}})]
    run_on_csv(project, "id,retained\n1,a\n", *steps)
    checks = [{"sql": "select * from t where retained is distinct from 'a' or added is distinct from 5"}]
    run_on_csv(project, "id,added\n1,5\n", *steps, checks=checks)
    assert database("select * from t") == [(1, "a", 5)]


@pytest.mark.parametrize("target_type", ["delta", "sqlite", "postgresql"])  # both lake formats share the code
def test_window_replaces_its_own_rows(project, request, target_type):
    target = create_target(target_type, project, request)
    steps = [
        load(),
        step("set_keys", primaryKey="id"),
        *target.create_dump_steps(overwritten={"mode": "overwrite"}, merged=UPSERT),
    ]
    days = [datetime(2024, 1, day, tzinfo=UTC) for day in (1, 2, 3)]
    for day, ids, checks in [(0, "1 2", []), (1, "2 3", []), (0, "4", [{"row_count": {"min": 3, "max": 3}}])]:
        project.write("t.csv", "\n".join(["id", *ids.split()]))
        project.write_pipelines(
            p={"windows": {"cron": "@daily", "begin": "2024-01-01"}, "pipeline": steps, "checks": checks}
        )
        project.run_command("run", "./p", "--since", str(days[day]), "--until", str(days[day + 1]))
    for table in ("overwritten", "merged"):
        assert read_cells(target, table, "id", "__window_since") == [(2, days[1]), (3, days[1]), (4, days[0])]


def test_types_of_an_empty_first_load_are_provisional(project, database):
    steps = [step("dump_to_sql", tables={"t": {"resource-name": "t", **UPSERT}})]
    for text in ("id,n\n", "id,n\n1,9\n1,10\n"):
        run_on_csv(project, text, *steps)
    assert database("select * from t") == [(1, 10)]


def test_diff_finds_no_change_in_numbers_that_exceed_a_float(project, database):
    steps = [step("dump_to_sql", tables={"t": {"resource-name": "t"}})]
    run_on_csv(project, "id,n,short\n1,0.12345678901234567891,1.50\n2,,\n3,1e+300,2\n", *steps)
    project.run(load(), *steps, checks=[{"sql": "select 1"}], status=1)
    assert project.run_json("diff", "./p")["tables"][0]["status"] == "same"
