"""Handlers that build HTTP responses: JSON, badges, static files and redirects."""

import json
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlencode

from starlette.responses import PlainTextResponse, RedirectResponse, Response
from xxhash import xxh3_64_hexdigest

from streamdag.dashboard.badges import Badge
from streamdag.dashboard.queries import Json
from streamdag.dashboard.request_context import RequestContext, normalize_pipeline_id
from streamdag.dashboard.response_filters import ResponseFilter, remove_all_keys
from streamdag.dashboard.worker_pool import WorkerUnavailableError
from streamdag.errors import NotFoundError, StreamdagError, UsageError
from streamdag.redaction import redact

_MEDIA_TYPES = {".html": "text/html", ".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}
_STATIC_FILES = {
    path.name: path for path in Path(__file__).with_name("static").iterdir() if path.suffix in _MEDIA_TYPES
}
_STATUS_BY_ERROR_CLASS = {NotFoundError: 404, UsageError: 400, WorkerUnavailableError: 503}
_RESTRICTED_ERROR_MESSAGE = "The request failed. The error message is not shown without a password."


@dataclass(frozen=True)
class JsonHandler:
    """Filters and redacts the result of `get_value`. All project data that is sent as JSON passes through here."""

    get_value: Callable[[RequestContext], Awaitable[Any]]
    response_filter: ResponseFilter = remove_all_keys  # applied under restricted access
    contains_cells: bool = False  # cells are sent unredacted

    async def __call__(self, context: RequestContext) -> Response:
        try:
            value = await self.get_value(context)
        except StreamdagError as error:
            message = _RESTRICTED_ERROR_MESSAGE if context.is_restricted else str(error)
            return create_error_response(message, _STATUS_BY_ERROR_CLASS.get(type(error), 409))
        if context.is_restricted:
            value = self.response_filter(value)
        if not self.contains_cells:
            value = redact(value, is_metadata=True)  # stats that release 0.1.0 stored may contain a secret
        response = _create_json_response(value)
        response.headers["ETag"] = etag = f'"{xxh3_64_hexdigest(bytes(response.body))}"'
        return Response(status_code=304) if context.request.headers.get("if-none-match") == etag else response


@dataclass(frozen=True)
class BadgeHandler:
    create_badge: Callable[[Mapping[str, Json], str], Badge]

    async def __call__(self, context: RequestContext) -> Response:
        try:
            badge = self.create_badge(await context.service.get_pipelines(), context.pipeline_id)
        except StreamdagError:
            badge = Badge("pipeline", "unknown")
        return Response(badge.render_svg(), media_type=_MEDIA_TYPES[".svg"])


async def send_health_status(_: RequestContext) -> Response:
    return PlainTextResponse("ok")


async def send_static_file(context: RequestContext) -> Response:
    if path := _STATIC_FILES.get(context.request.path_params.get("name", "index.html")):
        return Response(path.read_bytes(), media_type=_MEDIA_TYPES[path.suffix])
    return PlainTextResponse("File not found.", 404)


async def redirect_to_list(context: RequestContext) -> Response:
    """Treat an unmatched path as a prefix of pipeline ids, as dpp does."""
    prefix = context.request.path_params.get("prefix", "")
    if prefix.startswith("api/"):
        return create_error_response("Route not found.", 404)
    fragment = f"#/?{urlencode({'q': normalize_pipeline_id(prefix)})}" if prefix else ""
    return RedirectResponse(quote(context.base_path) + fragment)


def create_error_response(message: str, status_code: int) -> Response:
    return _create_json_response({"error": message}, status_code)


def _create_json_response(value: Any, status_code: int = 200) -> Response:
    text = json.dumps(value, separators=(",", ":"), default=str)
    if "NaN" in text or "Infinity" in text:  # valid in stats and schemas, but not in JSON
        text = json.dumps(json.loads(text, parse_constant=str), separators=(",", ":"))
    return Response(text, status_code, media_type="application/json")
