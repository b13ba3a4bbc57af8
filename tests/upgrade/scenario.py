"""The project that each fixture holds: its pipelines, and the sources of each generation of rows.

Fixtures contain their own copy of the specs, so editing a pipeline here affects only fixtures that are frozen later.
"""

import json
from datetime import datetime, timedelta
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet
import xlsxwriter
from deltalake import write_deltalake
from upgrade.archives import resolve_url

from support.metadata_fixtures import build_connection, build_dataflow, build_hints, store_in_file
from support.project import dump, set_types, step
from support.servers import Database

# Requests for this host go to the test's own server through `http_proxy`, so no port number is in a spec.
WEB_ORIGIN = "http://files.test"
WEB_QUERY = "?day=1&token=not-a-secret"
SOURCE_ENGINE = "env://SOURCE_ENGINE"
DAYS = ("2024-01-01", "2024-01-02")
WINDOWS = {"cron": "@daily", "begin": DAYS[0], "end": "2024-01-03"}
# Every source row has this watermark value, so only its digest says that it was loaded.
WATERMARK_VALUE = 7

VALUE_SOURCES = {
    "json": {"from": "sources/values.json"},
    "jsonl": {"from": "sources/values.jsonl"},
    "csv": {"from": "sources/values.csv"},
    "xlsx": {"from": "sources/values.xlsx"},
    "parquet": {"from": "sources/values.parquet"},
    "int96": {"from": "sources/int96.parquet"},
    "delta": {"from": "sources/delta"},
    "table": {"from": SOURCE_ENGINE, "table": "source"},
    "query": {"from": SOURCE_ENGINE, "query": "select * from source order by id"},
    "url": {"from": f"{WEB_ORIGIN}/values.csv{WEB_QUERY}", "origin_field": "origin"},
    "relayed": {"from": "out/padded/padded.csv", "strip": False},
}

_SOURCE_COLUMNS = {
    "sqlite": {"real": "9e999", "blob": "x'00ff'", "boolean": "1", "datetime": "'2024-01-01 10:00:00'"},
    "postgresql": {
        "float8": "'-infinity'",
        "float4": "0.1",
        "numeric": "'NaN'",
        "bytea": r"'\x00ff'",
        "boolean": "true",
        "timestamptz": "'2024-01-01 10:00:00.5+02'",
        "interval": "'1 day 02:00:00.5'",
        "uuid": "'00000000-0000-0000-0000-00000000000a'",
        "jsonb": """'{"b": 1.10, "a": [" é "]}'""",
        "json": """'" text "'""",
        "text[]": "array[' a', '']",
    },
}

_TAG_STEP = """
    from datapackage_pipelines.wrapper import process
    from tags import TAG
    process(process_row=lambda row, *_: {**row, "note": TAG})
"""
_INSERT_STEP = """
    import sqlite3
    from datapackage_pipelines.wrapper import process
    with sqlite3.connect("scripted.db") as database:
        database.executescript("create table if not exists scripted (id); insert into scripted values (1)")
    process()
"""


def dump_to_table(table, resource="t", mode="append", engine="env://DPP_DB_ENGINE", **options):
    return step("dump_to_sql", engine=engine, tables={table: {"resource-name": resource, "mode": mode, **options}})


def dump_to_every_target(table, mode="append", **options):
    return [
        dump_to_table(table, mode=mode, **options),
        step("dump_to_delta", resource="t", path=f"lake/{table}", mode=mode, **options),
        step("dump_to_iceberg", resource="t", path="lake", table=table, mode=mode, **options),
    ]


def append_each(loads, prefix, **options):
    """Return steps that append each of `loads`, a mapping from resource name to parameters, to its own table."""
    tables = {f"{prefix}_{name}": {"resource-name": name, "mode": "append"} for name in loads}
    return [
        *(step("load", name=name, **parameters, **options) for name, parameters in loads.items()),
        step("select_fields", fields=["id", "text"]),
        step("dump_to_sql", tables=tables),
    ]


