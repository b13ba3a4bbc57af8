"""Reading and upgrading state of format 1, in each store.

`fixtures/format-1/records.json` has the records, by instance, type and key, that the last code to write format 1 stored
for `spec.yaml`. They include the record types and fields that 0.1.0 did not have.
"""

import json
import shutil
import sqlite3
from contextlib import closing
from dataclasses import replace

import pytest
import redis
from upgrade.archives import FIXTURES

from streamdag.model.run_inputs import UNSTABLE_DIGEST
from streamdag.model.run_records import WatermarkStatus
from streamdag.model.service_records import JobRecord, LiveRun, LiveStep, ScheduleTick
from streamdag.model.time_windows import Schedule
from streamdag.model.versions import HoldReason
from streamdag.model.watermarks import PositionType, ProviderWatermarks
from streamdag.model.write_modes import WriteMode
from streamdag.planner.planner import Planner
from streamdag.planner.project import Project
from streamdag.planner.spec_digests import compute_spec_settings, compute_step_digests, compute_window_spec_digest
from streamdag.state import open_store
from streamdag.state.repositories import State
from support.project import raises_error

RECORDS = json.loads((FIXTURES / "format-1/records.json").read_text())
FIRST_WINDOW_START = 1704067200
SECOND_WINDOW_START = 1704153600


class LegacySqlite:
    """Accesses the store as code for format 1 does."""

    def __init__(self, root):
        self.url = "sqlite:///state.db"
        self._root = root
        self._execute(
            "create table records (project text, instance text, kind text, key blob, value text, "
            "primary key (project, instance, kind, key))"
        )
        self._execute("pragma user_version = 1")

    def write(self, record_type, key, value, instance="default"):
        row = (str(self._root), instance, record_type, key.encode(), json.dumps(value))
        self._execute("replace into records values (?, ?, ?, ?, ?)", row)

    def get_version(self):
        return self._execute("pragma user_version")[0][0]

    def dump(self):
        return (self._root / "state.db").read_bytes()

    def _execute(self, statement, parameters=()):
        with closing(sqlite3.connect(self._root / "state.db", isolation_level=None)) as database:
            database.execute("pragma synchronous = off")
            return database.execute(statement, parameters).fetchall()


class LegacyRedis:
    def __init__(self, root, host):
        self.url = f"redis://{host}/0"
        self._prefix = f"streamdag:{root}"
        self._client = redis.Redis.from_url(self.url)

    def write(self, record_type, key, value, instance="default"):
        self._client.setnx(f"{self._prefix}:{instance}:format", 1)
        self._client.hset(f"{self._prefix}:{instance}:records:{record_type}", key, json.dumps(value))

    def get_version(self):
        return int(self._client.get(f"{self._prefix}:default:format"))

    def dump(self):
        return {key: self._client.dump(key) for key in self._client.keys(f"{self._prefix}:*")}


@pytest.fixture(params=["sqlite", "redis"])
def legacy(request, tmp_path):
    if request.param == "sqlite":
        store = LegacySqlite(tmp_path)
    else:
        store = LegacyRedis(tmp_path, request.getfixturevalue("redis_host"))
    for instance, record_types in RECORDS.items():
        for record_type, records in record_types.items():
            for key, value in records.items():
                store.write(record_type, key, value, instance)
    return store


@pytest.fixture
def state(legacy, tmp_path):
    return State(open_store(legacy.url, tmp_path, None))


@pytest.fixture
def prod_state(legacy, tmp_path):
    return State(open_store(legacy.url, tmp_path, None, "prod"))


def list_repositories(state):
    names = "successes failures histories logs file_digests watermarks versions lineage journals registrations"
    repositories = [getattr(state, name) for name in (*names.split(), "file_rewrites", "lake_rewrites")]
    return [*repositories, state.get_window_repository("./daily").records]


def read_all(*states):
    return [repository.get_all() for state in states for repository in list_repositories(state)]


