"""The edges and the conflicts that follow from the datasets in specs."""

import pytest

from support.project import dump, load, step
from support.specs import assert_spec_error, build_graph

SQLITE = "sqlite:///a.db"
POSTGRESQL = "postgresql://127.0.0.1/shop"
WINDOWS = {"cron": "@daily", "begin": "2024-01-01", "end": "2024-01-02"}
EXPORT = """
    from typing import TypedDict
    from streamdag import OutPath, processor

    class Target(TypedDict, total=False):
        out_path: OutPath
        title: str
        children: list["Target"]

    @processor
    def export(package, *, targets: dict[str, Target]): ...
"""


def dump_table(table="t", engine=SQLITE, **options):
    return step("dump_to_sql", engine=engine, tables={table: {"resource-name": "t", **options}})


def read(address=SQLITE, **options):
    return step("load", from_=address, name="t", **options)


def dump_lake(name, **options):
    return step(f"dump_to_{name}", resource="t", path="lake", **options)


def list_edges(project, **definitions):
    project.write_pipelines(**definitions)
    graph = build_graph(project)
    assert not any(map(graph.list_errors, graph.pipelines.values()))
    return {(reader[2:], writer[2:]) for reader, writers in graph.upstream.items() for writer in writers}


@pytest.mark.parametrize(
    ("reader", "writer", "has_edge"),
    [
        (read(table="T"), dump_table(), True),
        (read(table="u"), dump_table(), False),
        (read(table="t_rejected"), dump_table(), True),
        (read(query="select * from raw join main.[T] using (id)"), dump_table(), True),
        (read(query="with t as (select 'from t') select * from t"), dump_table(), False),
        (read(query="select * from unknown_function()"), dump_table(), True),
        (read("postgres://localhost:5432/shop?sslmode=disable", table="t"), dump_table(engine=POSTGRESQL), True),
        (read(f"{POSTGRESQL}?port=5433", table="t"), dump_table(engine=POSTGRESQL), False),
        (read(POSTGRESQL, query="select * from T"), dump_table(engine=POSTGRESQL), True),
        (read(POSTGRESQL, query="select * from T"), dump_table("T", POSTGRESQL), False),
        (read(f"{POSTGRESQL}?options=-csearch_path=a,b", table="t"), dump_table("t", POSTGRESQL, schema="b"), True),
        (read(f"{POSTGRESQL}?options=-csearch_path=a", table="t"), dump_table("t", POSTGRESQL), False),
        (read("lake"), dump_lake("delta"), True),
        (read("lake_rejected"), dump_lake("delta"), True),
        (read("lake/*.parquet"), dump_lake("delta"), True),
        (read("lake", table="t"), dump_lake("iceberg", table="t"), True),
        (read("lake", table="u"), dump_lake("iceberg", table="t"), False),
        (read("a.zip#t.csv"), step("dump_to_zip", out_file="a.zip"), True),
        (read("out/*/t.csv"), dump("out/2024"), True),
        (read("out/*.csv"), dump("out/2024"), False),
    ],
)
def test_reader_depends_on_the_writer_of_its_dataset(project, reader, writer, has_edge):
    edges = list_edges(project, a=[reader, dump_table("mart")], b=[load(), writer])
    assert edges == ({("a", "b")} if has_edge else set())


def test_opposite_directions_of_different_tables_are_not_a_cycle(project):
    other = "sqlite:///b.db"
    forward = [read(table="t"), dump_table("u", other)]
    assert list_edges(project, a=forward, b=[read(other, table="v"), dump_table("w")]) == set()


def test_cycle_is_broken_at_a_possible_edge(project):
    unknown_reader = [read(query="select * from unknown_function()"), dump_table()]
    readers = {name: [read(table="t"), dump_table(name)] for name in "bc"}
    assert list_edges(project, a=unknown_reader, **readers) == {("b", "a"), ("c", "a")}


def test_pipeline_that_reads_and_appends_runs_after_the_other_writers(project):
    append = dump_table(mode="append")
    edges = list_edges(project, a=[read(table="t"), append], b=[read(table="t"), append], c=[load(), append])
    assert edges == {("a", "c"), ("b", "c")}


def test_nested_out_path_is_a_write(project):
    project.write_script("export", EXPORT)
    export = step("export", targets={"x": {"title": "other", "children": [{"out-path": "out"}]}})
    assert list_edges(project, a=[read("out/t.csv")], b=[load(), export], c=[load(), dump("other")]) == {("a", "b")}


@pytest.mark.parametrize(
    ("first", "second", "name"),
    [
        (dump("out"), dump("link/"), "'"),
        (step("dump_to_zip", out_file="out/a.zip"), step("dump_to_zip", out_file="link/a.zip"), "a.zip"),
        (dump_table(), dump_table("T", "sqlite+pysqlite:///./a.db", mode="append"), "'t'"),
        (dump_lake("delta"), dump_lake("delta", mode="append"), "lake"),
    ],
)
def test_second_writer_of_a_replaced_dataset_is_an_error_on_both(project, first, second, name):
    (project / "link").symlink_to("out")
    project.write_pipelines(a=[load(), first], b=[load(), second])
    graph = build_graph(project)
    for pipeline in graph.pipelines.values():
        assert_spec_error(graph.list_errors(pipeline, force=True), "duplicate-target", name, "./a", "./b")
    project.write_pipelines(a=[load(), first, second])
    graph = build_graph(project)
    assert {error.code for error in graph.list_errors(graph.pipelines["./a"])} == {"duplicate-target"}


def test_writers_that_replace_nothing_of_each_other_are_valid(project):
    windowed = {"windows": WINDOWS, "pipeline": [load(), dump_table()]}
    nested = [load(), dump("out/nested"), dump_table(engine="sqlite://")]
    appending = [load(), dump("out"), dump_table(mode="append"), dump_table(engine="sqlite://")]
    assert list_edges(project, a=windowed, b=dict(windowed), c=nested, d=appending) == set()


@pytest.mark.parametrize(
    "steps",
    [
        [read(table="T"), dump_table()],
        [read(query="select * from u where id in (select id from t)"), dump_table()],
        [read("lake"), dump_lake("delta")],
        [read("lake", table="default.t"), dump_lake("iceberg", table="t")],
    ],
)
def test_pipeline_must_not_replace_a_table_that_it_reads(project, steps):
    project.write_pipelines(p=steps)
    graph = build_graph(project)
    assert_spec_error(graph.list_errors(graph.pipelines["./p"]), "overwrites-input", "merge_upsert")
