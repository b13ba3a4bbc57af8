import datetime
from decimal import Decimal

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from streamdag import (
    DataPackage,
    MissingResourceSchema,
    Relation,
    RelationDAG,
    RelationDAGRequired,
    col,
    lit,
    relation,
    validate_match,
)
from support.project import raises_error

PEOPLE = {"person_id": [1, 2, 3], "active": [True, False, True]}


@pytest.mark.parametrize("table_class", [pl.DataFrame, pl.LazyFrame, pd.DataFrame, pa.table])
def test_source_accepts_each_table_library(table_class):
    dag = RelationDAG()
    dag.add("active", dag.source("people", table_class(PEOPLE)).filter(col("active").eq(lit(True))).select("person_id"))
    assert dag.collect("active").collect().rows() == [(1,), (3,)]


def test_pandas_index_and_periods_are_preserved():
    frame = pd.DataFrame({"month": pd.period_range("2020-01", periods=2, freq="M")}, index=["x", "y"])
    assert relation(frame).collect().rows() == [("x", "2020-01"), ("y", "2020-02")]
    assert relation(pd.DataFrame(PEOPLE)[1:]).collect().columns == list(PEOPLE)
    assert relation(pd.DataFrame(PEOPLE)["active"].value_counts()).collect().rows() == [(True, 2), (False, 1)]


def test_collect_compiles_each_ancestor_once(monkeypatch):
    dag = RelationDAG()
    compiled = []
    dag.add("both", dag.ref("left").join(dag.ref("right"), on="person_id"))
    raw = dag.source("raw", PEOPLE)
    dag.add("left", raw.head(2))
    dag.add("right", raw.tail(2))
    dag.add("broken", dag.ref("nothing"))
    compile_relation = Relation.compile

    def record_compile(self, *arguments):
        compiled.append(self)
        return compile_relation(self, *arguments)

    monkeypatch.setattr(Relation, "compile", record_compile)
    assert dag.topological_order("both") == ["raw", "left", "right", "both"]
    assert dag.collect("both").collect()["person_id"].to_list() == [2]
    assert compiled == [dag.relations[name] for name in ("raw", "left", "right", "both")]


def test_ref_requires_resolver():
    first = RelationDAG().ref("people").head(1)
    with pytest.raises(RelationDAGRequired, match="'people'"):
        first.collect()
    assert first.compile(ref_resolver={"people": PEOPLE}.get).collect().rows() == [(1, True)]


def test_long_chain_compiles_without_recursion():
    table = relation({"n": [0]})
    for _ in range(1500):
        table = table.rename({})
    assert table.get_ref_names() == set()
    assert isinstance(table.compile(), pl.LazyFrame)


def test_overrides_preserve_schema_and_constraint_edges(sales_project):
    package = DataPackage.from_descriptor("sales")
    dag = package.to_relation_dag(overrides={"customers": pl.DataFrame({"customer_id": [1, 1], "region": ["x", None]})})
    result = dag.validate()
    assert [(issue.field, issue.rule, issue.rows) for issue in result.table_results["customers"].errors] == [
        ("region", "required", [2]),
        ("customer_id", "primary key", [2]),
    ]
    [violation] = result.fk_violations
    assert (violation.child_table, violation.parent_table, violation.orphan_count) == ("orders", "customers", 2)
    assert violation.orphan_sample.to_dict(as_series=False) == {"customer_id": [2, 3]}
    quick_result = dag.validate_quick()
    assert (quick_result.passes, list(quick_result.table_results), quick_result.fk_violations) == (
        False,
        ["customers"],
        [],
    )
    with pytest.raises(ValueError, match=r"'customer'.*'customers'"):
        package.to_relation_dag(overrides={"customer": PEOPLE})


def test_unreadable_table_is_reported_with_its_dependants(sales_project):
    sales_project.write("sales/orders.csv", "order_id,customer_id,order_total\n1,1,free\n")
    dag = DataPackage.from_descriptor("sales").to_relation_dag()
    dag.add("first", dag.ref("orders").head(1))
    dag.add_foreign_key("first", "customer_id", "customers")
    rules = {name: [issue.rule for issue in table.errors] for name, table in dag.validate().table_results.items()}
    assert rules == {"customers": [], "orders": ["type"], "first": ["source"]}


def test_replacement_schemas_preserve_foreign_keys():
    dag = RelationDAG()
    dag.add("people", PEOPLE)
    dag.add("visits", {"person_id": [1], "host": [9]})
    dag.add_foreign_key("visits", "host", "people", "person_id")
    assert [violation.child_fields for violation in dag.validate({"visits": {"primaryKey": "host"}}).fk_violations] == [
        ["host"]
    ]


