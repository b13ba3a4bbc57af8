"""The contract of every destination in the registry, including the example plugin's."""

import json
import os
import shutil
import sqlite3
import subprocess
import sys
from collections import Counter
from contextlib import closing
from dataclasses import replace
from decimal import Decimal
from itertools import count
from pathlib import Path

import pytest

from streamdag.checks.destination_tables import open_destination_table
from streamdag.compute.duckdb_engine import DuckDBEngine
from streamdag.connectors.destination import (
    Destination,
    TableDestination,
    get_destination,
)
from streamdag.connectors.filesystem.destination import FileChanges
from streamdag.connectors.target_verification import TargetVerifier
from streamdag.model.codec import decode_record, encode_record
from streamdag.model.journal import JournalMove
from streamdag.model.load_marks import Writer
from streamdag.model.table_loads import TableLoad, TableTarget, TableWrite
from streamdag.model.write_modes import WriteMode
from streamdag.registry import ExtensionType, find_extension
from support.example_plugin import list_contract_extensions, register_example_plugin
from support.project import REPOSITORY, raises_error
from support.table_loads import WRITER, create_context, create_staging_context, publish_targets, stage_columns

EXTENSION_NAMES = list_contract_extensions(ExtensionType.DESTINATION)
# The names to test, for an extension whose aliases select different formats.
VARIANTS = {"lakehouse": ["delta", "iceberg"]}
# The location of the table `t` under a directory, unless that is the directory itself.
LOCATIONS = {"sql": "sqlite:///{}/data.db", "delta": "{}/t"}
FIELDS = [{"name": "id", "type": "integer"}, {"name": "name", "type": "string"}]


def list_names(destination_class):
    with register_example_plugin():
        names = [name for name in EXTENSION_NAMES if isinstance(get_destination(name), destination_class)]
    return [variant for name in names for variant in VARIANTS.get(name, [name])]


class FileHarness:
    """Publishes rows as the text of one file."""

    def __init__(self, name, directory):
        self.destination = get_destination(name)
        self.directory = directory
        self.target = str(directory / "output/t.txt")

    def stage(self, rows):
        staged_path = self.directory / "staging" / os.urandom(4).hex()
        staged_path.parent.mkdir(exist_ok=True)
        staged_path.write_text("".join(f"{key},{name}\n" for key, name in rows))
        return FileChanges(self.directory, (JournalMove(f"staging/{staged_path.name}", "output/t.txt", "", 0),))

    def read_rows(self):
        if not os.path.exists(self.target):
            return None
        lines = Path(self.target).read_text().splitlines()
        return Counter((int(key), name) for key, name in (line.split(",") for line in lines))


class TableHarness:
    def __init__(self, name, directory):
        self.destination = get_destination(name)
        self.directory = directory
        self._run_numbers = count()
        location = LOCATIONS.get(name, "{}").format(directory / "output")
        self.target = TableTarget(location, TableWrite(destination=name, address=location, table="t", resource="t"))

    def stage(self, rows, fields=FIELDS, **options):
        target = self.target._replace(write=replace(self.target.write, **options))
        if target.write.mode not in self.destination.supported_modes:
            pytest.skip(f"The destination does not support the mode {target.write.mode}.")
        return stage_columns(target, fields, list(zip(*rows, strict=True)), self.directory)

    def publish(self, staged, **context):
        publish_targets(staged, run_id=f"run-{next(self._run_numbers)}", **context)
        return staged

    def read_rows(self, target=None, names=None):
        """Return the rows that a check gets for `target`, by default the published table; or None if it is missing."""
        table = open_destination_table(target or self.target, DuckDBEngine(self.directory, 100 << 20))
        if table is None:
            return None
        rows = Counter()
        for batch in table.read_batches():
            columns = [batch.get_cast_column(name).to_python() for name in names or table.fields]
            rows.update(zip(*columns, strict=True))
        assert table.row_count == rows.total()
        return rows


@pytest.fixture(autouse=True)
def example_plugin():
    with register_example_plugin():
        yield


@pytest.fixture(params=list_names(Destination))
def harness(request, tmp_path):
    is_table = isinstance(get_destination(request.param), TableDestination)
    return (TableHarness if is_table else FileHarness)(request.param, tmp_path)


@pytest.fixture(params=list_names(TableDestination))
def table(request, tmp_path):
    return TableHarness(request.param, tmp_path)


def open_transactions(harness, staged, run_id):
    return harness.destination.open_transactions([staged], create_context(run_id))


def commit_rows(harness, rows, run_id):
    staged = harness.stage(rows)
    with open_transactions(harness, staged, run_id) as [transaction]:
        assert not transaction.is_committed()
        transaction.prepare()
        transaction.commit()
    return staged


