// The list page: every pipeline, with its state and the reason for it.

import { subscribe } from "./api.js";
import {
  getPipelineState,
  getVariant,
  PIPELINE_STATES,
  renderEmptyState,
  renderPipelineName,
  renderResource,
  renderSearchBox,
  renderStatusIcon,
  renderStatusPill,
  renderTime,
} from "./components.js";
import { h } from "./dom.js";
import { capitalize, formatDuration, formatNumber, formatTimestamp, matchesQuery } from "./format.js";
import { buildPipelineUrl, route, updateParams } from "./route.js";
import { renderStatusSummary } from "./status-summary.js";

const COLUMN_LABELS = {
  state: "State",
  name: "Pipeline",
  reason: "Why",
  recent: "Recent runs",
  rows: "Rows",
  last: "Last run",
  next: "Next run",
};
const SORT_KEYS = new Map([
  ["state", (pipeline) => PIPELINE_STATES.indexOf(getPipelineState(pipeline))],
  ["name", () => 0], // ties are sorted by id
  ["rows", (pipeline) => -(pipeline.row_count ?? -1)],
  ["last", (pipeline) => -(pipeline.recent[0]?.started ?? 0)],
  ["next", (pipeline) => pipeline.next_run ?? Number.MAX_VALUE],
]);
const SHORTCUT_HINTS = [
  { keys: ["j", "k"], action: "move" },
  { keys: ["Enter"], action: "open" },
  { keys: ["/"], action: "search" },
  { keys: ["g"], action: "graph" },
  { keys: ["p"], action: "pipelines" },
];
const compareIds = new Intl.Collator(undefined, { numeric: true }).compare;

export const renderListPage = () => h("div.page", renderResource(subscribe("pipelines"), renderList));

function renderList(pipelines) {
  if (!pipelines.length) {
    const description = ["Write a ", h("code", "pipeline-spec.yaml"), " in this project, and it will show here."];
    return renderEmptyState("No pipelines yet", description);
  }
  const { q: query, state, sort } = route.params;
  const matches = pipelines.filter(({ id, title, description, stage }) =>
    matchesQuery(query, id, title, description, stage),
  );
  const getSortKey = SORT_KEYS.get(sort) ?? SORT_KEYS.get("state");
  const visible = filterByState(matches, state).sort((a, b) => getSortKey(a) - getSortKey(b) || compareIds(a.id, b.id));
  return [
    h("div.heading", h("h1", "Pipelines"), renderSearchBox("q", "Search pipelines")),
    renderStateTiles(matches),
    h(
      "div.card",
      visible.length
        ? renderPipelineTable(visible)
        : renderEmptyState("No pipeline matches", "Try other words, or another state."),
    ),
    h("footer.shortcuts", SHORTCUT_HINTS.map(renderShortcutHint)),
  ];
}

const filterByState = (pipelines, state) =>
  pipelines.filter((pipeline) => !state || getPipelineState(pipeline) === state);

const renderShortcutHint = ({ keys, action }) => h("span", ...keys.map((key) => h("kbd", key)), action);

function renderStateTiles(pipelines) {
  const selectedState = route.params.state ?? "";
  return h(
    "div.tiles",
    ["", ...PIPELINE_STATES].map((state) => {
      const count = filterByState(pipelines, state).length;
      return h(
        "button.tile",
        {
          class: count ? getVariant(state) : "neutral zero",
          "aria-pressed": String(state === selectedState),
          onclick: () => updateParams({ state: state === selectedState ? "" : state }),
        },
        h("span.label", state && renderStatusIcon(state), capitalize(state || "all")),
        h("strong", formatNumber(count)),
        h("span.proportion", { style: `width: ${(100 * count) / (pipelines.length || 1)}%` }),
      );
    }),
  );
}

function renderPipelineTable(pipelines) {
  const headerCells = Object.entries(COLUMN_LABELS).map(([column, label]) =>
    h(
      "th",
      { class: column, "aria-sort": (route.params.sort || "state") === column && "other" },
      SORT_KEYS.has(column) ? h("button", { onclick: () => updateParams({ sort: column }) }, label) : label,
    ),
  );
  return h("table.pipelines", h("thead", h("tr", headerCells)), h("tbody", pipelines.map(renderPipelineRow)));
}

function renderPipelineRow(pipeline) {
  const { id } = pipeline;
  const [lastRun] = pipeline.recent;
  return h(
    "tr",
    { "data-key": id },
    h("td.state", renderStatusPill(getPipelineState(pipeline))),
    h(
      "td.name",
      h("a", { href: buildPipelineUrl(id), "data-navigable": "", title: id }, renderPipelineName(id)),
      h("small", pipeline.stage && h("span.tag", pipeline.stage), pipeline.title),
    ),
    h("td.reason", renderStatusSummary(pipeline)),
    h("td.recent", renderRunChart(pipeline.recent)),
    h("td.rows", pipeline.row_count !== null && formatNumber(pipeline.row_count)),
    h("td.last", lastRun && [renderTime(lastRun.started), h("small", formatDuration(lastRun.seconds))]),
    h("td.next", pipeline.next_run && renderTime(pipeline.next_run)),
  );
}

function renderRunChart(runs) {
  const maxSeconds = Math.max(0.001, ...runs.map((run) => run.seconds));
  return h(
    "span.bars",
    { role: "img", "aria-label": runs.map((run) => run.status).join(", ") || "none" },
    runs.toReversed().map((run) =>
      h("i", {
        class: getVariant(run.status),
        style: `height: ${Math.round(25 + (75 * run.seconds) / maxSeconds)}%`,
        title: `${formatTimestamp(run.started)}: ${run.status} in ${formatDuration(run.seconds)}`,
      }),
    ),
  );
}
