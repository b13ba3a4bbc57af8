"""The HTTP server, which runs until SIGINT or SIGTERM."""

import os
import socket
from collections.abc import Callable
from contextlib import suppress
from urllib.parse import quote

import uvicorn

from streamdag.dashboard.access import PASSWORD_VARIABLE, USERNAME_VARIABLE, AccessPolicy
from streamdag.dashboard.app import create_app
from streamdag.dashboard.queries import ProjectReference
from streamdag.dashboard.service import DashboardService
from streamdag.errors import StreamdagError
from streamdag.planner.project import Project
from streamdag.process.heartbeat import write_heartbeat

_SHUTDOWN_TIMEOUT_SECONDS = 2
_RESTRICTED_NOTICE = (
    "It shows no rows, logs or errors, because it is reachable from other hosts. "
    f"To show them, set {USERNAME_VARIABLE} and {PASSWORD_VARIABLE}."
)


class _Server(uvicorn.Server):
    def __init__(self, config: uvicorn.Config, service: DashboardService) -> None:
        super().__init__(config)
        self._service = service

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await self._service.start()
        await super().startup(sockets)

    async def on_tick(self, counter: int) -> bool:
        write_heartbeat("serve")
        return await super().on_tick(counter)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        await self._service.stop()  # first, so that requests that wait for a worker receive a response
        await super().shutdown(sockets)


def serve_dashboard(project: Project, host: str, port: int, log: Callable[[str], None]) -> None:
    base_path = f"/{os.environ.get('DPP_BASE_PATH', '').strip('/')}/".replace("//", "/")
    # uvicorn re-raises the signal after its shutdown, which is a normal exit.
    with _create_listener(host, port) as listener, suppress(KeyboardInterrupt):
        address, port = listener.getsockname()[:2]
        policy = AccessPolicy(address, os.environ)
        service = DashboardService(ProjectReference(project.root, project.instance.name, project.overrides))
        config = uvicorn.Config(
            create_app(service, policy, base_path),
            lifespan="off",
            loop="asyncio",
            ws="none",
            log_level="warning",
            proxy_headers=False,
            server_header=False,
            timeout_graceful_shutdown=_SHUTDOWN_TIMEOUT_SECONDS,
        )
        url_host = f"[{address}]" if ":" in address else address
        log(f"The dashboard is at http://{url_host}:{port}{quote(base_path)}")
        if policy.restricts_all_requests:
            log(_RESTRICTED_NOTICE)
        _Server(config, service).run([listener])


def _create_listener(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host.strip("[]"), port), family=family)
    except OSError as error:
        reason = (error.strerror or str(error)).partition(" (")[0]
        message = f"Cannot listen on {host}, port {port}: {reason}. Try another --host or --port."
        raise StreamdagError(message, code="listen-failed") from None
    # Connections inherit this option. Nagle's algorithm would delay each body until its headers are acknowledged.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
