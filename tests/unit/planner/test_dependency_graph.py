"""The edges between pipelines, and selectors."""

import pytest

import streamdag
from streamdag.planner.selectors import select_pipelines
from support.example_plugin import register_example_plugin
from support.project import dump, load, raises_error, step
from support.specs import NO_OP, assert_spec_error, build_graph, depend_on

WRITE_TABLE = """
    from streamdag import StepTraits, TableWrite, processor

    def get_traits(destination, address):
        write = TableWrite(destination=destination, address=address, table="t", resource="t")
        return StepTraits(datasets_written=[write])

    @processor(traits=get_traits)
    def write_table(package, *, destination: str, address: str): ...
"""
READ_TABLE = """
    from streamdag import DatasetRead, StepTraits, processor

    @processor(traits=lambda address, table: StepTraits(datasets_read=[DatasetRead(address, table=table)]))
    def read_table(package, *, address: str, table: str | None = None): ...
"""


def list_lineage_edges(project):
    return {(edge["from"], edge["to"]) for edge in streamdag.pipeline_graph(project.root)["edges"]}


@pytest.mark.parametrize(
    ("selector", "expected"),
    [("./ab", "./ab"), ("a", "./a"), ("./a%", "./a ./ab"), ("./sub/c,./a", "./a ./sub/c"), ("all", "./a ./ab ./sub/c")],
)
def test_selector_matches_ids(project, selector, expected):
    project.write_pipelines(a=[NO_OP], ab=[NO_OP])
    project.write_pipelines("sub", c=[NO_OP])
    assert list(select_pipelines(selector, build_graph(project))) == expected.split()


@pytest.mark.parametrize(("selector", "expected"), [("+./b", "ab"), ("b+", "bc"), ("+b+", "abc"), ("+c,d", "adbc")])
def test_selector_follows_edges(project, selector, expected):
    project.write_pipelines(c=depend_on("b"), b=depend_on("./a"), a=[NO_OP], d=[NO_OP])
    assert list(select_pipelines(selector, build_graph(project))) == [f"./{name}" for name in expected]


def test_unknown_id_suggests_the_closest(project):
    project.write_pipelines(sales=[NO_OP])
    with raises_error("unknown-pipeline", "./sale", "'./sales'"):
        select_pipelines("./sale", build_graph(project))


def test_cycle_of_packages_is_an_error(project):
    project.write_pipelines(
        a=[step("load_resource", url="b/datapackage.json"), dump("a")], b=[step("load_resource", url="a"), dump("b")]
    )
    graph = build_graph(project)
    assert_spec_error(graph.list_errors(graph.pipelines["./a"]), "dependency-cycle", "./a -> ./b -> ./a")


def test_optional_input_breaks_a_cycle(project):
    project.write_pipelines(
        a=[step("load_resource", url="b", required=False), dump("a")], b=[step("load_resource", url="a"), dump("b")]
    )
    graph = build_graph(project)
    assert graph.order == ["./a", "./b"]
    assert not any(map(graph.list_errors, graph.pipelines.values()))


@pytest.mark.parametrize(
    ("destination", "address", "read_parameters"),
    [
        ("sql", "sqlite:///a.db", {"address": "sqlite+pysqlite:///./a.db", "table": "main.t"}),
        ("sql", "postgres://a@127.0.0.1:5432/db", {"address": "postgresql+psycopg://b@127.0.0.1/db", "table": "t"}),
        ("iceberg", "lake", {"address": "lake", "table": "default.t"}),
        ("json_table", "tables", {"address": "tables/t.json"}),
    ],
)
def test_declared_datasets_of_user_code_are_edges(project, destination, address, read_parameters):
    project.write_script("write_table", WRITE_TABLE)
    project.write_script("read_table", READ_TABLE)
    project.write_pipelines(
        reader=[step("read_table", **read_parameters)],
        writer=[load(), step("write_table", destination=destination, address=address)],
    )
    with register_example_plugin():
        assert build_graph(project).order == ["./writer", "./reader"]
        assert list_lineage_edges(project) == {("source:t.csv", "./writer"), ("./writer", "./reader")}


def test_plugin_source_is_a_lineage_node(project):
    project.write_pipelines(p=[step("load", from_="days://2024-2025"), dump()])
    with register_example_plugin():
        assert list_lineage_edges(project) == {("source:days://2024-2025", "./p")}


def test_declared_foreign_key_parent_does_not_affect_the_order(project):
    source = "from streamdag import *\n@processor(traits=StepTraits(referenced_pipelines=['parent']))\ndef link(_): ..."
    project.write_pipelines(child=[project.write_script("link", source)], parent=[NO_OP])
    graph = build_graph(project)
    assert graph.foreign_key_parents["./child"] == {"parent": "./parent"}
    assert graph.upstream["./child"] == {}


def test_databases_that_differ_only_in_their_query_have_separate_writers(project):
    def dump_to_host(host):
        url = f"postgresql://writer:password@/shop?host={host}"
        return step("dump_to_sql", engine=url, tables={"t": {"resource-name": "t"}})

    read_staging = step("load", from_="postgresql://reader@/shop?host=staging", table="t")
    project.write_pipelines(
        promote=[read_staging, dump_to_host("production")],
        stage=[load(), dump_to_host("staging")],
        archive=[load(), dump_to_host("archive")],
    )
    assert list(build_graph(project).upstream["./promote"]) == ["./stage"]
