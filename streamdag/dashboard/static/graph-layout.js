// A layered (Sugiyama) layout, left to right. Connected components are laid out separately and packed into columns.

export const NODE_SIZE = { width: 188, height: 46 };
const GAP = { layers: 84, nodes: 16, dummies: 12, components: 44 };
const SWEEP_COUNT = 4;
const MAX_ROUTED_SPAN = 12; // in layers. A longer edge gets no dummy boxes, which could far outnumber the nodes

/** Returns {boxes, paths, width, height}: each node's box by id, each edge's points, and the total size. */
export function computeLayout(nodes, edges, aspectRatio) {
  const boxes = new Map(nodes.map(({ id }) => [id, createBox({ id, height: NODE_SIZE.height })]));
  const links = edges.map(({ type, from, to }) => ({ type, from: boxes.get(from), to: boxes.get(to), dummies: [] }));
  for (const { from, to } of links) {
    from.neighbors.push(to);
    to.neighbors.push(from);
  }
  const acyclicLinks = connectAcyclicLinks(links);
  const components = findConnectedComponents(boxes.values());
  for (const component of components) assignLayers(component);
  for (const box of boxes.values()) Object.assign(box, { predecessors: [], successors: [] });
  for (const link of acyclicLinks) insertDummyBoxes(link);
  const size = packComponents(components.map(positionComponent), aspectRatio);
  return { ...size, boxes, paths: links.map(getLinkPoints) };
}

const createBox = (properties) => ({ ...properties, predecessors: [], successors: [], neighbors: [] });

function findReachable(start, getAdjacent) {
  const visited = new Set([start]);
  for (const box of visited) for (const adjacent of getAdjacent(box)) visited.add(adjacent);
  return visited;
}

function connectBoxes(from, to) {
  from.successors.push(to);
  to.predecessors.push(from);
}

/** Connects and returns the links that form no cycle. Foreign keys can oppose the run order, so they are added last. */
function connectAcyclicLinks(links) {
  const sortedLinks = links.toSorted((a, b) => Number(a.type === "constraint") - Number(b.type === "constraint"));
  return sortedLinks.filter(({ from, to }) => {
    if (findReachable(to, (box) => box.successors).has(from)) return false;
    connectBoxes(from, to);
    return true;
  });
}

function findConnectedComponents(boxes) {
  const components = [];
  for (const box of boxes) {
    if (box.component) continue;
    const component = [...findReachable(box, (member) => member.neighbors)];
    for (const member of component) member.component = component;
    components.push(component);
  }
  return components.sort((a, b) => b.length - a.length);
}

function assignLayers(component) {
  const inDegrees = new Map(component.map((box) => [box, box.predecessors.length]));
  const topologicalOrder = component.filter((box) => !box.predecessors.length);
  for (const box of topologicalOrder) {
    box.layer = Math.max(0, ...box.predecessors.map(({ layer }) => layer + 1));
    for (const successor of box.successors) {
      inDegrees.set(successor, inDegrees.get(successor) - 1);
      if (inDegrees.get(successor) === 0) topologicalOrder.push(successor);
    }
  }
  // Move a box towards its successors if that shortens more edges than it lengthens. Its own sources move with it.
  for (const box of topologicalOrder.reverse()) {
    const fixedPredecessors = box.predecessors.filter(
      ({ predecessors, successors }) => predecessors.length || successors.length > 1,
    );
    if (box.successors.length > fixedPredecessors.length) {
      box.layer = Math.min(...box.successors.map(({ layer }) => layer)) - 1;
    }
  }
}

/** Connects a link through a zero-height box in each layer that it crosses, so that it passes between the nodes. */
function insertDummyBoxes({ from, to, dummies }) {
  if (to.layer - from.layer > MAX_ROUTED_SPAN) return;
  for (let layer = from.layer + 1; layer < to.layer; layer++) dummies.push(createBox({ layer, height: 0 }));
  from.component.push(...dummies);
  const chain = [from, ...dummies, to];
  for (let index = 1; index < chain.length; index++) connectBoxes(chain[index - 1], chain[index]);
}

