"""Keys, concurrent writers and retention in Delta and Iceberg tables, through the Destination contract."""

import os
import random
import time
from datetime import date, datetime, timedelta

import pyarrow as pa
import pytest
from deltalake import write_deltalake

from streamdag.connectors.destination import get_table_destination
from streamdag.connectors.lakehouse import key_checks
from streamdag.connectors.lakehouse.delta_retention import get_file_retention_hours
from streamdag.model.table_loads import TableTarget, TableWrite
from support.project import raises_error
from support.table_loads import WRITER, open_transactions, publish_targets, stage_columns
from support.targets import DeltaTarget, IcebergTarget


class Lake:
    def __init__(self, lake_format, directory):
        self.is_delta = lake_format == "delta"
        self.reader = (DeltaTarget if self.is_delta else IcebergTarget)(directory)
        self._directory = directory
        self.location = str(directory / ("lake/t" if self.is_delta else "lake"))
        self._names = {"destination": lake_format, "address": self.location, "table": "t", "resource": "t"}

    def stage(self, rows, key_type="integer", **options):
        target = TableTarget(self.location, TableWrite(**self._names, **{"mode": "append", **options}))
        fields = [{"name": "id", "type": key_type}, {"name": "v", "type": "integer"}]
        return stage_columns(target, fields, list(zip(*rows, strict=True)), self._directory)

    def publish(self, rows, **options):
        publish_targets(self.stage(rows, **options), run_id=os.urandom(4).hex())

    def append_externally(self, key, value):
        rows = pa.table({"id": [key], "v": [value]})
        if self.is_delta:
            write_deltalake(self.location, rows, mode="append")
        else:
            self.reader.open_table("t").append(rows)

    def read_rows(self):
        return sorted((row["id"], row["v"]) for row in self.reader.read_rows("t"))

    def maintain(self):
        target = TableTarget(self.location, TableWrite(**self._names))
        return get_table_destination(target.write.destination).maintain_table(target, WRITER.instance, 0)


@pytest.fixture(params=["delta", "iceberg"])
def lake(request, tmp_path):
    return Lake(request.param, tmp_path)


def test_primary_key_holds_as_in_a_model(lake):
    rng = random.Random(1)
    model = {}
    for mode in ["append", "merge_upsert", "merge_overwrite"] * 3:
        rows = dict(zip(rng.sample(range(8), 2), rng.sample(range(4), 2), strict=True))
        retained = {key: value for key, value in model.items() if mode == "append" or value not in rows.values()}
        options = {"mode": mode, "merge_keys": [] if mode == "append" else ["v"], "primary_key": ("id",)}
        if retained.keys() & rows.keys():
            with raises_error("key-violated", "primary key (id)", "id = "):
                lake.publish(rows.items(), **options)
        else:
            lake.publish(rows.items(), **options)
            model = retained | rows
    assert lake.read_rows() == sorted(model.items())


@pytest.mark.parametrize(
    ("key_type", "stored", "higher"),
    [
        ("integer", 5, 6),
        ("string", "x" * 100, "z"),
        ("date", date(2020, 1, 1), date(2020, 1, 2)),
        ("datetime", datetime(2020, 1, 1, 0, 0, 0, 123456), datetime(2020, 1, 2)),
    ],
)
def test_statistics_skip_only_the_files_without_the_key(lake, monkeypatch, key_type, stored, higher):
    options = {"key_type": key_type, "unique_keys": (("id",),)}
    lake.publish([(stored, 1), (None, 1)], **options)
    with raises_error("key-violated", "unique key (id)"):
        lake.publish([(stored, 2)], **options)
    monkeypatch.setattr(key_checks, "find_duplicate_key", None)
    lake.publish([(higher, 2)], **options)


@pytest.mark.parametrize("mode", ["merge_upsert", "append"])
def test_concurrent_writer_does_not_cause_a_duplicate_key(lake, mode):
    lake.publish([(1, 1)])
    staged = lake.stage([(2, 2)], mode=mode, merge_keys=[] if mode == "append" else ["id"], primary_key=("id",))
    with open_transactions(staged) as [transaction]:
        transaction.prepare()
        lake.append_externally(2, 0)
        if mode == "append":
            with raises_error("key-violated", "id = 2"):
                transaction.commit()
        else:
            transaction.commit()
    assert lake.read_rows() == [(1, 1), (2, 0 if mode == "append" else 2)]
    assert len(list(lake.reader.directory.rglob("*.parquet"))) == (2 if mode == "append" else 3)


@pytest.mark.parametrize(("text", "hours"), [("interval 30 days", 720), ("1 WEEK 1 day", 192), ("61 minutes", 2)])
def test_delta_retention_is_parsed(text, hours):
    assert get_file_retention_hours({"delta.deletedFileRetentionDuration": text}) == hours


def test_maintenance_respects_the_retention_of_a_delta_table(tmp_path):
    lake = Lake("delta", tmp_path)
    configuration = {
        "delta.deletedFileRetentionDuration": "interval 1 day",
        "delta.logRetentionDuration": "90 days",
        "delta.checkpointInterval": "1",
    }
    write_deltalake(lake.location, pa.table({"id": [1], "v": [1]}), configuration=configuration)
    lake.publish([(2, 2)], mode="overwrite")
    lake.publish([(3, 3)])
    for path in tmp_path.glob("lake/t/_delta_log/*"):
        os.utime(path, (time.time() - timedelta(days=40).total_seconds(),) * 2)
    paths = set(tmp_path.glob("lake/t/**/*"))
    assert "24 hours" in lake.maintain()
    assert paths <= set(tmp_path.glob("lake/t/**/*"))


def test_maintenance_rejects_a_delta_table_that_a_load_rejects(tmp_path):
    lake = Lake("delta", tmp_path)
    write_deltalake(
        lake.location, pa.table({"id": [1], "v": [1]}), configuration={"delta.enableChangeDataFeed": "true"}
    )
    lake.append_externally(2, 2)
    with raises_error("unsupported", "writer version"):
        lake.maintain()
    assert lake.reader.count_commits("t") == 2


def test_maintenance_respects_the_retention_of_an_iceberg_table(tmp_path):
    lake = Lake("iceberg", tmp_path)
    for key in range(3):
        lake.publish([(key, 1)])
    for max_age_ms, expected_count in [("3600000", 3), ("0", 2)]:
        properties = {"history.expire.max-snapshot-age-ms": max_age_ms, "history.expire.min-snapshots-to-keep": "2"}
        lake.reader.open_table("t").transaction().set_properties(properties).commit_transaction()
        lake.maintain()
        assert lake.reader.count_commits("t") == expected_count
