"""dump_to_sql, on SQLite and PostgreSQL."""

import random
from datetime import UTC, date, datetime
from decimal import Decimal

import pytest
import sqlalchemy as sa

from streamdag.connectors.sql.reflection import get_column_logical_type
from support.project import assert_error, dump, load, set_types, step
from support.servers import PASSWORD

SET_PRIMARY_KEY = step("set_keys", primaryKey="id")


def create_sql_dump(table="t", updated_column=None, **settings):
    return step("dump_to_sql", tables={table: {"resource-name": "t", **settings}}, updated_column=updated_column)


def run_on_csv(project, text, *steps, status=0):
    project.write("t.csv", text)
    return project.run(load(), *steps, status=status)


def test_values_and_special_characters_in_names_round_trip(project, database):
    name = 'a "b"; drop table x %s :c'
    text = (
        'id,"x"" %s :y?",n,ok,day,at,zoned,tags\n'
        '1,"\\.\n\\N ""q""",1.25,True,2020-01-31,2020-01-31T10:20:30.000500,2020-01-31T10:20:30+00:00,"[1, ""é""]"\n'
        "2,,,,,,,\n"
    )
    run_on_csv(project, text, SET_PRIMARY_KEY, set_types(tags="array"), create_sql_dump(name, indexes=[["n", "ok"]]))
    quoted = '"' + name.replace('"', '""') + '"'
    [row] = database(f"select n, day, zoned from {quoted} where ok")
    assert database.is_sqlite or row == (Decimal("1.25"), date(2020, 1, 31), datetime(2020, 1, 31, 10, 20, 30, 0, UTC))
    project.run(step("load", from_="env://DPP_DB_ENGINE", table=name, name="t"), dump())
    assert project.read_output() == text


def test_overwrite_preserves_views_and_grants_and_reports_schema_changes(project, database):
    run_on_csv(project, "id,v,old\n1,5,x\n", SET_PRIMARY_KEY, create_sql_dump())
    database("create view ids as select id from t")
    if not database.is_sqlite:
        database("grant select on t to public")
    output = run_on_csv(project, "id,v,new\n2,five,1\n", SET_PRIMARY_KEY, create_sql_dump())
    for difference in ("field 'new' (integer) is new", "'v' is text, but its column is integer", "column 'old'"):
        assert difference in output
    assert (database("select * from ids"), database("select * from t")) == ([(2,)], [(2, "five", 1)])
    assert database.is_sqlite or database("select has_table_privilege('public', 't', 'select')") == [(True,)]
    output = run_on_csv(project, "key,v\n3,x\n", create_sql_dump(), status=1)
    assert_error(output, "dependent-view" if database.is_sqlite else "database-error", "ids")
    assert database("select * from ids") == [(2,)]


def test_rejected_load_changes_no_destination(project, database):
    other = {**create_sql_dump(), "parameters": {**create_sql_dump()["parameters"], "engine": "sqlite:///a/other.db"}}
    steps = [SET_PRIMARY_KEY, other, create_sql_dump(mode="append"), dump()]
    run_on_csv(project, "id,v\n1,a\n", *steps)
    before = project.read_files() | project.read_files("a")
    assert_error(run_on_csv(project, "id,v\n2,b\n1,again\n", *steps, status=1), "database-error", "'t'")
    output = run_on_csv(project, "id,v,w\nthree,c,x\n", *steps, status=1)
    assert_error(output, "schema-mismatch", "'id' is text", "column is integer")
    assert (project.read_files() | project.read_files("a"), database("select * from t")) == (before, [(1, "a")])
    assert project.list_temporary_files() == []


def test_upserts_match_a_model(project, database):
    rng = random.Random(3)
    model = {}
    for run_index in range(3):
        rows = [(rng.choice(["x", "y", ""]), rng.choice([1, 2, 3, 4, ""]), run_index * 100 + n) for n in range(12)]
        rows = [row for row in rows if row[:2] != ("", "")]  # a merge key must have a value in some column
        flags = []
        for *key, value in rows:
            flags.append(tuple(key) in model)
            model[tuple(key)] = value
        text = "a,b,v\n" + "".join(",".join(map(str, row)) + "\n" for row in rows)
        run_on_csv(
            project,
            text,
            set_types(b="integer"),
            create_sql_dump(mode="update", update_keys=["a", "b"], updated_column="is_update"),
            dump(),
        )
        assert [line.rpartition(",")[2] for line in project.read_output().splitlines()[1:]] == list(map(str, flags))
        assert sorted(database("select * from t"), key=str) == sorted(
            ((a or None, b or None, v) for (a, b), v in model.items()), key=str
        )


def test_keys_are_created_and_survive_an_overwrite(project, database):
    project.write("children.csv", "parent\n1\n")
    set_foreign_key = step(
        "set_keys",
        resources="children",
        foreignKeys=[{"fields": "parent", "reference": {"resource": "t", "fields": "id"}}],
    )
    dump_both = step(
        "dump.to_sql",
        tables={"children": {"resource-name": "children"}, "t": {"resource-name": "t", "indexes_fields": ["w"]}},
    )
    for _ in range(2):
        run_on_csv(
            project,
            "id,v,w\n1,a,b\n",
            SET_PRIMARY_KEY,
            set_types(v={"constraints": {"unique": True}}),
            load("children"),
            set_foreign_key,
            dump_both,
        )
    inspector = sa.inspect(database.engine)
    assert inspector.get_pk_constraint("t")["constrained_columns"] == ["id"]
    assert sorted((index["column_names"], bool(index["unique"])) for index in inspector.get_indexes("t")) == [
        (["v"], True),
        (["w"], False),
    ]
    assert [key["referred_table"] for key in inspector.get_foreign_keys("children")] == ["t"]


