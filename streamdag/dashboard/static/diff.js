// The Diff tab: the published output against the previous version, or a rejected run against the published output.

import {
  renderCard,
  renderCellValue,
  renderEmptyState,
  renderMessage,
  renderResource,
  renderTable,
} from "./components.js";
import { h } from "./dom.js";
import { formatCount, formatNumber, formatTimestamp } from "./format.js";
import { subscribeToOutput } from "./tables.js";

export const renderDiffTab = (pipeline) =>
  renderResource(subscribeToOutput("diff", pipeline), (diff) => [
    h(
      "p.diff-summary",
      "The ",
      h("strong", diff.new.status),
      ` run of ${formatTimestamp(diff.new.started)}, against ${describeBaseline(diff.old)}.`,
    ),
    diff.accept && h("p.notice.warning", "To publish it, run ", renderMessage(diff.accept)),
    diff.notes.map((note) => h("p.muted", note)),
    diff.tables.length
      ? diff.tables.map(renderTableDiff)
      : renderEmptyState("No tables", "Neither version has any to compare."),
  ]);

function describeBaseline({ status, started }) {
  if (started) return `the run of ${formatTimestamp(started)}`;
  return status === "published" ? "what is published" : "nothing, as no earlier version is kept";
}

const renderCountPill = (variant, sign, count, label) =>
  count > 0 && h("span.pill", { class: variant }, `${sign}${formatNumber(count)} ${label}`);

function renderTableDiff(table) {
  const rowCount = formatCount(table.new_rows ?? table.old_rows, "row");
  if (table.status !== "changed") {
    const status = table.status === "same" ? "Unchanged" : `Table ${table.status}`;
    return renderCard(table.name, h("span.muted", `${status}, ${rowCount}`));
  }
  const schemaChanges = [
    Object.entries(table.fields_added).map(([name, type]) => h("span.pill.success", `+ field ${name} (${type})`)),
    Object.entries(table.fields_removed).map(([name, type]) => h("span.pill.danger", `− field ${name} (${type})`)),
    Object.entries(table.types_changed).map(([name, type]) =>
      h("span.pill.warning", `field ${name}: ${type.old} → ${type.new}`),
    ),
  ];
  const keyDescription = table.key.length ? `matched by ${table.key.join(", ")}` : "with no primary key to match by";
  return renderCard(
    table.name,
    h("span.muted", `${rowCount}, from ${formatNumber(table.old_rows)}, ${keyDescription}`),
    h(
      "div.chips.padded",
      renderCountPill("success", "+", table.added, "added"),
      renderCountPill("danger", "−", table.removed, "removed"),
      renderCountPill("warning", "", table.changed, "changed"),
      schemaChanges,
    ),
    renderSamples(table),
  );
}

function renderSamples(table) {
  const { added, removed, changed } = table.samples;
  const sampleRows = [...added, ...removed, ...changed.flatMap((change) => [change.key, change.new])];
  const fieldNames = [...new Set(sampleRows.flatMap(Object.keys))];
  const renderRow = (variant, sign, renderCell) =>
    h(
      "tr",
      { class: variant },
      h("td.position", sign),
      fieldNames.map((name) => h("td", renderCell(name))),
    );
  const rows = [
    ...added.map((row) => renderRow("success", "+", (name) => renderOptionalCell(row, name))),
    ...removed.map((row) => renderRow("danger", "−", (name) => renderOptionalCell(row, name))),
    ...changed.map((change) => renderRow("warning", "~", (name) => renderChangedCell(change, name))),
  ];
  if (!rows.length) return null;
  const omittedCount = table.added + table.removed + table.changed - rows.length;
  return [
    renderTable("grid.samples", [h("th.position"), ...fieldNames], rows),
    omittedCount > 0 && h("p.muted.padded", `And ${formatNumber(omittedCount)} more.`),
  ];
}

const renderOptionalCell = (row, fieldName) => Object.hasOwn(row, fieldName) && renderCellValue(row[fieldName]);

const renderChangedCell = (change, fieldName) =>
  Object.hasOwn(change.new, fieldName)
    ? [h("del", renderCellValue(change.old[fieldName])), " ", h("ins", renderCellValue(change.new[fieldName]))]
    : renderOptionalCell(change.key, fieldName);
