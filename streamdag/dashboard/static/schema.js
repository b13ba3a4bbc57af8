// The Schema tab: the type, keys, constraints and lineage of each published field.

import { renderCard, renderTable } from "./components.js";
import { h } from "./dom.js";
import { formatCount, splitPath } from "./format.js";
import { buildPipelineUrl } from "./route.js";
import { renderPublishedTables } from "./tables.js";

const MAX_ORIGINS = 6;

export const renderSchemaTab = (pipeline) => renderPublishedTables(pipeline, (tables) => tables.map(renderSchema));

function renderSchema({ name, schema, origins }) {
  const hasLineage = origins.some(Boolean);
  const renderField = (field, index) =>
    h(
      "tr",
      h(
        "td",
        h("span.code", String(field.name)),
        h("small", [field.title, field.description].filter(Boolean).join(". ")),
      ),
      h(
        "td",
        field.type ?? "string",
        field.format && field.format !== "default" && h("span.muted", ` ${field.format}`),
      ),
      h("td", h("span.chips", [...renderConstraints(field, schema)])),
      hasLineage && h("td.origins", origins[index] && renderOrigins(origins[index])),
    );
  return renderCard(
    name,
    h("span.muted", formatCount(schema.fields.length, "field")),
    renderTable("fields", ["Field", "Type", "Rules", hasLineage && "Comes from"], schema.fields.map(renderField)),
  );
}

function* renderConstraints(field, schema) {
  if (schema.primaryKey.includes(field.name)) yield h("span.tag.key", "primary key");
  for (const { fields, reference } of schema.foreignKeys) {
    const index = [fields].flat().indexOf(field.name);
    const parentField = [reference.resource, [reference.fields].flat()[index]].filter(Boolean).join(".");
    if (index >= 0) yield h("span.tag.key", { title: reference.pipeline }, `refers to ${parentField}`);
  }
  for (const [name, value] of Object.entries(field.constraints ?? {})) {
    if (value !== false) yield h("span.tag", value === true ? name : `${name} ${[value].flat().join(", ")}`);
  }
}

function renderOrigins({ direct: inputs, first: sources }) {
  if (!inputs.length) return h("span.muted", "No other column");
  // A dump often has the same file name as its source. An ambiguous name is shown with its directory.
  const tablePaths = [...new Set([...inputs, ...sources].flatMap((node) => node.table ?? []))];
  const formatTablePath = (path) => {
    const { name } = splitPath(path);
    return tablePaths.some((other) => other !== path && splitPath(other).name === name) ? path : name;
  };
  const renderNodes = (nodes) => [
    nodes.slice(0, MAX_ORIGINS).map((node) => renderOrigin(node, formatTablePath)),
    nodes.length > MAX_ORIGINS && h("span.muted", `and ${nodes.length - MAX_ORIGINS} more`),
  ];
  return h("span.chips", renderNodes(inputs), sources.length > 0 && [h("span.muted", "from"), renderNodes(sources)]);
}

function renderOrigin({ kind, label, table, column, how: edgeType, pipelines }, formatTablePath) {
  if (kind === "opaque") return h("span.tag", { title: "The step does not declare the columns that it reads." }, label);
  const content = [
    h("span", h("span.directory", `${formatTablePath(table)} `), column),
    edgeType === "computed" && h("em", edgeType),
  ];
  const localPipelineId = pipelines.find((id) => id.startsWith("./"));
  return localPipelineId
    ? h("a.chip", { href: buildPipelineUrl(localPipelineId, { tab: "schema" }), title: label }, content)
    : h("span.chip", { title: label }, content);
}