def test_success_and_its_settings(state):
    stored = RECORDS["default"]["success"]["./orders"]
    success = state.successes.get("./orders")
    assert (success.run_id, success.started_at, success.stats) == (stored["run"], stored["started"], stored["stats"])
    assert success.upstream_versions == stored["upstream"]
    assert success.inputs.files == stored["inputs"]["files"]
    assert success.settings.watermark_status is WatermarkStatus.REWOUND
    [load] = success.table_loads
    assert (load.destination, load.table, load.mode, load.merge_keys) == ("sql", "t", WriteMode.MERGE_UPSERT, ("id",))
    assert load.get_profile("amount").scale == 2
    report = state.successes.get("./report")
    assert (report.package_path, list(report.settings.variable_digests)) == ("out/default/datapackage.json", ["region"])


def test_spec_digests_are_unchanged(state, tmp_path):
    root = tmp_path / "project"
    root.mkdir()
    shutil.copy(FIXTURES / "format-1/spec.yaml", root / "pipeline-spec.yaml")
    (root / "stamp.py").write_text("")
    project = Project(root)
    pipelines = Planner(project).graph.pipelines
    for pipeline_id in ("./report", "./orders"):
        success = state.successes.get(pipeline_id)
        settings = compute_spec_settings(project, pipelines[pipeline_id])
        assert compute_step_digests(project, pipelines[pipeline_id]) == success.step_digests
        expected = replace(success.settings, watermark_status=settings.watermark_status)
        assert replace(settings, streamdag_version="0.2.0") == expected
    daily = pipelines["./daily"]
    digest = compute_window_spec_digest(compute_step_digests(project, daily), compute_spec_settings(project, daily))
    assert digest == state.get_window_repository("./daily").get(FIRST_WINDOW_START).last_success.spec_digest


def test_windows(state):
    records = state.get_window_repository("./daily").get_all()
    applied = records[FIRST_WINDOW_START]
    assert (applied.until, applied.error, applied.last_success.streamdag_version) == (
        SECOND_WINDOW_START,
        None,
        "0.2.0",
    )
    [listing] = applied.last_success.glob_inputs.listings
    assert listing.names == ("days/2024-01-01T00:00:00+00:00/t.csv",)
    failed = records[SECOND_WINDOW_START]
    assert (failed.last_success, failed.is_running) == (None, False)
    assert "2024-01-02" in failed.error


def test_watermarks_and_a_rejected_version(state):
    watermark = state.watermarks.get("./orders")["t"]
    column = watermark.column_watermarks["at"]
    assert (column.position_type, column.time_format, column.is_queryable) == (PositionType.TIME, "zoned", True)
    assert (str(column.highest_value), str(column.lower_bound_value)) == (
        "2024-01-02 09:00:00+00:00",
        "2024-01-01 12:00:00+00:00",
    )
    history = state.versions.get("./orders")
    assert history.held.reason is HoldReason.REJECTED
    held_watermark = history.held.version.watermarks["t"]
    assert str(held_watermark.column_watermarks["at"].highest_value) == "2024-01-04 09:00:00+00:00"
    assert column.digest_bound == column.lower_bound
    assert ["at" in boundary.columns for boundary in held_watermark.boundaries] == [True]
    assert [version.lineage for version in history.retained] == [state.lineage.get("./orders")]


def test_registrations_and_upgrade_records(state):
    assert state.registrations.get("./daily").windows == Schedule("0 0 * * *", "UTC", 1704067200, 1704240000)
    assert [edge.id for edge in state.registrations.get("./orders").upstream] == ["./report"]
    assert list(state.get_version_aliases("./report", None).values()) == [state.successes.get("./report").version]
    assert state.lake_rewrites.get("lake/default/_delta_log").added_commits == (f"{1:020}.json",)
    assert state.file_rewrites.get("out/default/t.csv").digest == state.file_digests.get("out/default/t.csv").digest


def test_literal_query_token_is_removed(legacy, state):
    address = "https://example.org/t.csv?day=1&token=literal-token"
    success = RECORDS["default"]["success"]["./report"]
    inputs = {**success["inputs"], "urls": [{"address": address, "part": "", "name": address, "version": {}}]}
    legacy.write("success", "./p", {**success, "inputs": inputs, "upstream": {address: "1"}})

    assert "literal-token" not in repr(state.successes.get("./p"))
    assert state.successes.get("./p").inputs.urls[0].address.startswith("https://example.org/t.csv?day=1&token=")


