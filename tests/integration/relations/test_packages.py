import json
import runpy
import zipfile
from decimal import Decimal

import polars as pl

from streamdag import DataPackage
from support.project import REPOSITORY
from support.relations import collect_rows

SCHEMA = {"fields": [{"name": "id", "type": "integer"}, {"name": "name"}]}
ROWS = [(1, "a,b"), (2, None)]


def test_regional_summary_example(sales_project):
    namespace = runpy.run_path(str(REPOSITORY / "pipelines/regional-summary/summarise.py"))
    assert isinstance(namespace["result"], pl.LazyFrame)
    assert namespace["result"].collect().rows()[0] == ("north", Decimal("30.45"), 2)
    assert namespace["dag"].constraint_edges == {("customers", "orders")}
    assert namespace["dag"].dependency_edges == {("customers", "regional_summary"), ("orders", "regional_summary")}
    assert sales_project.read_output("regional_summary", "output").splitlines() == [
        "region,total_revenue,unique_customers",
        "north,30.45,2",
        "south,5,1",
        "west,0,1",
    ]
    assert (sales_project / "output/orders.csv").read_bytes() == (sales_project / "sales/orders.csv").read_bytes()
    sales_project.assert_valid("output")


def test_remote_and_zipped_packages_are_read(project, web):
    files = {
        "datapackage.json": json.dumps({"resources": [{"name": "t", "path": "t.csv", "schema": SCHEMA}]}),
        "t.csv": 'id,name\n1,"a,b"\n2,\n',
    }
    with zipfile.ZipFile(project / "p.zip", "w") as archive:
        for name, text in files.items():
            archive.writestr(name, text)
            web.pages[f"/{name}"] = (text, {})
    assert collect_rows(DataPackage.from_descriptor(project / "p.zip")) == ROWS
    assert collect_rows(DataPackage.from_descriptor(f"{web.url}/datapackage.json")) == ROWS
    remote = {"resources": [{"name": "t", "path": f"{web.url}/t.csv", "schema": SCHEMA}]}
    assert collect_rows(DataPackage.from_descriptor(remote)) == ROWS
