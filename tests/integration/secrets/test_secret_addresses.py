"""Addresses with secrets are fetched without storing them, and common values are not redacted from unrelated text."""

import json

import pytest

from support.project import assert_error, dump, load, step
from support.servers import Database

TOKEN = "k9Xw2pLq7RtZ4mVb"
ADD_RESOURCE = """
    import os
    from datapackage_pipelines.wrapper import ingest, spew
    parameters, package, resources = ingest()
    package["resources"].append({"name": "t", "path": "t.csv", "dpp:streamedFrom": %s})
    spew(package, resources)
"""


def assert_token_is_in_no_file(project):
    files = {path: data for path, data in project.read_files(".").items() if path.suffix not in (".yaml", ".py")}
    assert [path for path, data in files.items() if TOKEN.encode() in data] == []


@pytest.mark.parametrize(
    "expression",
    ["parameters['url']", "os.environ['EXPORT_URL']", "parameters['url'][:-16] + os.environ['API_TOKEN']"],
)
def test_planning_checks_a_url_from_user_code_without_storing_its_token(project, web, expression):
    web.pages["/t.csv"] = ("a\n1\n", {"ETag": '"1"'})
    url = f"{web.url}/t.csv?year=2024&token={TOKEN}"
    project.environment |= {"EXPORT_URL": url, "API_TOKEN": TOKEN}
    parameter = url if expression == "parameters['url']" else url[:-16] + "x" * 16
    add_resource = {**project.write_script("add", ADD_RESOURCE % expression), "parameters": {"url": parameter}}
    project.run(add_resource, step("stream_remote_resources"), dump())
    assert project.get_dirty_reasons() == {}
    assert web.paths == [url.removeprefix(web.url)] * 2
    assert_token_is_in_no_file(project)


def test_url_whose_token_only_user_code_has_cannot_be_checked(project, web):
    web.pages["/t.csv"] = ("a\n1\n", {"ETag": '"1"'})
    add_resource = project.write_script("add", ADD_RESOURCE % repr(f"{web.url}/t.csv?token={TOKEN}"))
    project.run(add_resource, step("stream_remote_resources"), dump())
    assert "with a token that is in neither the spec nor a variable" in project.get_dirty_reasons()["./p"][0]
    assert_token_is_in_no_file(project)


def test_urls_that_differ_only_in_their_query_are_checked_separately(project, web):
    web.pages["/t.csv"] = ("a\n1\n", {"ETag": '"1"'})
    web.pages["/datapackage.json"] = (json.dumps({"hash": "1", "resources": []}), {})
    loads = [step("load", from_=f"{web.url}/t.csv?id={TOKEN}{name}", name=name) for name in "ab"]
    project.run(*loads, dump(), dependencies=[{"datapackage": f"{web.url}/datapackage.json?id={TOKEN}"}])
    web.paths.clear()
    assert project.get_dirty_reasons() == {}
    assert set(web.paths) == {f"/t.csv?id={TOKEN}a", f"/t.csv?id={TOKEN}b", f"/datapackage.json?id={TOKEN}"}
    assert_token_is_in_no_file(project)


def test_new_value_of_a_secret_is_sent_and_makes_nothing_dirty(project, web):
    web.pages["/t.csv"] = ("a\n1\n", {"ETag": '"1"'})
    project.environment["PASS"] = "first/value"
    project.run(step("load", from_=web.url + "/t.csv?p={secret.PASS}"), dump())
    project.environment["PASS"] = "second&value"
    assert project.get_dirty_reasons() == {}
    assert web.paths == ["/t.csv?p=first%2Fvalue", "/t.csv?p=second%26value"]


def test_incremental_load_reads_a_url_whose_query_changed(project, web):
    project.environment["DPP_DB_ENGINE"] = "sqlite:///data.db"
    append = step("dump_to_sql", tables={"t": {"resource-name": "t", "mode": "append"}})
    for day in (1, 2):
        web.pages["/t.csv"] = (f"id\n{day}\n", {"ETag": '"same"'})
        project.run(step("load", from_=f"{web.url}/t.csv?day={day}", name="t", watermark="id"), append)
    assert Database(f"sqlite:///{project / 'data.db'}")("select id from t order by id") == [(1,), (2,)]


