"""The behaviour that all providers share, and then that of the database provider and of the API client."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from email.utils import formatdate

import pytest
import sqlalchemy

from streamdag.metadata import APIClient, DatabaseProvider, MetadataError, WatermarkError
from streamdag.planner.dependency_graph import DependencyGraph
from streamdag.planner.selectors import select_pipelines
from support.metadata_fixtures import (
    API_KEY,
    build_connection,
    build_dataflow,
    build_hints,
    discover_by_id,
    store_in_database,
    store_in_file,
)
from support.project import raises_error
from support.servers import PASSWORD, Database, find_free_port

BACKENDS = ["yaml", "json", "xlsx", "sqlite", "postgresql", "api"]
SHOP = {
    "connections": [
        build_connection("lake", "delta"),
        {**build_connection("old", "csv"), "is_active": False},
        build_connection("out", "csv"),
        build_connection("raw", "csv"),
    ],
    "dataflows": [
        build_dataflow("a", destination="lake.a", stage="bronze"),
        build_dataflow(
            "b", stage="silver", transform={"schema_hints": [{"column_name": "inline", "data_type": "INT"}]}
        ),
        build_dataflow("c", "raw.other", stage="gold"),
        build_dataflow("d", destination="lake.d", stage="gold", is_active=False),
    ],
    "schema_hints": [build_hints("raw.orders", id="INT", day="DATE")],
}


def join_names(records):
    return " ".join(record.name for record in records)


def list_hinted_columns(flow):
    return [hint.column_name for hint in flow.transform.schema_hints]


def record_fetches(provider, request):
    """Return a list that receives each query, HTTP request or file read of `provider`."""
    if isinstance(provider, APIClient):
        return request.getfixturevalue("service").requests
    fetches = []
    if isinstance(provider, DatabaseProvider):
        sqlalchemy.event.listen(provider._engine, "before_execute", lambda *arguments: fetches.append(arguments[1]))
    else:
        read_file = provider._read_file
        provider._read_file = lambda *arguments: fetches.append(arguments) or read_file(*arguments)
    return fetches


@pytest.mark.parametrize("backend", BACKENDS)
def test_every_provider_returns_the_same_results(project, store_metadata, backend):
    open_provider = store_metadata(project, SHOP, backend)
    for options in ({}, {"enable_cache": False}, {"eager_prefetch": True}):
        with open_provider(**options) as provider:
            assert provider.get_connection_by_id("raw").configure == {"base_path": "raw"}
            assert list_hinted_columns(provider.get_dataflow_by_id("a")) == ["id", "day"]
            assert provider.get_connection_by_id("x") is None
            assert provider.get_dataflow_by_id("x/..") is None
            assert provider.get_connection_by_name("x") is None
            assert not provider.get_connection_by_name("old").is_active
            assert join_names(provider.get_connections()) == "lake out raw"
            assert join_names(provider.get_connections(active_only=False)) == "lake old out raw"
            assert list(map(list_hinted_columns, provider.get_dataflows())) == [["id", "day"], ["inline"], []]
            flows = provider.get_dataflows(attach_schema_hints=False)
            assert list(map(list_hinted_columns, flows)) == [[], ["inline"], []]
            assert join_names(provider.get_dataflows(stage="bronze, gold")) == "a c"
            assert join_names(provider.get_dataflows(stage=["gold"], active_only=False)) == "c d"
            assert join_names(provider.get_maintenance_dataflows()) == "a"
            assert join_names(provider.get_maintenance_dataflows(connection="x,lake", active_only=False)) == "a d"
            assert provider.get_maintenance_dataflows(connection=["out"]) == []
            assert [hint.data_type for hint in provider.get_schema_hints("raw", "ORDERS")] == ["INT", "DATE"]
            assert provider.get_schema_hints("out", "orders") == []
    with open_provider() as provider:
        assert provider.get_watermark("../a b") is None
        for value in ('{"id": 1}', '{"id": 2}'):
            provider.update_watermark("../a b", value, job_id="job")
            assert provider.get_watermark("../a b") == value


@pytest.mark.parametrize(("backend", "fetch_count"), [("yaml", 1), ("sqlite", 3), ("api", 5)])
def test_concurrent_prefetch_loads_once_and_fills_cache(project, store_metadata, backend, fetch_count, request):
    with store_metadata(project, SHOP, backend)() as provider:
        fetches = record_fetches(provider, request)
        with ThreadPoolExecutor(8) as executor:
            list(executor.map(lambda _: provider.prefetch_all(), range(8)))
        assert len(fetches) == fetch_count
        assert provider.get_dataflow_by_id("x") is None
        assert provider.get_connection_by_id("x") is None
        assert provider.get_schema_hints("raw", "x") == []
        assert join_names(provider.get_dataflows()) == "a b c"
        assert len(fetches) == fetch_count
        provider.clear_cache()
        assert join_names(provider.get_dataflows()) == "a b c"
        assert len(fetches) == 2 * fetch_count


@pytest.mark.parametrize(
    ("backend", "options", "fetch_count"), [("sqlite", {}, 3), ("api", {"page_size": 200}, 1 + 10 + 10)]
)
def test_2000_dataflows_are_fetched_in_bulk(project, store_metadata, backend, options, fetch_count, request):
    flows = [build_dataflow(f"f{index}", f"raw.t{index}") for index in range(2000)]
    hints = [build_hints(f"raw.t{index}", id="INT") for index in range(2000)]
    with store_metadata(project, {**SHOP, "dataflows": flows, "schema_hints": hints}, backend)(**options) as provider:
        fetches = record_fetches(provider, request)
        assert list(map(list_hinted_columns, provider.get_dataflows())) == [["id"]] * 2000
        assert len(fetches) == fetch_count


@pytest.mark.parametrize(
    ("backend", "location"),
    [
        ("yaml", "flows.metadata.yaml, line {}"),
        ("json", "flows.metadata.json, line {}"),
        ("xlsx", "flows.metadata.xlsx, sheet 'dataflows', row 6, column I (destination_load_type)"),
        ("sqlite", "dc_framework_dataflows, dataflow_id 'e', column destination_load_type"),
        ("api", "/dataflows, page 3, item 1, at destination.load_type"),
    ],
)
def test_invalid_dataflow_is_located_and_leaves_others_valid(project, store_metadata, backend, location):
    invalid_flow = build_dataflow("e", destination_keys={"load_type": "upsert"}, stage="tin")
    with store_metadata(project, {**SHOP, "dataflows": [*SHOP["dataflows"], invalid_flow]}, backend)() as provider:
        with raises_error("invalid-value", "'upsert'", "'merge_upsert'"):
            provider.get_dataflows()
        assert join_names(provider.get_dataflows(stage="gold")) == "c"
    if backend in ("yaml", "json"):
        preceding_text = (project / f"flows.metadata.{backend}").read_text().partition("upsert")[0]
        location = location.format(preceding_text.count("\n") + 1)
    errors = {pipeline.id: list(pipeline.errors) for pipeline in discover_by_id(project).values()}
    [error] = errors.pop("./e")
    assert error.code == "invalid-value"
    assert f"{location}: 'destination.load_type'" in error.message
    assert errors == {"./a": [], "./b": [], "./c": []}


def test_failed_provider_is_in_every_selection_that_could_match_its_dataflows(project, store_metadata, service):
    store_metadata(project, {**SHOP, "dataflows": [build_dataflow("a", stage="s")]}, "api")
    store_in_file(project, {**SHOP, "dataflows": [build_dataflow("ab", stage="s")]})
    service.intercept = lambda request: (503, {})
    graph = DependencyGraph(list(discover_by_id(project).values()), {}, {})
    [error] = graph.pipelines["./streamdag.yaml"].errors
    assert error.code == "http-status"
    assert "503" in error.message
    assert set(select_pipelines("all", graph, stages=["s", "other"])) == {"./ab", "./streamdag.yaml"}
    assert set(select_pipelines("a%", graph)) == {"./ab", "./streamdag.yaml"}
    assert list(select_pipelines("a", graph)) == ["./streamdag.yaml"]
    assert list(select_pipelines("ab", graph)) == ["./ab"]


def test_database_provider_ignores_deleted_rows_and_other_workspaces(project, database):
    open_provider = store_in_database(project, SHOP, database.url)
    other_content = {
        "connections": [build_connection("x", "csv")],
        "dataflows": [build_dataflow("z", "x.t", "x.u")],
        "schema_hints": [build_hints("x.t", id="INT")],
    }
    with store_in_database(project, other_content, database.url, "other")() as other_provider:
        other_provider.update_watermark("z", "{}")
    database("update dc_framework_dataflows set deleted_at = '2024-01-01' where name = 'c'")
    database("update dc_framework_connections set deleted_at = '2024-01-01' where name = 'old'")
    database("update dc_framework_schema_hints set deleted_at = '2024-01-01' where column_name = 'day'")
    with open_provider() as provider:
        assert provider.get_dataflow_by_id("z") is None
        assert provider.get_watermark("z") is None
        assert list(map(list_hinted_columns, provider.get_dataflows())) == [["id"], ["inline"]]
        assert join_names(provider.get_connections(active_only=False)) == "lake out raw"
        with pytest.raises(WatermarkError, match="'z'") as raised:
            provider.update_watermark("z", "{}")
        assert raised.value.code == "workspace-mismatch"
        database("update dc_framework_schema_hints set dataflow_id = 'a', data_type = 'TEXT' where column_name = 'id'")
        provider.clear_cache()
        assert list_hinted_columns(provider.get_dataflow_by_id("a")) == ["id"]
        assert provider.get_schema_hints("raw", "orders") == []
        provider.drop_tables()
        with pytest.raises(WatermarkError, match="dc_framework_watermarks"):
            provider.get_watermark("a")


def test_concurrent_watermark_updates_preserve_previous_value(project, database):
    with store_in_database(project, SHOP, database.url)(pool_size=8) as provider, ThreadPoolExecutor(8) as executor:
        list(executor.map(lambda index: provider.update_watermark(f"f{index // 2}", str(index % 2)), range(40)))
    rows = database("select current_value, previous_value from dc_framework_watermarks")
    assert list(map(sorted, rows)) == [["0", "1"]] * 20


def test_conflicting_watermark_insert_is_retried_as_update(project, store_metadata):
    with store_metadata(project, SHOP, "postgresql")() as provider:
        database = Database(project.environment["METADATA_URL"])
        pending_rows = ["('w', 'a', 'first')"]

        @sqlalchemy.event.listens_for(provider._engine, "before_execute")
        def insert_conflicting_row(_, statement, *arguments):
            if statement.is_insert:
                database(f"insert into dc_framework_watermarks values {pending_rows.pop()}")

        provider.update_watermark("a", "second")
    assert database("select current_value, previous_value from dc_framework_watermarks") == [("second", "first")]


def test_in_memory_database_is_shared_by_threads():
    with DatabaseProvider(connection_string="sqlite:///:memory:", workspace_id="shop") as provider:
        provider.create_tables()
        with ThreadPoolExecutor(4) as executor:
            list(executor.map(provider.update_watermark, "abcd", "1234"))
        assert list(map(provider.get_watermark, "abcd")) == list("1234")


def test_first_database_connection_is_retried(project, store_metadata):
    with store_metadata(project, SHOP, "sqlite")(warm_up_retries=2, warm_up_delay=0) as provider:
        errors = [provider._engine.dialect.loaded_dbapi.OperationalError("paused")] * 2

        @sqlalchemy.event.listens_for(provider._engine, "do_connect")
        def raise_pending_error(*_):
            if errors:
                raise errors.pop()

        assert join_names(provider.get_dataflows()) == "a b c"
        assert not errors


def test_unreachable_database_raises_without_password_or_new_file(project):
    for url in (f"postgresql://me:{PASSWORD}@127.0.0.1:{find_free_port()}/x", f"sqlite:///{project / 'missing.db'}"):
        with pytest.raises(MetadataError, match="dc_framework_connections") as raised:
            DatabaseProvider(connection_string=url, workspace_id="shop", warm_up_retries=0, eager_prefetch=True)
        assert PASSWORD not in str(raised.value)
    assert not (project / "missing.db").exists()


def test_api_client_retries_after_requested_delay_or_backoff(project, store_metadata, service, monkeypatch):
    failures = [
        (429, {}, {"Retry-After": "7"}),
        (503, {}, {"Retry-After": formatdate(time.time() + 100, usegmt=True)}),
        (500, {}),
        (502, {}),
        (200, b'{"data', {"Content-Length": 99}),
    ]
    service.intercept = lambda request: failures.pop(0) if failures else None
    delays = []
    monkeypatch.setattr(time, "sleep", delays.append)
    with store_metadata(project, SHOP, "api")(max_retries=5, retry_backoff=1) as provider:
        assert join_names(provider.get_dataflows()) == "a b c"
    assert delays == [7, pytest.approx(99, abs=20), 4, 8, 16]


def build_page_response(data, page=2, total_pages=2):
    return 200, {"data": data, "pagination": {"page": page, "total_pages": total_pages}}


def test_failed_or_partial_page_raises(project, store_metadata, service):
    with store_metadata(project, SHOP, "api")(max_retries=1) as provider:
        flows = service.collections["dataflows"]
        for response, code, expected_text in [
            ((500, {"key": API_KEY}), "http-status", "500"),
            ((404, {}), "http-status", "404"),
            ((403, {}), "http-status", "API key"),
            ((302, {}), "http-status", "Location"),
            ((202, {}), "http-status", "202"),
            ((429, {}, {"Retry-After": "86400"}), "http-status", "86,400 s"),
            ((200, b"<html>"), "invalid-response", "JSON"),
            ((200, {"data": flows[2:]}), "invalid-response", "`pagination`"),
            (build_page_response(None), "invalid-response", "`data`"),
            (build_page_response(flows[2:], page=1), "invalid-response", "`page`"),
            (build_page_response(flows[2:], total_pages=10**9), "limit-exceeded", "10,000"),
            (build_page_response([]), "inconsistent-pages", "/dataflows"),
            (build_page_response(flows[1:3]), "inconsistent-pages", "/dataflows"),
            (build_page_response(flows[2:], total_pages=3), "inconsistent-pages", "/dataflows"),
        ]:
            service.intercept = lambda request, response=response: response if "dataflows?page=2" in request else None
            with raises_error(code, expected_text) as raised:
                provider.get_dataflows()
            assert isinstance(raised.value, MetadataError)
            assert API_KEY not in str(raised.value)


def test_failed_watermark_request_is_not_treated_as_missing_watermark(project, store_metadata, service):
    with store_metadata(project, SHOP, "api")(max_retries=1) as provider:
        for response in [(500, {}), (404, {}), (200, {}), (200, b"")]:
            service.intercept = lambda request, response=response: response
            with pytest.raises(WatermarkError):
                provider.get_watermark("a")
        service.intercept = lambda request: (200, {"current_value": '{"id": 1}'})
        assert json.loads(provider.get_watermark("a")) == {"id": 1}
