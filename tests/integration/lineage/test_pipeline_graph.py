import json
import re

import pytest

import streamdag
from streamdag.lineage.rendering import render_dot, render_mermaid
from streamdag.state import open_store
from support.project import Project, dump, load, step

DAILY_WINDOWS = {"cron": "@daily", "begin": "2024-01-01", "end": "2024-01-03"}


def read_graph(project):
    graph = json.loads(project.run_command("lineage", "--format", "json"))
    return {node["id"]: node for node in graph["nodes"]}, {tuple(edge.values()) for edge in graph["edges"]}


def test_pipeline_lineage_needs_no_store(project):
    project.write("streamdag.yaml", "state: nothing://usable")
    summary = {
        "windows": DAILY_WINDOWS,
        "dependencies": [{"pipeline": "./orders", "contract": "whole"}, {"pipeline": "users", "project": "crm"}],
        "sources": ["raw.landing", {"name": "vendor.orders", "kind": "api"}],
        "pipeline": [step("load", from_="in/${window.since}.csv")],
    }
    project.write_pipelines(orders=[project.write_script("scrape", "")], summary=summary)
    orders, summary = streamdag.pipelines(project.root).values()
    assert summary.lineage_tree() == (
        "./summary (temporal)\n"
        "├─ upstream\n"
        "│  ├─ ./orders (whole)\n"
        "│  └─ crm:./users\n"
        "└─ sources\n"
        "   ├─ in/${window.since}.csv (file)\n"
        "   ├─ raw.landing (database)\n"
        "   └─ vendor.orders (api)"
    )
    assert summary.upstream_specs == [{"name": "./orders", "kind": "whole"}, {"name": "crm:./users", "kind": None}]
    assert (len(summary.declared_inputs), summary.inputs_known) == (5, True)
    unknown = {"model": "./orders", "kind": "timeless", "upstream": [], "sources": [], "inputs_known": False}
    assert json.loads(orders.lineage_json()) == unknown
    assert "(no declared inputs — provenance unknown)" in orders.lineage_tree()


@pytest.mark.parametrize(
    ("address", "name", "source_type"),
    [
        ("postgres://me:SECRET@127.0.0.1:5432/shop?sslpassword=SECRET", "postgresql://127.0.0.1/shop", "database"),
        ("https://me:SECRET@127.0.0.1/orders?key=SECRET", "https://127.0.0.1/orders", "api"),
        ("https://me:SE/CRET@127.0.0.1/a.csv;session=SECRET", "https://127.0.0.1/a.csv", "file"),
        ("https://127.0.0.1/a.zip?token=SECRET#b.csv", "https://127.0.0.1/a.zip#b.csv", "file"),
        ("env://HIDDEN", "env://HIDDEN", "file"),
    ],
)
def test_source_name_has_no_secret(project, address, name, source_type):
    environment = {"HIDDEN": "https://127.0.0.1/SECRET/a.csv"}
    project.write_pipelines(p={"pipeline": [step("load", from_=address)], "environment": environment})
    assert streamdag.pipelines(project.root)["./p"].source_specs == [{"name": name, "kind": source_type}]
    assert "CRET" not in json.dumps(streamdag.pipeline_graph(project.root))


def test_writer_and_reader_have_the_same_dataset_id(project):
    lake = step("dump_to_iceberg", resource="t", path="lake", table="t")
    table = step("dump_to_sql", engine="postgres://me:a@127.0.0.1:5432/db", tables={"t": {"resource-name": "t"}})
    server = "postgresql+psycopg://you:b@127.0.0.1/db"
    project.write_pipelines(
        a=[load(), lake, table],
        b=[step("load", from_="lake", table="default.t")],
        c=[step("load", from_=server, table="public.t"), step("load", from_=server, table="raw")],
    )
    assert {(edge["from"], edge["to"]) for edge in streamdag.pipeline_graph(project.root)["edges"]} == {
        ("source:t.csv", "./a"),
        ("./a", "./b"),
        ("./a", "./c"),
        ("source:postgresql://127.0.0.1/db#raw", "./c"),
    }


