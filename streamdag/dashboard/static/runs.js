// The Runs tab: a pipeline's history, and the selected run, which may be in progress.

import { subscribe } from "./api.js";
import {
  renderCard,
  renderEmptyState,
  renderMessage,
  renderResource,
  renderSearchBox,
  renderStatusIcon,
  renderTable,
  renderTime,
} from "./components.js";
import { h } from "./dom.js";
import { capitalize, formatCount, formatDuration, formatNumber, formatTimestamp, matchesQuery } from "./format.js";
import { buildPipelineUrl, route } from "./route.js";

export function renderRunsTab(pipeline) {
  const liveRuns = pipeline.live.filter((live) => !pipeline.runs.some((finished) => finished.run === live.run));
  const runs = [...liveRuns.map(normalizeLiveRun), ...pipeline.runs.map(normalizeFinishedRun)];
  if (!runs.length) return renderEmptyState("It has not run yet", "Its runs will show here as they happen.");
  const selectedRun = runs.find((run) => run.run === route.params.run) ?? runs[0];
  const renderRunLink = (run, index) =>
    h(
      "a",
      {
        // The latest run's link has no run id, so that the page switches to each new run.
        href: buildPipelineUrl(pipeline.id, index > 0 ? { run: run.run } : {}),
        "aria-current": run === selectedRun && "true",
        "data-navigable": "activate",
        "data-key": run.run,
      },
      renderStatusIcon(run.status),
      h("span", run.window ? run.window.slice(0, 16).replace("T", " ") : renderTime(run.started)),
      h("span.muted", formatDuration(run.seconds)),
    );
  return h(
    "div.runs",
    h("nav.history.card", { "aria-label": "History" }, runs.map(renderRunLink)),
    h(
      "div.run",
      renderSummary(selectedRun),
      renderSteps(selectedRun),
      renderChecks(selectedRun),
      renderStats(selectedRun),
      renderLog(pipeline.id, selectedRun),
    ),
  );
}

const normalizeLiveRun = (run) => ({ ...run, status: "running", seconds: run.at - run.started });
const normalizeFinishedRun = (run) => ({
  ...run,
  steps: run.rows.map(([name, rows], index) => ({ name, rows, seconds: run.step_seconds[index] })),
});

function renderSummary({ status, seconds, started, window, reasons = [], error }) {
  const preposition = { running: "for", succeeded: "in" }[status] ?? "after";
  const details = [formatTimestamp(started), window && `window ${window}`, reasons.join("; ")];
  return h(
    "section.run-summary",
    h("h2", renderStatusIcon(status), `${capitalize(status)} ${preposition} ${formatDuration(seconds)}`),
    h("p.muted", details.filter(Boolean).join(" · ")),
    error && h("pre.notice.danger.error", error),
  );
}

/** Returns a function that renders a step's `metric` as two cells: the value, and a bar relative to the maximum. */
function createMetricRenderer(steps, metric, variant, formatValue) {
  const maxValue = Math.max(...steps.map((step) => step[metric] ?? 0));
  return (step) => [
    h("td.number", step[metric] !== undefined && formatValue(step[metric])),
    h("td.meter", h("i", { class: variant, style: `width: ${(100 * (step[metric] ?? 0)) / (maxValue || 1)}%` })),
  ];
}

function renderSteps({ steps, status, seconds }) {
  if (!steps.length) return null;
  const isLive = status === "running";
  const renderRowCount = createMetricRenderer(steps, "rows", "running", formatNumber);
  const renderCpuTime = createMetricRenderer(steps, "seconds", "neutral", formatDuration);
  const renderRate = (step) => [
    h("td.number", !step.done && `${formatNumber(Math.round(step.rows / seconds))} / s`),
    h("td.meter"),
  ];
  const headings = [
    "",
    "Step",
    h("th.number", "Rows sent"),
    h("th.meter"),
    h("th.number", isLive ? "Rate" : "CPU time"),
    h("th.meter"),
  ];
  const rows = steps.map((step, index) =>
    h(
      "tr",
      h("td.position", isLive ? renderStatusIcon(step.done ? "succeeded" : "running") : index + 1),
      h("td.code", step.name),
      renderRowCount(step),
      isLive ? renderRate(step) : renderCpuTime(step),
    ),
  );
  return renderCard("Steps", null, renderTable("steps", headings, rows));
}

function renderChecks({ checks = [] }) {
  if (!checks.length) return null;
  const passedCount = checks.filter((check) => check.status === "passed").length;
  const summary = h("span.muted", `${passedCount} of ${checks.length} passed`);
  return renderCard("Checks", summary, h("ul.checks", checks.map(renderCheck)));
}

const renderCheck = (check) =>
  h(
    "li",
    renderStatusIcon(check.status),
    h(
      "div",
      h("span.code", check.name),
      " ",
      h("span.muted", check.status),
      check.message && h("p.preformatted", renderMessage(check.message)),
      check.table && h("p.muted", "Its table is in ", h("code", check.table)),
    ),
  );

function renderStats({ stats = [] }) {
  if (!stats.length) return null;
  const items = stats.map(([name, text]) => h("div", h("dt", name), h("dd.code", text)));
  return renderCard("Stats", null, h("dl.properties.stats", items));
}

function renderLog(pipelineId, run) {
  const hasLiveLog = run.status === "running" && "log" in run;
  const resource = hasLiveLog
    ? { value: { text: run.log } }
    : subscribe("log", { id: pipelineId, run: run.run }, { once: true });
  const lines = (resource.value?.text ?? "").trimEnd().split("\n");
  if (!lines[0]) lines.shift();
  const matches = route.params.find ? lines.filter((line) => matchesQuery(route.params.find, line)) : lines;
  return renderCard(
    "Log",
    lines.length > 0 && [h("span.muted", formatCount(matches.length, "line")), renderSearchBox("find", "Filter lines")],
    renderResource(resource, () =>
      matches.length
        ? h("div.log", { tabindex: 0 }, h("pre.text", matches.join("\n")))
        : h("p.muted.padded", lines.length ? "No line matches." : "Nothing was logged."),
    ),
  );
}
