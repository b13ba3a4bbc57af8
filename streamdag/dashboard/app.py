"""The ASGI application, which enforces each route's access level."""

from functools import partial

from starlette import routing
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response

from streamdag.dashboard.access import PASSWORD_VARIABLE, USERNAME_VARIABLE, AccessDecision, AccessLevel, AccessPolicy
from streamdag.dashboard.request_context import RequestContext
from streamdag.dashboard.responses import create_error_response
from streamdag.dashboard.routes import Route, list_routes
from streamdag.dashboard.service import DashboardService

_SECURITY_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}


def create_app(service: DashboardService, policy: AccessPolicy, base_path: str) -> Starlette:
    """Return the application. `base_path` starts and ends with a slash."""

    async def handle_request(route: Route, request: Request) -> Response:
        decision = policy.authorize_request(request.headers)
        context = RequestContext(service, base_path, request, is_restricted=decision is not AccessDecision.FULL)
        if route.access_level is AccessLevel.UNCHECKED:
            return await route.handler(context)
        response = _create_denial_response(decision, route.access_level) or await route.handler(context)
        response.headers.update(_SECURITY_HEADERS)
        return response

    return Starlette(
        routes=[routing.Route(route.path, partial(handle_request, route)) for route in list_routes(base_path)]
    )


def _create_denial_response(decision: AccessDecision, required_level: AccessLevel) -> Response | None:
    """Return the response that rejects the request, or None if `decision` satisfies `required_level`."""
    if decision is AccessDecision.UNTRUSTED_HOST:
        return PlainTextResponse("Without a password, the Host header must be localhost or a loopback address.", 403)
    if decision is AccessDecision.UNAUTHENTICATED and required_level is not AccessLevel.PUBLIC:
        challenge = {"WWW-Authenticate": 'Basic realm="streamdag", charset="UTF-8"'}
        return PlainTextResponse("This dashboard requires a password.", 401, challenge)
    if decision is AccessDecision.RESTRICTED and required_level is AccessLevel.FULL:
        advice = f"Set {USERNAME_VARIABLE} and {PASSWORD_VARIABLE} in the dashboard's environment."
        return create_error_response(f"This requires a password. {advice}", 403)
    return None
