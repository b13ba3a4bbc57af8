// The Windows tab: a calendar with a row for each hour, day, month or year, depending on the windows' duration.

import { subscribe } from "./api.js";
import {
  getVariant,
  renderCard,
  renderEmptyState,
  renderMessage,
  renderResource,
  renderStatusIcon,
  renderStatusPill,
} from "./components.js";
import { h } from "./dom.js";
import { formatNumber } from "./format.js";
import { buildCurrentUrl, route, updateParams } from "./route.js";

const HOUR_MS = 3_600_000;
// A window's row label is its ISO 8601 start time up to index `rowEnd`. Its column label continues to `columnEnd`.
const CALENDAR_LAYOUTS = [
  { maxDuration: HOUR_MS / 4 - 1, rowEnd: 13, columnEnd: 16, minColumns: 0 },
  { maxDuration: 12 * HOUR_MS, rowEnd: 10, columnEnd: 16, minColumns: 0 },
  { maxDuration: 20 * 24 * HOUR_MS, rowEnd: 7, columnEnd: 10, minColumns: 31 },
  { maxDuration: Infinity, rowEnd: 4, columnEnd: 7, minColumns: 12 },
];

export function renderWindowsTab({ id, windows: counts }) {
  const page = Number(route.params.page) || 0;
  return renderResource(subscribe("windows", { id, page }), ({ windows, cron, timezone, has_earlier }) => {
    if (!windows.length) return renderEmptyState("No windows", "None has ended yet.");
    const selectedWindow =
      windows.find(({ since }) => since === route.params.window) ??
      windows.find(({ status }) => status === "error") ??
      windows.find(({ status }) => status !== "applied") ??
      windows.at(-1);
    return [
      h(
        "div.chips",
        Object.entries(counts).map(
          ([status, count]) =>
            count > 0 && h("span.chip", renderStatusIcon(status), `${formatNumber(count)} ${status}`),
        ),
        has_earlier && h("a.chip", { href: buildCurrentUrl({ page: page + 1 }) }, "← Earlier"),
        page > 0 && h("a.chip", { href: buildCurrentUrl({ page: page - 1 }) }, "Later →"),
      ),
      renderCard(
        "Windows",
        h("span.muted", h("code", cron), ` in ${timezone}`),
        renderWindowDetails(selectedWindow),
        renderCalendar(windows, selectedWindow),
      ),
    ];
  });
}

const renderWindowDetails = ({ status, since, until, reason }) =>
  h(
    "div.window",
    renderStatusPill(status),
    h("span.code", `${since} to ${until}`),
    reason && h("p.preformatted", renderMessage(reason)),
  );

const renderWindowButton = ({ status, since }, isSelected) =>
  h("button", {
    class: getVariant(status),
    title: `${since}: ${status}`,
    "aria-label": `${since}: ${status}`,
    "aria-current": isSelected && "true",
    "data-navigable": "activate",
    tabindex: isSelected ? 0 : -1,
    onclick: () => updateParams({ window: since }),
  });

function renderCalendar(windows, selectedWindow) {
  const minDuration = Math.min(...windows.map(({ since, until }) => Date.parse(until) - Date.parse(since)));
  // The negated comparison selects the first layout if the duration is NaN.
  const { rowEnd, columnEnd, minColumns } = CALENDAR_LAYOUTS.find(({ maxDuration }) => !(minDuration > maxDuration));
  const getRowLabel = ({ since }) => since.slice(0, rowEnd);
  const getColumnLabel = ({ since }) => since.slice(rowEnd + 1, columnEnd);
  const fixedColumns = Array.from({ length: minColumns }, (_, index) => String(index + 1).padStart(2, "0"));
  const columns = [...new Set([...fixedColumns, ...windows.map(getColumnLabel)])].sort();
  // A time label is wider than a cell. Up to 8 columns are widened; with more, only some columns are labelled.
  const hasTimeLabels = columns[0].length > 2;
  const isWide = hasTimeLabels && columns.length <= 8;
  const labelInterval = Math.ceil(columns.length / 31) * (hasTimeLabels && !isWide ? 3 : 1);
  const headerCells = columns.map((label, index) => h("th", index % labelInterval === 0 && h("span", label)));
  const renderButton = (timeWindow) => renderWindowButton(timeWindow, timeWindow === selectedWindow);
  const rows = [...Map.groupBy(windows, getRowLabel)].map(([rowLabel, rowWindows]) => {
    const windowsByColumn = Map.groupBy(rowWindows, getColumnLabel); // an hour repeats when daylight saving time ends
    return h(
      "tr",
      h("th", rowLabel.replace("T", " ")),
      columns.map((label) => h("td", windowsByColumn.get(label)?.map(renderButton))),
    );
  });
  return h(
    "div.scroll-container.padded",
    h("table.calendar", { class: isWide && "wide" }, h("thead", h("tr", h("th"), headerCells)), h("tbody", rows)),
  );
}