@pytest.mark.parametrize("name", EXTENSION_NAMES)
def test_every_alias_selects_the_same_destination(name):
    aliases = getattr(find_extension(ExtensionType.DESTINATION, name), "ALSO", ())
    assert {get_destination(alias) for alias in (name, *aliases)} == {get_destination(name)}


def test_unknown_name_suggests_a_destination():
    with raises_error("unknown-destination", "'delt'", "'delta'"):
        get_destination("delt")


def test_finding_a_destination_and_its_dataset_imports_no_data_library():
    source = f"""
import sys
from streamdag import registry
from streamdag.connectors.destination import get_destination
from streamdag.model.table_loads import TableTarget, TableWrite
registry.list_plugins = lambda: {{"fixed": "fixed_width"}}
for name in {list_names(TableDestination)}:
    write = TableWrite(destination=name, address="a", table="t", resource="t")
    get_destination(name).get_dataset_id(TableTarget("a", write))
get_destination("filesystem").get_dataset_id("a")
print(*sys.modules.keys() & {{"polars", "pyarrow", "duckdb", "sqlalchemy", "deltalake", "pyiceberg"}})
"""
    environment = {**os.environ, "PYTHONPATH": str(REPOSITORY / "docs/example-plugin")}
    assert subprocess.check_output([sys.executable, "-c", source], env=environment, text=True).split() == []


def test_dataset_id_is_computed_without_access_to_the_target(harness):
    assert str(harness.directory / "output") in str(harness.destination.get_dataset_id(harness.target))
    assert list(harness.directory.iterdir()) == []


def test_staging_changes_nothing(harness):
    harness.stage([(1, "a")])
    assert harness.read_rows() is None


def test_rows_are_visible_only_after_the_commit(harness):
    commit_rows(harness, [(1, "a")], "first")
    with open_transactions(harness, harness.stage([(2, "b")]), "second") as [transaction]:
        transaction.prepare()
        if harness.destination is get_destination("sql"):
            reader = sqlite3.connect(harness.directory / "output/data.db", timeout=0)
            with closing(reader), pytest.raises(sqlite3.OperationalError, match="locked"):
                reader.execute("select * from t")
        else:
            assert harness.read_rows() == Counter([(1, "a")])
        transaction.commit()
    assert harness.read_rows() == Counter([(2, "b")])


def test_uncommitted_transaction_is_discarded_and_can_be_repeated(harness):
    commit_rows(harness, [(1, "a")], "first")
    files = sorted((harness.directory / "output").rglob("*.parquet"))
    staged = harness.stage([(2, "b")])
    with open_transactions(harness, staged, "second") as [transaction]:
        transaction.prepare()
    assert harness.read_rows() == Counter([(1, "a")])
    assert sorted((harness.directory / "output").rglob("*.parquet")) == files
    with open_transactions(harness, staged, "second") as [transaction]:
        assert not transaction.is_committed()
        transaction.prepare()
        transaction.commit()
    assert harness.read_rows() == Counter([(2, "b")])


def test_commit_is_detected_by_a_later_transaction_of_the_same_run(harness):
    staged = commit_rows(harness, [(1, "a")], "first")
    with open_transactions(harness, staged, "first") as [transaction]:
        assert transaction.is_committed()
    with open_transactions(harness, harness.stage([(1, "a")]), "second") as [transaction]:
        assert not transaction.is_committed()


def test_dataset_id_distinguishes_tables(table):
    write = replace(table.target.write, table="t_rejected", is_quarantine=True)
    other = table.target._replace(write=write)
    assert table.destination.get_dataset_id(other) != table.destination.get_dataset_id(table.target)


def test_load_survives_the_journal(table):
    load = table.stage([(1, "a"), (2, None)], mode="append").write
    assert (load.row_count, load.columns) == (2, {"id": "integer", "name": "text"})
    assert decode_record(json.loads(json.dumps(encode_record(load))), TableLoad) == load


def test_schema_and_values_are_read_back(table):
    types = {"id": "integer", "text": "string", "amount": "number", "is_open": "boolean", "day": "date"}
    fields = [{"name": name, "type": field_type} for name, field_type in types.items()]
    rows = [(2**62, 'é, "b"\n', Decimal("0.123456789012345678901"), True, "2020-01-31"), (-1, None, None, False, None)]
    assert table.destination.get_schema(table.target) is None
    staged = table.stage(rows, fields)
    expected = table.read_rows(staged)
    table.publish(staged)
    assert table.destination.get_schema(table.target).field_types == types
    assert table.read_rows() == expected
    assert {row[:4] for row in expected} == {row[:4] for row in rows}


