"""The graph of every pipeline that shares the store, and of the external sources that they read."""

import os
from collections import defaultdict
from collections.abc import Collection, Iterator
from typing import TypedDict

from streamdag.lineage.dataset_index import (
    DatasetIndex,
    ProjectView,
    filter_by_glob,
    get_local_project_view,
    iter_remote_project_views,
    list_input_files,
    matches_glob,
)
from streamdag.model.registrations import PipelineRegistration, UpstreamEdge
from streamdag.model.run_records import Success
from streamdag.model.service_records import parse_run_label
from streamdag.planner.planner import PlanEntry, Planner
from streamdag.sdk.stored_tables import get_public_location
from streamdag.spec.provenance import infer_source_type, qualify_pipeline_id
from streamdag.state.repositories import State
from streamdag.storage.addresses import DESCRIPTOR_FILE, is_database_url, split_zip_member
from streamdag.storage.dataset_ids import SQLITE_PREFIX

_MAX_SOURCE_NODES_PER_DIRECTORY = 10


class Node(TypedDict):
    id: str  # a pipeline id, `PROJECT:ID`, `ID@INSTANCE` or `source:NAME`
    label: str
    kind: str
    source: bool
    project: str | None
    state: str | None
    inputs_known: bool


Edge = TypedDict("Edge", {"from": str, "to": str, "type": str, "contract": str | None})


class LineageGraph(TypedDict):
    nodes: list[Node]
    edges: list[Edge]


def build_lineage_graph(planner: Planner, plan: list[PlanEntry] | None = None) -> LineageGraph:
    """Build the lineage graph of the project of `planner` and its remote projects.

    `plan` has an entry for every pipeline of the planner's project. It is computed if omitted.
    """
    plan = planner.plan(planner.graph.order) if plan is None else plan
    views = [(get_local_project_view(planner), planner.successes)]
    views += [(view, view.state.successes.get_all()) for view in iter_remote_project_views(planner.project)]
    builder = _GraphBuilder(planner)
    for view, successes in views:
        statuses = _read_stored_statuses(view.state, successes)
        if view.name is None:
            statuses |= {entry.id: _get_status(entry, statuses.get(entry.id)) for entry in plan}
        for pipeline_id in view.registrations:
            builder.add_pipeline(view, pipeline_id, statuses.get(pipeline_id, "dirty"), successes.get(pipeline_id))
    for view, successes in views:
        for pipeline_id in view.registrations:
            builder.add_inputs(view, pipeline_id, successes.get(pipeline_id))
    return LineageGraph(nodes=list(builder.nodes.values()), edges=list(builder.edges.values()))


def _read_stored_statuses(state: State, succeeded_ids: Collection[str]) -> dict[str, str]:
    """Return each pipeline's status according to `state` alone, without the project's files."""
    running_ids = [parse_run_label(label)[0] for label in state.list_live_runs()]
    return (
        dict.fromkeys(succeeded_ids, "clean")
        | dict.fromkeys(state.failures.list_keys(), "failed")
        | dict.fromkeys(running_ids, "running")
    )


def _get_status(entry: PlanEntry, stored_status: str | None) -> str:
    windows = entry.windows or {}
    if stored_status == "running" or windows.get("running"):
        return "running"
    if entry.errors:
        return "invalid"
    if windows.get("error") if windows else stored_status == "failed":
        return "failed"
    if entry.is_blocked or (windows.get("blocked") and not windows["pending"]):
        return "blocked"
    return "dirty" if entry.is_dirty else "clean"


