import fcntl
import re
from itertools import combinations
from urllib.parse import quote

from playwright.sync_api import expect

from support.project import dump, load, set_types


def open_tab(page, name):
    page.locator(".tabs").get_by_role("link", name=name).click()


def test_pages_follow_a_successful_and_a_failed_run(project, start_dashboard, page):
    # The step waits for a lock, because a file that appeared during the run would be a changed input.
    lock_file = (project.root.parent / "lock").open("w")
    fcntl.flock(lock_file, fcntl.LOCK_EX)
    body = f"print('saw', row['name'], flush=True)\nimport fcntl; fcntl.flock(open({lock_file.name!r}), fcntl.LOCK_SH)"
    project.write("t.csv", "name,age\nAnn,30\nBo,41\n")
    project.write_pipelines(p=[load(), project.write_row_script("slow", body), set_types(age="integer"), dump()])
    page.goto(start_dashboard(project, DPP_BASE_PATH="/under/").url)
    expect(page.locator("tbody tr")).to_contain_text(re.compile("Dirty.*has never run"))

    run = project.start("run", "./p")
    try:
        expect(page.locator("tbody .pill")).to_have_text("Running")
        page.get_by_role("link", name="p", exact=True).click()
        expect(page.locator(".run-summary h2")).to_contain_text("Running for")
        expect(page.locator(".steps tbody tr").first).to_contain_text("load2")
        expect(page.locator(".log")).to_contain_text("saw Ann")
    finally:
        lock_file.close()
        run.communicate(timeout=120)
    expect(page.locator(".run-summary h2")).to_contain_text("Succeeded in")
    expect(page.locator(".title .pill")).to_have_text("Clean")
    expect(page.locator(".steps tbody tr").last).to_have_text(re.compile(r"4dump_to_path2[\d.]+ s"))
    expect(page.locator(".log")).to_contain_text("saw Bo")

    project.write("t.csv", "name,age\nCy,old\n")
    project.run_command("run", "./p", status=1)
    expect(page.locator(".title .pill")).to_have_text("Failed")
    expect(page.locator(".error")).to_contain_text("'old'")
    expect(page).to_have_title(re.compile("1 failed"))
    page.keyboard.press("j")
    expect(page.locator(".run-summary h2")).to_contain_text("Succeeded in")
    open_tab(page, "Data")
    expect(page.locator(".grid tbody tr")).to_have_text(["1Ann30", "2Bo41"])


def test_markup_is_escaped_on_every_page(dashboard, sample_project, page):
    def assert_shown_as_text(selector, text=sample_project.markup):
        expect(page.locator(selector).filter(has_text=text).first).to_be_attached()
        expect(page.locator("main img, main b")).to_have_count(0)

    assert "default-src 'none'" in page.goto(dashboard.url).headers["content-security-policy"]
    assert_shown_as_text("td.reason")
    page.get_by_role("link", name=sample_project.special_name).click()
    assert_shown_as_text("h1", sample_project.special_name)
    assert_shown_as_text(".description", "<b>Orders</b>")
    for selector in (".log", ".stats", ".checks"):
        assert_shown_as_text(selector)
    for tab, selector in {"Data": ".grid td", "Schema": ".fields td", "Diff": ".samples ins", "Spec": "pre"}.items():
        open_tab(page, tab)
        assert_shown_as_text(selector)
    page.keyboard.press("g")
    assert_shown_as_text(".node.selected", sample_project.special_name)
    page.goto(f"{dashboard.url}#/pipeline?id=./daily&tab=windows")
    assert_shown_as_text(".window")
    page.get_by_role("button", name="2024-01-02T00:00:00+00:00: pending").click()
    expect(page.locator(".window .pill")).to_have_text("Pending")


def test_schema_shows_keys_and_field_origins(dashboard, sample_project, page):
    page.goto(f"{dashboard.url}#/pipeline?id=./{quote(sample_project.special_name)}&tab=schema")
    expect(page.locator(".fields .key")).to_have_text(["primary key", "refers to people.id"])
    page.goto(f"{dashboard.url}#/pipeline?id=./report&tab=schema")
    origins = page.locator(".fields tr", has_text="person").locator(".chip")
    expect(origins).to_have_text(["people/people.csv name", "people.csv name"])
    assert [origin.get_attribute("title") for origin in origins.all()] == [
        "people/people.csv: name",
        "people.csv: name",
    ]


