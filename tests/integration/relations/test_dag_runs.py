import os

import polars as pl
import pytest

from streamdag import DataPackage, RelationDAG, RunFailed, col
from support.relations import INSTANTS, PRICES, build_prices_dag, read_text_columns


def get_executed_ids(outcomes):
    return {outcome.id for outcome in outcomes if outcome.status != "clean"}


def build_sales_dag(min_total=1, extra=(1,)):
    dag = DataPackage.from_descriptor("sales").to_relation_dag()
    dag.add("large", dag.ref("orders").filter(col("order_total") > min_total))
    dag.add("counts", dag.ref("large").group_by("customer_id").len())
    dag.add("extra", {"n": list(extra)})
    return dag


def test_only_dirty_nodes_and_their_dependants_rerun(sales_project):
    assert get_executed_ids(build_sales_dag().run("out")) == {
        "./orders",
        "./large",
        "./counts",
        "./extra",
        "./(package)",
    }
    assert sales_project.read_output("counts") == "customer_id,len\n1,2\n2,1\n"
    sales_project.assert_valid()
    assert str(sales_project.root) not in (sales_project / "out/datapackage.json").read_text()
    assert get_executed_ids(build_sales_dag().run("out")) == set()
    assert get_executed_ids(build_sales_dag(min_total=2).run("out")) == {"./large"}  # its rows are unchanged
    assert get_executed_ids(build_sales_dag(min_total=2, extra=[2]).run("out")) == {"./extra", "./(package)"}
    sales_project.write("sales/orders.csv", "order_id,customer_id,order_total\n1,4,3.50\n")
    assert get_executed_ids(build_sales_dag(min_total=2, extra=[2]).run("out")) == {
        "./orders",
        "./large",
        "./counts",
        "./(package)",
    }
    assert sales_project.read_output("large") == "order_id,customer_id,order_total\n1,4,3.50\n"


def test_table_of_many_batches_is_clean_on_second_run(project):
    project.write("p/t.csv", "text\n" + ("x" * 1000 + "\n") * 20_000)
    project.write_package("p", {"name": "t", "path": "t.csv", "schema": {"fields": [{"name": "text"}]}})
    dag = DataPackage.from_descriptor(project / "p").to_relation_dag()
    dag.add("count", dag.ref("t").select(pl.len()))
    assert dag.run("out", root=project.root)[-1].to_polars("count").item() == 20_000
    assert get_executed_ids(dag.run("out", root=project.root)) == set()


def test_input_files_are_never_overwritten(sales_project):
    files_before = sales_project.read_files("sales")
    scanning_dag = RelationDAG()
    scanning_dag.add("orders", pl.scan_csv("sales/orders.csv").head(1))
    for publish in (build_sales_dag().run, scanning_dag.run, scanning_dag.to_package().write):
        with pytest.raises(ValueError, match=r"sales/\w+\.csv"):
            publish("sales")
    assert sales_project.read_files("sales") == files_before
    build_sales_dag().to_package().write("sales")  # this only adds files
    assert sales_project.read_output("counts", "sales") == "customer_id,len\n1,2\n2,1\n"


def test_each_relation_runs_in_separate_process(sales_project):
    def get_process_id(_):
        return os.getpid()

    dag = RelationDAG()
    first = dag.source("first", {"n": [1]})
    for name in "ab":
        dag.add(name, first.select(col("n").map_elements(get_process_id, return_dtype=pl.Int64)))
    outcome = dag.run("out")[-1]
    assert len({os.getpid(), *(outcome.to_polars(name).item() for name in "ab")}) == 3


@pytest.mark.parametrize(
    ("build_relation", "code", "expected_text"),
    [
        (lambda orders: orders.with_columns(col("customer_id") + 10), "key-violated", "4 rows"),
        (lambda orders: orders.select("missing"), "query-failed", "missing"),
    ],
)
def test_failed_run_publishes_nothing(sales_project, build_relation, code, expected_text):
    build_sales_dag().run("out")
    files_before = sales_project.read_files()
    dag = build_sales_dag(min_total=6)
    dag.add("bad", build_relation(dag.ref("orders")))
    dag.add_foreign_key("bad", "customer_id", "customers")
    with pytest.raises(RunFailed, match=expected_text) as raised:
        dag.run("out")
    assert code in {outcome.error_code for outcome in raised.value.outcomes}
    assert sales_project.read_files() == files_before


def test_function_may_use_an_unresolved_lazy_import(sales_project):
    namespace = {}
    exec("lazy import math\ndef get_factorial(number): return math.factorial(number)", namespace)
    dag = RelationDAG()
    numbers = dag.source("numbers", {"n": [3]})
    dag.add("result", numbers.select(col("n").map_elements(namespace["get_factorial"], pl.Int64)))
    dag.run("out")
    assert sales_project.read_output("result") == "n\n6\n"


def test_source_text_is_restored_through_several_relations(project):
    dag = build_prices_dag(project)
    dag.add("first", dag.ref("t").rename({"price": "cost"}))
    dag.add("second", dag.ref("first").drop("id"))
    dag.run("out", root=project.root)
    assert read_text_columns(project, "second") == {"cost": PRICES, "at": INSTANTS}
