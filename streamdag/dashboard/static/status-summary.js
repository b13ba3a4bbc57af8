// A summary of a pipeline's status in at most two lines: its progress, its error or why it is dirty.

import { renderMessage } from "./components.js";
import { h } from "./dom.js";
import { formatCount, formatDuration } from "./format.js";

export function renderStatusSummary(pipeline) {
  const [message, ...others] = listStatusMessages(pipeline);
  const remainder = others.length > 0 && h("span.muted", ` and ${others.length} more`);
  return message && h("p.status-summary", renderMessage(message), remainder);
}

function listStatusMessages({ state, live, last_error, errors = [], reasons = [], windows }) {
  if (live.length > 1) return [`${formatCount(live.length, "window")} at once`];
  if (live.length) return [formatProgress(live[0])];
  if (state === "failed" && last_error) return [last_error];
  if (errors.length || reasons.length) return [...errors, ...reasons];
  return windows ? [formatWindowCounts(windows)] : []; // under restricted access, there are counts but no reasons
}

function formatProgress({ steps, started, at: updatedAt }) {
  const step = steps.find(({ done }) => !done);
  const phase = steps.length ? "Finishing" : "Starting";
  const activity = step ? `${step.name} has sent ${formatCount(step.rows, "row")}` : phase;
  return `${activity}, after ${formatDuration(updatedAt - started)}`;
}

function formatWindowCounts(counts) {
  const status = ["error", "pending", "blocked"].find((name) => counts[name]) ?? "applied";
  return `${formatCount(counts[status], "window")} ${status === "error" ? "failed" : status}`;
}
