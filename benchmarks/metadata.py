"""Listing 2,000 dataflows from a database. The peer lists the same pipelines from a spec."""

import json
import sqlite3
from contextlib import closing

import yaml
from commands import Command
from harness import STREAMDAG, Benchmark

from streamdag.metadata import DatabaseProvider
from streamdag.spec.discovery import discover_pipelines
from streamdag.spec.variables import Instance

_DATAFLOW_COUNT = 2000


def prepare_metadata(directory, scale):
    database_project = directory / "database"
    database_project.mkdir()
    _create_database(database_project / "metadata.db")
    (database_project / "streamdag.yaml").write_text("metadata: [{database: 'sqlite:///metadata.db', workspace_id: w}]")
    spec_project = directory / "spec"
    spec_project.mkdir()
    dataflows = (pipeline.dataflow for pipeline in discover_pipelines(database_project, Instance()))
    spec = {dataflow.flow.name: dataflow.definition for dataflow in dataflows}
    (spec_project / "pipeline-spec.yaml").write_text(yaml.safe_dump(spec, sort_keys=False))
    command = Command([STREAMDAG], database_project)
    peer_command = Command([STREAMDAG], spec_project)

    def compare_results():
        listing = command.run()
        return listing == peer_command.run() and listing.count("(*)\n") == _DATAFLOW_COUNT

    return Benchmark(
        command, peer_command, "the same as a spec", 1.5, compare_results, repeat_count=5, clears_state=False
    )


def _create_database(path):
    with DatabaseProvider(connection_string=f"sqlite:///{path}", workspace_id="w") as provider:
        provider.create_tables()
    connections = [
        {"connection_id": name, "name": name, "format": format_name, "configure": json.dumps({"base_path": name})}
        for name, format_name in (("bronze", "csv"), ("silver", "delta"))
    ]
    table_names = [f"table{index}" for index in range(_DATAFLOW_COUNT)]
    merge_settings = {
        "source_connection_id": "bronze",
        "source_watermark_columns": '["modified_at"]',
        "destination_connection_id": "silver",
        "destination_load_type": "merge_upsert",
        "destination_merge_keys": '["id"]',
    }
    dataflows = [
        {"dataflow_id": name, "source_table": name, "destination_table": name, **merge_settings} for name in table_names
    ]
    hint = {"connection_id": "bronze", "column_name": "amount", "data_type": "DECIMAL(18,2)"}
    rows_by_table = {
        "connections": [{"workspace_id": "w", **connection} for connection in connections],
        "dataflows": [{"workspace_id": "w", **dataflow} for dataflow in dataflows],
        "schema_hints": [{"schema_hint_id": name, "table_name": name, **hint} for name in table_names],
    }
    with closing(sqlite3.connect(path)) as database, database:
        for table, rows in rows_by_table.items():
            columns = ", ".join(rows[0])
            placeholders = ", ".join(f":{name}" for name in rows[0])
            database.executemany(f"insert into dc_framework_{table} ({columns}) values ({placeholders})", rows)


WORKLOADS = {"metadata": prepare_metadata}