def test_third_party_descriptor_cannot_expand_a_secret(project, web):
    project.environment["API_TOKEN"] = TOKEN
    resource = {
        "name": "t",
        "path": web.url + "/t.csv?x={secret.API_TOKEN}",
        "http_headers": {"X": "{secret.API_TOKEN}"},
    }
    web.pages["/t.csv"] = ("a\n1\n", {})
    project.write_package("in", resource)
    project.run(step("load_resource", url="in", stream=False), step("stream_remote_resources"), dump())
    assert web.paths == ["/t.csv?x=%7Bsecret.API_TOKEN%7D"]
    assert "X" not in web.request_headers[0]


def test_url_that_was_published_without_its_query_is_not_fetched(project, web):
    url = f"{web.url}/t.csv?token={TOKEN}"
    schema = {"fields": [{"name": "a"}]}
    output = project.run(step("add_resource", name="t", url=url, path=url, schema=schema), dump("linked"))
    assert output.count("is published without its credentials or query") == 1
    assert_error(project.run_failing(step("load_resource", url="linked"), dump()), "incomplete-url", f"{web.url}/t.csv")
    assert web.paths == []


def test_common_values_alter_no_name_path_or_error(project):
    project.environment |= {"SOURCE": "data.csv", "DB_PASSWORD": "postgres", "SORT_KEY": "customer_id"}
    project.write("data.csv", "customer_id,link\nx,http://shop.test/?key=shoes\n")
    steps = [step("load", from_="env://SOURCE"), step("update_package", name="postgres", title="From data.csv")]
    output = project.run(
        *steps, project.write_row_script("read", "os.environ['DB_PASSWORD']"), step("printer"), dump("postgres")
    )
    assert "customer_id" in output and "http://shop.test/?key=shoes" in output
    descriptor = project.read_descriptor("postgres")
    assert (descriptor["name"], descriptor["title"]) == ("postgres", "From data.csv")
    assert (descriptor["resources"][0]["path"], project.get_dirty_reasons()) == ("data.csv", {})
    error = project.run_failing(*steps, step("set_types", types={"customer_id": {"type": "integer"}}), dump())
    assert "data.csv" in error and "'customer_id'" in error


def test_variable_that_user_code_sets_and_reads_is_redacted(project):
    project.write("t.csv", "a\n1\n")
    code = f"os.environ['LATE_TOKEN'] = {TOKEN[::-1]!r}[::-1]\nrow['a'] = os.environ['LATE_TOKEN']"
    output = project.run(load(force_strings=True), project.write_row_script("dotenv", code), step("printer"), dump())
    assert TOKEN not in output
    assert project.read_output() == f"a\n{TOKEN}\n"


@pytest.mark.parametrize("value", [f"Server=db;Pwd={TOKEN}", f"jdbc:postgresql://db/shop?password={TOKEN}"])
def test_malformed_variable_is_not_recorded_as_a_path(project, value):
    project.environment["SOURCE"] = value
    project.write("t.csv", "a\n1\n")
    output = project.run({**load(), "inputs": ["env://SOURCE"]}, dump())
    output += project.run_failing(step("load", from_="env://SOURCE"))
    assert_error(output, "not-found", "env://SOURCE")
    assert TOKEN not in output
    assert_token_is_in_no_file(project)


def test_variable_that_a_generator_read_is_redacted(project):
    project.environment |= {"API_TOKEN": TOKEN, "PYTHONPATH": str(project.root)}
    generator = """
        import os
        from datapackage_pipelines.generators import GeneratorBase
        class Generator(GeneratorBase):
            @classmethod
            def get_schema(cls):
                return {}
            @classmethod
            def generate_pipeline(cls, source):
                if source:
                    raise RuntimeError("rejected " + os.environ["API_TOKEN"])
                yield "p", {"pipeline": [{"code": f"raise RuntimeError('sent {os.environ['API_TOKEN']}')"}]}
    """
    project.write_script("datapackage_pipelines_shop/__init__", generator)
    project.write("shop.source-spec.yaml", "{}")
    project.write("bad/shop.source-spec.yaml", "{a: 1}")
    output = project.run_command("run", "all", status=1)
    assert "sent ***" in output and "rejected ***" in output and TOKEN not in output