def write_specs(project):
    load_orders = step("load", from_="sources/orders.csv", name="t")
    load_padded = step("load", from_="sources/padded.json", name="padded")
    project.write("tags.py", "TAG = 'tagged'\n")
    project.write_pipelines(
        report={"pipeline": [load_orders, dump("out/report")], "checks": [{"row_count": {"max_rise": "500%"}}]},
        padded=[
            load_padded,
            dump("out/padded"),
            dump_to_table("padded", "padded", "rewrite", "sqlite:///mirror.db"),
            step("dump_to_delta", resource="padded", path="lake/padded", mode="overwrite"),
            step("dump_to_iceberg", resource="padded", path="lake", table="padded", mode="overwrite"),
        ],
        relay=[step("load_resource", url="dependency://./padded", resource="padded"), dump("out/relay")],
        downstream={
            "dependencies": [{"pipeline": "./padded"}, {"pipeline": "./relay"}],
            "pipeline": append_each(
                {
                    "file": {"from": "out/relay/*.csv"},
                    "sqlite": {"from": "sqlite:///mirror.db", "table": "padded"},
                    "delta": {"from": "lake/padded"},
                    "iceberg": {"from": "lake", "table": "padded"},
                },
                "downstream",
            ),
        },
        appended=[
            load_orders,
            step("set_types", types={"amount": {"type": "number"}}, on_error="drop", max_errors="10%"),
            project.write_script("tag", _TAG_STEP),
            *dump_to_every_target("appended"),
        ],
        scripted=[{**load_padded, "cache": True}, project.write_script("insert", _INSERT_STEP)],
        fetched=append_each({"url": {"from": f"{WEB_ORIGIN}/values.csv{WEB_QUERY}"}}, "fetched"),
        history=[
            step("load", from_="sources/orders.csv", name="t", watermark="at", look_back="1h"),
            *dump_to_every_target("history", "scd2", keys=["customer"], effective_column="at"),
        ],
        values=append_each(VALUE_SOURCES, "values", watermark="version"),
        unnamed=[
            step("load", from_="sources/Größe.csv", watermark="version"),
            step("update_resource", resources=0, metadata={"name": "t"}),
            dump_to_table("unnamed"),
        ],
        daily_files={
            "windows": WINDOWS,
            "pipeline": [step("load", from_="sources/${window.since}.json", name="t"), dump("days/${window.since}")],
        },
        daily_rows={
            "windows": WINDOWS,
            "dependencies": [{"pipeline": "./daily_files"}],
            "pipeline": [step("load", from_="days/${window.since}/t.csv", name="t"), dump_to_table("daily_rows")],
        },
        killed=[
            step("load", from_="sources/killed.csv", name="t"),
            set_types(amount="number"),
            dump("out/killed"),
            dump_to_table("killed", engine="sqlite:///a-first.db"),
            dump_to_table("killed", engine="sqlite:///z-last.db"),
            *dump_to_every_target("killed"),
        ],
    )
    flows = [
        build_dataflow("flow_all", destination="db.flow_all", destination_keys={"load_type": "append"}),
        build_dataflow(
            "flow_new",
            destination="db.flow_new",
            source_keys={"watermark_columns": ["at"]},
            destination_keys={"load_type": "append"},
        ),
    ]
    metadata = {
        "connections": [
            build_connection("raw", "csv", base_path="sources"),
            build_connection("db", "sql", url="sqlite:///f.db"),
        ],
        "dataflows": flows,
        "schema_hints": [build_hints("raw.orders", id="BIGINT", amount="DECIMAL(18,2)", customer="VARCHAR(9)")],
    }
    store_in_file(project, metadata)


def write_orders(project, row_count):
    rows = (f"{index},c{index % 2},{index}.50,2024-01-0{index}T10:00:00,new\n" for index in range(1, row_count + 1))
    project.write("sources/orders.csv", "id,customer,amount,at,note\n" + "".join(rows))


def write_killed(project, row_id):
    project.write("sources/killed.csv", f"id,amount,at,note\n{row_id},{row_id}.25,2024-01-01T10:00:00+02:00,\n")


def write_padded(project, names=("padded",), row_count=1):
    """Write JSON files whose text 0.1.0 stripped."""
    rows = [{"id": index, "text": " a ", "version": WATERMARK_VALUE} for index in range(1, row_count + 1)]
    for name in names:
        project.write(f"sources/{name}.json", json.dumps(rows))


