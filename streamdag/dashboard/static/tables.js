// The Data tab: the first rows of each published table.

import { subscribe } from "./api.js";
import {
  renderCard,
  renderCellValue,
  renderEmptyState,
  renderResource,
  renderSearchBox,
  renderTable,
} from "./components.js";
import { h } from "./dom.js";
import { formatCount, formatNumber, matchesQuery } from "./format.js";
import { buildCurrentUrl, route } from "./route.js";

/** Reading tables is expensive, so the resource is not polled. Its URL changes with each new run. */
export const subscribeToOutput = (path, { id, runs }) =>
  subscribe(path, { id, after: runs[0]?.run ?? "" }, { once: true });

export const renderPublishedTables = (pipeline, renderTables) =>
  renderResource(subscribeToOutput("tables", pipeline), ({ tables, left_out: omittedCount }) =>
    tables.length
      ? [renderTables(tables), omittedCount > 0 && h("p.muted", `${formatCount(omittedCount, "more table")} left out.`)]
      : renderEmptyState("No tables", "The pipeline has published none."),
  );

export const renderDataTab = (pipeline) =>
  renderPublishedTables(pipeline, (tables) => {
    const selectedTable = tables.find((table) => table.name === route.params.table) ?? tables[0];
    const links = tables.map((table) => renderTableLink(table, table === selectedTable));
    return [tables.length > 1 && h("nav.chips", links), renderPreview(selectedTable)];
  });

const renderTableLink = ({ name, row_count }, isSelected) =>
  h(
    "a.chip",
    { href: buildCurrentUrl({ table: name }), "aria-current": isSelected && "true", "data-navigable": "activate" },
    h("span", name),
    row_count !== null && h("em", formatNumber(row_count)),
  );

function renderPreview({ name, schema, rows, row_count, error }) {
  const columnClasses = schema.fields.map((field) => ["integer", "number"].includes(field.type) && "number");
  const total = row_count === null ? "" : ` of ${formatNumber(row_count)}`;
  const caption =
    rows.length === row_count ? formatCount(row_count, "row") : `The first ${formatNumber(rows.length)}${total}`;
  const headings = schema.fields.map((field, index) =>
    h("th", { class: columnClasses[index] }, String(field.name), h("small", field.type ?? "string")),
  );
  const renderRow = (row, rowIndex) =>
    matchesQuery(route.params.find, ...row) &&
    h(
      "tr",
      h("td.position", rowIndex + 1),
      row.map((text, index) => h("td", { class: columnClasses[index] }, renderCellValue(text))),
    );
  return renderCard(
    name,
    [h("span.muted", caption), renderSearchBox("find", "Filter these rows")],
    error && h("pre.notice.danger.error", error),
    renderTable("grid", [h("th.position"), ...headings], rows.map(renderRow)),
  );
}