@pytest.mark.parametrize("password", ["tiger", "swordfish", "password"])
def test_common_password_is_redacted_only_where_user_code_wrote_it(project, web, password):
    project.environment["LOGIN"] = password
    web.pages["/t.csv"] = ("a\n1\n", {"ETag": '"1"'})
    schema = {"fields": [{"name": "a"}]}
    project.write_package(
        "in", {"name": "u", "data": [{"a": "1"}], "schema": schema, "description": f"A {password} census"}
    )
    template = """
        import os
        from datapackage_pipelines.wrapper import ingest, spew
        _, package, resources = ingest()
        %s
        spew(package, resources)
    """
    leak = "value = os.environ['LOGIN']; print('sent', value); package.update(exact=value, note=f'as {value}')"
    steps = [
        step("load_resource", url="in"),
        step("load", from_=web.url + "/t.csv?k={secret.LOGIN}", name="t"),
        project.write_script("describe", template % f"package['title'] = 'The {password} survey'"),
        {**project.write_script("leak", template % leak), "cache": True},
        project.write_script("copy_note", template % "package['copy'] = package['note'] + '!'"),
    ]
    for expected_output in ("sent ***", "Resuming from the cache"):
        assert expected_output in project.run(*steps, dump())
        descriptor = project.read_descriptor()
        assert [descriptor[key] for key in ("exact", "note", "copy")] == ["***", "as ***", "as ***!"]
        assert descriptor["title"] == f"The {password} survey"
        assert descriptor["resources"][0]["description"] == f"A {password} census"


def test_short_password_alters_no_path_in_a_message(project, postgresql):
    Database(f"{postgresql}/postgres")("create role ann login superuser password 'test'")
    project.environment["WAREHOUSE"] = f"postgresql://ann:test@{postgresql.rpartition('@')[2]}/postgres"
    target = step("dump_to_sql", engine="env://WAREHOUSE", tables={"t": {"resource-name": "t"}})
    assert_error(project.run_failing(step("load", from_="raw/test.csv", name="t"), target), "not-found", "raw/test.csv")


def test_variable_whose_value_is_one_word_is_not_quoted(project):
    project.environment["SOURCE"] = "swordfish"
    output = project.run_failing(step("load", from_="env://SOURCE", format="csv"))
    assert_error(output, "not-found", "env://SOURCE")
    assert "swordfish" not in output
    assert not any(b"swordfish" in data for data in project.read_files(".").values())
    project.write("swordfish", "a\n1\n")
    project.run(step("load", from_="env://SOURCE", name="t", format="csv"), dump())
    assert (project.read_output(), project.get_dirty_reasons()) == ("a\n1\n", {})


def test_printing_the_environment_redacts_its_secrets(project):
    project.environment["API_TOKEN"] = TOKEN
    project.write("t.csv", "a\n1\n")
    assert "'API_TOKEN': '***'" in project.run(load(), project.write_row_script("debug", "print(os.environ)"), dump())
    assert_token_is_in_no_file(project)
    assert project.get_dirty_reasons() == {}
    project.environment["UNRELATED"] = "1"  # the text of `os.environ` has every variable
    assert list(project.get_dirty_reasons()) == ["./p"]


def test_path_that_contains_a_token_is_not_stored(project):
    project.environment |= {"API_TOKEN": TOKEN, "KEY_FILE": "keys/account-7f3a9c.json", "DATASET_KEY": "orders2024q1"}
    for path in ("t.csv", f"sessions/{TOKEN}", "keys/account-7f3a9c.json", "orders2024q1.csv"):
        project.write(path, "a\n1\n")
    scripts = {
        "read": "open('sessions/' + os.environ['API_TOKEN']).read()",
        "write": "open(os.environ['API_TOKEN'], 'w').close()",
        "ordinary": "open(os.environ['KEY_FILE']).read(); open(os.environ['DATASET_KEY'] + '.csv').read()",
    }
    project.write_pipelines(**{name: [load(), project.write_row_script(name, code)] for name, code in scripts.items()})
    project.run_command("run", "all")
    [(pipeline_id, [reason])] = project.get_dirty_reasons().items()
    assert pipeline_id == "./read" and "contains the value of API_TOKEN" in reason
    assert_token_is_in_no_file(project)
