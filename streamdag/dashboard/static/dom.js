// Element creation and in-place DOM patching. Strings always become text nodes, never markup.

const EVENT_HANDLERS = ["onclick", "ondblclick", "oninput", "onchange", "onkeydown", "onpointerdown", "onwheel"];

/** Hyperscript: h("a.chip.small", {href}, ...children). Children that are null, undefined or false are omitted. */
export const h = (selector, ...args) => buildElement((tag) => document.createElement(tag), selector, args);
export const svg = (selector, ...args) =>
  buildElement((tag) => document.createElementNS("http://www.w3.org/2000/svg", tag), selector, args);

const isAbsent = (value) => value === null || value === undefined || value === false;

function buildElement(createElement, selector, args) {
  const [tag, ...classes] = selector.split(".");
  const element = createElement(tag);
  const { class: extraClasses, ...attributes } = args[0]?.constructor === Object ? args.shift() : {};
  if (extraClasses) classes.push(extraClasses);
  if (classes.length) element.setAttribute("class", classes.join(" "));
  for (const [name, value] of Object.entries(attributes)) {
    if (isAbsent(value)) continue;
    if (EVENT_HANDLERS.includes(name)) element[name] = value;
    else setAttribute(element, name, value);
  }
  for (const child of args.flat(Infinity)) if (!isAbsent(child) && child !== "") element.append(child);
  return element;
}

function setAttribute(element, name, value) {
  // The Content Security Policy blocks the style attribute.
  if (name === "style") element.style.cssText = value;
  else element.setAttribute(name, value);
}

/** Updates `parent` to match `newChildren`. Existing nodes are reused, to preserve scroll, focus and selection. */
export function patchChildren(parent, newChildren) {
  const unusedByKey = Map.groupBy([...parent.childNodes].reverse(), getNodeKey);
  const nodes = newChildren.map((newNode) => {
    const oldNode = unusedByKey.get(getNodeKey(newNode))?.pop();
    return oldNode ? patchNode(oldNode, newNode) : newNode;
  });
  for (const unused of unusedByKey.values()) for (const node of unused) node.remove();
  // Moving a node clears its focus or selection, so the other nodes are moved around the active one.
  const isInOrder = nodes.every((node, index) => node === parent.childNodes[index]);
  const activeNode = isInOrder ? null : nodes.find(containsFocusOrSelection);
  let nextNode = parent.firstChild;
  for (const node of nodes) {
    if (node === nextNode || node === activeNode) nextNode = node.nextSibling;
    else parent.insertBefore(node, nextNode);
  }
}

function containsFocusOrSelection(node) {
  const selection = getSelection();
  return node.contains(selection.isCollapsed ? document.activeElement : selection.anchorNode);
}

const getNodeKey = (node) => (node.classList ? `${node.nodeName} ${node.dataset.key ?? node.classList[0]}` : "");

function patchNode(oldNode, newNode) {
  if (oldNode.nodeType === Node.TEXT_NODE) {
    if (oldNode.data === newNode.data) return oldNode;
    if (newNode.data.startsWith(oldNode.data)) oldNode.appendData(newNode.data.slice(oldNode.length));
    else oldNode.data = newNode.data;
    return oldNode;
  }
  for (const name of oldNode.getAttributeNames()) if (!newNode.hasAttribute(name)) oldNode.removeAttribute(name);
  for (const name of newNode.getAttributeNames()) {
    const value = newNode.getAttribute(name);
    if (oldNode.getAttribute(name) !== value) setAttribute(oldNode, name, value);
  }
  for (const name of EVENT_HANDLERS) if (oldNode[name] !== newNode[name]) oldNode[name] = newNode[name];
  if (oldNode.nodeName === "INPUT" && oldNode.value !== newNode.value) oldNode.value = newNode.value;
  patchChildren(oldNode, [...newNode.childNodes]);
  return oldNode;
}
