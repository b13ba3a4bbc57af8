import sqlite3
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote
from xml.etree import ElementTree

import psutil

import streamdag
from streamdag.dashboard import pipeline_details
from streamdag.dashboard.field_origins import get_field_origins
from streamdag.planner.planner import Planner
from streamdag.planner.project import Project
from support.project import assert_error, dump, load, step, wait_until
from support.servers import is_alive


def get_badge_title(dashboard, path):
    response = dashboard.get(f"badge/{quote(path)}")
    assert response.headers["content-type"] == "image/svg+xml"
    return ElementTree.fromstring(response.text).findtext("{*}title")


def test_list_has_states_reasons_and_next_run(dashboard, sample_project):
    pipelines = {pipeline["id"].removeprefix("./"): pipeline for pipeline in dashboard.get_json("pipelines")}
    assert {name: pipeline["state"] for name, pipeline in pipelines.items()} == {
        **dict.fromkeys(("people", sample_project.special_name, "report"), "clean"),
        **dict.fromkeys(("broken", "daily"), "failed"),
        "invalid": "invalid",
    }
    assert pipelines["broken"]["reasons"] == ["has never succeeded"]
    assert pipelines["people"]["next_run"] % 86400 == 6 * 3600


def test_matching_etag_returns_not_modified(dashboard):
    etag = dashboard.get("api/graph").headers["etag"]
    assert dashboard.get("api/graph", headers={"If-None-Match": etag}).status_code == 304


def test_dpp_routes(dashboard, sample_project):
    states = {status["id"]: status["state"] for status in dashboard.get_json("raw/status")}
    assert [states[name] for name in ("./people", "./broken", "./invalid")] == ["SUCCEEDED", "FAILED", "INVALID"]
    raw = dashboard.get_json(f"raw/{quote(sample_project.special_name)}")
    assert set(raw) == {
        *("id", "cache_hash", "dirty", "queued", "started", "ended", "reason", "error_log", "stats", "success"),
        *("last_success", "trigger", "pipeline", "source", "message", "state"),
    }
    assert (raw["success"], raw["dirty"], raw["stats"]["count_of_rows"]) == (True, False, 2)
    assert raw["pipeline"]["pipeline"][0] == {"run": "load", "parameters": {"from": "t.csv", "name": "t"}}
    assert sample_project.markup in raw["reason"]
    assert "SECRET.csv" in "".join(dashboard.get_json("raw/broken")["error_log"])
    assert "print_rows: 3 2 new" in dashboard.get_json(f"log/{quote(sample_project.special_name)}")["text"]
    assert "- run: load" in dashboard.get_json("pipeline/people")["text"]
    assert dashboard.get("reports/").headers["location"] == "/#/?q=.%2Freports%2F"


def test_badges(dashboard, sample_project):
    assert get_badge_title(dashboard, sample_project.special_name) == "pipeline: succeeded (2 records)"
    assert get_badge_title(dashboard, "broken") == "pipeline: failed"
    assert get_badge_title(dashboard, sample_project.markup) == "pipeline: not found"
    assert get_badge_title(dashboard, "collection/") == "pipelines: 3 succeeded, 2 failed, 1 invalid"
    assert get_badge_title(dashboard, "collection/a b/") == "pipelines: 1 succeeded"


def test_invalid_requests_return_error_statuses(dashboard):
    statuses = {
        "api/pipeline?id=nothing": 404,
        "api/raw/nothing": 404,
        "api/spec?id=%00": 404,
        "api/log?id=people&run=other": 404,
        "api/windows?id=daily&page=-1": 400,
        "api/windows?id=people": 409,
        "api/nothing": 404,
        "static/app.py": 404,
    }
    assert {path: dashboard.get(path).status_code for path in statuses} == statuses
    assert dashboard.post("api/pipelines").status_code == 405


def test_edits_are_reflected_and_no_file_is_written(stateful, start_dashboard):
    stateful.write("json.py", "raise SystemExit('a file of the project was imported')")
    stateful.write_pipelines(p=[load(), dump()])
    files = set(stateful.root.rglob("*"))
    dashboard = start_dashboard(stateful)
    assert dashboard.get_json("raw/p")["state"] == "INIT"
    assert set(stateful.root.rglob("*")) == files
    stateful.write_pipelines(p=[load(), dump()], q=[load()])
    assert [pipeline["id"] for pipeline in dashboard.get_json("pipelines", fresh="")] == ["./p", "./q"]
    stateful.write("pipeline-spec.yaml", "p: [")
    assert dashboard.get_json("raw/pipeline-spec.yaml", fresh="")["state"] == "INVALID"
    stateful.write("streamdag.yaml", "state: [")
    assert "streamdag.yaml" in dashboard.get("api/pipelines").json()["error"]
    assert get_badge_title(dashboard, "p") == "pipeline: unknown"


