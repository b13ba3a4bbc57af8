"""Projects that earlier releases wrote must open and continue."""

import pytest
import yaml
from upgrade import scenario
from upgrade.archives import FIXTURES, configure_servers, configure_sqlite, resolve_url, unpack_project

from support.servers import Database
from support.targets import DeltaTarget, IcebergTarget

DOWNSTREAM_TABLES = [f"downstream_{source}" for source in ("file", "sqlite", "delta", "iceberg")]


@pytest.fixture(params=sorted(FIXTURES.glob("*/*.tar.xz")), ids=lambda path: f"{path.parent.name}-{path.name[:-7]}")
def frozen_project(request, project, web):
    if request.param.name.startswith("redis"):
        configure_servers(project, request.getfixturevalue("redis_host"), request.getfixturevalue("postgresql"))
    else:
        configure_sqlite(project)
    unpack_project(request.param, project)
    scenario.serve_values(project, web, 2)
    return project


def select_ids(project, table, url=None):
    database = Database(resolve_url(project, url or project.environment["DPP_DB_ENGINE"]))
    return [row_id for (row_id,) in database(f"select id from {table} order by id")]


def assert_ids_in_every_target(project, table, expected_ids):
    assert select_ids(project, table) == expected_ids
    for lake in (DeltaTarget(project), IcebergTarget(project)):
        assert sorted(row["id"] for row in lake.read_rows(table)) == expected_ids


def test_journal_is_finished_and_history_and_versions_are_readable(frozen_project):
    assert frozen_project.read_output(directory="out/killed").splitlines()[1].startswith("1,1.25,")
    assert [row["id"] for row in DeltaTarget(frozen_project).read_rows("killed")] == [1]

    assert "./killed" not in frozen_project.get_dirty_reasons()
    assert_ids_in_every_target(frozen_project, "killed", [1, 2])
    for name in ("a-first", "z-last"):
        assert select_ids(frozen_project, "killed", f"sqlite:///{name}.db") == [1, 2]
    assert frozen_project.read_output(directory="out/killed").splitlines()[1].startswith("2,2.25,")
    assert frozen_project.list_temporary_files() == []

    assert "sources/orders.csv changed" in frozen_project.run_command("logs", "./report")
    assert frozen_project.run_json("watermark", "./history")["t"]["columns"]["at"]["highest"].startswith(
        "2024-01-03T10:00:00"
    )
    assert "1 row added" in frozen_project.run_command("diff", "./report")
    frozen_project.run_command("rollback", "./report")
    assert len(frozen_project.read_output(directory="out/report").splitlines()) == 1 + 2
    frozen_project.run_command("accept", "./report")
    assert len(frozen_project.read_output(directory="out/report").splitlines()) == 1 + 3


def test_upgrade_repeats_no_append_and_each_pipeline_continues(frozen_project, web):
    rerun_statuses = frozen_project.run_for_statuses("dirty")
    # The source of ./values is PostgreSQL in one fixture, and so cannot be checked.
    assert rerun_statuses.keys() - {"./values"} == {"./report", "./padded", "./relay", "./daily_files"}
    assert frozen_project.get_dirty_reasons().keys() <= {"./values"}
    for table in DOWNSTREAM_TABLES:
        assert select_ids(frozen_project, table) == [1]
    assert select_ids(frozen_project, "daily_rows") == [1, 1]
    assert select_ids(frozen_project, "fetched_url") == [1, 2]
    assert select_ids(frozen_project, "scripted", "sqlite:///scripted.db") == [1]
    assert_ids_in_every_target(frozen_project, "appended", [1, 1, 2, 2, 3])
    assert select_ids(frozen_project, "flow_all", "sqlite:///f.db") == [1, 1, 2, 2, 3]

    scenario.write_orders(frozen_project, 4)
    scenario.serve_values(frozen_project, web, 3)
    scenario.write_values(frozen_project, 3)
    scenario.write_padded(frozen_project, ["padded"], 2)
    spec = (frozen_project / "pipeline-spec.yaml").read_text()
    frozen_project.write("pipeline-spec.yaml", spec.replace("2024-01-03", "2024-01-04"))
    scenario.write_padded(frozen_project, ["2024-01-03T00:00:00+00:00"])
    frozen_project.run_for_statuses("dirty")

    assert_ids_in_every_target(frozen_project, "appended", [1, 1, 1, 2, 2, 2, 3, 3, 4])
    assert_ids_in_every_target(frozen_project, "history", [1, 2, 3, 4])
    assert sorted(row["id"] for row in IcebergTarget(frozen_project).read_rows("history") if row["__is_current"]) == [
        3,
        4,
    ]
    assert select_ids(frozen_project, "flow_new", "sqlite:///f.db") == [1, 2, 3, 4]
    assert select_ids(frozen_project, "daily_rows") == [1, 1, 1]
    assert select_ids(frozen_project, "unnamed") == [1, 2, 3]
    for table in DOWNSTREAM_TABLES:
        assert select_ids(frozen_project, table) == [1, 1, 2]
    loaded_ids = {name: select_ids(frozen_project, f"values_{name}") for name in scenario.VALUE_SOURCES}
    assert loaded_ids == {name: [1, 2, 3] for name in scenario.VALUE_SOURCES} | {"relayed": [1, 2]}


@pytest.mark.parametrize("frozen_project", [FIXTURES / "0.1.0/sqlite.tar.xz"], indirect=True)
def test_rows_and_files_of_windows_with_no_owner_are_replaced_once(frozen_project):
    spec = yaml.safe_load((frozen_project / "pipeline-spec.yaml").read_text())

    def run_with_spec(*arguments):
        frozen_project.write("pipeline-spec.yaml", yaml.safe_dump(spec))
        frozen_project.run_command("run", *arguments)
        return len(select_ids(frozen_project, "daily_rows"))

    spec["other_rows"] = spec["daily_rows"]
    assert run_with_spec("./other_rows", "--until", "2024-01-02") == 2 + 1
    for _ in range(2):
        assert run_with_spec("./daily_rows", "--until", "2024-01-02") == 2 + 1

    unlisted_path = "days/2024-01-02T00:00:00+00:00/notes.txt"
    frozen_project.write(unlisted_path, "")
    spec["daily_files"]["windows"] = {**scenario.WINDOWS, "cron": "0 0 1,3 * *"}
    run_with_spec("./daily_files")
    assert list(frozen_project.read_files("days/2024-01-02T00:00:00+00:00")) == [frozen_project / unlisted_path]
