"""State, marks and row counts, through the verifier and each destination in process."""

import random
import sqlite3
from contextlib import closing
from dataclasses import replace
from itertools import count

import pytest

from streamdag.connectors.destination import get_table_destination
from streamdag.connectors.sql import database, sqlite_state
from streamdag.connectors.target_verification import LoadPolicy, Mismatch, TargetVerifier
from streamdag.errors import ConflictError
from streamdag.model.load_marks import LoadRecord, TargetRecord, Writer
from streamdag.model.options import FullRefresh
from streamdag.model.table_loads import TableTarget, TableWrite
from support.project import raises_error
from support.servers import Database, create_postgresql_database
from support.table_loads import publish_targets, stage_columns

RUN_NUMBERS = count()


class Loader:
    """A pipeline with a watermark, and its state."""

    def __init__(self, directory, name="./a", destination="sql", location=None, **options):
        self.directory = directory
        location = location or (f"sqlite:///{directory}/data.db" if destination == "sql" else str(directory / "t"))
        write = TableWrite(destination=destination, address=location, table="t", resource="t", mode="append")
        self.target = TableTarget(location, replace(write, **options))
        peers = {other: other for other in ("./a", "./b") if other != name}
        self.verifier = TargetVerifier(writer=Writer(name, "default", "", name), peers=peers, has_watermark=True)

    def load(self, ids, **policy):
        fields = [{"name": name, "type": "integer"} for name in ("id", "v")]
        location, load = stage_columns(self.target, fields, [ids, ids], self.directory)
        is_refresh = "full_refresh" in policy
        load = replace(load, is_refresh=is_refresh, is_increment=bool(self.verifier.record.loads) and not is_refresh)
        run_id = f"{next(RUN_NUMBERS):015}-0"
        verifier = replace(self.verifier, policy=LoadPolicy(**policy))
        publish_targets(TableTarget(location, load), run_id=run_id, verifier=verifier)
        record = LoadRecord(load, run_id, load.digest, len(ids), has_watermark=verifier.uses_watermark(load))
        self.verifier = replace(self.verifier, record=TargetRecord((record,)))

    def read_state(self):
        return get_table_destination(self.target.write.destination).read_table_state(self.target)

    def find_mismatch(self):
        return self.verifier.find_mismatch(self.target.write, self.read_state())


def execute(directory, script):
    with closing(sqlite3.connect(directory / "data.db")) as connection:
        connection.executescript(script)


def read_ids(directory):
    return [row_id for (row_id,) in Database(f"sqlite:///{directory}/data.db")("select id from t order by id")]


@pytest.mark.parametrize(
    ("statement", "expected", "code"),
    [
        ("drop table t", Mismatch.DROPPED, "missing-target"),
        ("delete from t", Mismatch.EMPTIED, "target-mismatch"),
        ("delete from t where id = 1", Mismatch.ROWS_DELETED, "target-mismatch"),
        ("drop table _streamdag", Mismatch.OVERWRITTEN, "target-mismatch"),
    ],
)
def test_increment_is_refused_after_rows_are_lost(tmp_path, statement, expected, code):
    loader = Loader(tmp_path)
    loader.load([1, 2])
    execute(tmp_path, statement)
    assert loader.find_mismatch() is expected
    with raises_error(code, "'t'", "--full-refresh", "--force"):
        loader.load([3])
    loader.load([3], force=True)
    assert loader.find_mismatch() is None


def test_restored_table_and_restored_state_are_told_apart(tmp_path):
    loader = Loader(tmp_path)
    loader.load([1])
    backup = (tmp_path / "data.db").read_bytes()
    earlier_state = loader.verifier
    loader.load([2])
    clone = Loader(tmp_path)
    assert clone.find_mismatch() is Mismatch.STATE_MISSING
    clone.verifier = earlier_state
    assert clone.find_mismatch() is Mismatch.STATE_OUTDATED
    with raises_error("target-mismatch", "--full-refresh"):
        clone.load([2], force=True)
    (tmp_path / "data.db").write_bytes(backup)
    assert (loader.find_mismatch(), clone.find_mismatch()) == (Mismatch.RESTORED, None)


