"""Locks, keys, privileges and concurrent readers of SQL tables, through the Destination contract."""

import os
import sqlite3
from contextlib import closing

import pytest
import sqlalchemy as sa

from streamdag.checks.destination_tables import open_destination_table
from streamdag.compute.duckdb_engine import DuckDBEngine
from streamdag.connectors.destination import get_table_destination
from streamdag.connectors.sql import connection, postgresql
from streamdag.model.table_loads import ForeignKey, TableTarget, TableWrite
from support.project import raises_error
from support.servers import PASSWORD
from support.table_loads import open_transactions, publish_targets, stage_columns

only_sqlite = pytest.mark.parametrize("database", ["sqlite"], indirect=True)
only_postgresql = pytest.mark.parametrize("database", ["postgresql"], indirect=True)
UPSERT = {"mode": "merge_upsert", "merge_keys": ["id"]}


def create_target(url, table="t", **options):
    return TableTarget(url, TableWrite(destination="sql", address=url, table=table, resource=table, **options))


@pytest.fixture
def stage(database, tmp_path):
    def stage(columns, **options):
        types = {name: "integer" if isinstance(cells[0], int) else "string" for name, cells in columns.items()}
        fields = [{"name": name, "type": field_type} for name, field_type in types.items()]
        return stage_columns(create_target(database.url, **options), fields, list(columns.values()), tmp_path)

    return stage


@pytest.fixture
def publish(stage):
    return lambda columns, **options: publish_targets(stage(columns, **options), run_id=os.urandom(4).hex())


@pytest.mark.parametrize("options", [{"mode": "append"}, {"mode": "merge_overwrite", "merge_keys": ["v"]}])
def test_primary_key_holds_in_a_table_without_the_constraint(database, stage, publish, options):
    database("create table t (id bigint, v text)")
    database("create unique index partial on t (id) where id < 0")
    database("insert into t values (1, 'a'), (1, 'a'), (2, 'b')")
    publish({"id": [3], "v": ["c"]}, primary_key=("id",), **options)
    duplicate = stage({"id": [4, 2], "v": ["d", "e"]}, primary_key=("id",), **options)
    with raises_error("key-violated", "(id)", "id = 2"):
        publish_targets(duplicate)
    assert database("select count(*) from t") == [(4,)]
    notices = []
    publish_targets(duplicate, fails_on_violation=False, log_notice=notices.append)
    assert ["id = 2" in notice for notice in notices] == [True]
    assert database("select count(*) from t") == [(6,)]


@only_sqlite
def test_reader_blocks_the_lock_and_not_the_commit(project, database, stage, publish, monkeypatch):
    monkeypatch.setattr(connection, "LOCK_TIMEOUT_SECONDS", 0)
    publish({"id": [1]})
    staged = stage({"id": [2]})
    with closing(sqlite3.connect(project / "data.db")) as reader:
        reader.executescript("begin; select * from t")
        with raises_error("database-error", "locked"), open_transactions(staged) as [transaction]:
            transaction.prepare()


@only_sqlite
def test_sqlite_folds_table_and_column_names(database, publish):
    database("create table T (ID integer primary key, Note text)")
    database("create index by_note on T (Note)")
    publish({"id": [1, 2], "note": ["a", "b"]}, mode="append", primary_key=("id",))
    publish({"id": [2], "NOTE": ["c"]}, **UPSERT)
    assert database("select * from t") == [(1, "a"), (2, "c")]
    publish({"id": [3], "note": ["d"]}, primary_key=("id",))
    assert database("select name from pragma_table_info('t')") == [("id",), ("note",)]
    publish({"id": [3], "note": ["d"], "extra": [1]})
    assert database("select name from pragma_index_list('t')") == [("by_note",)]


@only_sqlite
def test_sqlite_enforces_foreign_keys_and_never_cascades(database, stage, publish):
    child = {"table": "child", "foreign_keys": (ForeignKey(("parent",), "t", ("id",)),)}
    publish_targets(stage({"parent": [1]}, **child), stage({"id": [1, 2]}, primary_key=("id",)))
    publish({"parent": [2, None]}, mode="append", **child)
    for mode in ("append", "overwrite"):
        with raises_error("key-violated", "'child'", "parent = 3"):
            publish({"parent": [3]}, mode=mode, **child)
    publish({"id": [1, 2, 5]}, primary_key=("id",))
    database("create table notes (parent references T on delete cascade)")
    database("insert into notes values (5)")
    with raises_error("key-violated", "'notes'", "parent = 5"):
        publish({"id": [1, 2]}, primary_key=("id",))
    assert database("select * from notes") == [(5,)]


