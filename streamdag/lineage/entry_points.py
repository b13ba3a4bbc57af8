"""The public functions that return the lineage of a project directory."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from streamdag.errors import UsageError
from streamdag.lineage.columns import ColumnLineage
from streamdag.lineage.graph import LineageGraph, build_lineage_graph
from streamdag.planner.planner import Planner
from streamdag.planner.project import Project, resolve_instance
from streamdag.spec.discovery import discover_pipelines
from streamdag.spec.pipeline import Pipeline
from streamdag.spec.settings import read_settings

type PathArgument = str | os.PathLike[str]


def pipelines(
    root: PathArgument = ".", *, instance: str | None = None, vars: Mapping[str, Any] | None = None
) -> dict[str, Pipeline]:
    """Return the project's pipelines by id. This reads its specs, and no state."""
    directory = _resolve_root(root)
    resolved_instance = resolve_instance(instance, read_settings(directory), vars or {})
    return {pipeline.id: pipeline for pipeline in discover_pipelines(directory, resolved_instance)}


def pipeline_graph(
    root: PathArgument = ".", *, instance: str | None = None, vars: Mapping[str, Any] | None = None
) -> LineageGraph:
    """Return the nodes and edges of every pipeline that shares the project's store."""
    return build_lineage_graph(Planner(Project(_resolve_root(root), instance, vars)))


def column_lineage(root: PathArgument = ".", *, instance: str | None = None) -> ColumnLineage:
    """Return the column lineage of every published table of the pipelines that share the project's store."""
    return ColumnLineage(Planner(Project(_resolve_root(root), instance)))


def _resolve_root(root: PathArgument) -> Path:
    if not os.path.isdir(root):
        raise UsageError(f"The directory {root} does not exist.", code="not-found")
    return Path(root).resolve()