def test_records_of_providers_and_services(legacy, state):
    watermark = {"columns": ["at"], "marks": {}, "boundaries": [], "files": {}, "fields": []}
    legacy.write("watermark", "./flow", {"t": {**watermark, "given": {"at": "7"}, "again": True}})
    legacy.write("provider_watermark", "./flow", {"format": 1, "known": [None, {"at": 7}], "noted": 5})
    legacy.write("tick", "./report", {"crontab": "@daily", "at": 1.5})
    legacy.write("ticket", "waiting", {"at": 1.5})
    legacy.write("ticket", "done", {"at": 2.5, "result": RECORDS["default"]["history"]["./report"][0]})
    step = {"name": "load", "rows": 3, "done": True}
    legacy.write("live", "./report", {"run": "r", "started": 1, "at": 2, "reasons": ["x"], "steps": [step], "log": "l"})
    success = RECORDS["default"]["success"]["./report"]
    legacy.write(
        "success", "./p", {**success, "inputs": {**success["inputs"], "files": {"t": "changed during the run"}}}
    )

    migrated = state.watermarks.get("./flow")["t"]
    assert (migrated.provider_values, migrated.reloads_boundary) == ({"at": "7"}, True)
    assert state.provider_watermarks.get("./flow") == ProviderWatermarks((None, {"at": 7}), 5)
    assert state.ticks.get("./report") == ScheduleTick("@daily", 1.5)
    assert state.jobs.get_all() == {"waiting": JobRecord(1.5), "done": JobRecord(2.5, state.list_runs("./report")[0])}
    assert state.live_runs.get("./report") == LiveRun("r", 1, 2, ("x",), (LiveStep("load", 3, True),), "l")
    assert state.successes.get("./p").inputs.files == {"t": UNSTABLE_DIGEST}


def test_pending_journal_of_another_instance_can_be_committed_after_the_upgrade(state, prod_state):
    state.logs.save("run", "a write of format 2")
    [(run_id, journal)] = prod_state.journals.get_all().items()
    assert [move.target_path for move in journal.moves] == ["out/prod/t.csv", "out/prod/datapackage.json"]
    assert [load.destination for load in journal.table_loads] == ["delta"]
    assert journal.snapshot.commits == {"lake/prod/_delta_log": (f"{0:020}.json",)}
    prod_state.commit([*journal.changes, prod_state.journals.build_change(run_id, None)])
    assert not prod_state.has_journals()
    assert prod_state.successes.get("./report").run_id == run_id
    assert prod_state.versions.get("./report").retained[0].success.run_id == run_id


def test_reading_writes_nothing(legacy, tmp_path):
    content = legacy.dump()
    records = read_all(*(State(open_store(legacy.url, tmp_path, None, instance)) for instance in RECORDS))
    assert sum(map(len, records)) > 50
    assert (legacy.dump(), legacy.get_version()) == (content, 1)


def test_rewritten_records_are_equal_and_raise_the_version(legacy, state, prod_state):
    expected = read_all(state, prod_state)
    for repository in (*list_repositories(state), *list_repositories(prod_state)):
        repository.save_all(repository.get_all())
        assert read_all(state, prod_state) == expected  # so a crash between any two writes loses nothing
    assert legacy.get_version() == 2
    assert "run_id" in state.store.get("success", "./report")


def test_failed_write_leaves_format_1(legacy, state):
    expected = read_all(state)
    with pytest.raises(TypeError):
        state.commit([state.successes.build_change("./report", None), ("log", "run", object())])
    assert (read_all(state), legacy.get_version()) == (expected, 1)


def test_record_from_a_concurrent_command_of_the_earlier_release_is_read(legacy, state):
    expected = state.successes.get("./report")
    state.successes.save("./report", replace(expected, run_id="later"))
    legacy.write("success", "./report", RECORDS["default"]["success"]["./report"])
    assert state.successes.get("./report") == expected


def test_record_of_a_newer_format_is_rejected(legacy, state):
    legacy.write("success", "./report", {"$format": 99})
    with raises_error("state-format-unsupported", 99):
        state.successes.get("./report")
