"""Packages for the tests of relations."""

import shutil

import polars as pl

from streamdag import DataPackage
from support.project import REPOSITORY

PRICES = ["1.50", "2.5", "1E+3", ""]
INSTANTS = ["2024-01-01T10:00:00+02:00", "2024-01-01T10:00:00.5-05:30", "", "2024-01-01T00:00:00+00:00"]


def copy_sales_package(project):
    shutil.copytree(REPOSITORY / "pipelines/regional-summary/sales", project / "sales")


def build_prices_dag(project):
    """Return a DAG of the stored table `t`, whose columns have the text of PRICES and INSTANTS."""
    rows = (f"{index},{price},{at}\n" for index, (price, at) in enumerate(zip(PRICES, INSTANTS, strict=True), 1))
    project.write("source/t.csv", "id,price,at\n" + "".join(rows))
    field_types = {"id": "integer", "price": "number", "at": "datetime"}
    fields = [{"name": name, "type": field_type} for name, field_type in field_types.items()]
    project.write_package("source", {"name": "t", "path": "t.csv", "schema": {"fields": fields}})
    return DataPackage.from_descriptor(project / "source").to_relation_dag()


def read_text_columns(project, name):
    return pl.read_csv(project / "out" / f"{name}.csv", infer_schema=False).fill_null("").to_dict(as_series=False)


def collect_rows(package):
    return package.to_relation_dag().collect("t").collect().rows()