def test_unknown_pipeline_is_a_predecessor_only_if_it_loaded_a_staged_row(tmp_path):
    Loader(tmp_path, "./old").load([1, 2])
    with raises_error("target-mismatch", "--full-refresh", "project"):
        Loader(tmp_path, "./new").load([0, 1, 2])
    Loader(tmp_path, "./unrelated").load([7])
    with raises_error("shared-table", "./unrelated"):
        Loader(tmp_path, "./new").load([1, 2], full_refresh=FullRefresh("1"))
    assert read_ids(tmp_path) == [1, 2, 7]


def test_writer_that_missed_a_shared_refresh_is_dirty_and_can_be_refreshed_alone(tmp_path):
    first = Loader(tmp_path, "./a")
    second = Loader(tmp_path, "./b")
    first.load([1])
    second.load([2])
    first.load([1], full_refresh=FullRefresh("1", ("./a", "./b")), force=True)
    assert second.find_mismatch() is Mismatch.OVERWRITTEN
    with raises_error("target-mismatch", "--full-refresh"):
        second.load([3])
    second.load([2, 3], full_refresh=FullRefresh("2", ("./b",)))
    assert read_ids(tmp_path) == [1, 2, 3]


def test_plain_append_does_not_repeat_because_state_was_lost(tmp_path):
    def load_without_state(ids, **policy):
        loader = Loader(tmp_path)
        loader.verifier = replace(loader.verifier, has_watermark=False)
        loader.load(ids, **policy)

    load_without_state([1])
    for ids, runs_if_clean in ([1], True), ([2], False):
        with raises_error("target-mismatch"):
            load_without_state(ids, runs_if_clean=runs_if_clean)
    load_without_state([2])
    assert read_ids(tmp_path) == [1, 2]


@pytest.mark.parametrize("seed", range(3))
def test_shared_table_loses_no_row_silently(tmp_path, seed):
    """Two pipelines and an application write one table. The model has the ids that each has written."""
    generator = random.Random(seed)
    loaders = {name: Loader(tmp_path, name) for name in ("./a", "./b")}
    written = {"./a": [0], "./b": [1], "application": []}
    for name, loader in loaders.items():
        loader.load(written[name])
    incomplete = set()
    for row_id in range(2, 20):
        name = generator.choice(list(loaders))
        match generator.choice(["load", "load", "force", "insert", "delete", "refresh"]):
            case "load" if name in incomplete:
                with raises_error("target-mismatch"):
                    loaders[name].load([row_id])
            case "load" | "force" as action:
                loaders[name].load([row_id], force=action == "force")
                written[name].append(row_id)
                incomplete.discard(name)
            case "insert" if not incomplete and row_id > 12:
                execute(tmp_path, f"insert into t (id) values ({row_id})")
                written["application"].append(row_id)
            case "delete" if written[name] and not written["application"]:
                execute(tmp_path, f"delete from t where id = {written[name].pop()}")
                incomplete = set(loaders)
            case "refresh" if all(written[other] for other in loaders):
                with raises_error("shared-table"):
                    loaders[name].load([row_id], full_refresh=FullRefresh(str(row_id), (name,)), force=True)
                with raises_error("shared-table"):
                    loaders[name].load([row_id], full_refresh=FullRefresh(str(row_id), tuple(loaders)))
                try:
                    for index, (other, loader) in enumerate(loaders.items()):
                        ids = [row_id + 100 * index]
                        loader.load(ids, full_refresh=FullRefresh(str(row_id), tuple(loaders)), force=True)
                        written[other] = ids
                    incomplete = set()
                except ConflictError:
                    assert written["application"]
        assert read_ids(tmp_path) == sorted(row_id for ids in written.values() for row_id in ids)
        assert {name for name, loader in loaders.items() if loader.find_mismatch()} == incomplete


@pytest.mark.parametrize("mode", ["merge_upsert", "merge_overwrite"])
@pytest.mark.parametrize("server", ["sqlite", "postgresql"])
def test_large_table_is_not_counted_after_a_load(tmp_path, monkeypatch, request, server, mode):
    url = create_postgresql_database(request.getfixturevalue("postgresql")) if server == "postgresql" else None
    loader = Loader(tmp_path, location=url, mode=mode, merge_keys=["id"])
    loader.load(range(100))
    counted_tables = []
    count_rows = database.Database.count_rows
    monkeypatch.setattr(database, "MAX_COUNTED_ROWS", 10)
    monkeypatch.setattr(database.Database, "count_rows", lambda *args: counted_tables.append("t") or count_rows(*args))
    loader.load([99, 100, 101])
    assert len(counted_tables) == (1 if url else 0)
    assert [mark.row_count for mark in loader.read_state().marks] == [102]


