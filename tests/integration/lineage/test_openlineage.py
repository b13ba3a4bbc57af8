import json
import subprocess
import sys
import threading
import uuid
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from streamdag.lineage.openlineage import build_openlineage_request, to_openlineage_dataset
from streamdag.model.events import RunResult, RunStarted
from streamdag.model.time_windows import Window
from streamdag.planner.planner import Planner
from streamdag.planner.project import Project
from support.project import dump, load, step


@pytest.fixture(autouse=True)
def set_collector_url(monkeypatch):
    """The in-process tests only build requests, and post nothing to this URL."""
    monkeypatch.setenv("OPENLINEAGE_URL", "http://127.0.0.1:1/")


def get_facet_content(facet):
    assert facet["_schemaURL"].startswith("https://openlineage.io/spec/facets/") and facet["_producer"]
    return {key: value for key, value in facet.items() if not key.startswith("_")}


def test_events_of_successful_run(project, monkeypatch):
    project.write("t.csv", "a,b\n1,2\n3,4\n")
    total = step("add_computed_field", fields=[{"operation": "sum", "source": ["a"], "target": "c"}])
    table = step("dump_to_sql", engine="sqlite:///x.db", tables={"x": {"resource-name": "t"}})
    project.run(
        load(),
        total,
        step("filter", in_=[{"b": 2}]),
        dump(),
        table,
        project.write_row_script("same", "pass"),
        dump("late"),
    )
    planner = Planner(Project(project.root))
    pipeline = planner.graph.pipelines["./p"]
    [result] = planner.project.state.list_runs("./p")
    monkeypatch.setenv("OPENLINEAGE_NAMESPACE", "shop")
    monkeypatch.setenv("OPENLINEAGE_API_KEY", "key")
    url, headers, start = build_openlineage_request(planner, pipeline, RunStarted("./p", [], result.run))
    end = json.loads(json.dumps(build_openlineage_request(planner, pipeline, result)[2]))
    assert (url, headers["Authorization"]) == ("http://127.0.0.1:1/api/v1/lineage", "Bearer key")
    assert (start["eventType"], end["eventType"], end["job"]) == (
        "START",
        "COMPLETE",
        {"namespace": "shop", "name": "p"},
    )
    assert uuid.UUID(start["run"]["runId"]) == uuid.UUID(end["run"]["runId"])
    source = {"namespace": "file", "name": str(project / "t.csv")}
    stored = {"namespace": f"sqlite://{project / 'x.db'}", "name": "x"}
    assert (start["inputs"], start["outputs"]) == ([source], [stored])
    file, table, late = end["outputs"]
    assert (file["name"], table["namespace"]) == (str(project / "out/t.csv"), stored["namespace"])
    assert get_facet_content(file["outputFacets"]["outputStatistics"]) == {
        "rowCount": 1,
        "size": (project / "out/t.csv").stat().st_size,
    }
    assert get_facet_content(file["facets"]["schema"]) == {
        "fields": [{"name": name, "type": "integer"} for name in "abc"]
    }
    lineage = get_facet_content(table["facets"]["columnLineage"])
    direct = [{"type": "DIRECT", "subtype": "TRANSFORMATION"}]
    assert lineage["fields"]["c"] == {"inputFields": [{**source, "field": "a", "transformations": direct}]}
    assert lineage["dataset"] == [{**source, "field": "b", "transformations": [{"type": "INDIRECT"}]}]
    assert "columnLineage" not in late["facets"]


def test_events_are_posted_to_server(project):
    class Collector(BaseHTTPRequestHandler):
        def do_POST(self):
            events.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response_only(201)
            self.end_headers()

    events = []
    project.write("t.csv", "a,b\n1,2\n")
    table = step("dump_to_sql", engine="sqlite:///x.db", tables={"x": {"resource-name": "t"}})
    query = [step("load", from_="sqlite:///x.db", query="select a from x", name="q"), dump()]
    project.write_pipelines(p=[load(), table], q=query, failing={"pipeline": [load("absent")], "retries": 1})
    with HTTPServer(("127.0.0.1", 0), Collector) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        project.environment["OPENLINEAGE_URL"] = f"http://127.0.0.1:{server.server_port}"
        project.run_command("run", "all", status=1)
        server.shutdown()
    runs = {name: [event for event in events if event["job"]["name"] == name] for name in ("p", "q", "failing")}
    assert [[event["eventType"] for event in run] for run in runs.values()] == [
        ["START", "COMPLETE"],
        ["START", "COMPLETE"],
        ["START", "FAIL", "START", "FAIL"],
    ]
    assert len({event["run"]["runId"] for event in events}) == 4
    stored = {"namespace": f"sqlite://{project / 'x.db'}", "name": "x"}
    assert [event["inputs"] for event in runs["q"]] == [[stored], [stored]]
    [origin] = runs["q"][1]["outputs"][0]["facets"]["columnLineage"]["fields"]["a"]["inputFields"]
    assert origin.items() >= {**stored, "field": "a"}.items()
    assert "absent.csv" in runs["failing"][3]["run"]["facets"]["errorMessage"]["message"]


def test_module_imports_no_data_library():
    code = "import sys, streamdag.lineage.openlineage; sys.exit('polars' in sys.modules or 'pyarrow' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_events_of_failed_stopped_and_clean_windows(project, monkeypatch):
    days = {"cron": "@daily", "begin": "2024-01-01"}
    project.write_pipelines(
        p={"windows": days, "pipeline": [step("load", from_="postgresql://me:SECRET@127.0.0.1/db", table="t")]}
    )
    planner = Planner(Project(project.root))
    window = planner.graph.pipelines["./p"].bind_window(Window(1704067200, 1704153600))
    monkeypatch.setenv("OPENLINEAGE_ENDPOINT", "/events")
    url, _, body = build_openlineage_request(
        planner, window, RunResult(window.label, "failed", "No postgresql://me:SECRET@127.0.0.1/db", run="1")
    )
    assert (url, body["eventType"]) == ("http://127.0.0.1:1/events", "FAIL")
    assert {name: get_facet_content(facet) for name, facet in body["run"]["facets"].items()} == {
        "nominalTime": {"nominalStartTime": "2024-01-01T00:00:00+00:00", "nominalEndTime": "2024-01-02T00:00:00+00:00"},
        "errorMessage": {"message": "No postgresql://127.0.0.1/db", "programmingLanguage": "python"},
    }
    assert body["inputs"] == [{"namespace": "postgres://127.0.0.1:5432", "name": "db.public.t"}]
    stopped = build_openlineage_request(planner, window, RunResult(window.label, "stopped", run="2"))[2]
    assert stopped["eventType"] == "ABORT" and stopped["run"]["runId"] != body["run"]["runId"]
    assert build_openlineage_request(planner, window, RunResult(window.label, "clean")) is None
    monkeypatch.delenv("OPENLINEAGE_URL")
    assert build_openlineage_request(planner, window, RunStarted(window.label, [], "3")) is None


@pytest.mark.parametrize(
    ("table", "namespace", "name"),
    [
        ("s3://bucket/a/b.csv", "s3://bucket", "a/b.csv"),
        ("mysql://host:33/db#t", "mysql://host:33", "db.t"),
        ("kv://store#t", "kv://store", "t"),
    ],
)
def test_dataset_namespace_and_name(table, namespace, name):
    assert to_openlineage_dataset(table) == {"namespace": namespace, "name": name}
