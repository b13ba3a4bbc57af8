// The graph page: selection of the visible subgraph, the toolbar, and the inspector of the selected node.

import { subscribe } from "./api.js";
import {
  renderEmptyState,
  renderPipelineName,
  renderResource,
  renderSearchBox,
  renderStatusPill,
} from "./components.js";
import { h, svg } from "./dom.js";
import { formatCount, matchesQuery } from "./format.js";
import { zoomBy, zoomToFit } from "./graph-camera.js";
import { isLocalPipeline, renderCanvas } from "./graph-canvas.js";
import { computeLayout } from "./graph-layout.js";
import { renderIcon } from "./icons.js";
import { buildCurrentUrl, buildPipelineUrl, route, updateParams } from "./route.js";
import { renderStatusSummary } from "./status-summary.js";

const SMALL_GRAPH_MAX_NODES = 30;
const SMALL_GRAPH_MIN_SCALE = 0.55; // on a narrow screen, a small graph stays legible even if it does not fit
const EDGE_LABELS = { dependency: "Dependency", constraint: "Foreign key", source: "Source" };
const layoutCache = {};

export const renderGraphPage = () => renderResource(subscribe("graph"), renderGraph);

function renderGraph(fullGraph) {
  const graph = selectVisibleSubgraph(fullGraph);
  const layout = updateLayout(graph);
  const { q: query, focus: focusedId, node: selectedId } = route.params;
  const selectedNode = graph.nodes.find((node) => node.id === selectedId);
  const focusedNode = graph.nodes.find((node) => node.id === focusedId);
  const highlightedIds = selectedNode
    ? findLineageIds(graph, [selectedId], Infinity)
    : query && new Set(findMatchingIds(graph));
  return h(
    "div.graph",
    renderToolbar(graph),
    h(
      "div.viewport",
      graph.nodes.length
        ? [renderCanvas(graph, layout, highlightedIds, selectedNode ?? focusedNode), renderZoomControls(layout)]
        : renderEmptyState("Nothing to draw", "No pipeline matches."),
      renderLegend(),
      selectedNode && renderInspector(selectedNode),
    ),
  );
}

const findMatchingIds = (graph) =>
  graph.nodes.filter((node) => matchesQuery(route.params.q, node.label)).map((node) => node.id);

function selectVisibleSubgraph(fullGraph) {
  const { q: query, focus: focusedId, depth, sources } = route.params;
  let graph = sources === "hidden" ? filterNodes(fullGraph, (node) => !node.source) : fullGraph;
  if (focusedId) graph = selectLineage(graph, [focusedId], Number(depth) || Infinity);
  if (query) graph = selectLineage(graph, findMatchingIds(graph), 1);
  return graph;
}

function selectLineage(graph, startIds, maxDepth) {
  const ids = findLineageIds(graph, startIds, maxDepth);
  return filterNodes(graph, (node) => ids.has(node.id));
}

function filterNodes(graph, predicate) {
  const nodes = graph.nodes.filter(predicate);
  const ids = new Set(nodes.map((node) => node.id));
  return { nodes, edges: graph.edges.filter((edge) => ids.has(edge.from) && ids.has(edge.to)) };
}

/** Returns `startIds`, and the ids within `maxDepth` edges upstream or downstream of them. */
function findLineageIds({ edges }, startIds, maxDepth) {
  const traverse = (nearEnd, farEnd) => {
    const edgesById = Map.groupBy(edges, (edge) => edge[nearEnd]);
    const depths = new Map(startIds.map((id) => [id, 0]));
    for (const [id, depth] of depths) {
      for (const edge of edgesById.get(id) ?? []) {
        if (depth < maxDepth && !depths.has(edge[farEnd])) depths.set(edge[farEnd], depth + 1);
      }
    }
    return depths.keys();
  };
  return new Set([...traverse("from", "to"), ...traverse("to", "from")]);
}

