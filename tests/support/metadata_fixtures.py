"""Builders of metadata, and its storage as YAML, JSON, a workbook, database rows or a REST service.

Each `store_in_…` function returns a function that opens the provider.
"""

import json
import math
import os
import threading
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from unittest import mock
from urllib.parse import parse_qsl, unquote, urlsplit

import xlsxwriter
import yaml

from streamdag.metadata import APIClient, DatabaseProvider, FileProvider
from streamdag.metadata.database_tables import CONNECTIONS, DATAFLOWS, SCHEMA_HINTS
from streamdag.spec.discovery import discover_pipelines
from streamdag.spec.variables import Instance

API_KEY = "k3y-of-the-api"
_WORKSPACE_PATH = "/v1/workspaces/shop/"


def build_connection(name, table_format, **configure):
    connection_type = {"sql": "database", "delta": "lakehouse", "iceberg": "lakehouse"}.get(table_format, "file")
    configure = configure or {"base_path": name}
    return {"name": name, "connection_type": connection_type, "format": table_format, "configure": configure}


def build_dataflow(name, source="raw.orders", destination=None, *, source_keys=(), destination_keys=(), **keys):
    """Return the metadata of the dataflow `name`. `source` and `destination` have the form `connection.table`."""
    return {
        "name": name,
        "source": _parse_table_reference(source) | dict(source_keys),
        "destination": _parse_table_reference(destination or f"out.{name}") | dict(destination_keys),
        **keys,
    }


def build_hints(table, **column_types):
    """Return the schema hints of `table`. Each of `column_types` is a `data_type`, or a dict of the hint's keys."""
    connection_name, table_name = table.split(".")
    hints = [
        {"column_name": name, **(hint if isinstance(hint, dict) else {"data_type": hint})}
        for name, hint in column_types.items()
    ]
    return {"connection_name": connection_name, "table_name": table_name, "hints": hints}


def discover_by_id(project):
    """Return the project's pipelines by id, discovered in this process."""
    with mock.patch.dict(os.environ, project.environment):
        return {pipeline.id: pipeline for pipeline in discover_pipelines(project.root, Instance())}


def build_sheets(content):
    """Return the rows of each sheet, starting with its header."""
    records_by_sheet = {
        "connections": [_flatten_record(connection, "configure") for connection in content["connections"]],
        "dataflows": [_flatten_record(flow, "source", "destination", "transform") for flow in content["dataflows"]],
        "schema_hints": _list_hint_records(content),
    }
    sheets = {}
    for name, records in records_by_sheet.items():
        headers = list(dict.fromkeys(key for record in records for key in record))
        sheets[name] = [headers, *([_format_cell(record.get(key)) for key in headers] for record in records)]
    return sheets


def write_workbook(path, sheets):
    with xlsxwriter.Workbook(path) as workbook:
        for name, rows in sheets.items():
            sheet = workbook.add_worksheet(name)
            for index, row in enumerate(rows):
                sheet.write_row(index, 0, row)


def store_in_file(project, content, suffix="yaml"):
    path = project / f"flows.metadata.{suffix}"
    if suffix == "xlsx":
        write_workbook(path, build_sheets(content))
    elif suffix == "json":
        path.write_text(json.dumps(content, indent="\t"))
    else:
        path.write_text(yaml.safe_dump(content, sort_keys=False))
    return partial(FileProvider, path)


def store_in_database(project, content, url, workspace_id="shop"):
    records_by_table = {
        CONNECTIONS: [
            {"connection_id": connection["name"], **connection, "workspace_id": workspace_id}
            for connection in content["connections"]
        ],
        DATAFLOWS: [
            {
                "dataflow_id": flow["name"],
                **_flatten_record(flow, "source", "destination"),
                "workspace_id": workspace_id,
            }
            for flow in content["dataflows"]
        ],
        SCHEMA_HINTS: [
            {"schema_hint_id": f"{workspace_id}{index:05}", **hint}
            for index, hint in enumerate(_list_hint_records(content))
        ],
    }
    open_provider = partial(DatabaseProvider, connection_string=url, workspace_id=workspace_id)
    with open_provider() as provider:
        provider.create_tables()
        with provider._engine.begin() as connection:
            for table, records in records_by_table.items():
                if rows := [dict.fromkeys(table.columns.keys()) | _to_database_row(record) for record in records]:
                    connection.execute(table.insert(), rows)
    project.environment["METADATA_URL"] = url
    project.write("streamdag.yaml", "metadata:\n- {database: env://METADATA_URL, workspace_id: shop}")
    return open_provider