@pytest.mark.parametrize(
    ("mode", "expected"),
    [
        ("overwrite", [(2, "c"), (2, "d")]),
        ("append", [(1, "a"), (2, "b"), (2, "c"), (2, "d")]),
        ("merge_upsert", [(1, "a"), (2, "d")]),
        ("merge_overwrite", [(1, "a"), (2, "c"), (2, "d")]),
    ],
)
def test_mode_gives_the_rows_that_checks_saw(table, mode, expected):
    table.publish(table.stage([(1, "a"), (2, "b")]))
    staged = table.stage([(2, "c"), (2, "d")], mode=mode, merge_keys=["id"] if WriteMode(mode).is_keyed else [])
    assert table.read_rows(staged) == Counter(expected)
    table.publish(staged)
    assert table.read_rows() == Counter(expected)


def test_scd2_ends_the_previous_version(table):
    fields = [FIELDS[0], {"name": "day", "type": "date"}]
    for day in ("2020-01-01", "2020-02-01"):
        table.publish(table.stage([(1, day)], fields, mode="scd2", merge_keys=["id"], effective_column="day"))
    versions = table.read_rows(names=["day", "__is_current"])
    assert {(day.month, is_current) for day, is_current in versions} == {(1, False), (2, True)}


def test_window_replaces_only_its_own_rows(table):
    for day, rows in [(1, [(1, "a")]), (2, [(2, "b")]), (1, [(3, "c")])]:
        window = (f"2024-01-0{day}T00:00:00+00:00", f"2024-01-0{day + 1}T00:00:00+00:00")
        table.publish(table.stage(rows, mode="append", window=window))
    assert table.read_rows(names=["id", "name"]) == Counter([(2, "b"), (3, "c")])


def test_append_adds_a_column(table):
    table.publish(table.stage([(1,)], FIELDS[:1]))
    table.publish(table.stage([(2, "b")], mode="append"))
    assert table.read_rows() == Counter([(1, None), (2, "b")])


def test_append_rejects_an_incompatible_type(table):
    table.publish(table.stage([(1, "a")]))
    with raises_error("schema-mismatch", "'id'"):
        table.publish(table.stage([("x", "b")], [{"name": "id", "type": "string"}, FIELDS[1]], mode="append"))
    assert table.read_rows() == Counter([(1, "a")])


def test_existing_keys_are_read(table):
    staged = table.publish(table.stage([(1, "a"), (2, "b")]))
    key_fields = {"id": open_destination_table(staged, DuckDBEngine(table.directory, 100 << 20)).fields["id"]}
    batches = table.destination.read_keys(table.target, key_fields, create_staging_context(table.directory))
    assert sorted(key for batch in batches for key in batch.get_cast_column("id").to_python()) == [1, 2]


def test_state_has_the_marks_and_the_row_count(table):
    assert table.destination.read_table_state(table.target) is None
    table.publish(table.stage([(1, "a")], mode="append"))
    other = TargetVerifier(writer=Writer("other", "default", "", "./other"), peers={WRITER.id: "./p"})
    table.publish(table.stage([(2, "b"), (3, "c")], mode="append"), verifier=other)
    state = table.destination.read_table_state(table.target)
    assert state.row_count == 3
    marks = {(mark.pipeline, mark.run_id, mark.row_count, mark.foreign_row_count) for mark in state.marks}
    assert marks == {("./p", "run-0", 3, 0), ("./other", "run-1", 3, 0)}
    table.publish(table.stage([(4, "d")]))
    assert [(mark.run_id, mark.row_count) for mark in table.destination.read_table_state(table.target).marks] == [
        ("run-2", 1)
    ]
    shutil.rmtree(table.directory / "output")
    assert table.destination.read_table_state(table.target) is None


@pytest.mark.parametrize("mode", ["append", "merge_upsert"])
def test_full_refresh_replaces_the_rows_and_the_schema(table, mode):
    options = {"mode": mode, "merge_keys": ["id"] if mode == "merge_upsert" else []}
    table.publish(table.stage([(1, "a"), (2, "b")], **options))
    fields = [{"name": "amount", "type": "integer"}, {"name": "id", "type": "string"}]
    staged = table.stage([(5, "x")], fields, is_refresh=True, **options)
    assert table.read_rows(staged) == Counter([(5, "x")])
    table.publish(staged)
    assert table.destination.get_schema(table.target).field_types == {"amount": "integer", "id": "string"}
    assert table.read_rows() == Counter([(5, "x")])
    assert table.destination.read_table_state(table.target).row_count == 1


def test_table_of_another_instance_is_rejected(table):
    table.publish(table.stage([(1, "a")]))
    with raises_error("instance-conflict", "'default'", "'dev'"):
        table.publish(table.stage([(2, "b")]), verifier=TargetVerifier(writer=WRITER._replace(instance="dev")))
    assert table.read_rows() == Counter([(1, "a")])


def test_increment_does_not_create_a_table(table):
    staged = table.stage([(1, "a")], mode="append")
    increment = staged._replace(write=replace(staged.write, is_increment=True))
    with raises_error("missing-target", "'t'", "--reset", "--full-refresh"):
        table.publish(increment, verifier=TargetVerifier(writer=WRITER))
    assert table.read_rows() is None
