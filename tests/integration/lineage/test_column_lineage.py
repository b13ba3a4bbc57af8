import csv
import json
import sqlite3
from contextlib import closing

import pytest

import streamdag
from streamdag.planner.project import Project
from support.project import assert_error, dump, load, step

pytestmark = pytest.mark.fused
ORDERS = "id,customer,qty,price,note\n1,a,2,1.50,x\n2,b,1,4,y\n3,a,5,2,z\n"


def get_origins(project, column, pipeline=None):
    return streamdag.column_lineage(project.root).upstream(column, pipeline).columns


def compute_field(target, operation, *source, **options):
    return step(
        "add_computed_field", fields=[{"target": target, "operation": operation, "source": list(source), **options}]
    )


def test_lineage_spans_six_processors_and_two_pipelines(project):
    project.write("orders.csv", ORDERS)
    project.write("customers.csv", "code,region,unused\na,north,1\nb,south,2\n")
    project.write("targets.csv", "area,y2023,y2024\nnorth,1,2\nsouth,3,4\n")
    join_sides = {
        "source": {"name": "customers", "key": ["code"], "delete": True},
        "target": {"name": "orders", "key": ["customer"]},
    }
    project.write_pipelines(
        sales=[
            load("orders"),
            step("rename_fields", fields={"q(.*)": r"quan\1"}),
            compute_field("total", "multiply", "quanty", "price"),
            load("customers"),
            step("join", **join_sides, fields={"region": None}),
            dump("sales"),
        ],
        report=[
            step("load_resource", url="dependency://sales"),
            load("targets"),
            step(
                "unpivot",
                resources="targets",
                unpivot=[{"name": r"y(\d+)", "keys": {"year": r"\1"}}],
                extraKeyFields=[{"name": "year"}],
                extraValueField={"name": "goal", "type": "number"},
            ),
            step("concatenate", fields={"region": ["area"], "amount": ["total", "goal"], "year": None}),
            step("sql", name="totals", query="select region, sum(amount) as amount from concat group by 1"),
            dump("report"),
        ],
    )
    project.run_command("run", "all")
    assert get_origins(project, "totals.amount") == {
        ("sales/orders.csv", "total"): "computed",
        ("orders.csv", "qty"): "computed",
        ("orders.csv", "price"): "computed",
        ("targets.csv", "y2023"): "computed",
        ("targets.csv", "y2024"): "computed",
        # These determine the groups.
        ("sales/orders.csv", "region"): "rows",
        ("targets.csv", "area"): "rows",
        ("customers.csv", "region"): "rows",
        ("customers.csv", "code"): "rows",
        ("orders.csv", "customer"): "rows",
    }
    assert get_origins(project, "concat.year") == {}
    lineage = streamdag.column_lineage(project.root)
    assert lineage.downstream("customers.unused").columns == {}
    assert lineage.downstream("orders.csv.note").columns == {("sales/orders.csv", "note"): "copied"}
    assert project.run_command("lineage", "--column", "qty", "--downstream") == (
        "orders.csv: qty\n"
        "├─ sales/orders.csv: quanty [copied: rename_fields]\n"
        "└─ sales/orders.csv: total [computed: rename_fields, add_computed_field]\n"
        "   ├─ report/data/concat.csv: amount [copied: concatenate]\n"
        "   └─ report/totals.csv: amount [computed: concatenate, sql]\n"
    )
    graph = json.loads(project.run_command("lineage", "sales", "--column", "quanty", "--format", "json"))
    assert [(node["table"], node["source"]) for node in graph["nodes"]] == [
        ("sales/orders.csv", False),
        ("orders.csv", True),
    ]
    assert graph["edges"] == [{"from": 1, "to": 0, "type": "copied", "steps": ["rename_fields"]}]
    assert_error(
        project.run_command("lineage", "--column", "quanti", status=2), "unknown-field", "'quanti'", "'quanty'"
    )
    assert "lineage" not in (project / "report/datapackage.json").read_text()


def test_user_code_is_opaque_unless_it_declares_lineage(project):
    source = """
        from streamdag import processor

        @processor
        def tax(package, *, declare: bool):
            table = package["t"]
            table.add_field("tax", "number")
            table.map_rows(lambda row: {**row, "tax": row["price"]})
            table.derive({"tax": ["price"]})
            if declare:
                package.declare_lineage()
    """
    project.write("t.csv", ORDERS)
    project.write("u.csv", "k\n1\n")
    project.write_script("tax", source)
    first_steps = [load(), load("u"), step("delete_fields", fields=["note"])]
    project.write_pipelines(
        a=[*first_steps, step("tax", declare=False), dump("a")], b=[*first_steps, step("tax", declare=True), dump("b")]
    )
    project.run_command("run", "all")
    lineage = streamdag.column_lineage(project.root)
    traversal = lineage.upstream("id", "a")
    assert traversal.opaque_steps == ["./a step 4, tax"]
    assert traversal.columns == dict.fromkeys(
        [("u.csv", "k"), *(("t.csv", name) for name in ("id", "customer", "qty", "price"))], "opaque"
    )
    assert lineage.upstream("k", "a").columns == {("u.csv", "k"): "copied"}
    assert lineage.upstream("tax", "b").columns == {("t.csv", "price"): "computed"}
    assert lineage.upstream("id", "b").columns == {("t.csv", "id"): "copied"}