def store_in_service(project, content, service):
    connections = {record["name"]: {"connection_id": record["name"], **record} for record in content["connections"]}

    def embed_connection(section):
        section = dict(section)
        name = section.pop("connection_name")
        return {"connection": connections.get(name, name), **section}

    service.collections = {
        "connections": list(connections.values()),
        "dataflows": [
            {**flow, "dataflow_id": flow["name"]}
            | {key: embed_connection(flow[key]) for key in ("source", "destination")}
            for flow in content["dataflows"]
        ],
        "schema-hints": [
            {"connection_id": hint.pop("connection_name"), **hint} for hint in _list_hint_records(content)
        ],
    }
    project.environment["METADATA_KEY"] = API_KEY
    options = {"workspace_id": "shop", "retry_backoff": 0, "page_size": 2}
    entry = {"api": service.url, "api_key": "env://METADATA_KEY", **options}
    project.write("streamdag.yaml", yaml.safe_dump({"metadata": [entry]}))
    return partial(APIClient, base_url=service.url, api_key=API_KEY, **options)


def _parse_table_reference(reference):
    connection_name, _, table = reference.partition(".")
    return {"connection_name": connection_name, "table": table}


def _flatten_record(record, *sections):
    row = {key: value for key, value in record.items() if key not in sections}
    return row | {f"{section}_{key}": value for section in sections for key, value in record.get(section, {}).items()}


def _list_hint_records(content):
    """Return a flat record for each hint."""
    return [
        {**{key: value for key, value in table.items() if key != "hints"}, **hint}
        for table in content.get("schema_hints", [])
        for hint in table["hints"]
    ]


def _encode_nested_value(value):
    return json.dumps(value) if isinstance(value, list | dict) else value


def _format_cell(value):
    is_name_list = isinstance(value, list) and all(isinstance(item, str) for item in value)
    return ", ".join(value) if is_name_list else _encode_nested_value(value)


def _to_database_row(record):
    row = {
        key.replace("connection_name", "connection_id").replace("_schema_name", "_schema"): value
        for key, value in record.items()
    }
    if partition_columns := row.pop("destination_partition_columns", None):
        row["destination_configure"] = {**row.get("destination_configure", {}), "partition_columns": partition_columns}
    return {key: _encode_nested_value(value) for key, value in row.items()}


class MetadataService(ThreadingHTTPServer):
    """`intercept(request)` runs after each request is applied. A (status, body[, headers]) result is the response."""

    request_queue_size = 32

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _RequestHandler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.collections = {}
        self.watermarks = {}
        self.requests = []
        self.intercept = lambda request: None
        threading.Thread(target=self.serve_forever, kwargs={"poll_interval": 0.01}, daemon=True).start()

    def build_response(self, method, target, body):
        url = urlsplit(target)
        collection, _, record_id = map(unquote, url.path.removeprefix(_WORKSPACE_PATH).partition("/"))
        if method == "PUT":
            self.watermarks[record_id] = json.loads(json.loads(body)["current_value"])
            return 200, {}
        if collection == "watermarks":
            return (200, {"current_value": self.watermarks[record_id]}) if record_id in self.watermarks else (404, {})
        records = self.collections.get(collection, [])
        if record_id or collection not in self.collections:
            id_key = f"{collection.removesuffix('s')}_id"
            return next(((200, record) for record in records if record[id_key] == record_id), (404, {}))
        query = dict(parse_qsl(url.query))
        page = int(query["page"])
        page_size = int(query["page_size"])
        pagination = {"page": page, "total_pages": math.ceil(len(records) / page_size)}
        return 200, {"data": records[(page - 1) * page_size : page * page_size], "pagination": pagination}


class _RequestHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        service = self.server
        request_body = self.rfile.read(int(self.headers["Content-Length"] or 0))
        request = f"{self.command} {self.path.removeprefix(_WORKSPACE_PATH)}"
        service.requests.append(request)
        is_authorized = self.headers["X-API-Key"] == API_KEY
        response = service.build_response(self.command, self.path, request_body) if is_authorized else (401, {})
        status, content, *headers = service.intercept(request) or response
        body = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response_only(status)
        for name, value in {"Content-Length": len(body), **dict(*headers)}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    do_PUT = do_GET
