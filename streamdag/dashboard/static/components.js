// Components that several pages share.

import { fetchResource } from "./api.js";
import { h } from "./dom.js";
import { capitalize, formatRelativeTime, formatTimestamp, splitPath } from "./format.js";
import { renderIcon } from "./icons.js";
import { route, updateParams } from "./route.js";

/** In order of priority. */
export const PIPELINE_STATES = ["running", "failed", "invalid", "blocked", "dirty", "clean"];
/** A variant names both a CSS class and an icon. */
const STATES_BY_VARIANT = {
  success: ["clean", "succeeded", "passed", "applied", "added"],
  danger: ["failed", "error", "removed"],
  warning: ["dirty", "warned", "pending", "changed"],
  blocked: ["blocked"],
  invalid: ["invalid"],
  running: ["running"],
};

export const getVariant = (state) =>
  Object.keys(STATES_BY_VARIANT).find((variant) => STATES_BY_VARIANT[variant].includes(state)) ?? "neutral";

export const getPipelineState = (pipeline) => (pipeline.live.length ? "running" : pipeline.state);

export const renderStatusIcon = (state) =>
  h(
    "span.status-icon",
    { class: getVariant(state), role: "img", "aria-label": state },
    renderIcon(state === "warned" ? "invalid" : getVariant(state)),
  );

export const renderStatusPill = (state) =>
  h("span.pill", { class: getVariant(state) }, renderIcon(getVariant(state)), capitalize(state));

export const renderTime = (timestamp) =>
  h("time", { title: formatTimestamp(timestamp) }, formatRelativeTime(timestamp));

/** Renders the parts of `text` that are in backticks as code. */
export const renderMessage = (text) =>
  text.split(/`([^`\n]+)`/).map((part, index) => (index % 2 ? h("code", part) : part));

export function renderPipelineName(id) {
  const { directory, name } = splitPath(id);
  return h("span.name", h("bdi", { dir: "ltr" }, h("span.directory", directory), name));
}

export const renderCard = (title, headerContent, ...body) =>
  h("section.card", { "data-key": title }, h("header", h("h2", title), headerContent), body);

export const renderEmptyState = (title, ...description) => h("div.empty", h("strong", title), h("p", description));

/** Renders the value of `resource` with `renderValue`, or else its loading or error state. */
export function renderResource(resource, renderValue) {
  if (resource.value) return renderValue(resource.value);
  if (!resource.error) {
    return h("div.empty.loading", { role: "status" }, renderStatusIcon("running"), h("p", "Loading…"));
  }
  if (resource.isForbidden) {
    return h("div.empty", renderIcon("lock"), h("strong", "Not shown here"), h("p", resource.error));
  }
  return h(
    "div.empty",
    h("strong", "Nothing to show"),
    h("p.preformatted", renderMessage(resource.error)),
    resource.once && h("button.button", { onclick: () => fetchResource(resource) }, "Try again"),
  );
}

export const renderSearchBox = (paramName, label) =>
  h(
    "label.search",
    renderIcon("search"),
    h("input", {
      type: "search",
      placeholder: label,
      "aria-label": label,
      spellcheck: "false",
      autocomplete: "off",
      value: route.params[paramName] ?? "",
      oninput: (event) => updateParams({ [paramName]: event.target.value }),
    }),
    h("kbd", "/"),
  );

/** Each of `headings` is a string, a `th` element, or false to omit the column. */
export function renderTable(className, headings, rows) {
  const headerCells = headings
    .filter((heading) => heading !== false)
    .map((heading) => (heading instanceof Node ? heading : h("th", heading)));
  return h(
    "div.scroll-container",
    { tabindex: 0 },
    h(`table.${className}`, h("thead", h("tr", headerCells)), h("tbody", rows)),
  );
}

export const renderCellValue = (text) => (text === null ? h("span.null", "null") : text);
