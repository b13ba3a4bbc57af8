import pytest

from streamdag.metadata.compiler.field_types import convert_date_pattern
from streamdag.planner.dependency_graph import DependencyGraph
from streamdag.planner.selectors import select_pipelines
from streamdag.storage.addresses import expand_address
from support.metadata_fixtures import build_connection, build_dataflow, build_hints, discover_by_id, store_in_file
from support.project import raises_error

DATABASE_KEYS = {"database_type": "postgres", "host": "127.0.0.1", "port": 1433, "database": "erp"}
CONNECTIONS = [build_connection("raw", "csv"), build_connection("out", "csv"), build_connection("lake", "delta")]
INVALID_CONNECTIONS = [
    {**build_connection("inactive", "csv"), "is_active": "no"},
    build_connection("partitioned", "csv", base_path="data", date_folder_partitions="{year}"),
    build_connection("avro", "avro"),
    build_connection("remote", "delta", base_path="s3://bucket"),
    {**build_connection("vault", "sql", **DATABASE_KEYS), "secrets_ref": {"scope": ["password"]}},
    {**build_connection("secret_host", "sql", **DATABASE_KEYS), "secrets_ref": {"host": "HOST"}},
    build_connection("untyped", "sql", host="127.0.0.1"),
]


def build_hint_keys(**hint):
    return {"transform": {"schema_hints": [{"column_name": "x", **hint}]}}


def build_read_keys(**read_options):
    return {"source_keys": {"configure": {"read_options": read_options}}}


def build_graph(project):
    return DependencyGraph(list(discover_by_id(project).values()), {}, {})


def get_edges(graph):
    return {pipeline_id: sorted(upstream) for pipeline_id, upstream in graph.upstream.items() if upstream}


@pytest.mark.parametrize(
    ("keys", "code", "expected_text"),
    [
        ({"processing_mode": "streaming"}, "unsupported", "'streaming'"),
        ({"transform": {"filter_expresion": "1"}}, "unknown-key", "'filter_expression'"),
        ({"configure": {"cache": True}}, "unknown-key", "'configure.cache'"),
        ({"configure": {"timeout": "soon"}}, "invalid-value", "'soon'"),
        (build_read_keys(sep=";"), "unknown-key", "'source.configure.read_options.sep'"),
        (build_read_keys(sheet="a"), "unknown-key", "'source.configure.read_options.sheet'"),
        ({"source_keys": {"connection_id": "out"}}, "conflicting-settings", "'out'"),
        ({"source_keys": {"configure": {"backward_days": 1}}}, "missing-key", "'watermark_columns'"),
        ({"source_keys": {"configure": {"late_rows": "load"}}}, "missing-key", "'late_rows'"),
        ({"source_keys": {"query": "select 1"}}, "unsupported", "'query'"),
        ({"source_keys": {"watermark_columns": "at"}}, "conflicting-settings", "'watermark_columns'"),
        ({"destination_keys": {"load_type": "append"}}, "unsupported", "append"),
        ({"destination_keys": {"partition_columns": "day"}}, "unsupported", "'partition_columns'"),
        ({"destination": "lake.t", "destination_keys": {"load_type": "merge_upsert"}}, "missing-key", "'merge_keys'"),
        (
            {"destination": "lake.t", "destination_keys": {"load_type": "scd2", "merge_keys": "id"}},
            "conflicting-settings",
            "scd2_effective_column",
        ),
        ({"transform": {"latest_data_columns": "at"}}, "missing-key", "'latest_data_columns'"),
        ({"transform": {"select_columns": "a", "drop_columns": "A"}}, "conflicting-settings", "'select_columns'"),
        ({"transform": {"rename_columns": {"a": "b", "A": "c"}}}, "duplicate-key", "'a'"),
        ({"execution_order": 2}, "missing-key", "'group_number'"),
        ({"destination": "out.../up"}, "unsafe-path", "'../up'"),
        (build_hint_keys(data_type="DECMAL"), "unknown-type", "'decimal'"),
        (build_hint_keys(data_type="decimal(2, 3)"), "invalid-value", "2 and 3"),
        (build_hint_keys(data_type="decimal(9,2)", scale=3), "conflicting-settings", "decimal(9,2)"),
        (build_hint_keys(data_type="int", format="#,##0"), "conflicting-settings", "`format`"),
        (build_hint_keys(data_type="date", format="YYYY-MM-dd"), "invalid-date-pattern", "'YYYY'"),
        (build_hint_keys(data_type="date", format="yyyy-mm-dd"), "invalid-date-pattern", "Use MM"),
        (build_hint_keys(data_type="timestamp", format="yyyy-mm-dd HH:mm"), "invalid-date-pattern", "duplicated"),
        (build_hint_keys(data_type="time", format="HH:MM"), "invalid-date-pattern", "Use mm"),
        (build_hint_keys(data_type="timestamp", format="yyyy-MM-dd HH:mm:SS"), "invalid-date-pattern", "Use ss"),
        (build_hint_keys(data_type="time", format="HH:mm a"), "invalid-date-pattern", "Use hh"),
        (build_hint_keys(data_type="date", format="dd/MM"), "invalid-date-pattern", "year"),
        ({"source": "raw.hinted"}, "unknown-connection", "'rwa'"),
        ({"source": "inactive.t"}, "inactive-connection", "'inactive'"),
        ({"source": "partitioned.t"}, "unknown-key", "'configure.date_folder_partitions'"),
        ({"source": "avro.t"}, "invalid-value", "'avro'"),
        ({"destination": "remote.t"}, "unsupported", "'base_path'"),
        ({"source": "vault.t"}, "unsupported", "'scope'"),
        ({"source": "secret_host.t"}, "invalid-value", "'host'"),
        ({"source": "untyped.t"}, "missing-key", "'configure.database_type'"),
    ],
)
def test_invalid_setting_is_reported_with_its_line(project, keys, code, expected_text):
    content = {
        "connections": CONNECTIONS + INVALID_CONNECTIONS,
        "dataflows": [build_dataflow("p", **keys)],
        "schema_hints": [build_hints("rwa.hinted", x="INT")],
    }
    store_in_file(project, content)
    [error] = discover_by_id(project)["./p"].errors
    assert error.code == code
    assert error.message.startswith("flows.metadata.yaml, line ")
    assert expected_text in error.message


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("yyyy-MM-dd'T'HH:mm:ss.SSSXXX", "%Y-%m-%dT%H:%M:%S.%f%z"),
        ("d MMM yy, h 'o''clock' a", "%d %b %y, %I o'clock %p"),
        ("yyyyMMdd", "%Y%m%d"),
        ("%d.%m.%Y", "%d.%m.%Y"),
    ],
)
def test_java_date_pattern_converts_to_strftime(pattern, expected):
    assert convert_date_pattern(pattern) == expected