def format_values_csv(row_count):
    rows = (f"{index};{WATERMARK_VALUE};a;{'1.200' if index % 2 else '2,50'}\n" for index in range(1, row_count + 1))
    return "id;version;text;amount\n" + "".join(rows)


def serve_values(project, web, row_count):
    project.environment |= {"http_proxy": web.url, "no_proxy": "", "NO_PROXY": ""}
    web.pages[f"{WEB_ORIGIN}/values.csv"] = (format_values_csv(row_count), {"ETag": f'"{row_count}"'})


def write_values(project, row_count):
    """Write each local source of `VALUE_SOURCES` with the ids 1 to `row_count`, and values that 0.1.0 misread."""
    rows = [
        {"id": index, "version": WATERMARK_VALUE, "text": " a " if index % 2 else ""}
        for index in range(1, row_count + 1)
    ]
    project.write("sources/values.csv", format_values_csv(row_count))
    project.write("sources/Größe.csv", format_values_csv(row_count))
    _write_json(project, rows)
    _write_workbook(project, rows)
    _write_arrow(project, rows)
    _write_database(Database(resolve_url(project, project.environment["SOURCE_ENGINE"])), rows)


def _write_json(project, rows):
    extra = {"code": "1.10", "day": " 2024-01-01 ", "blank": " ", "nested": {"b": [" é ", None], "a": 1.5}}
    records = [row | extra | {"mixed": " x " if row["id"] % 2 else True} for row in rows]
    project.write("sources/values.json", json.dumps(records))
    project.write("sources/values.jsonl", "".join(json.dumps(record) + "\n" for record in records))


def _write_workbook(project, rows):
    with xlsxwriter.Workbook(project / "sources/values.xlsx") as workbook:
        sheet = workbook.add_worksheet()
        sheet.write_row(0, 0, [*rows[0], "large", "larger", "at"])
        for row in rows:
            sheet.write_row(row["id"], 0, [*row.values(), 1e16, 1.2345e25])
            sheet.write_datetime(row["id"], 5, datetime(2024, 1, 1), workbook.add_format({"num_format": "yyyy-mm-dd"}))


def _write_arrow(project, rows):
    def add_columns(**scalars):
        table = pa.Table.from_pylist(rows)
        for name, scalar in scalars.items():
            table = table.append_column(name, pa.repeat(scalar, len(rows)))
        return table

    common = {
        "single": pa.scalar(0.1, pa.float32()),
        "infinite": pa.scalar(float("inf")),
        "decimal": pa.scalar(Decimal("1.10")),
        "binary": pa.scalar(b"\x00\xff"),
        "nested": pa.scalar({"items": [" é ", None], "at": datetime(2024, 1, 1)}),
    }
    precise = {
        "nanoseconds": pa.scalar(1_704_103_200_123_456_789, pa.timestamp("ns")),
        "time": pa.scalar(3_600_123_456_789, pa.time64("ns")),
        "duration": pa.scalar(timedelta(days=1, hours=2, microseconds=5)),
    }
    pyarrow.parquet.write_table(add_columns(**common, **precise), project / "sources/values.parquet")
    int96 = add_columns(until=pa.scalar(datetime(9999, 12, 31)), at=precise["nanoseconds"])
    options = {"use_deprecated_int96_timestamps": True, "store_schema": False}
    pyarrow.parquet.write_table(int96, project / "sources/int96.parquet", **options)
    write_deltalake(project / "sources/delta", add_columns(**common), mode="overwrite")


def _write_database(database, rows):
    literals = _SOURCE_COLUMNS["sqlite" if database.is_sqlite else "postgresql"]
    columns = ", ".join(f"c{index} {column_type}" for index, column_type in enumerate(literals))
    database("drop table if exists source")
    database(f"create table source (id integer primary key, version integer, text text, padded char(4), {columns})")
    for row in rows:
        values = ", ".join([*map(repr, row.values()), "'p'", *literals.values()])
        database(f"insert into source values ({values})")