def test_graph_supports_pan_zoom_focus_and_search(dashboard, page):
    page.goto(f"{dashboard.url}#/graph")
    expect(page.locator(".edge.dependency")).to_have_count(1)
    expect(page.locator(".edge.constraint")).to_have_count(1)
    node = page.get_by_role("button", name="./report: clean")
    before = node.bounding_box()
    page.mouse.move(10, 200)
    page.mouse.down()
    page.mouse.move(10, 230)
    page.mouse.up()
    assert round(node.bounding_box()["y"] - before["y"]) == 30
    page.keyboard.press("-")
    assert node.bounding_box()["width"] < before["width"]
    node.click()
    page.get_by_role("link", name="Focus").click()
    expect(page.locator(".node .label")).to_have_text(["people", "report", "people.csv"])
    page.keyboard.type("/report")
    expect(page.locator(".node.dimmed .label")).to_have_text(["people"])
    page.keyboard.press("Enter")
    expect(node).to_be_focused()
    node.dblclick()
    expect(page.locator("h1")).to_have_text("report")


def test_layout_has_no_overlap_and_runs_left_to_right(dashboard, page):
    edges = [
        {"from": str(index * 7 % (index + 1) // 2), "to": str(index + 1), "type": "dependency"} for index in range(450)
    ]
    edges += [{"from": str(index // 9), "to": str(index), "type": "dependency"} for index in range(20, 450, 5)]
    back_edges = [{"from": edge["to"], "to": edge["from"], "type": "constraint"} for edge in edges[:9]]
    page.goto(dashboard.url)
    positions = page.evaluate(
        """async ([nodes, edges]) => {
            const { boxes } = (await import("./static/graph-layout.js")).computeLayout(nodes, edges, 1.6);
            return Object.fromEntries([...boxes].map(([id, box]) => [id, [box.x, box.y]]));
        }""",
        [[{"id": str(index)} for index in range(500)], back_edges + edges],
    )
    assert all(positions[edge["from"]][0] < positions[edge["to"]][0] for edge in edges)
    assert all(abs(a[0] - b[0]) >= 188 or abs(a[1] - b[1]) >= 46 for a, b in combinations(positions.values(), 2))


def test_refresh_preserves_view_state_and_search_uses_the_keyboard(project, start_dashboard, page):
    pipelines = {f"p{number}": [load()] for number in range(40)}
    project.write_pipelines(**pipelines, q=[])  # q is invalid, so it is listed first until it is fixed
    dashboard = start_dashboard(project)
    page.goto(dashboard.url)
    expect(page.locator("tbody tr")).to_have_count(41)
    view_state_script = "[scrollY > 0, String(getSelection()), document.activeElement.textContent]"
    page.get_by_role("link", name="p30").focus()
    page.evaluate("getSelection().selectAllChildren(document.querySelectorAll('td.reason')[31])")
    before = page.evaluate(view_state_script)
    project.write_pipelines(**pipelines, q=[load()])
    expect(page.locator("td.name").last).to_have_text("q")
    assert page.evaluate(view_state_script) == before
    assert (before[0], before[1].strip(), before[2]) == (True, "has never run", "p30")

    page.keyboard.type("/p39")
    expect(page.locator("tbody tr")).to_have_count(1)
    page.keyboard.press("ArrowDown")
    page.keyboard.press("Enter")
    expect(page.locator("h1")).to_have_text("p39")
    dashboard.process.terminate()
    dashboard.process.wait(60)
    expect(page.locator(".connection")).to_have_text("Reconnecting…")
    expect(page.locator("h1")).to_have_text("p39")


def test_pages_render_under_restricted_access(dashboard, page):
    page.set_extra_http_headers({"X-Forwarded-For": "127.0.0.1"})
    page.goto(dashboard.url)
    page.get_by_role("button", name="Failed").click()
    expect(page.locator("td.name a")).to_have_text(["broken", "daily"])
    page.get_by_role("link", name="broken").click()
    expect(page.locator(".run")).to_contain_text(re.compile("Failed after.*DPP_BASIC_AUTH_PASSWORD"))
