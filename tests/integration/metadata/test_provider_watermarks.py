"""Synchronization of a dataflow's watermark between the state and its provider."""

import os
import shutil

import pytest

from streamdag.planner.planner import Planner
from streamdag.planner.project import Project
from streamdag.planner.watermark_sync import load_initial_watermarks
from support.metadata_fixtures import build_connection, build_dataflow, store_in_file
from support.project import assert_error
from support.servers import Database

pytestmark = pytest.mark.fused
DATE_WATERMARK = '{"at": {"__date__": "2024-01-01"}}'


def build_metadata(watermark_column, **keys):
    flow = build_dataflow("p", destination="db.t", source_keys={"watermark_columns": [watermark_column]}, **keys)
    connections = [build_connection("raw", "csv"), build_connection("db", "sql", url="sqlite:///shop.db")]
    return {"connections": connections, "dataflows": [flow]}


def read_initial_watermarks(project, *instance):
    planner = Planner(Project(project.root, *instance))
    return load_initial_watermarks(planner.project, planner.graph.pipelines["./p"])


@pytest.fixture
def run_append(project, store_metadata):
    """A function that adds a source file for each of `ids`, runs the dataflow, and returns all ids in its table."""
    store_metadata(project, build_metadata("id"), "api")

    def run_with_ids(*ids, selector="p", status=0):
        for row_id in ids:
            project.write(f"raw/orders/{row_id}.csv", f"ID,x\n{row_id},{os.urandom(4).hex()}x\n")
        project.output = project.run_command("run", selector, status=status)
        return [row_id for (row_id,) in Database(f"sqlite:///{project / 'shop.db'}")("select id from t order by 1")]

    return run_with_ids


def test_source_directory_may_be_empty_after_first_load(project, run_append):
    directory = project / "raw/orders"
    directory.mkdir(parents=True)
    assert_error(project.run_command("run", "p", status=1), "no-files", ".csv", "incremental")
    assert run_append(1) == [1]
    (directory / "1.csv").unlink()
    assert run_append() == run_append() == [1]
    assert project.get_dirty_reasons() == {}
    assert run_append(2, selector="dirty") == [1, 2]
    shutil.rmtree(directory)
    assert_error(project.run_command("run", "p", status=1), "not-found", "raw/orders")


def test_full_refresh_replaces_the_watermark_of_the_provider(project, service, run_append):
    assert run_append(1, 2) == [1, 2]
    (project / "raw/orders/2.csv").unlink()
    project.run_command("run", "p", "--full-refresh")
    assert service.watermarks == {"p": {"id": 1}}
    assert run_append(2) == [1, 2]


def test_failed_provider_update_neither_loses_nor_duplicates_rows(project, service, run_append):
    assert run_append(1) == [1]
    assert service.watermarks == {"p": {"id": 1}}

    def reject_update(request):
        if request.startswith("PUT"):
            service.watermarks["p"] = {"id": 1}
            return 503, {}
        return None

    service.intercept = reject_update
    assert run_append(2) == [1, 2]
    assert "published" in project.output and "503" in project.output
    assert project.get_dirty_reasons() == {"./p": ["its watermark has not reached its provider"]}

    def kill_command_after_update(request):
        if request.startswith("PUT"):
            process.kill()
            return 500, {}
        return None

    service.intercept = kill_command_after_update
    project.write("raw/orders/3.csv", "id,x\n3,x\n")
    process = project.start("run", "p")
    process.communicate(timeout=60)
    service.intercept = lambda request: (500, {}) if "watermarks" in request else None
    assert run_append(4, status=1) == [1, 2, 3]
    assert_error(project.output, "http-status", "500")
    service.intercept = lambda request: None
    project.write("raw/orders/late.csv", "id,x\n3,late\n")
    assert run_append(selector="dirty") == [1, 2, 3, 3, 4]
    assert service.watermarks == {"p": {"id": 4}}


def test_provider_watermark_is_adopted_initially_and_after_edit(project, service, run_append):
    service.watermarks["p"] = {"ID": 2}
    assert run_append(1, 2, 3, 4) == [3, 4]
    assert service.watermarks["p"] == {"id": 4}
    service.watermarks["p"] = {"id": 3}
    assert run_append() == [3, 4, 4]
    service.watermarks["p"] = {"id": {"__date__": "2024-01-01"}}
    assert run_append(status=1) == [3, 4, 4]
    assert_error(project.output, "invalid-provider-watermark", "2024-01-01", "number")

    def edit_watermark(request):
        if "watermarks" in request:
            service.watermarks["p"] = {"id": 7}

    service.watermarks["p"] = {"id": 4}
    service.intercept = edit_watermark
    assert run_append(5) == [3, 4, 4, 5]
    assert "changed during the run" in project.output
    assert run_append(6, 7, 8) == [3, 4, 4, 5, 8]


@pytest.mark.parametrize("backend", ["yaml", "sqlite"])
def test_edit_of_provider_watermark_makes_pipeline_dirty(project, store_metadata, backend, monkeypatch):
    open_provider = store_metadata(project, build_metadata("id", dataflow_id="a/1.0"), backend)
    monkeypatch.setenv("METADATA_URL", project.environment.get("METADATA_URL", ""))
    project.write("raw/orders.csv", "id\n1\n2\n")
    project.run_command("run", "p")

    def list_reasons(planner=None):
        [entry] = (planner or Planner(Project(project.root))).plan(["./p"])
        return entry.format_reasons()

    assert list_reasons() == []
    with open_provider() as provider:
        provider.update_watermark("a/1.0", '{"id": 1}')
    stale_planner = Planner(Project(project.root))
    [reason] = list_reasons(stale_planner)
    assert "watermark" in reason
    assert project.run_json("run", "dirty")[0]["stats"]["count_of_new_rows"] == 1
    stale_planner.reload()
    assert list_reasons() == list_reasons(stale_planner) == []


def test_reset_overrides_provider_watermark_before_first_run(project):
    store_in_file(project, build_metadata("at"))().update_watermark("p", DATE_WATERMARK)
    assert "provider's watermark" in project.run_command("watermark", "p")
    assert "provider's watermark" in project.run_command("watermark", "p", "--replay", "2023-01-01", status=2)
    assert project.run_command("watermark", "p", "--reset").startswith("t: none")
    assert read_initial_watermarks(project) == {}


def test_only_one_instance_synchronizes_with_provider(project):
    store_in_file(project, build_metadata("at"))().update_watermark("p", DATE_WATERMARK)
    assert read_initial_watermarks(project, "dev") == {}
    assert read_initial_watermarks(project, "default")["t"].provider_values == {"at": "2024-01-01"}
    project.write("streamdag.yaml", "metadata: [{file: flows.metadata.yaml, watermark_instance: dev}]")
    assert read_initial_watermarks(project, "dev") == read_initial_watermarks(project, "default")
