"""What version 0.1.0 stored about table loads: in state, in run directories and in users' databases."""

import sqlite3
from contextlib import closing

from streamdag.connectors.sql.postgresql import _format_foreign_key
from streamdag.model.codec import decode_record
from streamdag.model.table_loads import ForeignKey, TableLoad, TableTarget, TableWrite, ValueProfile
from streamdag.model.write_modes import WriteMode
from streamdag.publish.transactions import clean_up_destinations
from streamdag.state.migrations import _migrate_table_load
from streamdag.storage.staging import record_cleanup_path
from support.table_loads import publish_targets, stage_columns

FORMAT_1_LOAD = {
    "address": "env://DPP_DB_ENGINE",
    "schema": "sales",
    "table": "t",
    "resource": "orders",
    "mode": "update",
    "file": "rows.csv",
    "rows": 2,
    "digest": "abc",
    "columns": {"id": "integer", "a": "text"},
    "empty": ["a"],
    "primary": ["id"],
    "unique": [["a"]],
    "indexes": [["a", "id"]],
    "foreign": [{"columns": ["a"], "table": "p", "parent_columns": ["id"]}],
    "update_keys": ["id"],
    "places": {},
}


def migrate_load(**keys):
    return decode_record(_migrate_table_load(FORMAT_1_LOAD | keys), TableLoad)


def test_sql_load_is_migrated():
    assert migrate_load() == TableLoad(
        destination="sql",
        address="env://DPP_DB_ENGINE",
        schema="sales",
        table="t",
        resource="orders",
        mode=WriteMode.MERGE_UPSERT,
        rows_path="rows.csv",
        row_count=2,
        digest="abc",
        columns={"id": "integer", "a": "text"},
        empty_columns=("a",),
        primary_key=("id",),
        unique_keys=(("a",),),
        indexes=(("a", "id"),),
        foreign_keys=(ForeignKey(("a",), "p", ("id",)),),
        merge_keys=("id",),
        profiles=None,
    )


def test_lake_load_is_migrated():
    window = ["2024-01-01T00:00:00+00:00", "2024-01-02T00:00:00+00:00"]
    lake_keys = {"lake": "iceberg", "catalog": "main", "partition_by": ["a"], "scales": {"n": 9}, "rejected": True}
    load = migrate_load(mode="rewrite", window=window, profiles={"a": {"narrower_kind": "date"}}, **lake_keys)
    assert (load.destination, load.options, load.partition_by) == ("iceberg", {"catalog": "main"}, ("a",))
    assert (load.mode, load.window, load.is_quarantine) == (WriteMode.OVERWRITE, tuple(window), True)
    assert (load.scales, load.get_profile("a")) == ({"n": 9}, ValueProfile(narrower_type="date"))


def test_index_names_are_unchanged(tmp_path):
    """Another name would add a second index to each existing table."""
    url = f"sqlite:///{tmp_path}/data.db"
    keys = {"unique_keys": (("v",),), "indexes": [["a", "b"]]}
    target = TableTarget(url, TableWrite(destination="sql", address=url, table="t", resource="t", **keys))
    publish_targets(stage_columns(target, [{"name": name} for name in "vab"], [["x"]] * 3, tmp_path))
    with closing(sqlite3.connect(tmp_path / "data.db")) as connection:
        names = {name for (name,) in connection.execute("select name from sqlite_master where type = 'index'")}
    assert names == {"streamdag_caa1b6d815ae028372cf", "streamdag_4b3a3f1d6b6f99d323a9"}


def test_foreign_key_name_is_unchanged():
    load = migrate_load()
    assert _format_foreign_key(load, load.foreign_keys[0]).startswith("constraint streamdag_8c2c358a11d6f5f24e62 ")


def test_delta_staging_table_of_a_killed_run_is_removed(tmp_path):
    run_directory = tmp_path / "run"
    run_directory.mkdir()
    (tmp_path / "t/_streamdag-draft").mkdir(parents=True)
    (tmp_path / "t/_streamdag.lock").touch()
    record_cleanup_path(run_directory, "delta-tables", tmp_path / "t")
    assert clean_up_destinations(run_directory, lambda seconds: None)
    assert not (tmp_path / "t/_streamdag-draft").exists()
