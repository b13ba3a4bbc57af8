import json
import os
import random
import shutil
import subprocess
import sys
from datetime import date
from decimal import Decimal

import pyarrow
import yaml
from deltalake import DeltaTable

from support.metadata_fixtures import (
    API_KEY,
    build_connection,
    build_dataflow,
    build_hints,
    discover_by_id,
    store_in_file,
)
from support.project import REPOSITORY, Project, assert_error
from support.servers import Database

ORDERS = """ID,Day,Amount,At,Note
1,02/01/2024,1.005,2024-01-02 10:00:00,old
1,02/01/2024,2.5,2024-01-03 10:00:00,new
1,02/01/2024,9,,undated
2,03/02/2024,-7,2024-01-01 10:00:00,refund
3,04/02/2024,1.005,2024-01-01 10:00:00,
"""
DAY_HINT = {"data_type": "Date", "format": "dd/MM/yyyy"}
SHOP = {
    "connections": [build_connection("raw", "csv"), build_connection("db", "sql", url="sqlite:///shop.db")],
    "dataflows": [
        build_dataflow(
            "orders",
            destination="db.orders",
            stage="silver",
            description="The latest of each order",
            source_keys={"watermark_columns": ["at"], "configure": {"backward_hours": 2}},
            destination_keys={"load_type": "merge_upsert", "merge_keys": ["order_id"]},
            transform={
                "additional_columns": [{"column": "doubled", "expression": "amount * 2"}],
                "filter_expression": "doubled > 0 -- no refunds",
                "drop_columns": ["AT"],
                "rename_columns": {"id": "order_id"},
            },
        )
    ],
    "schema_hints": [build_hints("raw.orders", amount="DECIMAL(9,2)", day=DAY_HINT)],
}


def read_delta_rows(path, *columns):
    return sorted(tuple(row[name] for name in columns) for row in pyarrow.table(DeltaTable(path).scan()).to_pylist())


def test_every_backend_produces_the_same_pipelines_and_tables(tmp_path, store_metadata):
    definitions = []
    for backend in ("yaml", "json", "xlsx", "sqlite", "postgresql", "api"):
        project = Project(tmp_path / backend)
        open_provider = store_metadata(project, SHOP, backend)
        definitions.append(
            json.dumps({name: pipeline.dataflow.definition for name, pipeline in discover_by_id(project).items()})
        )
        if backend in ("json", "sqlite"):
            continue
        project.write("raw/orders.csv", ORDERS)
        assert project.run_for_statuses("--stage", "silver") == {"./orders": "succeeded"}
        assert Database(f"sqlite:///{project / 'shop.db'}")("select * from orders order by 1") == [
            (1, "2024-01-02", 2.5, "new", 5),
            (3, "2024-02-04", 1.01, None, 2.02),
        ]
        with open_provider() as provider:
            assert json.loads(provider.get_watermark("orders")) == {"at": {"__datetime__": "2024-01-03T10:00:00"}}
    assert len(set(definitions)) == 1