def test_significant_blank_read_options_reach_load(project):
    options = {"delimiter": " ", "quotechar": "", "headers": None}
    store_in_file(
        project, {"connections": CONNECTIONS, "dataflows": [build_dataflow("p", **build_read_keys(**options))]}
    )
    assert options.items() <= discover_by_id(project)["./p"].steps[0].parameters.items()


@pytest.mark.parametrize(
    ("configure", "secrets_ref"),
    [({}, {"password": "vault/db-pass"}), ({"password": "PASS"}, {"env:VAULT_DB_": ["password"]})],
)
def test_secret_reference_compiles_to_placeholder(project, configure, secrets_ref):
    connection = {
        **build_connection("db", "sql", **DATABASE_KEYS, username="me", **configure),
        "secrets_ref": secrets_ref,
    }
    store_in_file(project, {"connections": [*CONNECTIONS, connection], "dataflows": [build_dataflow("p", "db.t")]})
    address = discover_by_id(project)["./p"].steps[0].parameters["from_"]
    assert address == "postgresql://me:{secret.VAULT_DB_PASS}@127.0.0.1:1433/erp"
    assert expand_address(address, {"VAULT_DB_PASS": "a@b/c"}) == "postgresql://me:a%40b%2Fc@127.0.0.1:1433/erp"
    with raises_error("missing-variable", "VAULT_DB_PASS"):
        expand_address(address, {})


def test_groups_order_dataflows_and_stages_select_them(project):
    positions = {"a": (1, 20), "b": (1, 3), "c": (1, 3), "d": (1, 100), "e": (2, 50), "f": (None, None)}
    flows = [
        build_dataflow(name, group_number=group, execution_order=order, stage=f"s{group}")
        for name, (group, order) in positions.items()
    ]
    flows.append(build_dataflow("inactive", group_number=1, is_active=0))
    store_in_file(project, {"connections": CONNECTIONS, "dataflows": flows})
    graph = build_graph(project)
    assert get_edges(graph) == {"./a": ["./b", "./c"], "./d": ["./a"]}
    assert set(select_pipelines("all", graph, stages=["S2", "sNone"])) == {"./e", "./f"}
    with raises_error("unknown-stage", "'none'", "'sNone'"):
        select_pipelines("all", graph, stages=["s1", "none"])