def test_statuses_edges_and_observed_inputs(project):
    project.write("t.csv", "id\n1\n")
    project.write("rates.txt", "1")
    key = {"fields": "id", "reference": {"pipeline": "a", "resource": "t", "fields": "id"}}
    source = """
        from streamdag import processor

        @processor
        def read_files(package):
            package.add("both", {"text": "string"}, [{"text": open("rates.txt").read() + open("a/t.csv").read()}])
    """
    project.write_pipelines(
        a=[load(), dump("a")],
        observed=[project.write_script("read_files", source), dump("observed")],
        failing=[load("absent")],
        keyed=[load(), step("set_keys", foreignKeys=[key])],
        waiting={"pipeline": [load()], "dependencies": [{"pipeline": "failing", "contract": "whole"}]},
        invalid=[step("unknown")],
    )
    assert "provenance unknown" in project.run_command("lineage", "observed")
    project.run_command("run", "a,observed,failing", status=1)
    nodes, edges = read_graph(project)
    states = {
        "./a": "clean",
        "./observed": "clean",
        "./failing": "failed",
        "./keyed": "dirty",
        "./waiting": "blocked",
        "./invalid": "invalid",
    }
    assert {name: node["state"] for name, node in nodes.items() if not node["source"]} == states
    assert {("./a", "./keyed", "constraint", None), ("./failing", "./waiting", "dependency", "whole")} < edges
    assert (
        project.run_command("lineage", "observed")
        == "./observed (timeless)\n├─ upstream\n│  └─ ./a\n└─ sources\n   └─ rates.txt (file)\n"
    )
    assert (
        streamdag.column_lineage(project.root).downstream("t.csv.id").columns["observed/both.csv", "text"] == "opaque"
    )
    assert "└─ ./failing (timeless, failed) [whole]\n   └─ absent.csv (file)" in project.run_command("lineage").replace(
        "├", "└"
    ).replace("│", " ")
    assert "./keyed (timeless, dirty) [foreign key]" in project.run_command("lineage", "a", "--downstream")


def test_graph_spans_projects_and_omits_deleted_pipelines(stateful, tmp_path):
    local = stateful
    remote = Project(tmp_path / "remote")
    remote.environment = local.environment
    for project, name in ((local, "shop"), (remote, "crm")):
        project.write("streamdag.yaml", f"project: {name}\nstate: sqlite:///{tmp_path}/state.db")
    instance = local.environment["STREAMDAG_INSTANCE"] = "spanning"  # other tests share the server
    remote.write("t.csv", "id\n1\n")
    remote.write_pipelines(users=[load(), dump()], old=[load()])
    remote.run_command("plan")
    remote.write_pipelines(users=[load(), dump()])
    remote.run_command("run", "users")
    host = local.environment.get("DPP_REDIS_HOST")
    store = open_store(f"redis://{host}/5" if host else f"sqlite:///{tmp_path}/state.db", tmp_path, "older", instance)
    store.write([("pipeline", "./x", {"windows": None})])
    dependencies = [{"pipeline": "users", "project": "crm", "contract": "whole"}]
    local.write_pipelines(
        p={"pipeline": [step("load_resource", url="../remote/out"), dump()], "dependencies": dependencies}
    )
    local.run_command("run", "p")
    nodes, edges = read_graph(local)
    assert {name: (node["project"], node["state"]) for name, node in nodes.items() if not node["source"]} == {
        "./p": (None, "clean"),
        "crm:./users": ("crm", "clean"),
        "older:./x": ("older", "dirty"),
    }
    assert edges == {
        ("crm:./users", "./p", "dependency", "whole"),
        (f"source:{remote / 't.csv'}", "crm:./users", "source", None),
    }
    assert f"{local / 'out/t.csv'}: id" in remote.run_command("lineage", "--column", "t.csv.id", "--downstream")


def test_labels_are_escaped(project):
    name = 'a"] --> x["<b>`$$ %%{init}%% \\ &lt;\n__'
    project.write_pipelines(**{name: {"pipeline": [load()], "sources": [name]}})
    graph = streamdag.pipeline_graph(project.root)
    labels = re.findall(r'"(.*)"', render_mermaid(graph))
    assert len(labels) == 3
    assert all(re.fullmatch(r"([a-z ./,()-]|#\d+;)*", label) for label in labels)
    assert re.sub(r"#(\d+);", lambda match: chr(int(match[1])), labels[2]) == name.replace("\n", "\\n") + " (database)"
    assert r'n2 [label="a\"] --> x[\"<b>`$$ %%{init}%% \\ &amp;lt;\\n__ (database)", shape=cylinder]' in render_dot(
        graph
    )