def test_load_types_and_formats_run_and_special_names_stay_literal(project):
    special_name = 'a.b* "${instance}" \'c\\1'
    project.write("raw/orders.csv", ORDERS.replace("9,,", "9,2024-01-03 10:00:00,"))
    project.write("raw/s/t[1]${instance}/year=2024/a.CSV", f"{special_name};aXb\n1;2\n")
    project.write("raw/s/t[1]${instance}/_temporary/a.csv", "x\n1\n")
    scd2_keys = {"scd2_effective_column": "at"}
    month = [{"column": "month", "expression": "month(day)"}]
    flows = [
        build_dataflow(
            "history",
            destination="ice.history",
            destination_keys={"load_type": "scd2", "merge_keys": "id", "configure": scd2_keys},
        ),
        build_dataflow(
            "current",
            "ice.history",
            "js.current",
            transform={"filter_expression": "__is_current", "select_columns": "note,id"},
        ),
        build_dataflow("reloaded", "js.current"),
        build_dataflow(
            "groups",
            destination="lake.groups",
            destination_keys={"load_type": "merge_overwrite", "merge_keys": "id", "partition_columns": [*month, "day"]},
            transform={"latest_data_columns": "at"},
        ),
        build_dataflow(
            "special",
            "raw.t[1]${instance}",
            source_keys={"schema_name": "s", "configure": {"read_options": {"delimiter": ";"}}},
            transform={
                "schema_hints": [{"column_name": special_name, "data_type": "numeric", "precision": 3, "scale": 1}],
                "additional_columns": [
                    {"column": "AXB", "expression": "axb + 1"},
                    {"column": f"{special_name}!", "expression": "'${var.x}'"},
                ],
                "rename_columns": {special_name: f"{special_name}?"},
            },
        ),
        build_dataflow(
            "overflow", transform={"schema_hints": [{"column_name": "amount", "data_type": "decimal(1,1)"}]}
        ),
    ]
    connections = [build_connection("raw", "csv"), build_connection("out", "csv", base_path="out/${instance}")]
    connections += [
        build_connection("ice", "iceberg"),
        build_connection("lake", "delta"),
        build_connection("js", "json"),
    ]
    store_in_file(project, {"connections": connections, "dataflows": flows, "schema_hints": SHOP["schema_hints"]})
    [failure] = [result for result in project.run_json("run", "all", status=1) if result["status"] != "succeeded"]
    assert (failure["id"], failure["error_code"]) == ("./overflow", "value-out-of-range")
    assert all(text in failure["error"] for text in ("raw/orders.csv, line 2", "'Amount'", "1.005"))
    assert sorted(project.read_output("reloaded", "out/default/reloaded").split()) == [
        "1,undated",
        "2,refund",
        "3,",
        "ID,Note",
    ]
    assert read_delta_rows(project / "lake/groups", "ID", "month", "Day") == [
        *[(1, 1, date(2024, 1, 2))] * 2,
        (2, 2, date(2024, 2, 3)),
        (3, 2, date(2024, 2, 4)),
    ]
    assert [
        field["name"] for field in project.read_descriptor("out/default/special")["resources"][0]["schema"]["fields"]
    ] == [
        f"{special_name}?",
        "year",
        "AXB",
        f"{special_name}!",
    ]
    assert project.read_output("special", "out/default/special").endswith("\n1.0,2024,3,${var.x}\n")


def test_merge_compares_late_row_with_loaded_rows_of_its_key(project):
    def build_merge_flow(name, mode, key, **transform):
        source_keys = {"watermark_columns": "at", "configure": {"backward_days": 2}}
        destination_keys = {"load_type": mode, "merge_keys": key}
        return build_dataflow(
            name,
            destination=f"db.{name}",
            source_keys=source_keys,
            destination_keys=destination_keys,
            transform=transform,
        )

    flows = [
        build_merge_flow("latest", "merge_upsert", "key", rename_columns={"id": "key"}),
        build_merge_flow("computed", "merge_upsert", "k", additional_columns=[{"column": "k", "expression": "-id"}]),
        build_merge_flow("days", "merge_overwrite", "at"),
    ]
    store_in_file(project, {**SHOP, "dataflows": flows, "schema_hints": []})
    project.write("raw/orders/0.csv", "ID,At,x\n9,2024-01-01,old\n")
    project.write("raw/orders/1.csv", "ID,At,x\n1,2024-01-05,a\n2,2024-01-05,b\n3,2024-01-06,c\n")
    project.run_command("run", "all")
    # A row that is older than the loaded one of its key, a duplicate, and a correction with an equal timestamp.
    project.write("raw/orders/0b.csv", "ID,At,x\n1,2024-01-04,late\n1,2024-01-05,a\n2,2024-01-05,d\n")
    stats = {result["id"]: result["stats"] for result in project.run_json("run", "all")}
    assert stats["./days"] == {"count_of_new_rows": 2, "count_of_rows": 5}
    assert "1 file loaded before" in project.run_command("logs", "days")
    database = Database(f"sqlite:///{project / 'shop.db'}")
    tables = [" ".join(value for (value,) in database(f"select x from {flow['name']} order by 1")) for flow in flows]
    assert tables == ["a c d old", "a c d old", "a b c d late old"]


def test_merge_overwrite_without_deduplication_groups_only_rows_of_equal_timestamp(project):
    tables = {"t": {"resource-name": "t", "mode": "merge_overwrite", "keys": ["id"]}}
    steps = [
        {"run": "load", "parameters": {"from": "*.jsonl", "name": "t", "watermark": "at"}},
        {"run": "dump_to_sql", "parameters": {"engine": "sqlite:///shop.db", "tables": tables}},
    ]
    project.write("pipeline-spec.yaml", yaml.safe_dump({"p": {"pipeline": steps}}))
    for name, rows in {"a": [(1, 5, "old"), (2, 5, "early")], "b": [(1, 6, "new"), (2, 5, "late")]}.items():
        project.write(f"{name}.jsonl", "\n".join(json.dumps({"id": key, "at": at, "x": x}) for key, at, x in rows))
        project.run_command("run", "p")
    assert Database(f"sqlite:///{project / 'shop.db'}")("select x from t order by 1") == [
        ("early",),
        ("late",),
        ("new",),
    ]


