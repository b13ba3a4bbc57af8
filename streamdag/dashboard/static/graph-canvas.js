// SVG rendering of a graph's nodes and edges from its layout.

import { getVariant } from "./components.js";
import { svg } from "./dom.js";
import { splitPath } from "./format.js";
import { gestureHandlers, getTransform, isDragEnd, isZoomedOut, panIntoView } from "./graph-camera.js";
import { NODE_SIZE } from "./graph-layout.js";
import { renderIcon } from "./icons.js";
import { buildPipelineUrl, updateParams } from "./route.js";

export const isLocalPipeline = (node) => !node.source && !node.project;

/** If `highlightedIds` is set, all other nodes and their edges are dimmed. */
export function renderCanvas({ nodes, edges }, layout, highlightedIds, selectedNode) {
  const isDimmed = (...ids) => highlightedIds && !ids.every((id) => highlightedIds.has(id));
  const attributes = {
    ...gestureHandlers,
    class: isZoomedOut() && "zoomed-out",
    tabindex: 0,
    "aria-label": "The graph of pipelines",
    onclick(event) {
      if (!isDragEnd(event)) updateParams({ node: event.target.closest(".node")?.dataset.key });
    },
  };
  return svg(
    "svg.canvas",
    attributes,
    svg("defs", ["dependency", "constraint", "source"].map(renderArrowhead)),
    svg(
      "g.graph-content",
      { transform: getTransform() },
      svg(
        "g.edges",
        edges.map((edge, index) => renderEdge(edge, layout.paths[index], isDimmed(edge.from, edge.to))),
      ),
      svg(
        "g.nodes",
        nodes.map((node) => renderNode(node, layout.boxes.get(node.id), isDimmed(node.id), node === selectedNode)),
      ),
    ),
  );
}

const renderArrowhead = (type) =>
  svg(
    "marker",
    { id: `to-${type}`, class: type, viewBox: "0 0 8 8", refX: 7.5, refY: 4, markerWidth: 6, markerHeight: 6 },
    svg("path", { d: "M.5 .5L7.5 4L.5 7.5z" }),
  );

function renderEdge({ type, contract }, path, isDimmed) {
  // A foreign key's edge is offset, because a dependency often connects the same two nodes.
  const points = path.map(([x, y]) => [x, Math.round(y) + (type === "constraint" ? 12 : 0)]);
  const curves = points.slice(1).map(([x, y], index) => {
    const [previousX, previousY] = points[index];
    const isVertical = x === previousX;
    const controlOffset = isVertical ? (index ? -24 : 24) : (x - previousX) / 2;
    const secondControlX = isVertical ? x + controlOffset : x - controlOffset;
    return `C${previousX + controlOffset} ${previousY} ${secondControlX} ${y} ${x} ${y}`;
  });
  const [[x1, y1], [x2, y2]] = points.slice(-2);
  return svg(
    "g.edge",
    { class: isDimmed ? `${type} dimmed` : type },
    svg("path", { d: `M${points[0].join(" ")}${curves.join("")}`, "marker-end": `url(#to-${type})` }),
    contract && svg("text", { x: (x1 + x2) / 2 - 3, y: (y1 + y2) / 2 - 6 }, contract),
  );
}

function renderNode(node, { x, y }, isDimmed, isSelected) {
  const { directory, name } = splitPath(node.label);
  const details = node.source
    ? [directory || node.kind]
    : [directory, node.kind === "temporal" && "windows", node.inputs_known === false && "unknown sources"];
  const subtitle = [node.project, ...details].filter(Boolean).join(" · ");
  const classes = [
    getVariant(node.state),
    !isLocalPipeline(node) && "external",
    isDimmed && "dimmed",
    isSelected && "selected",
  ];
  const openPipeline = () => isLocalPipeline(node) && location.assign(buildPipelineUrl(node.id));
  const attributes = {
    class: classes.filter(Boolean).join(" "),
    transform: `translate(${x} ${Math.round(y)})`,
    "data-key": node.id,
    "data-navigable": "",
    tabindex: 0,
    role: "button",
    "aria-label": `${node.label}: ${node.state ?? node.kind}`,
    ondblclick: openPipeline,
    onkeydown: (event) => event.key === "Enter" && (isSelected ? openPipeline() : updateParams({ node: node.id })),
  };
  return svg(
    "g.node",
    attributes,
    svg("title", node.label),
    svg("rect", { ...NODE_SIZE, rx: 9 }),
    renderIcon(node.source ? "source" : getVariant(node.state), { x: 12, y: 15 }),
    svg("text.label", { x: 36, y: subtitle ? 20.5 : 27.5 }, truncateMiddle(name, 19)),
    subtitle && svg("text.detail", { x: 36, y: 35 }, truncateMiddle(subtitle, 25)),
  );
}

function truncateMiddle(text, maxLength) {
  const characters = [...text];
  if (characters.length <= maxLength) return text;
  const endLength = Math.floor((maxLength - 1) / 2);
  return [...characters.slice(0, endLength), "…", ...characters.slice(-endLength)].join("");
}

addEventListener("focusin", ({ target }) => {
  if (target.matches(".node:focus-visible")) panIntoView(target);
});