/** Orders each layer by the barycenter heuristic, and sets each box's position within the component. */
function positionComponent(component) {
  const layers = [...Map.groupBy(component, (box) => box.layer)].sort(([a], [b]) => a - b).map(([, layer]) => layer);
  for (const layer of layers) positionLayer(layer, () => 0);
  for (let sweep = 0; sweep <= 2 * SWEEP_COUNT; sweep++) {
    const isForward = sweep % 2 === 1;
    for (const layer of isForward ? layers : layers.toReversed()) {
      const targets = new Map(
        layer.map((box) => [box, getBarycenter(isForward ? box.predecessors : box.successors) ?? box.centerY]),
      );
      layer.sort((a, b) => targets.get(a) - targets.get(b));
      positionLayer(layer, (box) => targets.get(box));
    }
  }
  const top = Math.min(...layers.map(([first]) => first.centerY - first.height / 2));
  const height = Math.max(...layers.map((layer) => layer.at(-1).centerY + layer.at(-1).height / 2)) - top;
  const gap = Math.max(GAP.layers, Math.min(height / 12, 700)); // a tall component's edges would otherwise be too steep
  for (const [index, layer] of layers.entries()) {
    for (const box of layer) {
      box.x = index * (NODE_SIZE.width + gap);
      box.y = box.centerY - box.height / 2 - top;
    }
  }
  return { boxes: component, height, width: layers.length * (NODE_SIZE.width + gap) - gap };
}

const getBarycenter = (boxes) =>
  boxes.length ? boxes.reduce((sum, box) => sum + box.centerY, 0) / boxes.length : null;

/** Sets each `centerY` as near its target as the order allows. Overlapping boxes merge into a block at their mean. */
function positionLayer(layer, getTargetY) {
  const blocks = [];
  let offset = 0;
  for (const [index, box] of layer.entries()) {
    const above = layer[index - 1];
    if (above) offset += (above.height + box.height) / 2 + (above.height && box.height ? GAP.nodes : GAP.dummies);
    let block = { originSum: getTargetY(box) - offset, members: [{ box, offset }] };
    while (blocks.length && getBlockOrigin(blocks.at(-1)) > getBlockOrigin(block)) {
      const previous = blocks.pop();
      previous.originSum += block.originSum;
      previous.members.push(...block.members);
      block = previous;
    }
    blocks.push(block);
  }
  for (const block of blocks) {
    for (const member of block.members) member.box.centerY = getBlockOrigin(block) + member.offset;
  }
}

const getBlockOrigin = (block) => block.originSum / block.members.length;

function packComponents(components, aspectRatio) {
  const area = components.reduce((sum, { width, height }) => sum + (width + GAP.layers) * (height + GAP.components), 0);
  const maxHeight = Math.max(1.15 * Math.sqrt(area / aspectRatio), 600, ...components.map(({ height }) => height));
  const size = { width: 0, height: 0 };
  let x = 0;
  let y = 0;
  for (const { boxes, width, height } of components) {
    if (y + height > maxHeight) {
      x = size.width + GAP.layers;
      y = 0;
    }
    for (const box of boxes) Object.assign(box, { x: box.x + x, y: box.y + y });
    size.width = Math.max(size.width, x + width);
    size.height = Math.max(size.height, y + height);
    y += height + GAP.components;
  }
  return size;
}

const getLeftPort = (box) => [box.x, box.y + box.height / 2];
const getRightPort = (box) => [box.x + NODE_SIZE.width, box.y + box.height / 2];

function getLinkPoints({ from, to, dummies }) {
  if (from.x < to.x) {
    return [getRightPort(from), ...dummies.flatMap((box) => [getLeftPort(box), getRightPort(box)]), getLeftPort(to)];
  }
  const bottomY = Math.max(from.y, to.y) + NODE_SIZE.height + GAP.nodes / 2; // a back edge passes below both nodes
  return [getRightPort(from), [from.x + NODE_SIZE.width, bottomY], [to.x, bottomY], getLeftPort(to)];
}
