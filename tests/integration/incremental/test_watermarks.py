import datetime
import json
import shutil

import pytest

from support.project import assert_error, dump, load, set_types, step
from support.servers import Database

APPEND = step("dump_to_sql", engine="sqlite:///target.db", tables={"t": {"resource-name": "t", "mode": "append"}})


def read_target(project, column="id"):
    return [row[0] for row in Database(f"sqlite:///{project / 'target.db'}")(f"select {column} from t")]


def test_empty_database_text_is_loaded_and_renamed_load_is_rejected(project):
    source = Database(f"sqlite:///{project / 's.db'}")
    source("create table s as select 1 as id, '0001-01-01' as day")
    steps = [step("load", from_="sqlite:///s.db", table="s", name="t", watermark="day"), set_types(day="date"), APPEND]
    project.run(*steps)
    source("insert into s values (2, '2024-01-01')")
    project.run(*steps)
    source("insert into s values (3, '')")
    project.run(*steps)
    assert read_target(project) == [1, 2, 3]
    assert_error(project.run(load("u", watermark="day"), status=1), "watermark-lost", "'t'", "'u'")


def test_glob_loads_late_rows_and_skips_loaded_files(stateful):
    project = stateful
    steps = [
        step("load", from_="in/*.csv", name="t", watermark="day", late_rows="skip"),
        set_types(day={"type": "date", "format": "%d/%m/%Y"}),
        APPEND,
    ]
    project.write("in/1.csv", "id,day,note\n1,01/02/2024,a\n2,02/02/2024,\n3,,\n")
    project.run(*steps)
    assert project.get_dirty_reasons() == {}
    assert "0 new of 0 rows read; 1 file loaded before" in project.run(*steps)
    project.write("in/2.csv", "id,Day\n2,02/02/2024\n4,02/02/2024\n5,01/02/2024\n6,01/03/2024\n")
    assert "2 new of 4 rows read; 1 file" in project.run(*steps)
    project.run_command("init")
    project.run_command("run", "dirty")
    assert read_target(project) == [1, 2, 3, 4, 6]
    assert "day: up to 2024-03-01" in project.run_command("watermark", "./p")
    project.run_command("watermark", "./p", "--replay", "2024-02-03")
    assert project.get_dirty_reasons() == {"./p": ["its watermark changed"]}
    project.run_command("run", "dirty")
    assert read_target(project)[5:] == [6]
    assert project.run_json("watermark", "./p", "--reset") == {"t": None}


@pytest.mark.parametrize("source", [{"table": "s"}, {"query": "select * from s where 'a:b%' != '' order by id; "}])
def test_database_query_selects_only_recent_rows(project, database, source):
    database('create table s (id integer primary key, "Changed" timestamp)')
    database("insert into s values (1, '2024-01-01 00:00:00'), (2, '2024-03-01 10:00:00'), (3, null)")
    steps = [step("load", from_="env://DPP_DB_ENGINE", name="t", watermark="Changed", look_back="1h", **source), APPEND]
    project.run(*steps)
    database("insert into s values (4, '2024-03-01 09:00:00'), (5, '2024-03-01 08:59:59'), (6, null)")
    assert "2 new of 5 rows read" in project.run(*steps)
    assert read_target(project) == [1, 2, 3, 4, 6]
    [watermark] = project.run_json("watermark", "./p")["t"]["columns"].values()
    assert datetime.datetime.fromisoformat(watermark["from"]) == datetime.datetime(2024, 3, 1, 9, tzinfo=datetime.UTC)


def test_glob_may_match_nothing_after_first_run(project):
    steps = [step("load", from_="in/*.csv", name="t", watermark="id"), APPEND]
    project.write("in/1.csv", "id\n1\n")
    project.run(*steps)
    (project / "in/1.csv").unlink()
    assert "0 new of 0 rows read" in project.run(*steps)
    project.write("in/1.csv", "id\n1\n2\n")
    project.run_command("run", "dirty")
    assert read_target(project) == [1, 2]