@only_postgresql
@pytest.mark.parametrize("change", ["overwrite", "column type", "partitioned table", "provisional column"])
def test_older_snapshot_never_finds_the_table_empty(database, publish, change):
    if change == "partitioned table":
        database("create table t (id bigint primary key, v text) partition by range (id)")
        database("create table t_all partition of t default")
    publish({"id": [1], "v": [None]}, primary_key=("id",))
    database("create table audit (id bigint)")
    body = "begin insert into audit values (new.id); return new; end"
    database(f"create function audit() returns trigger language plpgsql as '{body}'")
    database("create trigger audit after insert on t for each row execute function audit()")
    mode = "append" if change == "provisional column" else "overwrite"
    if mode == "append":
        database("create table child (parent bigint references t)")
    with database.engine.connect().execution_options(isolation_level="REPEATABLE READ") as reader:
        reader.exec_driver_sql("select 1")
        publish({"id": [2], "v": [5 if "column" in change else "a"]}, primary_key=("id",), mode=mode)
        rows = reader.exec_driver_sql("select id from t order by id").all()
    assert rows == ([(1,), (2,)] if mode == "append" else [(2,)])
    assert database("select * from audit") == [(2,)]
    assert database("select tgenabled from pg_trigger where tgname = 'audit' group by 1") == [("O",)]
    assert database("select count(*) from pg_constraint where contype = 'f'") == [(int(mode == "append"),)]


@only_postgresql
def test_key_check_excludes_other_writers(database, stage, monkeypatch):
    monkeypatch.setattr(postgresql, "LOCK_TIMEOUT_SECONDS", 0.01)
    database("create table t (id bigint)")
    staged = stage({"id": [1]}, mode="append", primary_key=("id",))
    with database.engine.connect().execution_options(isolation_level="READ COMMITTED") as writer:
        writer.exec_driver_sql("insert into t values (1)")
        with raises_error("database-error", "lock"):
            publish_targets(staged)


@only_postgresql
def test_merge_into_a_published_table_without_a_primary_key(database, publish):
    database("create table t (id bigint, v text)")
    database("create publication changes for table t")
    for value in "ab":
        publish({"id": [1], "v": [value]}, **UPSERT)
    assert database("select * from t") == [(1, "b")]


@only_postgresql
def test_missing_schema_is_created_in_the_transaction(database, stage):
    staged = stage({"id": [1]}, schema="Sales")
    with open_transactions(staged) as [transaction]:
        transaction.prepare()
    assert database("select to_regnamespace('\"Sales\"')") == [(None,)]
    publish_targets(staged)
    assert database('select * from "Sales".t') == [(1,)]


@only_postgresql
def test_missing_privileges_are_named(database, publish):
    publish({"id": [1]})
    role = f"role_{os.urandom(4).hex()}"
    database(f"create role {role} login password '{PASSWORD}'")
    url = sa.make_url(database.url).set(username=role).render_as_string(hide_password=False)
    validate_access = get_table_destination("sql").validate_access
    for options, names in [
        ({}, ["INSERT, TRUNCATE on", "_streamdag"]),
        (UPSERT, ["INSERT, SELECT, UPDATE on"]),
        ({"table": "new"}, ["CREATE", "'public'"]),
        ({"schema": "new"}, ["CREATE", "'new'"]),
    ]:
        with raises_error("unwritable-target", *names):
            validate_access(create_target(url, **options))
    database(f"grant all on all tables in schema public to {role}")
    validate_access(create_target(url, **UPSERT))
    database(f"alter role {role} set default_transaction_read_only = on")
    with raises_error("unwritable-target", "read-only"):
        validate_access(create_target(url))


@only_sqlite
def test_checks_get_one_column_for_names_that_differ_in_case(database, stage, publish, tmp_path):
    publish({"ID": [1], "Note": ["a"]})
    staged = stage({"id": [2], "note": ["b"]}, mode="append")
    table = open_destination_table(staged, DuckDBEngine(tmp_path, 100 << 20))
    assert list(table.fields) == ["id", "note"]
    assert [note for batch in table.read_batches() for note in batch["note"]] == ["a", "b"]


def test_commit_of_another_table_is_not_that_of_the_transaction(stage):
    publish_targets(stage({"id": [1]}))
    with open_transactions(stage({"id": [1]}, table="other")) as [transaction]:
        assert not transaction.is_committed()


@only_postgresql
def test_older_snapshot_sees_the_rows_of_a_refreshed_merge(database, publish):
    publish({"id": [1]}, **UPSERT)
    with database.engine.connect().execution_options(isolation_level="REPEATABLE READ") as reader:
        reader.exec_driver_sql("select 1")
        publish({"id": [2]}, is_refresh=True, **UPSERT)
        assert reader.exec_driver_sql("select id from t").all() == [(2,)]


@pytest.mark.parametrize("read_only_name", ["data.db", "."])
def test_read_only_sqlite_file_or_directory_is_named(tmp_path, monkeypatch, read_only_name):
    (tmp_path / "data.db").touch()
    monkeypatch.setattr(os, "access", lambda path, mode: path != tmp_path / read_only_name)  # root may write any file
    with raises_error("unwritable-target", f"{tmp_path / read_only_name} is read-only"):
        get_table_destination("sql").validate_access(create_target(f"sqlite:///{tmp_path}/data.db"))
