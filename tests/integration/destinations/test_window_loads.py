"""Loads of windows in any order, by two pipelines, compared with a model. They are published in the test's process."""

import random
from collections import Counter
from dataclasses import replace
from datetime import UTC, datetime
from itertools import count

import pytest

from streamdag.checks.destination_tables import open_destination_table
from streamdag.compute.duckdb_engine import DuckDBEngine
from streamdag.connectors.sql import destination as sql_destination
from streamdag.connectors.sql.database import Database
from streamdag.model.table_loads import TableTarget, TableWrite, WindowMerge
from support.servers import create_postgresql_database
from support.table_loads import publish_targets, stage_columns

FIELDS = [{"name": "id", "type": "integer"}, {"name": "text", "type": "string"}]


def get_start(day):
    return datetime(2024, 1, day, tzinfo=UTC)


class WindowTable:
    def __init__(self, destination, location, directory):
        self._target = TableTarget(location, TableWrite(destination=destination, address="", table="t", resource="t"))
        self._directory = directory
        self._run_numbers = count()

    def load_rows(self, rows, day, owner, mode="append", **options):
        """Publish `rows`, assert that checks saw the same result, and return the merges that were reported."""
        window = day and (get_start(day).isoformat(), get_start(day + 1).isoformat())
        keys = () if mode == "append" else ("id",)
        write = replace(self._target.write, mode=mode, merge_keys=keys, window=window, window_owner=owner, **options)
        columns = list(zip(*rows, strict=True))
        staged = stage_columns(self._target._replace(write=write), FIELDS, columns, self._directory)
        checked_rows = self.read_rows(staged)
        merges = []
        publish_targets(staged, run_id=f"run-{next(self._run_numbers)}", report_window_merge=merges.append)
        assert self.read_rows() == checked_rows
        return merges

    def read_rows(self, target=None):
        table = open_destination_table(target or self._target, DuckDBEngine(self._directory, 100 << 20))
        names = ["id", "text", "__window_owner"]
        return Counter(
            row
            for batch in table.read_batches()
            for row in zip(*(batch.get_cast_column(name).to_python() for name in names), strict=True)
        )


@pytest.fixture(params=["sqlite", "postgresql", "generic", "delta", "iceberg"])
def table(request, tmp_path, monkeypatch):
    if request.param in ("delta", "iceberg"):
        return WindowTable(request.param, str(tmp_path / "t"), tmp_path)
    if request.param == "postgresql":
        return WindowTable("sql", create_postgresql_database(request.getfixturevalue("postgresql")), tmp_path)
    if request.param == "generic":
        monkeypatch.setattr(sql_destination, "_get_database_class", lambda dialect: Database)
        monkeypatch.setattr(sql_destination, "format_sqlite_temporals", None)
    return WindowTable("sql", f"sqlite:///{tmp_path}/data.db", tmp_path)


def test_window_deletes_only_the_rows_of_its_pipeline(table):
    table.load_rows([(1, "unowned")], 1, None)
    table.load_rows([(2, "unowned")], 2, None)
    table.load_rows([(3, "no window")], None, None)
    foreign_starts = {"a": (get_start(2).isoformat(),), "b": (get_start(1).isoformat(),)}
    for owner, day in [("b", 1), ("a", 2), ("a", 2)]:
        table.load_rows([(4, "new")], day, owner, foreign_window_starts=foreign_starts[owner])
    owned_rows = [(3, "no window", None), (4, "new", "a"), (4, "new", "b")]
    assert table.read_rows() == Counter([*owned_rows, (1, "unowned", None), (2, "unowned", None)])
    table.load_rows([(1, "rerun")], 1, "a", foreign_window_starts=foreign_starts["a"])
    assert table.read_rows() == Counter([*owned_rows, (1, "rerun", "a"), (2, "unowned", None)])


def test_row_that_another_pipeline_updated_is_not_deleted(table):
    table.load_rows([(1, "window")], 1, "a", "merge_upsert")
    table.load_rows([(1, "no window")], None, None, "merge_upsert")
    table.load_rows([(2, "window")], 1, "a", "merge_upsert")
    assert table.read_rows() == Counter([(1, "no window", None), (2, "window", "a")])


@pytest.mark.parametrize("mode", ["merge_upsert", "merge_overwrite"])
def test_latest_window_of_each_key_wins(table, mode):
    generator = random.Random(3)
    groups = {}  # by key: the day, the owner and the rows
    for number in range(7):
        day = generator.randint(1, 3)
        owner = generator.choice("aaab")
        rows = [(generator.choice([1, 2, 3, None]), f'{number}"\n{index}') for index in range(2)]
        rows.append((generator.randint(1, 3), "last"))
        keys = {key for key, _ in rows}
        own_days = {key: group[0] for key, group in groups.items() if group[1] == owner}
        later_keys = {key for key in keys if own_days.get(key, 0) > day}
        removed_keys = {key for key, own_day in own_days.items() if own_day == day} - keys
        replaced_starts = {get_start(own_days[key]) for key in keys if own_days.get(key, day) < day}
        groups = {key: group for key, group in groups.items() if key not in removed_keys}
        for key in keys - later_keys:
            key_rows = [(*row, owner) for row in rows if row[0] == key]
            groups[key] = (day, owner, key_rows[-1:] if mode == "merge_upsert" else key_rows)
        merges = table.load_rows(rows, day, owner, mode)
        assert merges == [WindowMerge(replaced_starts, bool(later_keys), bool(removed_keys))]
        assert table.read_rows() == Counter(row for _, _, key_rows in groups.values() for row in key_rows)