def test_preview_is_truncated_and_includes_database_tables(project, start_dashboard):
    project.write("t.csv", "n,text\n" + f"1.50,{'x' * 1000}\n" * 150)
    project.run(load(), dump(), step("dump_to_sql", engine="sqlite:///d.db", tables={"t": {"resource-name": "t"}}))
    with sqlite3.connect(project / "d.db") as database:
        database.execute("delete from t where rowid > 2")
    in_file, in_database = start_dashboard(project).get_json("tables", id="p")["tables"]
    assert (in_file["row_count"], in_file["rows"]) == (150, [["1.50", "x" * 300 + "…"]] * 100)
    assert (in_database["name"], in_database["row_count"], len(in_database["rows"])) == ("t#sql", 2, 2)


def test_spec_includes_contracts_and_omits_header_values(project):
    dependencies = [{"pipeline": "a", "contract": "whole"}, {"pipeline": "users", "project": "crm"}]
    project.write_pipelines(
        a=[load()], p={"dependencies": dependencies, "pipeline": [load(http_headers={"Authorization": "SECRET"})]}
    )
    planner = Planner(Project(project.root))
    spec = pipeline_details.describe_spec(planner, planner.graph.pipelines["./p"])
    assert spec["definition"]["dependencies"] == dependencies
    assert "Authorization" in spec["text"] and "SECRET" not in str(spec)


def test_url_tokens_are_redacted(project, start_dashboard, web):
    query = "?token=SECRET&page=2&api_key=SECRET&X-Amz-Signature=SECRET"
    web.pages["/t.csv"] = ("link\nhttps://example.org/?key=cell\n", {"ETag": "1"})
    print_url = project.write_row_script("print_url", f"print(stats.setdefault('from', '{web.url}/t.csv{query}'))")
    project.write_pipelines(
        p=[step("load", from_=f"{web.url}/t.csv{query}"), print_url, dump()],
        q=[step("load", from_=f"{web.url}/gone.csv{query}")],
    )
    project.run_command("run", "./p")
    assert_error(project.run_command("run", "./q", status=1), "not-found", "gone.csv", 404)
    assert "./p" not in project.get_dirty_reasons()
    web.pages["/t.csv"][1]["ETag"] = "2"
    [reason] = project.get_dirty_reasons()["./p"]
    assert reason == f"{web.url}/t.csv changed" and "SECRET" not in reason + str(project.read_descriptor())
    dashboard = start_dashboard(project)
    routes = ["pipelines", "graph", "raw/status"]
    for name in "pq":
        routes += [f"pipeline?id={name}", f"spec?id={name}", f"raw/{name}", f"log/{name}", f"pipeline/{name}"]
    assert [route for route in routes if "SECRET" in dashboard.get(f"api/{route}").raise_for_status().text] == []
    assert f"from: {web.url}/t.csv\n" in dashboard.get_json("spec", id="p")["text"]
    assert dashboard.get_json("tables", id="p")["tables"][0]["rows"] == [["https://example.org/?key=cell"]]


def test_field_that_differs_between_dumps_has_no_origins(project):
    project.write("t.csv", "a,b\n1,2\n")
    overwrite_field = step("add_computed_field", fields=[{"operation": "sum", "source": ["b"], "target": "a"}])
    project.run(load(), dump("early"), overwrite_field, dump())
    lineage = streamdag.column_lineage(project.root)
    assert get_field_origins(lineage, "./p", "t", "a") is None
    assert [origin["label"] for origin in get_field_origins(lineage, "./p", "t", "b")["direct"]] == ["t.csv: b"]


def test_shutdown_during_a_blocked_plan_leaves_no_process(project, start_dashboard):
    plugin = "import pathlib, time\npathlib.Path('hanging').touch()\ntime.sleep(600)"
    project.write("site/datapackage_pipelines_slow.py", plugin)
    project.write("slow.source-spec.yaml", "{}")
    dashboard = start_dashboard(project, PYTHONPATH=str(project / "site"))
    with ThreadPoolExecutor() as pool:
        pending_request = pool.submit(dashboard.get, "api/pipelines")
        wait_until((project / "hanging").exists, 120)
        assert dashboard.get("healthz").text == "ok"
        descendants = psutil.Process(dashboard.process.pid).children(recursive=True)
        dashboard.process.terminate()
        assert "error" in pending_request.result().json()
    assert dashboard.process.wait(60) == 0
    wait_until(lambda: not any(map(is_alive, descendants)))


def test_port_in_use_is_reported(dashboard, project):
    port = dashboard.base_url.port
    assert_error(project.run_command("serve", "--port", str(port), status=1), "listen-failed", port, "--host", "--port")


def test_missing_extra_is_reported(project):
    project.write("site/uvicorn.py", "raise ModuleNotFoundError(name='uvicorn')")
    project.environment["PYTHONPATH"] = str(project / "site")
    assert_error(project.run_command("serve", status=1), "missing-extra", "uvicorn", 'pip install ".[serve]"')
