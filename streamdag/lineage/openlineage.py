"""Conversion of a run's events to OpenLineage events."""

import os
import uuid
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Any

from streamdag import __version__
from streamdag.lineage.trace_resolution import ColumnLineageResolver, LineageNode, Upstream
from streamdag.model.database_schemes import find_database_scheme
from streamdag.model.events import Event, RunResult, RunStarted
from streamdag.model.identifiers import join_qualified_name
from streamdag.model.traces import StoredTable, WrittenTable
from streamdag.model.versions import RunLineage
from streamdag.planner.planner import Planner
from streamdag.redaction import redact
from streamdag.spec.datasets import identify_stored_table
from streamdag.spec.pipeline import Pipeline
from streamdag.state import DEFAULT_INSTANCE
from streamdag.storage.addresses import DESCRIPTOR_FILE, VARIABLE_PREFIX, is_database_url
from streamdag.storage.dataset_ids import SQLITE_PREFIX

type JsonObject = dict[str, Any]

_PRODUCER = f"pkg:pypi/streamdag@{__version__}"
_SPEC_URL = "https://openlineage.io/spec"
_EVENT_TYPES_BY_STATUS = {"succeeded": "COMPLETE", "failed": "FAIL", "stopped": "ABORT"}
# The version and the name of each facet's schema.
_FACET_SCHEMAS = {
    "columnLineage": ("1-2-0", "ColumnLineageDatasetFacet"),
    "errorMessage": ("1-0-1", "ErrorMessageRunFacet"),
    "nominalTime": ("1-0-1", "NominalTimeRunFacet"),
    "outputStatistics": ("1-0-2", "OutputStatisticsOutputDatasetFacet"),
    "schema": ("1-2-0", "SchemaDatasetFacet"),
}
_TRANSFORMATIONS_BY_DEPENDENCE = {
    "copied": {"type": "DIRECT", "subtype": "IDENTITY"},
    "computed": {"type": "DIRECT", "subtype": "TRANSFORMATION"},
    "rows": {"type": "INDIRECT"},
}
_RUN_ID_NAMESPACE = uuid.uuid5(uuid.NAMESPACE_URL, "pkg:pypi/streamdag")


def build_openlineage_request(
    planner: Planner, pipeline: Pipeline, event: Event
) -> tuple[str, dict[str, str], JsonObject] | None:
    """Return the URL, the headers and the body to post for `event`. A pipeline that did not start has no events."""
    if not (url := os.environ.get("OPENLINEAGE_URL")) or not isinstance(event, RunStarted | RunResult) or not event.run:
        return None
    if not (event_type := "START" if isinstance(event, RunStarted) else _EVENT_TYPES_BY_STATUS.get(event.status)):
        return None
    project = planner.project
    facets: JsonObject = {}
    if pipeline.window:
        since, until = (datetime.fromtimestamp(bound, UTC).isoformat() for bound in pipeline.window)
        facets |= _build_facet("nominalTime", nominalStartTime=since, nominalEndTime=until)
    if isinstance(event, RunResult) and event_type == "FAIL":
        facets |= _build_facet("errorMessage", message=redact(event.error), programmingLanguage="python")
    lineage = project.state.lineage.get(pipeline.id) if event_type == "COMPLETE" else None
    if lineage and lineage.run_id == event.run:  # the run of another window may have published since
        datasets = _describe_traced_datasets(pipeline, lineage)
    else:
        datasets = _describe_spec_datasets(pipeline)
    instance_suffix = "" if project.instance.name == DEFAULT_INSTANCE else f"@{project.instance.name}"
    body = {
        "eventType": event_type,
        "eventTime": datetime.now(UTC).isoformat(),
        "producer": _PRODUCER,
        "schemaURL": f"{_SPEC_URL}/2-0-2/OpenLineage.json#/$defs/RunEvent",
        "run": {"runId": str(uuid.uuid5(_RUN_ID_NAMESPACE, event.run)), "facets": facets},
        "job": {
            "namespace": os.environ.get("OPENLINEAGE_NAMESPACE") or os.path.basename(project.name) or "default",
            "name": pipeline.id.removeprefix("./") + instance_suffix,
        },
        **datasets,
    }
    api_key = os.environ.get("OPENLINEAGE_API_KEY")
    headers = {"Authorization": f"Bearer {api_key}"} if api_key else {}
    endpoint = os.environ.get("OPENLINEAGE_ENDPOINT") or "api/v1/lineage"
    return f"{url.rstrip('/')}/{endpoint.lstrip('/')}", headers, body


