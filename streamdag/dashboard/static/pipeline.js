// The pipeline page: its header, its properties and neighbors, and its tabs.

import { subscribe } from "./api.js";
import {
  getPipelineState,
  getVariant,
  renderCard,
  renderMessage,
  renderPipelineName,
  renderResource,
  renderStatusIcon,
  renderStatusPill,
  renderTime,
} from "./components.js";
import { renderDiffTab } from "./diff.js";
import { h } from "./dom.js";
import { formatNumber } from "./format.js";
import { renderIcon } from "./icons.js";
import { buildPipelineUrl, buildUrl, route } from "./route.js";
import { renderRunsTab } from "./runs.js";
import { renderSchemaTab } from "./schema.js";
import { renderDataTab } from "./tables.js";
import { renderWindowsTab } from "./windows.js";

const MAX_NEIGHBORS = 8;

export const renderPipelinePage = () =>
  h("div.page", renderResource(subscribe("pipeline", { id: route.params.id ?? "" }), renderPipeline));

function renderPipeline(pipeline) {
  const tabs = [
    { name: "", label: "Runs", render: renderRunsTab },
    pipeline.windows && { name: "windows", label: "Windows", render: renderWindowsTab },
    { name: "data", label: "Data", render: renderDataTab },
    { name: "schema", label: "Schema", render: renderSchemaTab },
    !pipeline.windows && { name: "diff", label: "Diff", render: renderDiffTab },
    { name: "spec", label: "Spec", render: renderSpecTab },
  ].filter(Boolean);
  const selectedTab = tabs.find((tab) => tab.name === route.params.tab) ?? tabs[0];
  const renderTabLink = (tab, index) =>
    h(
      "a",
      {
        href: buildPipelineUrl(pipeline.id, { tab: tab.name }),
        "aria-current": tab === selectedTab && "page",
        "data-shortcut": index + 1,
        title: `Key ${index + 1}`,
      },
      tab.label,
    );
  return [
    h(
      "div.heading.nowrap",
      h(
        "div.title",
        h("h1", renderPipelineName(pipeline.id)),
        renderStatusPill(getPipelineState(pipeline)),
        pipeline.stage && h("span.tag", { title: "Stage" }, pipeline.stage),
      ),
      h("a.button", { href: buildUrl("graph", { focus: pipeline.id }) }, "Show in graph", h("kbd", "g")),
    ),
    (pipeline.title || pipeline.description) &&
      h(
        "div.description",
        pipeline.title && h("p.subtitle", pipeline.title),
        pipeline.description && h("p", pipeline.description),
      ),
    renderProperties(pipeline),
    renderReasons(pipeline),
    h("nav.tabs", tabs.map(renderTabLink)),
    h("div.tab", { "data-key": `tab ${selectedTab.name}` }, selectedTab.render(pipeline)),
  ];
}

function renderProperties({ id, graph, last_success, row_count, next_run, crontab }) {
  const nodes = new Map(graph.nodes.map((node) => [node.id, node]));
  const dataEdges = graph.edges.filter((edge) => edge.type !== "constraint");
  const foreignKeyEdges = graph.edges.filter((edge) => edge.type === "constraint");
  const renderNeighbors = (candidateEdges, pipelineEnd, neighborEnd) => {
    const edges = candidateEdges.filter((edge) => edge[pipelineEnd] === id);
    if (!edges.length) return null;
    const omittedCount = edges.length - MAX_NEIGHBORS;
    return h(
      "span.chips",
      edges.slice(0, MAX_NEIGHBORS).map((edge) => renderNeighbor(nodes.get(edge[neighborEnd]), edge)),
      omittedCount > 0 && h("a.chip", { href: buildUrl("graph", { focus: id, depth: 1 }) }, `${omittedCount} more`),
    );
  };
  const properties = {
    "Last success": last_success ? renderTime(last_success) : "Never",
    Rows: row_count !== null && formatNumber(row_count),
    "Next run": next_run && [renderTime(next_run), " ", h("code", { title: "In UTC" }, crontab)],
    Reads: renderNeighbors(dataEdges, "to", "from") ?? (nodes.get(id)?.inputs_known === false && "Unknown sources"),
    Feeds: renderNeighbors(dataEdges, "from", "to"),
    "Keys refer to": renderNeighbors(foreignKeyEdges, "to", "from"),
    "Referred to by": renderNeighbors(foreignKeyEdges, "from", "to"),
  };
  return h(
    "dl.properties",
    Object.entries(properties).map(([label, content]) => content && h("div", h("dt", label), h("dd", content))),
  );
}

function renderNeighbor(node, edge) {
  const content = [
    node.source ? renderIcon("source") : renderStatusIcon(node.state),
    h("span", node.label.replace(/^\.\//, "")),
    edge.contract && h("em", edge.contract),
  ];
  return node.source || node.project
    ? h("span.chip", { title: node.label }, content)
    : h("a.chip", { href: buildPipelineUrl(node.id) }, content);
}

function renderReasons({ errors = [], reasons = [], state, live }) {
  const items = [...errors, ...reasons].map((message) => h("li", renderMessage(message)));
  if (!items.length || live.length) return null;
  const displayedState = errors.length || state === "blocked" ? state : "dirty";
  return h(
    "section.notice",
    { class: getVariant(displayedState) },
    h("h2", errors.length ? "It cannot run" : `Why it is ${displayedState}`),
    h("ul", items),
  );
}

const renderSpecTab = ({ id }) =>
  renderResource(subscribe("spec", { id }), ({ text, where: specLocation }) =>
    renderCard("As it was read", h("span.muted", specLocation), h("pre.text", { tabindex: 0 }, highlightKeys(text))),
  );

const highlightKeys = (yaml) =>
  yaml.split(/(?<=^[ -]*)([\w.-]+:)(?= |$)/m).map((part, index) => (index % 2 ? h("span.yaml-key", part) : part));