def test_traits_of_a_row_wise_processor_determine_its_lineage(project):
    source = """
        from streamdag import Execution, StepTraits, processor

        @processor(traits=StepTraits(execution=Execution.ROW_WISE, fields_read=["pri.*"], fields_written=["tax"]))
        def tax(package):
            package["t"].add_field("tax", "number")
            package["t"].map_rows(lambda row: {**row, "tax": row["price"]})
    """
    project.write("t.csv", ORDERS)
    project.run(load(), project.write_script("tax", source), dump())
    assert get_origins(project, "tax") == {("t.csv", "price"): "computed"}
    assert get_origins(project, "id") == {("t.csv", "id"): "copied", ("t.csv", "price"): "rows"}


def test_spec_declares_lineage_of_dpp_step(project):
    project.write("t.csv", ORDERS)
    edit = project.write_row_script("edit", "row['note'] = row['customer']\nif row['qty'] == '1': return")
    project.run(load(), {**edit, "lineage": {"note": ["t.customer"], "*": ["qty"], "price": ["prize"]}}, dump())
    assert get_origins(project, "note") == {("t.csv", "customer"): "computed", ("t.csv", "qty"): "rows"}
    assert streamdag.column_lineage(project.root).upstream("price").opaque_steps == ["./p step 2, edit"]


@pytest.mark.parametrize(
    ("write", "read", "table"),
    [
        (step("dump_to_zip", out_file="a.zip"), step("load", from_="a.zip"), "a.zip#t.csv"),
        (dump("a"), step("load", from_="a/*.csv"), "a/t.csv"),
        (step("dump_to_delta", resource="t", path="lake/t"), step("load", from_="lake/t"), "lake/t"),
        (
            step("dump_to_sql", engine="sqlite:///a.db", tables={"x": {"resource-name": "t"}}),
            step("load", from_="sqlite:///a.db", query="select CODE as code from main.x"),
            "sqlite:///a.db#x",
        ),
    ],
)
def test_lineage_spans_stored_tables(project, write, read, table):
    project.write("t.csv", "id\n1\n")
    second = {"pipeline": [read, dump()], "dependencies": [{"pipeline": "a"}]}
    project.write_pipelines(a=[load(), step("rename_fields", fields={"id": "code"}), write], b=second)
    project.run_command("run", "all")
    assert get_origins(project, "code", "b") == {(table, "code"): "copied", ("t.csv", "id"): "copied"}
    assert [node["label"] for node in streamdag.pipeline_graph(project.root)["nodes"] if node["source"]] == ["t.csv"]


def test_query_depends_only_on_referenced_tables(project):
    def write_table(table):
        return [load(), step("dump_to_sql", engine="sqlite:///a.db", tables={table: {"resource-name": "t"}})]

    def load_query(text, name):
        return step("load", from_="sqlite:///a.db", query=text, name=name)

    project.write("t.csv", "id\n1\n")
    with closing(sqlite3.connect(project / "a.db")) as database:
        database.execute("create table raw as select 1 as n")
    recursive_query = "with recursive r(i) as (select n from raw union select 2 from r) select i from r"
    project.write_pipelines(
        x=write_table("x"),
        y=write_table("y"),
        p=[load_query("select ID from X", "x"), load_query(recursive_query, "r"), dump()],
    )
    project.run_command("run", "all")
    edges = streamdag.pipeline_graph(project.root)["edges"]
    assert [edge["from"] for edge in edges if edge["to"] == "./p"] == ["./x", "source:sqlite:///a.db#raw"]
    assert get_origins(project, "x.id", "p") == {("sqlite:///a.db#x", "id"): "copied", ("t.csv", "id"): "copied"}
    assert get_origins(project, "r.i", "p") == {("sqlite:///a.db#raw", "*"): "opaque"}


def test_glob_matches_published_and_external_files(project):
    project.write("t.csv", "id\n1\n")
    project.write("a/late.csv", "id\n2\n")
    project.write_pipelines(a=[load(), dump("a")], b=[step("load", from_="a/*.csv", name="all"), dump()])
    project.run_command("run", "all")
    edges = streamdag.pipeline_graph(project.root)["edges"]
    assert [edge["from"] for edge in edges if edge["to"] == "./b"] == ["./a", "source:a/late.csv"]
    assert {table for table, _ in get_origins(project, "id", "b")} == {"a/t.csv", "t.csv", "a/*.csv"}