def test_secrets_appear_in_no_output_file_or_table(project, store_metadata, postgresql):
    user = "u" + os.urandom(6).hex()
    password = "p@ss/" + os.urandom(6).hex()
    name = "d" + os.urandom(6).hex()
    Database(f"{postgresql}/postgres")(f"create user {user} password '{password}'")
    Database(f"{postgresql}/postgres")(f"create database {name} owner {user}")
    database = Database(f"{postgresql}/{name}")
    database(
        f"""create table s as select 1 as "Id", timestamptz '2024-01-01 10:00+02' as "At"; grant all on s to {user}"""
    )
    server_keys = {"database_type": "postgresql", "host": "127.0.0.1", "port": postgresql.rpartition(":")[2]}
    credential_references = {"username": "DB_USER", "password": "vault/db-pass"}
    connections = [
        {**build_connection("erp", "sql", **server_keys), "database": name, "secrets_ref": credential_references},
        {
            **build_connection("wrong_password", "sql", **server_keys),
            "database": name,
            "secrets_ref": {**credential_references, "password": "OTHER"},
        },
        {**build_connection("secret_url", "sql", url="URL"), "secrets_ref": {"env:DB_": ["url"]}},
        build_connection("plain", "sql", **server_keys, database=name, username="me", password="inline-password"),
        build_connection("out", "csv"),
    ]
    flows = [
        build_dataflow("copy", "erp.s", "erp.t", source_keys={"query": "select * from s", "watermark_columns": ["at"]}),
        build_dataflow("export", "secret_url.s"),
        build_dataflow("refused", "wrong_password.s"),
        build_dataflow("plain", "plain.s"),
    ]
    open_provider = store_metadata(project, {"connections": connections, "dataflows": flows}, "api")
    url = database.url.replace("tester:s3cret", f"{user}:{password.replace('@', '%40').replace('/', '%2F')}")
    project.environment |= {"DB_USER": user, "VAULT_DB_PASS": password, "OTHER": password[5:], "DB_URL": url}
    output = project.run_command("run", "all", "-v", status=1)
    assert "2 succeeded" in output and "password authentication failed" in output
    database("insert into s values (2, '2024-03-01 00:00Z')")
    output += project.run_command("run", "copy", "-v") + project.run_command("plan")
    assert database('select "Id" from t order by 1') == [(1,), (2,)]
    with open_provider() as provider:
        assert json.loads(provider.get_watermark("copy")) == {"at": {"__datetime__": "2024-03-01T00:00:00+00:00"}}
    spec_text = project.run_command("show", "copy")
    output += spec_text + project.run_command("show", "plain", "--json")
    assert "{secret.VAULT_DB_PASS}" in yaml.safe_load(spec_text)["copy"]["pipeline"][0]["parameters"]["from"]
    written = b"".join(project.read_files(".").values()) + (output + str(database("select * from _streamdag"))).encode()
    assert [secret for secret in (user, password[5:], API_KEY, "inline-password") if secret.encode() in written] == []
    assert b'"variables": {"' not in written and b'"variables":{"' not in written


def test_example_loads_only_new_rows_on_second_run(tmp_path):
    ignored = shutil.ignore_patterns(".*", "out", "watermarks")
    project = Project(shutil.copytree(REPOSITORY / "pipelines/orders-from-metadata", tmp_path / "p", ignore=ignored))

    def count_new_rows(stages):
        return [result["stats"]["count_of_new_rows"] for result in project.run_json("run", "--stage", stages)[:2]]

    assert count_new_rows("landing2bronze,bronze2silver") == [4, 4]
    shutil.copy(project / "later.csv", project / "landing/orders")
    assert count_new_rows("landing2bronze,bronze2silver,silver2gold") == [2, 2]
    amounts = [(1, Decimal("119.99")), (2, Decimal("240.5")), (3, 100), (4, Decimal("7.25"))]
    assert read_delta_rows(project / "out/silver/dim_orders", "order_id", "amount") == amounts
    assert "1,2024-01-02,119.99,2024-01\n" in project.read_output("large_orders", "out/reports/large_orders")
    assert project.get_dirty_reasons() == {}
    assert project.run_command("maintain", "--connection", "silver_lakehouse").count("\n") == 1