def test_table_reader_depends_on_writer_unless_group_orders_it_earlier(project):
    flows = [
        build_dataflow("mart", "db.STAGED", "db.mart"),
        build_dataflow("staged", "db.raw", "db.staged"),
        build_dataflow("raw", destination="db.raw"),
        build_dataflow("in_place", "db.totals", "db.totals"),
        build_dataflow("archive", "db.current", "db.previous", group_number=1, execution_order=1),
        build_dataflow("refresh", destination="db.current", group_number=1, execution_order=2),
    ]
    connections = [*CONNECTIONS, build_connection("db", "sql", **DATABASE_KEYS)]
    store_in_file(project, {"connections": connections, "dataflows": flows})
    assert get_edges(build_graph(project)) == {
        "./mart": ["./staged"],
        "./staged": ["./raw"],
        "./refresh": ["./archive"],
    }


def test_dataflows_of_two_files_cannot_share_watermark_file(project):
    for name in "ab":
        flows = [
            build_dataflow(name, destination=f"lake.{name}", dataflow_id=1, source_keys={"watermark_columns": "at"}),
            build_dataflow(f"{name}_full", dataflow_id=2),
        ]
        store_in_file(project, {"connections": CONNECTIONS, "dataflows": flows})
        (project / "flows.metadata.yaml").rename(project / f"{name}.metadata.yaml")
    errors = {pipeline.id: pipeline.errors[0] for pipeline in discover_by_id(project).values() if pipeline.errors}
    assert {name: error.code for name, error in errors.items()} == dict.fromkeys(("./a", "./b"), "shared-watermark")
    assert "./b" in errors["./a"].message
    project.write("streamdag.yaml", "metadata: [{file: b.metadata.yaml, watermark_base_path: other}]")
    assert not any(pipeline.errors for pipeline in discover_by_id(project).values())


@pytest.mark.parametrize(
    ("entry", "code", "expected_text"),
    [
        ("{api: 'http://127.0.0.1:1', api_key: hunter2, workspace_id: w}", "plaintext-secret", "`api_key`"),
        ("{database: 'postgresql://me:hunter2@127.0.0.1:1/x', workspace_id: w}", "plaintext-secret", "`database`"),
        ("{database: 'sqlite:///m.db', workspace: w}", "unknown-key", "'workspace_id'"),
        ("{file: m.yaml, page_size: 3}", "unknown-key", "'page_size'"),
        ("{workspace_id: w}", "missing-key", "'api', 'database', 'file'"),
        ("{file: m.yaml, database: 'sqlite:///m.db'}", "conflicting-settings", "'api', 'database', 'file'"),
    ],
)
def test_invalid_provider_entry_is_rejected_without_its_secret(project, entry, code, expected_text):
    project.write("streamdag.yaml", f"metadata:\n- {entry}")
    with raises_error(code, "streamdag.yaml, line 2", expected_text) as raised:
        discover_by_id(project)
    assert "hunter2" not in str(raised.value)


def test_plugin_adds_provider_type(project, monkeypatch):
    source = """
        from streamdag.metadata import FileProvider
        from streamdag.metadata.providers import ProviderSetup

        def configure_provider(address, settings, root):
            return ProviderSetup(lambda: FileProvider(f"{address}.yaml", root=root))
    """
    project.write("plugins/catalog_plugin/__init__.py", "")
    project.write("plugins/catalog_plugin/providers/__init__.py", "")
    project.write_script("plugins/catalog_plugin/providers/catalog", source)
    monkeypatch.syspath_prepend(project / "plugins")
    monkeypatch.setattr("streamdag.registry.list_plugins", lambda: {"catalog": "catalog_plugin"})
    store_in_file(project, {"connections": CONNECTIONS, "dataflows": [build_dataflow("p")]})
    (project / "flows.metadata.yaml").rename(project / "shop.yaml")
    project.write("streamdag.yaml", "metadata: [{catalog: shop}]")
    [pipeline] = discover_by_id(project).values()
    assert (pipeline.id, list(pipeline.errors)) == ("./p", [])