def test_computed_column_of_dataflow(project):
    project.write("in/t.csv", "a,b\n1,2\n")
    connections = [
        {"name": name, "connection_type": "file", "format": "csv", "configure": {"base_path": name}}
        for name in ("in", "out")
    ]
    flow = {
        "source": {"connection_name": "in", "table": "t"},
        "destination": {"connection_name": "out", "table": "t"},
        "transform": {
            "additional_columns": [{"column": "A", "expression": "b"}, {"column": "it's", "expression": "1"}]
        },
    }
    project.write("x.metadata.json", json.dumps({"connections": connections, "dataflows": [flow]}))
    project.run_command("run", "all")
    assert (get_origins(project, "A"), get_origins(project, "it's")) == ({("in/t", "b"): "computed"}, {})


def test_overridden_headers_are_opaque(project):
    project.write("t.csv", "x,y\n1,2\n")
    project.write_pipelines(
        a=[load(), dump("a")], b=[step("load", from_="a/t.csv", headers=["y", "x"], skip_rows=[1]), dump()]
    )
    project.run_command("run", "all")
    assert set(get_origins(project, "x", "b").values()) == {"opaque"}


@pytest.mark.parametrize("file_format", ["csv", "xlsx", "json"])
def test_title_headers_are_traced_to_their_fields(project, file_format):
    project.write("t.csv", "x,y\n1,2\n")
    swapped = step("set_types", types={"x": {"title": "y"}, "y": {"title": "x"}})
    project.write_pipelines(
        a=[load(), swapped, dump("a", use_titles=True, format=file_format)],
        file=[step("load", from_=f"a/t.{file_format}"), dump("file")],
        package=[step("load", from_="a/datapackage.json"), dump("package")],
    )
    project.run_command("run", "all")
    for pipeline, source in (("file", "x" if file_format == "json" else "y"), ("package", "x")):
        [row] = csv.DictReader(project.read_output("t", pipeline).splitlines())
        assert row["x"] == {"x": "1", "y": "2"}[source]
        assert get_origins(project, "x", pipeline) == {
            (f"a/t.{file_format}", source): "copied",
            ("t.csv", source): "copied",
        }


def test_duplicate_titles_are_opaque(project):
    project.write("t.csv", "x,x (1)\n1,2\n")
    project.write_pipelines(
        a=[load(), step("set_types", types={"x.*": {"title": "x"}}), dump("a", use_titles=True)],
        b=[step("load", from_="a/t.csv", deduplicate_headers=True), dump()],
    )
    project.run_command("run", "all")
    assert set(get_origins(project, "x (1)", "b").values()) == {"opaque"}


def test_lineage_is_correct_after_cache_hit_rollback_and_accept(project):
    def run_pipeline(source, **keys):
        rename = {**step("rename_fields", fields={"a": "c"}), "cache": True}
        return project.run(load(), rename, compute_field("d", "sum", source), dump(), **keys)

    project.write("t.csv", "a,b\n1,2\n")
    run_pipeline("b")
    assert "Resuming from the cache" in run_pipeline("c")
    assert get_origins(project, "d") == {("t.csv", "a"): "computed"}
    project.run_command("rollback", "p")
    assert get_origins(project, "d") == {("t.csv", "b"): "computed"}
    run_pipeline("c", checks=[{"row_count": {"min": 5}}], status=1)
    assert get_origins(project, "d") == {("t.csv", "b"): "computed"}
    project.run_command("accept", "p")
    assert get_origins(project, "d") == {("t.csv", "a"): "computed"}
    assert "lineage" not in Project(project.root).state.store.get("success", "./p")


def test_remote_resources_copies_and_quarantine(project):
    project.write("t.csv", "a,b\n1,2\nx,3\n")
    project.run(
        step("add_resource", name="t", url="t.csv", constants={"year": 2024}),
        step("stream_remote_resources"),
        step("set_types", types={"a": {"type": "integer"}}, on_error="quarantine"),
        step("duplicate"),
        step("update_resource", resources="t_copy", metadata={"name": "renamed"}),
        compute_field("first", "format", **{"with": "{b[0]}"}),
        dump(),
    )
    assert get_origins(project, "renamed.year") == {("t.csv", "a"): "rows"}
    assert get_origins(project, "renamed.first") == {("t.csv", "b"): "computed", ("t.csv", "a"): "rows"}
    assert set(get_origins(project, "out/data/t.rejected.csv.b").values()) == {"opaque"}


def test_lineage_spans_windows(project):
    days = {"cron": "@daily", "begin": "2024-01-01", "end": "2024-01-02"}
    project.write("t.csv", "a\n1\n1\n")
    first = {
        "windows": days,
        "pipeline": [load(), step("deduplicate"), compute_field("b", "constant"), dump("days/${window.since}")],
    }
    project.write_pipelines(
        a=first, b={"pipeline": [step("load", from_="days/*/t.csv"), dump()], "dependencies": [{"pipeline": "a"}]}
    )
    project.run_command("run", "all")
    assert get_origins(project, "b", "b") == {
        ("days/2024-01-01T00:00:00+00:00/t.csv", "b"): "copied",
        ("t.csv", "a"): "rows",
    }
