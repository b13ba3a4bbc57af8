"""The messages between the server and its worker processes."""

from collections.abc import Mapping, Sequence
from enum import Enum, auto
from pathlib import Path
from typing import Any, NamedTuple

from streamdag.errors import StreamdagError
from streamdag.planner.project import Project
from streamdag.redaction import Secret

type Json = dict[str, Any]


class ProjectReference(NamedTuple):
    """The arguments of `Project`. Each request reopens the project, so that edits to its settings take effect."""

    root: Path
    instance: str
    overrides: Mapping[str, Any]

    def open_project(self) -> Project:
        return Project(self.root, self.instance, self.overrides)


class QueryType(Enum):
    OVERVIEW = auto()
    SPEC = auto()
    WINDOWS = auto()
    TABLES = auto()
    DIFF = auto()


class Query(NamedTuple):
    query_type: QueryType
    pipeline_id: str | None = None
    arguments: tuple[Any, ...] = ()


class QueryResult(NamedTuple):
    value: Any = None
    error: StreamdagError | None = None
    cpu_seconds: float = 0
    secrets: Sequence[Secret] = ()  # only workers read specs, but the server must redact their secrets too


class Overview(NamedTuple):
    pipelines: Mapping[str, Json]  # summaries by id
    graph: Json
    uses_remote_servers: bool  # planning sends HTTP requests or database queries