@pytest.mark.parametrize("destination", ["sql", "delta", "iceberg"])
def test_dropped_table_is_not_recreated_from_new_rows_alone(project, destination):
    table = {} if destination == "delta" else {"table": "t"}
    append = (
        APPEND
        if destination == "sql"
        else step(f"dump_to_{destination}", resource="t", path="lake", mode="append", **table)
    )
    read_back = step("load", from_="sqlite:///target.db" if destination == "sql" else "lake", name="t", **table)
    project.write_pipelines(p=[load(watermark="id"), append], back=[read_back, step("sort", sort_by="{id}"), dump()])
    project.write("t.csv", "id\n1\n")
    project.run_command("run", "./p")
    if destination == "sql":
        Database(f"sqlite:///{project / 'target.db'}")("drop table t")
    else:
        shutil.rmtree(project / "lake")
    project.write("t.csv", "id\n1\n2\n")
    assert_error(project.run_command("run", "./p", status=1), "missing-target", "streamdag watermark ./p --reset")
    project.run_command("watermark", "./p", "--reset")
    project.run_command("run", "./p")
    project.run_command("run", "./back")
    assert project.read_output() == "id\n1\n2\n"


def test_new_table_accepts_incremental_rows_only_with_force(project):
    project.write("u.csv", "id\n9\n")
    project.write("t.csv", "id\n1\n")
    project.run(load(watermark="id"))
    project.write("t.csv", "id\n1\n2\n")
    other = step("dump_to_sql", engine="sqlite:///target.db", tables={"u": {"resource-name": "u", "mode": "append"}})
    project.run(load(watermark="id"), load("u"), other)
    project.write("t.csv", "id\n1\n2\n3\n")
    assert_error(project.run(load(watermark="id"), APPEND, status=1), "missing-target", "'t'")
    project.run_command("run", "./p", "--force")
    assert read_target(project) == [3]


def test_watermark_advances_only_on_publication(project):
    steps, checks = [load(watermark="id"), APPEND], [{"row_count": {"max_rise": 1}}]
    project.write("t.csv", "id\n1\n")
    project.run(*steps)
    project.write("t.csv", "id\n1\n2\n3\n")
    project.run(*steps, project.write_row_script("fails", "1 / 0"), status=1)
    project.run(*steps, checks=checks, status=1)
    project.run_command("accept", "./p")
    project.run(*steps, checks=checks)
    assert read_target(project) == [1, 2, 3]


def test_ambiguous_dates_are_not_compared_as_text(project):
    project.write("t.csv", "id,day\n1,01/02/2024\n")
    assert_error(project.run(load(watermark="day"), APPEND, status=1), "invalid-watermark-type", "'day'", "01/02/2024")


@pytest.mark.parametrize(
    ("steps", "code", "value"),
    [
        ([load(watermark="id"), dump()], "unsafe-overwrite", "'t'"),
        ([load(watermark="id"), step("dump_to_sql", tables={"t": {"resource-name": "t"}})], "unsafe-overwrite", "'t'"),
        ([{**load(watermark="id"), "cache": True}, APPEND], "invalid-cache", "line"),
        ([load(watermark="id", limit_rows=5), APPEND], "invalid-watermark", "`watermark`"),
    ],
)
def test_steps_that_would_lose_or_repeat_rows_are_spec_errors(project, steps, code, value):
    project.write_pipelines(p=steps)
    assert_error(project.run_command("run", "./p", status=1), code, value)


def test_row_in_two_jsonl_files_is_loaded_once(project):
    for names in ("1", "2", "12"):
        for name in names:
            project.write(f"in/{name}.jsonl", '{"id": 1, "at": 5}\n')
        project.run(step("load", from_="in/*.jsonl", name="t", watermark="at"), APPEND)
    assert read_target(project) == [1]


def create_dump_by_day(table, mode, resource="t"):
    tables = {table: {"resource-name": resource, "mode": mode, "keys": ["day"]}}
    return step("dump_to_sql", engine="sqlite:///target.db", tables=tables)


@pytest.mark.parametrize(
    ("before", "between", "after"),
    [
        ([], [step("filter", out=[{"id": 99}])], []),
        ([], [step("set_types", on_error="drop"), {"run": "custom"}], [step("printer")]),
        (
            [step("load", **{"from": "u.csv", "name": "u", "watermark": "day"})],
            [],
            [create_dump_by_day("u", "append", "u")],
        ),
        ([], [], [create_dump_by_day("copy", "merge_overwrite")]),
    ],
)
def test_late_row_joins_its_group_through_intermediate_steps(project, before, between, after):
    project.write_script("custom", "from datapackage_pipelines.wrapper import process\nprocess()")
    project.write("u.csv", "day\n2024-01-01\n")
    source = step("load", **{"from": "in/*.csv", "name": "t", "watermark": "day"})
    steps = [*before, source, *between, create_dump_by_day("t", "merge_overwrite"), *after]
    project.write("pipeline-spec.yaml", json.dumps({"p": {"pipeline": steps}}))
    for name, ids in {"a": [1, 2], "b": [3]}.items():
        project.write(f"in/{name}.csv", "id,day\n" + "".join(f"{row_id},2024-01-01\n" for row_id in ids))
        project.run_command("run", "p")
    assert sorted(read_target(project)) == [1, 2, 3]