/** Returns the layout, which changes only with the topology. The camera is reset only when the filters change. */
function updateLayout({ nodes, edges }) {
  const topology = JSON.stringify([nodes.map((node) => node.id), edges]);
  const filters = JSON.stringify(["q", "focus", "depth", "sources"].map((name) => route.params[name] || ""));
  if (topology !== layoutCache.topology) {
    layoutCache.layout = computeLayout(nodes, edges, innerWidth / Math.max(1, innerHeight - 120));
  }
  if (filters !== layoutCache.filters || !document.querySelector(".canvas")) {
    const minScale = nodes.length <= SMALL_GRAPH_MAX_NODES ? SMALL_GRAPH_MIN_SCALE : undefined;
    queueMicrotask(() => zoomToFit(layoutCache.layout, minScale));
  }
  Object.assign(layoutCache, { topology, filters });
  return layoutCache.layout;
}

function renderToolbar({ nodes }) {
  const { focus: focusedId, depth = "", sources } = route.params;
  const showsSources = sources !== "hidden";
  const renderDepthLink = (value, label) =>
    h("a.chip", { href: buildCurrentUrl({ depth: value }), "aria-current": value === depth && "true" }, label);
  return h(
    "div.toolbar",
    renderSearchBox("q", "Search the graph"),
    h(
      "button.chip",
      { "aria-pressed": String(showsSources), onclick: () => updateParams({ sources: showsSources ? "hidden" : "" }) },
      renderIcon("source"),
      "Sources",
    ),
    focusedId &&
      h(
        "span.chips",
        h(
          "a.chip",
          { href: buildCurrentUrl({ focus: "", depth: "" }), title: "Show the whole graph" },
          h("span", "Around ", renderPipelineName(nodes.find((node) => node.id === focusedId)?.label ?? focusedId)),
          renderIcon("close"),
        ),
        renderDepthLink("1", "1 step"),
        renderDepthLink("2", "2 steps"),
        renderDepthLink("", "All the way"),
      ),
    h("span.muted", formatCount(nodes.filter((node) => !node.source).length, "pipeline")),
  );
}

function renderZoomControls(layout) {
  const renderButton = (iconName, label, key, onclick) =>
    h(
      "button.icon-button",
      { onclick, title: `${label} (${key})`, "aria-label": label, "data-shortcut": key },
      renderIcon(iconName),
    );
  return h(
    "div.zoom.card",
    renderButton("plus", "Zoom in", "+", () => zoomBy(1.4)),
    renderButton("minus", "Zoom out", "-", () => zoomBy(1 / 1.4)),
    renderButton("fit", "Fit", "0", () => zoomToFit(layout)),
  );
}

const renderLegend = () =>
  h(
    "div.legend",
    Object.entries(EDGE_LABELS).map(([type, label]) =>
      h("span", svg("svg", { width: 26, height: 8, class: type }, svg("path", { d: "M0 4h26" })), label),
    ),
  );

function renderInspector(node) {
  const pipeline = isLocalPipeline(node) && subscribe("pipelines").value?.find(({ id }) => id === node.id);
  return h(
    "aside.inspector.card",
    h(
      "div.node-summary",
      h(
        "div.title",
        h("h2", renderPipelineName(node.label)),
        node.state ? renderStatusPill(node.state) : h("span.tag", node.kind),
        node.project && h("span.tag", node.project),
        pipeline?.title && h("span.muted", pipeline.title),
      ),
      pipeline && renderStatusSummary(pipeline),
    ),
    h(
      "div.chips",
      isLocalPipeline(node) && h("a.button.primary", { href: buildPipelineUrl(node.id) }, "Open"),
      h(
        "a.button",
        { href: buildCurrentUrl({ focus: node.id, node: "", q: "" }), "data-shortcut": "f" },
        "Focus",
        h("kbd", "f"),
      ),
      h(
        "button.icon-button",
        { onclick: () => updateParams({ node: "" }), "aria-label": "Close", "data-shortcut": "Escape" },
        renderIcon("close"),
      ),
    ),
  );
}