def store_csv_dataflows(project, flows):
    connections = [build_connection("raw", "csv"), build_connection("out", "csv")]
    store_in_file(project, {"connections": connections, "dataflows": flows})


def test_misspelled_drop_column_fails_instead_of_publishing_the_column(project):
    flows = [
        build_dataflow(name, transform={"select_columns": "note,id", "drop_columns": [dropped_name, "day"]})
        for name, dropped_name in (("valid", "NOTE"), ("misspelled", "ntoe"))
    ]
    store_csv_dataflows(project, flows)
    project.write("raw/orders.csv", ORDERS)
    assert_error(project.run_command("run", "all", status=1), "unknown-field", "'ntoe'", "'Note'")
    assert project.read_output("valid", "out/valid").startswith("ID\n")
    assert not (project / "out/misspelled").exists()


def test_unknown_column_is_reported_by_name_and_not_as_pattern(project):
    name = "amount (€)"
    transforms = {
        "drop_columns": [name],
        "select_columns": [name],
        "rename_columns": {name: "sum"},
        "schema_hints": [{"column_name": name, "data_type": "DECIMAL(9,2)"}],
    }
    store_csv_dataflows(project, [build_dataflow(key, transform={key: value}) for key, value in transforms.items()])
    project.write("raw/orders.csv", ORDERS)
    results = project.run_json("run", "all", status=1)
    assert [result["error_code"] for result in results] == ["unknown-field"] * 4
    assert all(repr(name) in result["error"] and "'Amount'" in result["error"] for result in results)


def test_spec_from_show_deduplicates_random_rows(project):
    rng = random.Random(8)
    values = [None, -1, 2, 10]
    rows = [(rng.randrange(30), rng.choice(values), rng.choice(values), index) for index in range(200)]
    lines = (",".join("" if value is None else str(value) for value in row) + "\n" for row in rows)
    project.write("raw/orders", "k,a,b,n\n" + "".join(lines))
    transform = {"deduplicate_columns": "K", "latest_data_columns": "A,B"}
    store_csv_dataflows(project, [build_dataflow("p", transform=transform)])
    project.write("pipeline-spec.yaml", project.run_command("show", "p"))
    (project / "flows.metadata.yaml").unlink()
    project.run_command("run", "p")
    ordered_rows = sorted(rows, key=lambda row: [-9 if value is None else value for value in row[1:]])
    latest_indexes = {key: index for key, _, _, index in ordered_rows}
    output_lines = project.read_output("p", "out/p").split()[1:]
    assert [int(line.rpartition(",")[2]) for line in output_lines] == sorted(latest_indexes.values())


def test_planning_imports_only_required_modules_and_closes_providers(project, store_metadata):
    source = """if True:
        import psutil, sys, threading
        from pathlib import Path
        from streamdag.planner.planner import Planner
        from streamdag.planner.project import Project
        planner = Planner(Project(Path.cwd()))
        assert not any(entry.errors for entry in planner.plan(list(planner.graph.pipelines)))
        assert threading.active_count() == 1 and not psutil.Process().net_connections("all")
        print(len(planner.graph.pipelines), *sys.modules)
    """

    def run_planner(prefix=""):
        options = {"cwd": project.root, "env": project.environment, "text": True}
        pipeline_count, *modules = subprocess.check_output([sys.executable, "-c", prefix + source], **options).split()
        return int(pipeline_count), set(modules)

    _, modules = run_planner("import streamdag.executor.runner\n")
    assert [name for name in modules if name.startswith("streamdag.metadata")] == []
    entries = []
    for backend in ("xlsx", "postgresql", "api"):
        store_metadata(project, {**SHOP, "dataflows": [{**SHOP["dataflows"][0], "name": backend}]}, backend)
        if backend != "xlsx":
            entries += yaml.safe_load((project / "streamdag.yaml").read_text())["metadata"]
    project.write("streamdag.yaml", yaml.safe_dump({"metadata": entries}))
    pipeline_count, modules = run_planner()
    assert pipeline_count == 3
    assert not {"polars", "pyarrow", "duckdb", "frictionless"} & modules