def test_tables_with_different_merge_rules_cannot_share_watermark(project):
    source = step("load", **{"from": "t.csv", "watermark": "day"})
    steps = [source, create_dump_by_day("t", "merge_overwrite"), create_dump_by_day("log", "append")]
    project.write("pipeline-spec.yaml", json.dumps({"p": {"pipeline": steps}}))
    assert_error(project.run_command("run", "p", status=1), "invalid-watermark", "pipeline-spec.yaml")


def create_merge_step(keys=("g",), mode="merge_overwrite", table="t"):
    tables = {table: {"resource-name": "t", "mode": mode, "keys": list(keys)}}
    return step("dump_to_sql", engine="sqlite:///target.db", tables=tables)


def load_files_in_turn(project, steps, *files, status=0):
    """Add each of `files`, which have `id,g,at` rows, and run. Return the output of the last run."""
    source = step("load", from_="in/*.csv", name="t", watermark="at", look_back=10)
    project.write("other.csv", "g,label\nA,x\n")
    project.write_pipelines(p=[step("load", from_="other.csv", name="other"), source, *steps])
    for number, rows in enumerate(files, 1):
        project.write(f"in/{number}.csv", "\n".join(["id,g,at", *rows.split()]))
        output = project.run_command("run", "p", status=status if number == len(files) else 0)
    return output


def create_step_for_t(run, **parameters):
    return step(run, resources="t", **parameters)


INITIAL_ROWS = "1,A,5 2,A,5 3,B,5"
UPPERCASE_KEY = create_step_for_t("find_replace", fields=[{"name": "g", "patterns": [{"find": "a", "replace": "A"}]}])
KEEP_LATEST = create_step_for_t("deduplicate", keys=["g"], latest_by=["at"])


@pytest.mark.parametrize(
    ("steps", "files", "ids"),
    [
        ([create_step_for_t("filter", out=[{"id": 9}]), create_merge_step()], ["1,A,5", "2,A,6", "9,A,5"], [2]),
        ([create_merge_step()], ["1,A,5", "2,A,6", "3,A,5"], [2]),
        (
            [step("deduplicate", resources="other", latest_by=["label"]), create_merge_step()],
            [INITIAL_ROWS, "4,A,6"],
            [3, 4],
        ),
        (
            [
                create_step_for_t("set_keys", primaryKey="g"),
                create_step_for_t("deduplicate", latest_by=["at"]),
                create_merge_step([], "merge_upsert"),
            ],
            ["1,A,5", "2,A,3"],
            [1],
        ),
        (
            [
                create_step_for_t("rename_fields", fields={"g": "h"}),
                create_step_for_t("rename_fields", fields={"h": "k"}),
                create_merge_step("k"),
            ],
            [INITIAL_ROWS, "4,A,5"],
            [1, 2, 3, 4],
        ),
        ([UPPERCASE_KEY, KEEP_LATEST, create_merge_step(mode="merge_upsert")], ["1,A,5", "2,a,3"], [1]),
        (
            [create_merge_step(["g", "at"]), create_merge_step(["AT", "g"], table="copy")],
            [INITIAL_ROWS, "4,A,5"],
            [1, 2, 3, 4],
        ),
        ([create_merge_step()], ["1,A,", "2,B,"], [1, 2]),
        ([create_step_for_t("set_keys", primaryKey="g"), create_merge_step([])], ["1,A,5", "2,A,5"], [2]),
    ],
)
def test_late_row_does_not_replace_rows_at_same_or_higher_position(project, steps, files, ids):
    load_files_in_turn(project, steps, *files)
    assert sorted(read_target(project)) == ids


@pytest.mark.parametrize(
    "steps",
    [
        [UPPERCASE_KEY, create_merge_step()],
        [
            create_step_for_t("add_computed_field", fields=[{"operation": "format", "target": "k", "with": "k{g}"}]),
            create_merge_step("k"),
        ],
    ],
)
def test_groups_of_a_computed_merge_key_are_read_whole(project, steps):
    load_files_in_turn(project, steps, INITIAL_ROWS, "4,A,5")
    assert sorted(read_target(project)) == [1, 2, 3, 4]
    project.write("in/3.csv", "id,g,at\n5,A,6\n")  # it may replace the group, or add to it
    assert_error(project.run_command("run", "p", status=1), "invalid-increment", "keep_ties")
    assert sorted(read_target(project)) == [1, 2, 3, 4]
