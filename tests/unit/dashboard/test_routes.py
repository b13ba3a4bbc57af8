import pytest

from streamdag.dashboard.access import AccessLevel, AccessPolicy
from streamdag.dashboard.app import create_app
from streamdag.dashboard.response_filters import remove_all_keys
from streamdag.dashboard.responses import JsonHandler
from streamdag.dashboard.routes import list_routes

EXPECTED_PATHS = {
    AccessLevel.UNCHECKED: {"healthz"},
    AccessLevel.PUBLIC: {"badge/{id:path}", "badge/collection/{id:path}"},
    AccessLevel.RESTRICTED: {
        *("", "static/{name}", "{prefix:path}"),
        *("api/project", "api/pipelines", "api/graph", "api/pipeline", "api/windows"),
        *("api/raw/status", "api/raw/{id:path}"),
    },
    AccessLevel.FULL: {"api/log", "api/spec", "api/tables", "api/diff", "api/log/{id:path}", "api/pipeline/{id:path}"},
}
ROOT_ROUTES = [("/healthz", AccessLevel.UNCHECKED), ("/", AccessLevel.RESTRICTED), ("/a/b", AccessLevel.RESTRICTED)]
JSON_ROUTES = [route for route in list_routes("/") if isinstance(route.handler, JsonHandler)]


@pytest.mark.parametrize(("base_path", "root_routes"), [("/", []), ("/a/b/", ROOT_ROUTES)])
def test_every_url_has_its_access_level(base_path, root_routes):
    expected = [(base_path + path, level) for level, paths in EXPECTED_PATHS.items() for path in paths] + root_routes
    assert {(route.path, route.access_level) for route in list_routes(base_path)} == set(expected)
    app = create_app(None, AccessPolicy("127.0.0.1", {}), base_path)
    assert sorted(route.path for route in app.routes) == sorted(path for path, _ in expected)


def test_json_routes_have_a_filter_unless_they_require_full_access():
    assert len(JSON_ROUTES) == 13
    for route in JSON_ROUTES:
        has_filter = route.handler.response_filter is not remove_all_keys
        assert route.access_level is (AccessLevel.RESTRICTED if has_filter else AccessLevel.FULL), route.path


def test_only_tables_and_diffs_are_unredacted():
    assert {route.path for route in JSON_ROUTES if route.handler.contains_cells} == {"/api/tables", "/api/diff"}