def test_constraint_edge_infers_its_fields_or_raises():
    dag = RelationDAG()
    dag.add("visits", {"person_id": [3, None, 4], "host": [1, 1, 9]})
    dag.add("people", PEOPLE)
    dag.constraint_edges.add(("people", "visits"))
    assert dag.topological_order() == ["visits", "people"]
    assert [(violation.child_fields, violation.rows) for violation in dag.validate().fk_violations] == [
        (["person_id"], [3])
    ]
    dag.add("rooms", {"number": [1]})
    dag.constraint_edges = {("rooms", "visits")}
    with pytest.raises(ValueError, match=r"'rooms' to 'visits'.*add_foreign_key"):
        dag.validate()
    dag.add_foreign_key("visits", "host", "rooms", "number")
    assert [(violation.child_fields, violation.orphan_count) for violation in dag.validate().fk_violations] == [
        (["host"], 1)
    ]


def test_every_column_type_survives_export(project):
    frame = pl.DataFrame(
        {
            "text": ["=1", "a\nb", None],
            "integer": [2**62, -1, None],
            "int128": pl.Series([10**30, 0, None], dtype=pl.Int128),
            "float": [0.1, 1e300, None],
            "decimal": [Decimal("1.50"), Decimal("-0.25"), None],
            "boolean": [True, False, None],
            "date": [datetime.date(2020, 1, 31), datetime.date(1, 1, 1), None],
            "datetime": [datetime.datetime(2020, 1, 1, 1, 2, 3, 4, datetime.UTC), None, None],
            "time": [datetime.time(1, 2, 3), None, None],
            "duration": [datetime.timedelta(days=1, seconds=1), None, None],
        }
    )
    dag = RelationDAG()
    dag.add("all types", frame)
    dag.to_package().write(project / "out/datapackage.json")
    reloaded = DataPackage.from_descriptor(project / "out").to_relation_dag().collect("all types").collect()
    assert reloaded.rows() == frame.rows()
    dag.add("objects", pl.DataFrame({"value": [object()]}))
    with pytest.raises(MissingResourceSchema, match=r"'value'.*'objects'"):
        dag.to_package()


def test_assets_are_copied_unchanged(project):
    project.write("p/logo.png", b"\x89PNG")
    project.write_package("p", {"name": "logo", "path": "logo.png"})
    dag = DataPackage.from_descriptor(project / "p").to_relation_dag()
    assert (list(dag.assets), dag.relations) == (["logo"], {})
    dag.to_package().write(project / "out")
    assert (project / "out/logo.png").read_bytes() == b"\x89PNG"


def test_validate_match_compares_names_and_types():
    fields = [{"name": "person_id", "type": "number"}, {"name": "active", "type": "date"}, {"name": "age"}]
    result = validate_match(pl.DataFrame({**PEOPLE, "extra": [1, 2, 3]}), {"fields": fields})
    assert [(issue.field, issue.rule) for issue in result.errors] == [
        ("age", "header"),
        ("extra", "header"),
        ("active", "type"),
    ]
    assert validate_match({"person_id": [1]}, {"fields": fields[:1]}).passes


def test_unknown_ref_names_its_referrer():
    dag = RelationDAG()
    dag.add("a", dag.ref("b"))
    with pytest.raises(ValueError, match=r"'b'.*'a'"):
        dag.collect("a")


def test_cycle_is_listed():
    dag = RelationDAG()
    dag.add("a", dag.ref("b"))
    dag.add("b", dag.ref("a").head())
    with pytest.raises(ValueError, match=r"a -> b -> a|b -> a -> b"):
        dag.topological_order()


def test_duplicate_name_is_rejected():
    dag = RelationDAG()
    dag.add("people", PEOPLE)
    with pytest.raises(ValueError, match="'people'"):
        dag.add("people", PEOPLE)


def test_misspelled_method_gets_suggestion():
    with pytest.raises(AttributeError, match=r"'fliter'.*'filter'"):
        RelationDAG().ref("a").fliter  # noqa: B018


def test_declared_field_without_column_is_rejected():
    dag = RelationDAG()
    dag.add("people", PEOPLE, {"fields": [{"name": "activ", "type": "boolean"}]})
    with pytest.raises(ValueError, match=r"'activ'.*'active'"):
        dag.to_package()


def test_missing_data_file_prevents_any_write(sales_project):
    (sales_project / "sales/orders.csv").unlink()
    with raises_error("not-found", "orders.csv"):
        DataPackage.from_descriptor("sales").write("out")
    assert not (sales_project / "out").exists()
