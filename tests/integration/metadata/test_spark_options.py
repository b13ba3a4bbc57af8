"""Options that metadata files written for Spark commonly have."""

import os

import pyarrow
import pyarrow.parquet
import pytest
from deltalake import DeltaTable

from streamdag.metadata import MetadataError
from support.metadata_fixtures import build_connection, build_dataflow, build_hints, store_in_file

pytestmark = pytest.mark.fused


def read_delta_rows(project, name):
    rows = pyarrow.table(DeltaTable(project / "lake" / name).scan()).to_pylist()
    return sorted(rows, key=lambda row: row["id"])


def test_spark_read_options_are_applied(project):
    project.write("csv/t.csv", 'id,note\n1,"a\nb"\n')
    project.write("json/t.json", '{"id": 1}\n{"id": 2}\n')
    read_options = {
        "typed": ("csv.t", {"header": "true", "inferSchema": "true", "multiLine": "true"}),
        "text": ("csv.t", {"header": "true", "inferSchema": "false"}),
        "no_header": ("csv.t", {"header": "false"}),
        "lines": ("json.t", {"multiLine": "false"}),
    }
    flows = [
        build_dataflow(name, source, source_keys={"configure": {"read_options": options}})
        for name, (source, options) in read_options.items()
    ]
    connections = [build_connection("csv", "csv"), build_connection("json", "json"), build_connection("out", "jsonl")]
    store_in_file(project, {"connections": connections, "dataflows": flows})
    project.run_command("run", "all")
    assert {name: (project / f"out/{name}/{name}.jsonl").read_text().splitlines() for name in read_options} == {
        "typed": ['{"id": 1, "note": "a\\nb"}'],
        "text": ['{"id": "1", "note": "a\\nb"}'],
        "no_header": ['{"field1": "id", "field2": "note"}', '{"field1": "1", "field2": "a\\nb"}'],
        "lines": ['{"id": 1}', '{"id": 2}'],
    }


@pytest.mark.parametrize("table_format", ["parquet", "delta", "iceberg"])
def test_compression_and_decimal_hint_reach_the_files(project, table_format):
    project.write("raw/orders.csv", "id,amount\n1,10.5\n")
    destination = build_connection("out", table_format, base_path="out", write_options={"compression": "GZIP"})
    if table_format != "parquet":
        destination["database"] = "silver"
    content = {
        "connections": [build_connection("raw", "csv"), destination],
        "dataflows": [build_dataflow("p")],
        "schema_hints": [build_hints("raw.orders", amount="DECIMAL(12,2)")],
    }
    store_in_file(project, content)
    project.run_command("run", "./p")
    [path] = (project / "out").rglob("*.parquet")
    assert pyarrow.parquet.read_metadata(path).row_group(0).column(0).compression == "GZIP"
    assert pyarrow.parquet.read_schema(path).field("amount").type == pyarrow.decimal128(12, 2)


@pytest.mark.parametrize("infer_schema", ["true", "false"])
def test_watermark_on_file_modification_time_loads_each_file_once(project, infer_schema):
    source = {
        "watermark_columns": ["__file_modification_time"],
        "configure": {"read_options": {"inferSchema": infer_schema}},
    }
    transform = {"additional_columns": [{"column": "origin", "expression": "__file_name || ':' || __FILE_PATH"}]}
    content = {
        "connections": [build_connection("raw", "csv"), build_connection("lake", "delta")],
        "dataflows": [build_dataflow("p", destination="lake.p", source_keys=source, transform=transform)],
        "schema_hints": [build_hints("raw.orders", id="INT")],
    }
    store_in_file(project, content)
    for row_id, name in enumerate("ba"):
        project.write(f"raw/orders/{name}.csv", f"id\n{row_id}\n")
        os.utime(project / f"raw/orders/{name}.csv", (1_600_000_000 + row_id,) * 2)
        project.run_command("run", "./p")
    project.run_command("run", "./p")
    rows = read_delta_rows(project, "p")
    assert [row["origin"] for row in rows] == ["b.csv:raw/orders/b.csv", "a.csv:raw/orders/a.csv"]
    assert [row["__file_modification_time"].timestamp() for row in rows] == [1.6e9, 1.6e9 + 1]


def test_unsupported_dataflow_does_not_hide_the_others(project):
    api = {"name": "service", "connection_type": "api", "format": "api", "configure": {}}
    flows = [
        build_dataflow("supported"),
        {**build_dataflow("rest"), "source": {"connection_name": "service", "configure": {"endpoint": "/orders"}}},
        build_dataflow("streaming", processing_mode="streaming"),
        build_dataflow("function", source_keys={"python_function": "module.read"}),
    ]
    connections = [build_connection("raw", "csv"), build_connection("out", "csv"), api]
    with store_in_file(project, {"connections": connections, "dataflows": flows})() as provider:
        with pytest.warns(UserWarning) as records:
            assert [flow.name for flow in provider.get_dataflows()] == ["supported"]
        assert [str(record.message).split("'")[1] for record in records] == ["rest", "streaming", "function"]
        with pytest.raises(MetadataError, match="'api'"):
            provider.get_dataflow_by_id("rest")
