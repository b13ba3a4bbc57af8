from urllib.parse import quote

from support.project import dump, load, wait_until

CREDENTIALS = {"DPP_BASIC_AUTH_USERNAME": "ann", "DPP_BASIC_AUTH_PASSWORD": "pä:ss"}
PROXY_HEADERS = {"X-Forwarded-For": "127.0.0.1"}


def test_untrusted_host_is_forbidden(dashboard):
    for path in ("", "api/graph", "badge/p"):
        assert dashboard.get(path, headers={"Host": "example.test"}).status_code == 403
    assert dashboard.get("healthz", headers={"Host": "example.test"}).status_code == 200


def test_basic_authentication_under_a_base_path(sample_project, start_dashboard):
    dashboard = start_dashboard(sample_project, DPP_BASE_PATH="/my/pipes", **CREDENTIALS)
    assert dashboard.url.endswith("/my/pipes/")
    for path in ("", "static/main.js", "api/pipelines", "api/raw/status", "api/tables?id=people", "people"):
        assert dashboard.get(path).status_code == 401
    for invalid_header in ("Basic", "Basic é".encode(), "Basic YW5uOg==", "Bearer x"):
        assert (
            dashboard.get("", headers={"Authorization": invalid_header}).headers["www-authenticate"].startswith("Basic")
        )
    for public_path in ("healthz", dashboard.base_url.join("/healthz"), "badge/people"):
        assert dashboard.get(public_path).status_code == 200
    dashboard.auth = tuple(CREDENTIALS.values())
    assert "SECRET" in dashboard.get_json("pipeline", id="broken")["runs"][0]["error"]
    assert dashboard.get(dashboard.url.rstrip("/")).headers["location"] == "/my/pipes/"


def test_restricted_responses_contain_no_cells_logs_or_errors(dashboard, sample_project):
    quoted_id = quote(sample_project.special_name)
    run = dashboard.get_json("pipeline", id=sample_project.special_name)["runs"][0]["run"]
    filtered = ["pipelines", "graph", "raw/status", "raw/broken", f"raw/{quoted_id}", "windows?id=daily"]
    filtered += [f"pipeline?id={name}" for name in (quoted_id, "broken", "daily", "invalid")]
    forbidden = [f"{route}?id={quoted_id}&run={run}" for route in ("log", "spec", "tables", "diff")]
    forbidden += [f"log/{quoted_id}", f"pipeline/{quoted_id}"]
    for path in filtered + forbidden:
        assert "SECRET" in dashboard.get(f"api/{path}").text, path
        restricted = dashboard.get(f"api/{path}", headers=PROXY_HEADERS)
        assert (restricted.status_code, "SECRET" in restricted.text) == (403 if path in forbidden else 200, False), path


def test_non_loopback_server_hides_live_logs_and_settings_errors(project, start_dashboard):
    project.write("t.csv", "a\nSECRET\n")
    project.write_pipelines(
        p=[load(), project.write_row_script("wait", "print(row, flush=True); time.sleep(600)"), dump()]
    )
    local = start_dashboard(project)
    exposed = start_dashboard(project, "--host", "0.0.0.0")
    run = project.start("run", "./p")
    try:
        wait_until(lambda: "SECRET" in local.get("api/pipeline?id=p").text, 120)
        assert exposed.get_json("pipeline", id="p")["live"][0]["steps"][0]["name"] == "load"
        assert "SECRET" not in exposed.get("api/pipeline?id=p").text + exposed.get("api/raw/p").text
    finally:
        run.terminate()
        run.communicate()
    project.write("streamdag.yaml", "SECRET: [")
    assert "streamdag.yaml" not in exposed.get("api/pipelines").json()["error"]
    assert "DPP_BASIC_AUTH_PASSWORD" in exposed.process.stdout.readline()
