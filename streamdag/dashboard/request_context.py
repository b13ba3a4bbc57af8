"""The argument of every request handler."""

from collections.abc import Mapping
from typing import NamedTuple

from starlette.requests import Request

from streamdag.dashboard.service import DashboardService


class RequestContext(NamedTuple):
    service: DashboardService
    base_path: str
    request: Request
    is_restricted: bool

    @property
    def parameters(self) -> Mapping[str, str]:
        """The query parameters, overridden by the path parameters."""
        return {**self.request.query_params, **self.request.path_params}

    @property
    def pipeline_id(self) -> str:
        return normalize_pipeline_id(self.parameters.get("id", ""))

    @property
    def bypass_cache(self) -> bool:
        return "fresh" in self.parameters and not self.is_restricted


def normalize_pipeline_id(name: str) -> str:
    return "./" + name.removeprefix("./")