def read_logical_types(database):
    columns = sa.inspect(database.engine).get_columns("t")
    return {column["name"]: get_column_logical_type(column["type"]) for column in columns}


@pytest.mark.parametrize("mode", ["overwrite", "append", "merge_upsert"])
def test_column_of_nulls_gets_its_first_declared_type(project, database, mode):
    header = "id,early,late,never,full\n"
    dump_step = create_sql_dump(mode=mode, indexes=[["late"]])
    run_on_csv(project, f"{header}1,,,,x\n", SET_PRIMARY_KEY, set_types(early="date"), dump_step)
    assert list(read_logical_types(database).values()) == ["integer", "date", "text", "text", "text"]
    database("create index user_index on t (late, id)")
    run_on_csv(project, f"{header}2,,,,x\n", SET_PRIMARY_KEY, set_types(early="date", late="integer"), dump_step)
    assert list(read_logical_types(database).values()) == ["integer", "date", "integer", "text", "text"]
    assert "user_index" in [index["name"] for index in sa.inspect(database.engine).get_indexes("t")]
    if mode != "overwrite":
        run_on_csv(
            project,
            f"{header}3,,7,8,9\n",
            SET_PRIMARY_KEY,
            set_types(early="date", late="integer", full="integer"),
            dump_step,
        )
        rows = database('select id, late, never, "full" from t order by id')
        assert rows == [(1, None, None, "x"), (2, None, None, "x"), (3, 7, 8, "9")]


def test_datetime_column_of_nulls_can_gain_offsets(project, database):
    steps = set_types(at="datetime"), create_sql_dump(mode="append")
    run_on_csv(project, "id,at\n1,\n", *steps)
    run_on_csv(project, "id,at\n2,2020-01-31T10:20:30+00:00\n", *steps)
    project.run(step("load", from_="env://DPP_DB_ENGINE", table="t", order_by="id"), dump())
    assert project.read_output() == "id,at\n1,\n2,2020-01-31T10:20:30+00:00\n"


def test_column_with_a_default_retains_its_type(project, database):
    database("create table t (id bigint, n text default 'none')")
    for row in ("1,", "2,5"):
        run_on_csv(project, f"id,n\n{row}\n", set_types(n="integer"), create_sql_dump(mode="append"))
    assert database("select n from t order by id") == [(None,), ("5",)]


def test_empty_string_from_user_code_is_a_valid_key(project, database):
    clear_key = project.write_row_script("clear_key", "row['id'] = ''")
    run_on_csv(project, "id,v\nx,1\n", set_types(id="string"), clear_key, SET_PRIMARY_KEY, create_sql_dump())
    assert database("select id from t") == [("",)]
    assert "a null in the key" in run_on_csv(project, "id,v\n,1\nx,2\n", SET_PRIMARY_KEY, create_sql_dump(), status=1)


def test_dropped_table_makes_the_pipeline_dirty(project, database):
    project.write("t.csv", "id\n1\n")
    project.write_pipelines(
        p=[load(), create_sql_dump()], q={"pipeline": [load(), dump()], "dependencies": [{"pipeline": "./p"}]}
    )
    project.run_command("run", "all")
    project.run_command("run", "./p")
    assert project.get_dirty_reasons() == {}
    database("drop table t")
    assert project.get_dirty_reasons("./p") == {"./p": ["its table t was dropped"]}


@pytest.mark.parametrize("kill_time", ["before", "after"])
def test_kill_around_the_commit_neither_loses_nor_repeats_an_append(project, database, kill_time):
    """Recovery publishes the whole run, or none of it."""
    calls = "commit(self), os.kill(os.getpid(), 9)" if kill_time == "after" else "os.kill(os.getpid(), 9)"
    hook = f"""import os\nfrom streamdag.publish.transactions import TableTransactions as T
commit = T.commit\nT.commit = lambda self: [{calls}]\n"""
    project.write("hook/sitecustomize.py", hook)
    steps = (
        {
            **create_sql_dump(mode="append"),
            "parameters": {**create_sql_dump(mode="append")["parameters"], "engine": database.url},
        },
        dump(),
    )
    run_on_csv(project, "id\n1\n", *steps)
    project.environment["PYTHONPATH"] = "hook"
    assert_error(run_on_csv(project, "id\n2\n", *steps, status=1), "process-died")
    assert PASSWORD not in (project / ".streamdag/state.db").read_text("latin-1")
    del project.environment["PYTHONPATH"]
    assert project.run_for_statuses("dirty") == ({} if kill_time == "after" else {"./p": "succeeded"})
    assert (database("select id from t order by 1"), project.read_output()) == ([(1,), (2,)], "id\n2\n")


def test_unwritable_database_fails_the_run_before_the_source_is_read(project):
    project.write("data.db", "not a database")
    extract = project.write_row_script("extract", "open('extracted', 'w').close()")
    dump_step = step("dump_to_sql", engine="sqlite:///data.db", tables={"t": {"resource-name": "t"}})
    assert_error(run_on_csv(project, "id\n1\n", extract, dump_step, status=1), "database-error", "data.db")
    assert not (project / "extracted").exists()
