import base64
import json

import pytest

from support.project import assert_error, dump, step

MONDAY = "Mon, 06 Jan 2025 10:00:00 GMT"
TUESDAY = "Tue, 07 Jan 2025 10:00:00 GMT"


@pytest.mark.parametrize(
    ("old_headers", "new_headers"),
    [
        ({"ETag": '"1"'}, {"ETag": '"2"'}),
        ({"Last-Modified": MONDAY}, {"Last-Modified": TUESDAY}),
        ({"Last-Modified": MONDAY, "Date": MONDAY}, {"Last-Modified": MONDAY, "Date": TUESDAY}),
    ],
    ids=["etag", "date", "twice-in-one-second"],
)
def test_url_is_revalidated(project, web, old_headers, new_headers):
    web.pages["/t.csv"] = ("a\n1\n", old_headers)
    project.run(step("load", from_=f"{web.url}/t.csv?x=1"), dump())
    assert project.get_dirty_reasons() == {}
    assert web.statuses == [200, 304 if "ETag" in old_headers else 200]
    web.pages["/t.csv"] = ("a\n2\n", new_headers)
    assert project.get_dirty_reasons() == {"./p": [f"{web.url}/t.csv changed"]}
    project.run_command("run", "dirty")
    assert project.read_output() == "a\n2\n"
    web.failures = [500, 500]
    assert project.get_dirty_reasons() == {"./p": [f"{web.url}/t.csv answered 500 Internal Server Error"]}


def test_url_without_validators_is_dirty_until_cached(project, web):
    web.pages["/t.csv"] = ("a\n1\n", {})
    project.run(load_step := step("load", from_=f"{web.url}/t.csv"), dump())
    assert "has no ETag or Last-Modified" in project.get_dirty_reasons()["./p"][0]
    project.run({**load_step, "cache": True}, dump())
    web.pages["/t.csv"] = ("a\n2\n", {})
    project.run_command("run", "./p")
    assert (project.get_dirty_reasons(), project.read_output()) == ({}, "a\n1\n")
    project.run_command("run", "dirty", "--no-use-cache")
    project.run_command("run", "./p")
    assert (project.read_output(), web.statuses) == ("a\n2\n", [200] * 3)


def test_socket_opened_by_user_code_is_an_unchecked_input(project, web):
    web.pages["/"] = ("", {"ETag": '"1"'})
    project.transform_csv(
        "a\n1\n", project.write_row_script("get", f"import urllib.request as u; u.urlopen('{web.url}')")
    )
    assert project.get_dirty_reasons()["./p"][0].startswith("get opened a socket")


def test_files_of_a_remote_package_are_tracked(project, web):
    resource = {"name": "t", "path": "data/t.csv", "schema": {"fields": [{"name": "a"}]}}
    web.pages["/pack/datapackage.json"] = (json.dumps({"resources": [resource]}), {"ETag": '"1"'})
    web.pages["/pack/data/t.csv"] = ("a\n1\n", {"ETag": '"1"'})
    project.run(step("load_resource", url=f"{web.url}/pack", resource="t"), dump())
    assert (project.read_output("data/t"), project.get_dirty_reasons()) == ("a\n1\n", {})
    web.pages["/pack/data/t.csv"] = ("a\n2\n", {"ETag": '"2"'})
    assert project.get_dirty_reasons() == {"./p": [f"{web.url}/pack/data/t.csv changed"]}


def test_download_is_retried_and_a_truncated_body_fails(project, web):
    web.pages["/t.csv"] = ("a\n1\n", {})
    web.failures = [503]
    project.run(load_step := step("load", from_=f"{web.url}/t.csv"), dump())
    web.pages["/t.csv"] = ("a\n2\n", {"Content-Length": 100})
    assert_error(project.run_failing(load_step, dump()), "connection-failed", f"{web.url}/t.csv")


@pytest.mark.parametrize("in_variable", [False, True])
def test_password_is_sent_but_never_stored(project, web, in_variable):
    web.pages["/t.csv"] = ("a\n1\n", {"ETag": '"1"'})
    web.authorization = "Basic " + base64.b64encode(b"ann:hunter2").decode()
    url = f"{web.url}/t.csv".replace("//", "//ann:hunter2@")
    project.environment["URL"] = f"{url}?key=hunter2"
    output = project.run({**step("load", from_="env://URL" if in_variable else url), "cache": True}, dump())
    assert project.get_dirty_reasons() == {}
    web.pages.clear()
    output += project.run_command("run", "dirty", status=1)
    contents = [data for path, data in project.read_files(".").items() if path.name != "pipeline-spec.yaml"]
    assert not any(b"hunter2" in data for data in [output.encode(), *contents])


def test_changed_redirect_target_is_a_change(project, web):
    web.pages |= {f"/v{version}.csv": (f"a\n{version}\n", {"ETag": '"same"'}) for version in (1, 2)}
    web.pages["/t.csv"] = ("", {"Location": "/v1.csv"})
    project.run(step("load", from_=f"{web.url}/t.csv"), dump())
    assert project.get_dirty_reasons() == {}
    web.pages["/t.csv"] = ("", {"Location": "/v2.csv"})
    assert project.get_dirty_reasons() == {"./p": [f"{web.url}/t.csv changed"]}


def test_remote_package_without_a_hash_is_versioned_by_its_files(project, web):
    web.pages["/datapackage.json"] = (json.dumps({"resources": [{"name": "t", "path": "t.csv"}]}), {})
    web.pages["/t.csv"] = ("a\n1\n", {"ETag": '"1"'})
    project.run(step("update_package"), dependencies=[{"datapackage": web.url}])
    assert project.get_dirty_reasons() == {}
    web.pages["/t.csv"] = ("a\n2\n", {"ETag": '"2"'})
    assert project.get_dirty_reasons() == {"./p": [f"the output of {web.url} changed"]}


def test_password_in_output_or_exception_of_user_code_is_redacted(project):
    project.environment["API"] = "https://me:s3cret@example.org/x"
    output = project.run_failing(
        project.write_script("s", "import os; print(os.environ['API']); raise OSError(os.environ['API'])")
    )
    assert "https://example.org/x" in output
    assert "s3cret" not in output + (project / ".streamdag/state.db").read_text("latin-1")
