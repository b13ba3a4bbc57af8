"""The route table: the path, the access level and the handler of every URL."""

from collections.abc import Awaitable, Callable
from typing import NamedTuple

from starlette.responses import Response

from streamdag.dashboard import api, badges, dpp_api
from streamdag.dashboard.access import AccessLevel
from streamdag.dashboard.request_context import RequestContext
from streamdag.dashboard.response_filters import (
    filter_dpp_status,
    filter_graph,
    filter_pipeline,
    filter_project,
    filter_windows,
)
from streamdag.dashboard.responses import (
    BadgeHandler,
    JsonHandler,
    redirect_to_list,
    send_health_status,
    send_static_file,
)


class Route(NamedTuple):
    path: str
    access_level: AccessLevel
    handler: Callable[[RequestContext], Awaitable[Response]]


# Paths are relative to the base path. The first match is used.
_ROUTES = (
    Route("healthz", AccessLevel.UNCHECKED, send_health_status),
    Route("", AccessLevel.RESTRICTED, send_static_file),
    Route("static/{name}", AccessLevel.RESTRICTED, send_static_file),
    Route("badge/collection/{id:path}", AccessLevel.PUBLIC, BadgeHandler(badges.create_collection_badge)),
    Route("badge/{id:path}", AccessLevel.PUBLIC, BadgeHandler(badges.create_pipeline_badge)),
    Route("api/project", AccessLevel.RESTRICTED, JsonHandler(api.get_project, filter_project)),
    Route("api/pipelines", AccessLevel.RESTRICTED, JsonHandler(api.list_pipelines, filter_pipeline)),
    Route("api/graph", AccessLevel.RESTRICTED, JsonHandler(api.get_graph, filter_graph)),
    Route("api/pipeline", AccessLevel.RESTRICTED, JsonHandler(api.get_pipeline, filter_pipeline)),
    Route("api/windows", AccessLevel.RESTRICTED, JsonHandler(api.get_windows, filter_windows)),
    Route("api/log", AccessLevel.FULL, JsonHandler(api.get_log)),
    Route("api/spec", AccessLevel.FULL, JsonHandler(api.get_spec)),
    Route("api/tables", AccessLevel.FULL, JsonHandler(api.get_tables, contains_cells=True)),
    Route("api/diff", AccessLevel.FULL, JsonHandler(api.get_diff, contains_cells=True)),
    Route("api/raw/status", AccessLevel.RESTRICTED, JsonHandler(dpp_api.list_statuses, filter_dpp_status)),
    Route("api/raw/{id:path}", AccessLevel.RESTRICTED, JsonHandler(dpp_api.get_status, filter_dpp_status)),
    Route("api/log/{id:path}", AccessLevel.FULL, JsonHandler(dpp_api.get_log)),
    Route("api/pipeline/{id:path}", AccessLevel.FULL, JsonHandler(dpp_api.get_spec)),
    Route("{prefix:path}", AccessLevel.RESTRICTED, redirect_to_list),
)


def list_routes(base_path: str) -> list[Route]:
    """Return the routes with absolute paths. `base_path` starts and ends with a slash."""
    routes = [route._replace(path=base_path + route.path) for route in _ROUTES]
    if base_path != "/":
        routes += [
            Route("/healthz", AccessLevel.UNCHECKED, send_health_status),
            Route("/", AccessLevel.RESTRICTED, redirect_to_list),
            Route(base_path.rstrip("/"), AccessLevel.RESTRICTED, redirect_to_list),
        ]
    return routes
