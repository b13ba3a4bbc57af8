import os
import shutil
from contextlib import ExitStack, contextmanager

import httpx
import pytest

from support.project import Project, dump, load, set_types, step

_OFFLINE_CHROMIUM_ARGUMENTS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


class DashboardClient(httpx.Client):
    def __init__(self, process):
        self.process = process
        first_line = process.stdout.readline()
        assert first_line.startswith("The dashboard is at"), first_line
        self.url = first_line.split()[-1].replace("0.0.0.0", "127.0.0.1")
        super().__init__(base_url=self.url, trust_env=False, timeout=120)

    def get_json(self, route, **parameters):
        return self.get(f"api/{route}", params=parameters).raise_for_status().json()


@contextmanager
def run_dashboard(project, *options, **variables):
    original_environment = project.environment
    project.environment = original_environment | variables
    process = project.start("serve", "--port", "0", *options)
    project.environment = original_environment
    try:
        with DashboardClient(process) as dashboard:
            yield dashboard
    finally:
        process.terminate()
        output = process.communicate(timeout=60)[0]
    assert (process.returncode, "Traceback" in output) == (0, False), output


@pytest.fixture
def start_dashboard():
    with ExitStack() as stack:
        yield lambda *arguments, **variables: stack.enter_context(run_dashboard(*arguments, **variables))


@pytest.fixture(scope="session")
def sample_project(tmp_path_factory):
    """A project with pipelines in every state, and `markup` in every user-controlled text. Tests must not modify it."""
    project = Project(tmp_path_factory.mktemp("dashboard") / "shop")
    project.markup = markup = "<img src=x onerror=alert(1)>SECRET"
    project.special_name = "a b/100% #1 \"é'?&<img src=x>"
    project.write("people.csv", "id,name\n1,Ann\n2,Bo\n")
    project.write("t.csv", f"id,who,{markup}\n1,1,plain\n2,2,gone\n")
    project.write("SECRET.csv", f"n\n{markup}\n")
    project.write_script(
        "print_rows",
        """
        from datapackage_pipelines.wrapper import process
        def process_row(row, index, spec, _, parameters, stats):
            print(*row.values())
            stats.setdefault("first", list(row.values())[-1])
            return row
        process(process_row=process_row)
        """,
    )
    parent = {"pipeline": "./people", "resource": "people", "fields": ["id"]}
    keys = step("set_keys", primaryKey=["id"], foreignKeys=[{"fields": ["who"], "reference": parent}])
    failing_steps = [step("load", from_="SECRET.csv"), set_types(n="integer")]
    project.write_pipelines(
        people={"schedule": {"crontab": "0 6 * * *"}, "pipeline": [load("people"), dump("people")]},
        **{
            project.special_name: {
                "title": "<b>Orders</b>",
                "pipeline": [load(), step("print_rows", token=markup), keys, dump()],
                "checks": [{"sql": "select * from t", "on_failure": "warn"}],
            }
        },
        report=[
            step("load_resource", url="dependency://./people", resource="people"),
            step("rename_fields", fields={"name": "person"}),
            dump("report"),
        ],
        broken=failing_steps,
        daily={"windows": {"cron": "@daily", "begin": "2024-01-01", "end": "2024-01-03"}, "pipeline": failing_steps},
        invalid=[step(markup)],
    )
    project.run_command("run", f"./people,./{project.special_name},./report")
    project.write("t.csv", f"id,who,{markup}\n1,1,{markup}\n3,2,new\n")
    project.run_command("run", f"./{project.special_name},./broken,./daily", "--until", "2024-01-02", status=1)
    return project


@pytest.fixture(scope="session")
def dashboard(sample_project):
    with run_dashboard(sample_project) as dashboard:
        yield dashboard


@pytest.fixture(scope="module")
def browser():
    """Yield a Chromium browser.

    The fixture is module-scoped, because playwright's event loop would conflict with other tests that start one.
    """
    if not (chromium := shutil.which("chromium")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("chromium is not installed")
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=_OFFLINE_CHROMIUM_ARGUMENTS)


@pytest.fixture
def page(browser):
    """A page that fails the test on any script error or Content Security Policy violation."""
    page = browser.new_page(reduced_motion="reduce", viewport={"width": 1100, "height": 600})
    errors = []
    page.set_default_timeout(60_000)
    page.on("pageerror", errors.append)
    page.on("console", lambda message: "Failed to load resource" in message.text or errors.append(message.text))
    yield page
    page.context.close()
    assert errors == []
