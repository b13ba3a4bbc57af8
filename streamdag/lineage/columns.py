"""Column lineage across all the pipelines that share the store, from the traces of their published runs."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

from streamdag.errors import UsageError, format_suggestion
from streamdag.lineage.dataset_index import (
    DatasetIndex,
    ProjectView,
    filter_by_glob,
    get_local_project_view,
    iter_remote_project_views,
    list_input_files,
    split_sqlite_prefix,
)
from streamdag.lineage.rendering import render_graph_tree
from streamdag.lineage.trace_resolution import (
    ColumnLineageResolver,
    LineageEdge,
    LineageNode,
    Upstream,
    is_more_specific,
    merge_upstreams,
)
from streamdag.model.traces import Dependence, StepTrace, StoredTable, get_weaker_dependence
from streamdag.planner.planner import Planner
from streamdag.spec.datasets import identify_stored_table


class _PublishedRun(NamedTuple):
    pipeline_id: str
    traces: list[StepTrace]
    get_table_name: Callable[[StoredTable], str]
    has_windows: bool
    has_user_code: bool
    input_files: set[str]


class LineageTraversal:
    """The nodes that are reachable from some columns, in one direction."""

    def __init__(
        self,
        start_nodes: list[LineageNode],
        adjacency: Mapping[LineageNode, Upstream],
        writers: Mapping[str, list[str]],
        *,
        is_downstream: bool,
    ) -> None:
        self.starts = start_nodes
        self._adjacency = adjacency
        self._writers = writers
        self._is_downstream = is_downstream
        self._dependences: dict[LineageNode, Dependence] = {}
        stack: list[tuple[LineageNode, Dependence]] = [(node, "copied") for node in start_nodes]
        visited = set(stack)
        while stack:
            node, path_dependence = stack.pop()
            for neighbor, edge in adjacency.get(node, {}).items():
                dependence = get_weaker_dependence(path_dependence, edge.how)
                if (neighbor, dependence) not in visited:
                    visited.add((neighbor, dependence))
                    stack.append((neighbor, dependence))
                    if neighbor not in self._dependences or is_more_specific(dependence, self._dependences[neighbor]):
                        self._dependences[neighbor] = dependence

    @property
    def columns(self) -> dict[tuple[str, str], Dependence]:
        """The dependence on each reachable column, by (table, column)."""
        items = sorted(self._dependences.items())
        return {(node.table, node.name): dependence for node, dependence in items if node.kind == "column"}

    @property
    def opaque_steps(self) -> list[str]:
        return sorted(node.table for node in self._dependences if node.kind == "opaque")

    def graph(self) -> dict[str, Any]:
        """Return the nodes and edges as JSON values. Each edge points downstream."""
        node_ids = {node: index for index, node in enumerate(dict.fromkeys([*self.starts, *self._dependences]))}
        nodes = [
            {
                "id": node_id,
                "label": str(node),
                "kind": node.kind,
                "table": None if node.kind == "opaque" else node.table,
                "column": node.name if node.kind == "column" else None,
                "source": node.kind == "column" and node.table not in self._writers,
                "pipelines": self._writers.get(node.table, []),
            }
            for node, node_id in node_ids.items()
        ]
        node_key, neighbor_key = ("from", "to") if self._is_downstream else ("to", "from")
        edges = [
            {node_key: node_ids[node], neighbor_key: node_ids[neighbor], "type": edge.how, "steps": list(edge.steps)}
            for node in node_ids
            for neighbor, edge in self._adjacency.get(node, {}).items()
        ]
        return {"nodes": nodes, "edges": edges}

    def tree(self) -> str:
        return render_graph_tree(self.graph(), range(len(self.starts)), downstream=self._is_downstream)


class ColumnLineage:
    def __init__(self, planner: Planner) -> None:
        views = (get_local_project_view(planner), *iter_remote_project_views(planner.project))
        runs = [run for view in views for run in _iter_published_runs(view)]
        self.writers: dict[str, list[str]] = {}  # the pipelines that publish each table
        self._fields_by_table: dict[str, dict[str, None]] = defaultdict(dict)
        self._columns_by_title: dict[str, dict[str, str]] = {}
        self._table_index = DatasetIndex()
        for run in runs:
            self._index_written_tables(run)
        self._resolvers = {run.pipeline_id: self._resolve_run(run) for run in runs}
        self._upstream: dict[LineageNode, Upstream] = {}
        for resolver in self._resolvers.values():
            for node, upstream in resolver.upstream_by_node.items():
                self._upstream[node] = merge_upstreams([self._upstream.get(node, {}), upstream])
        self._add_row_edges()
        self._downstream: dict[LineageNode, Upstream] = defaultdict(dict)
        for node, upstream in self._upstream.items():
            for origin, edge in upstream.items():
                self._downstream[origin][node] = edge

    def upstream(self, column: str | None = None, pipeline: str | None = None) -> LineageTraversal:
        """Return the origins of `column`, which is `FIELD` or `TABLE.FIELD`. None means every published column."""
        start_nodes = self._find_columns(column, pipeline, include_inputs=False)
        return LineageTraversal(start_nodes, self._upstream, self.writers, is_downstream=False)

    def downstream(self, column: str | None = None, pipeline: str | None = None) -> LineageTraversal:
        """Return the dependants of `column`, which may also be a column of a source."""
        start_nodes = self._find_columns(column, pipeline, include_inputs=True)
        return LineageTraversal(start_nodes, self._downstream, self.writers, is_downstream=True)

    def _index_written_tables(self, run: _PublishedRun) -> None:
        for written in (written for trace in run.traces for written in trace["written"]):
            table = run.get_table_name(written["target"])
            if run.pipeline_id not in self.writers.setdefault(table, []):
                self.writers[table].append(run.pipeline_id)
            self._fields_by_table[table].update(dict.fromkeys(written["types"]))
            self._columns_by_title[table] = written.get("fields_by_title", {})
            self._table_index.add(table, table, has_windows=run.has_windows)

    def _resolve_run(self, run: _PublishedRun) -> ColumnLineageResolver:
        def has_unpublished_files(glob: str) -> bool:
            return not all(map(self._table_index.find, filter_by_glob(glob, run.input_files)))

        resolver = ColumnLineageResolver(
            run.pipeline_id,
            run.traces,
            run.get_table_name,
            self._get_published_tables,
            has_unpublished_files,
            self._columns_by_title.get,
        )
        if run.has_user_code:
            self._add_opened_file_edges(resolver, run.input_files)
        return resolver

    def _get_published_tables(self, dataset_name: str) -> dict[str, list[str]]:
        return {table: list(self._fields_by_table[table]) for table in sorted(self._table_index.find(dataset_name))}

    def _add_opened_file_edges(self, resolver: ColumnLineageResolver, input_files: set[str]) -> None:
        """Add edges to each opaque node of `resolver` from the columns of the published tables in `input_files`.

        An opaque step may use any published table whose file the run opened, other than to load it.
        """
        edges = {
            LineageNode(table, name): LineageEdge("opaque")
            for table, fields in self._fields_by_table.items()
            if split_sqlite_prefix(table)[1].partition("#")[0] in input_files and table not in resolver.read_columns
            for name in fields
        }
        for node in resolver.upstream_by_node:
            if node.kind == "opaque":
                resolver.upstream_by_node[node] |= edges

    def _add_row_edges(self) -> None:
        """Link each column to the node of its table's rows. A rows node that no column or step affects is removed."""
        row_nodes = {node for node in self._upstream if node.kind == "rows"}
        unaffected = set(row_nodes)
        while affected := {node for node in unaffected if not unaffected.issuperset(self._upstream[node])}:
            unaffected -= affected
        self._upstream = {
            node: {origin: edge for origin, edge in upstream.items() if origin not in unaffected}
            for node, upstream in self._upstream.items()
            if node not in unaffected
        }
        for row_node in row_nodes - unaffected:
            row_origins = self._upstream[row_node].keys()
            is_opaque = all(origin.kind == "opaque" for origin in row_origins)
            for name in self._fields_by_table[row_node.table]:
                upstream = self._upstream[LineageNode(row_node.table, name)]
                if not (is_opaque and row_origins <= upstream.keys()):  # the edge would be redundant
                    upstream.setdefault(row_node, LineageEdge("rows"))

    def _find_columns(self, column: str | None, pipeline_id: str | None, *, include_inputs: bool) -> list[LineageNode]:
        nodes_by_name: dict[str | None, dict[LineageNode, None]] = defaultdict(dict)
        for resolver in [self._get_resolver(pipeline_id)] if pipeline_id else self._resolvers.values():
            read_columns = resolver.read_columns if include_inputs else {}
            nodes = [LineageNode(table, name) for table, names in read_columns.items() for name in names]
            for node in (*nodes, *(node for node in resolver.upstream_by_node if node.kind == "column")):
                tables = (node.table, *resolver.resources[node.table])
                for name in (None, node.name, *(f"{table}.{node.name}" for table in tables)):
                    nodes_by_name[name][node] = None
        if column not in nodes_by_name:
            problem = f"Unknown column {column!r}." if column else "There is no column to trace."
            if names := list(filter(None, nodes_by_name)):
                advice = format_suggestion(column, names)
            else:
                advice = "A pipeline's columns are known after it has run and dumped."
            raise UsageError(f"{problem} {advice}", code="unknown-field")
        return list(nodes_by_name[column])

    def _get_resolver(self, pipeline_id: str) -> ColumnLineageResolver:
        if pipeline_id not in self._resolvers:
            pipeline_id = f"./{pipeline_id.removeprefix('./')}"
        if pipeline_id not in self._resolvers:
            raise UsageError(
                f"{pipeline_id} has not published any table with known columns. Run it first.", code="no-lineage"
            )
        return self._resolvers[pipeline_id]


def _iter_published_runs(view: ProjectView) -> Iterator[_PublishedRun]:
    successes = view.state.successes.get_all()
    for pipeline_id, lineage in view.state.lineage.get_all().items():
        if registration := view.registrations.get(pipeline_id):
            input_files = list_input_files(successes.get(pipeline_id))
            yield _PublishedRun(
                view.qualify_id(pipeline_id),
                list(lineage.traces),
                partial(_get_table_name, view, pipeline_id, lineage.directory),
                has_windows=bool(registration.windows),
                has_user_code=registration.user_code,
                input_files={view.qualify_dataset_name(pipeline_id, path) for path in input_files},
            )


def _get_table_name(view: ProjectView, pipeline_id: str, spec_directory: str, stored: StoredTable) -> str:
    root = view.get_root(pipeline_id)
    prefix, path = split_sqlite_prefix(str(identify_stored_table(stored, os.path.join(root, spec_directory))))
    return view.qualify_dataset_name(pipeline_id, prefix + path.removeprefix(os.path.join(root, "")))