def test_sqlite_row_count_is_reused_until_another_program_commits(tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite_state, "MAX_COUNTED_ROWS", 0)
    loader = Loader(tmp_path)
    loader.load([1, 2])
    Loader(tmp_path, "./b", table="u").load([3])
    statements = []
    connect = sqlite3.connect

    def connect_with_trace(*arguments, **options):
        connection = connect(*arguments, **options)
        connection.set_trace_callback(statements.append)
        return connection

    monkeypatch.setattr(sqlite3, "connect", connect_with_trace)
    assert loader.read_state().row_count == 2
    assert not any("count(" in statement for statement in statements)
    execute(tmp_path, "delete from t where id = 1")
    Loader(tmp_path, "./b", table="v").load([3])
    assert loader.find_mismatch() is Mismatch.ROWS_DELETED


def test_marks_of_the_release_are_migrated_under_a_publication(tmp_path, postgresql):
    server = Database(create_postgresql_database(postgresql))
    server("create table _streamdag (owner text, instance text, name text, run text, digest text)")
    server("create table t as select 1::bigint as id")
    server("insert into _streamdag values ('digest of the path', 'default', 't', '0-0', null)")
    server("create publication everything for all tables")
    loader = Loader(tmp_path, location=server.url)
    with raises_error("target-mismatch"):
        loader.load([1])
    record = LoadRecord(loader.target.write, "0-0", "", 1, has_watermark=True)
    loader.verifier = replace(loader.verifier, record=TargetRecord((record,)))
    loader.load([2])
    loader.load([3])
    assert [(mark.writer_id, mark.row_count) for mark in loader.read_state().marks] == [("./a", 3)]


def test_changes_to_a_delta_table_are_detected(tmp_path):
    import deltalake
    import pyarrow

    loader = Loader(tmp_path, destination="delta")
    loader.load([1, 2])
    loader.load([3])
    deltalake.write_deltalake(tmp_path / "t", pyarrow.table({"id": [9], "v": [9]}), mode="append")
    deltalake.DeltaTable(tmp_path / "t").optimize.compact()
    assert (loader.find_mismatch(), loader.read_state().row_count) == (None, 4)
    deltalake.DeltaTable(tmp_path / "t").delete("id = 1")
    assert loader.find_mismatch() is Mismatch.ROWS_DELETED
    deltalake.DeltaTable(tmp_path / "t").restore(0)
    assert loader.find_mismatch() is Mismatch.RESTORED


def test_changes_to_an_iceberg_table_are_detected(tmp_path):
    import pyarrow
    from pyiceberg.catalog.sql import SqlCatalog

    loader = Loader(tmp_path, destination="iceberg")
    loader.load([1, 2])
    loader.load([3])
    catalog = SqlCatalog("default", uri=f"sqlite:///{tmp_path}/t/catalog.db", warehouse=str(tmp_path / "t"))
    table = catalog.load_table("default.t")
    table.append(pyarrow.table({"id": [9], "v": [9]}))
    assert (loader.find_mismatch(), loader.read_state().row_count) == (None, 4)
    table.delete("id = 3")
    assert loader.find_mismatch() is Mismatch.ROWS_DELETED
    table.manage_snapshots().rollback_to_snapshot(table.snapshots()[0].snapshot_id).commit()
    assert loader.find_mismatch() is Mismatch.RESTORED
    catalog.drop_table("default.t")
    assert loader.find_mismatch() is Mismatch.DROPPED


@pytest.mark.parametrize("destination", ["delta", "iceberg"])
def test_full_refresh_changes_the_partitioning(tmp_path, destination):
    loader = Loader(tmp_path, destination=destination)
    loader.load([1, 2])
    loader.target = loader.target._replace(write=replace(loader.target.write, partition_by=["id"]))
    loader.load([3], full_refresh=FullRefresh("1"))
    loader.load([4])
    assert loader.read_state().row_count == 2