class _GraphBuilder:
    def __init__(self, planner: Planner) -> None:
        self.nodes: dict[str, Node] = {}
        self.edges: dict[tuple[str, str, str], Edge] = {}
        self._planner = planner
        self._writers = DatasetIndex()

    def add_pipeline(self, view: ProjectView, pipeline_id: str, status: str, success: Success | None) -> None:
        registration = view.registrations[pipeline_id]
        node_id = view.qualify_id(pipeline_id)
        has_windows = bool(registration.windows)
        self._add_pipeline_node(node_id, pipeline_id, view.name, status, has_windows=has_windows, inputs_known=False)
        for output in (*registration.writes, *((*success.outputs, *success.inputs.written) if success else ())):
            dataset_name = view.qualify_dataset_name(pipeline_id, output)
            # A reader may address a package by its directory.
            for alias in {dataset_name, dataset_name.removesuffix(f"/{DESCRIPTOR_FILE}")}:
                self._writers.add(alias, node_id, has_windows=has_windows)

    def add_inputs(self, view: ProjectView, pipeline_id: str, success: Success | None) -> None:
        """Add the pipeline's incoming edges. Every pipeline must have been added already."""
        registration = view.registrations[pipeline_id]
        node_id = view.qualify_id(pipeline_id)
        for upstream in registration.upstream:
            self._add_edge(self._ensure_upstream_node(view, upstream), node_id, upstream.type, upstream.contract)
        declared = dict.fromkeys(view.qualify_dataset_name(pipeline_id, name) for name in registration.reads)
        observed = self._list_observed_inputs(view, pipeline_id, declared, success) if success else []
        external = [name for name in dict.fromkeys([*declared, *observed]) if not self._add_writer_edges(name, node_id)]
        source_names = [
            name
            for name in external
            if name in declared and (view.name or not self._is_pending_output(name, pipeline_id))
        ]
        source_names += _collapse_large_directories([name for name in external if name not in declared])
        source_types = {name: infer_source_type(name) for name in source_names} | dict(registration.sources)
        for name, source_type in source_types.items():
            node = Node(
                id=f"source:{name}",
                label=name,
                kind=source_type,
                source=True,
                project=None,
                state=None,
                inputs_known=True,
            )
            self.nodes.setdefault(node["id"], node)
            self._add_edge(node["id"], node_id, "source")

    def _list_observed_inputs(
        self, view: ProjectView, pipeline_id: str, declared: Collection[str], success: Success
    ) -> list[str]:
        registration = view.registrations[pipeline_id]
        undeclared = _iter_undeclared_inputs(registration, success) if registration.user_code else ()
        observed = [view.qualify_dataset_name(pipeline_id, name) for name in undeclared]
        # A glob of other pipelines' outputs may also match files that none of them wrote.
        for glob in filter(self._writers.find, declared):
            paths = (view.qualify_dataset_name(pipeline_id, path) for path in list_input_files(success))
            observed += filter_by_glob(glob, paths)
        return observed

    def _add_writer_edges(self, dataset_name: str, reader_id: str) -> bool:
        """Add an edge from each other pipeline that writes the dataset, and return whether there is one."""
        writer_ids = self._writers.find(split_zip_member(dataset_name)[0]) - {reader_id}
        for writer_id in sorted(writer_ids):
            self._add_edge(writer_id, reader_id, "dependency")
        return bool(writer_ids)

    def _is_pending_output(self, dataset_name: str, reader_id: str) -> bool:
        """Return whether the dataset is a missing file in the output directory of an upstream pipeline."""
        graph = self._planner.graph
        path = self._planner.project.to_absolute_path(dataset_name)
        return any(
            path.startswith(f"{directory}/")
            and not writer.directory.is_relative_to(directory)
            and not os.path.exists(path)
            for writer in map(graph.pipelines.__getitem__, graph.upstream[reader_id])
            for directory in writer.datasets.output_directories
        )

    def _ensure_upstream_node(self, view: ProjectView, upstream: UpstreamEdge) -> str:
        """Return the id of the node for `upstream`, which is added if it is of another instance, or unregistered."""
        project = upstream.project or view.name
        project = None if project == view.local_project.name else project
        label = f"{upstream.id}@{upstream.instance}" if upstream.instance else upstream.id
        node_id = qualify_pipeline_id(project, label)
        if node_id not in self.nodes:
            status = "dirty"
            if upstream.instance and not project:
                planner = self._planner.get_instance_planner(upstream.instance)
                status = _read_stored_statuses(planner.project.state, planner.successes).get(upstream.id, status)
            base_node = self.nodes.get(qualify_pipeline_id(project, upstream.id))
            has_windows = bool(base_node and base_node["kind"] == "temporal")
            self._add_pipeline_node(
                node_id, label, project, status, has_windows=has_windows, inputs_known=bool(base_node)
            )
        return node_id

    def _add_pipeline_node(
        self, node_id: str, label: str, project: str | None, status: str, *, has_windows: bool, inputs_known: bool
    ) -> None:
        self.nodes[node_id] = Node(
            id=node_id,
            label=label,
            kind="temporal" if has_windows else "timeless",
            source=False,
            project=project,
            state=status,
            inputs_known=inputs_known,
        )

    def _add_edge(self, from_id: str, to_id: str, edge_type: str, contract: str | None = None) -> None:
        edge: Edge = {"from": from_id, "to": to_id, "type": edge_type, "contract": contract}
        self.edges.setdefault((from_id, to_id, edge_type), edge)
        self.nodes[to_id]["inputs_known"] |= edge_type != "constraint"


def _iter_undeclared_inputs(registration: PipelineRegistration, success: Success) -> Iterator[str]:
    """Yield the files and URLs that the run read, and that no address in the spec covers."""
    locations = []
    for dataset_name in registration.reads:
        location = split_zip_member(dataset_name)[0].removesuffix(f"/{DESCRIPTOR_FILE}")
        locations.append(
            location.removeprefix(SQLITE_PREFIX).partition("#")[0] if is_database_url(location) else location
        )
    urls = (get_public_location("", url.name) for url in success.inputs.urls if not url.is_table)
    for name in (*list_input_files(success), *urls):
        if not any(f"{name}/".startswith(f"{location}/") or matches_glob(name, location) for location in locations):
            yield name


def _collapse_large_directories(paths: list[str]) -> list[str]:
    """Replace the paths in a directory with one glob, if there are too many."""
    paths_by_directory: dict[str, list[str]] = defaultdict(list)
    for path in paths:
        paths_by_directory[os.path.dirname(path)].append(path)
    collapsed = []
    for directory, group in paths_by_directory.items():
        collapsed += group if len(group) <= _MAX_SOURCE_NODES_PER_DIRECTORY else [os.path.join(directory, "*")]
    return collapsed