def to_openlineage_dataset(dataset_name: str) -> JsonObject:
    """Return the OpenLineage namespace and name of a dataset."""
    if dataset_name.startswith(SQLITE_PREFIX):
        path, _, table = dataset_name.removeprefix(SQLITE_PREFIX).partition("#")
        return {"namespace": f"sqlite://{path}", "name": table or "main"}
    if "://" not in dataset_name:
        return {"namespace": "file", "name": dataset_name}
    if dataset_name.startswith(VARIABLE_PREFIX):
        return {"namespace": "env", "name": dataset_name.removeprefix(VARIABLE_PREFIX)}
    scheme, _, remainder = dataset_name.partition("://")
    database = find_database_scheme(dataset_name)
    table = ""
    if database or "/" not in remainder.partition("#")[0]:  # as in a plugin's `scheme://store#table`
        remainder, _, table = remainder.partition("#")
    host, _, path = remainder.partition("/")
    if database and database.default_port:
        scheme = database.openlineage_scheme
        host = host if ":" in host.rpartition("]")[2] else f"{host or 'localhost'}:{database.default_port}"
        schema = database.default_schema if table and "." not in table else None
        path = join_qualified_name(path, schema, table)
    return {"namespace": f"{'gs' if scheme == 'gcs' else scheme}://{host}", "name": path or table or "/"}


def _describe_spec_datasets(pipeline: Pipeline) -> JsonObject:
    inputs = _describe_tables(map(str, pipeline.datasets.list_inputs()))
    outputs = _describe_tables(map(str, pipeline.datasets.list_outputs()))
    return {"inputs": [*inputs, *_describe_declared_sources(pipeline)], "outputs": outputs}


def _describe_tables(dataset_names: Iterable[str]) -> list[JsonObject]:
    """Omit packages and whole databases, which are not OpenLineage datasets. Only a run identifies their tables."""
    return [
        to_openlineage_dataset(name)
        for name in dict.fromkeys(dataset_names)
        if not name.endswith((DESCRIPTOR_FILE, ".zip")) and ("#" in name or not is_database_url(name))
    ]


def _describe_declared_sources(pipeline: Pipeline) -> list[JsonObject]:
    return [
        to_openlineage_dataset(name) if "://" in name else {"namespace": source_type, "name": name}
        for name, source_type in pipeline.datasets.get_declared_sources().items()
    ]


def _describe_traced_datasets(pipeline: Pipeline, lineage: RunLineage) -> JsonObject:
    def get_table_name(stored: StoredTable) -> str:
        return str(identify_stored_table(stored, str(pipeline.directory)))

    resolver = ColumnLineageResolver(pipeline.id, lineage.traces, get_table_name)
    inputs = [
        {**to_openlineage_dataset(table), "facets": _build_facet("schema", fields=[{"name": name} for name in fields])}
        for table, fields in resolver.read_columns.items()
        if table not in resolver.queried_tables  # a server would treat a query's few columns as the table's schema
    ]
    user_code_inputs = map(str, pipeline.datasets.list_inputs(user_code_only=True))
    untraced_names = [name for name in user_code_inputs if name not in resolver.read_columns]
    inputs += _describe_tables([*sorted(resolver.queried_tables), *untraced_names])
    outputs = {get_table_name(written["target"]): written for trace in lineage.traces for written in trace["written"]}
    return {
        "inputs": [*inputs, *_describe_declared_sources(pipeline)],
        "outputs": [_describe_output(table, written, resolver) for table, written in outputs.items()],
    }


def _describe_output(table: str, written: WrittenTable, resolver: ColumnLineageResolver) -> JsonObject:
    """OpenLineage cannot represent an opaque step, so a column that depends on one has no column lineage."""
    schema_fields = [{"name": name, "type": field_type} for name, field_type in written["types"].items()]
    facets = _build_facet("schema", fields=schema_fields)
    upstreams = {name: resolver.upstream_by_node[LineageNode(table, name)] for name in written["types"]}
    fields = {
        name: {"inputFields": _describe_input_fields(upstream)}
        for name, upstream in upstreams.items()
        if all(origin.kind != "opaque" for origin in upstream)
    }
    if fields:
        row_inputs = _describe_input_fields(resolver.upstream_by_node[LineageNode(table, kind="rows")])
        facets |= _build_facet("columnLineage", fields=fields, dataset=row_inputs)
    size = {"size": written["bytes"]} if "bytes" in written else {}
    return {
        **to_openlineage_dataset(table),
        "facets": facets,
        "outputFacets": _build_facet("outputStatistics", rowCount=written["rows"], **size),
    }


def _describe_input_fields(upstream: Upstream) -> list[JsonObject]:
    return [
        {
            **to_openlineage_dataset(origin.table),
            "field": origin.name,
            "transformations": [_TRANSFORMATIONS_BY_DEPENDENCE[edge.how]],
        }
        for origin, edge in upstream.items()
        if origin.kind == "column"
    ]


def _build_facet(key: str, /, **content: Any) -> JsonObject:
    version, name = _FACET_SCHEMAS[key]
    schema_url = f"{_SPEC_URL}/facets/{version}/{name}.json#/$defs/{name}"
    return {key: {"_producer": _PRODUCER, "_schemaURL": schema_url, **content}}
