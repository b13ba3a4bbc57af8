// Panning and zooming. It sets the transform directly, because rendering 500 pipelines is too slow for each event.

const MIN_SCALE = 0.03;
const MAX_SCALE = 2;
const MIN_TEXT_SCALE = 0.3;
const MARGIN = 28;
const LEGEND_HEIGHT = 28;
const DRAG_THRESHOLD_PIXELS = 4;
const PAN_STEP_PIXELS = 80;
const PAN_DIRECTIONS = { ArrowLeft: [1, 0], ArrowRight: [-1, 0], ArrowUp: [0, 1], ArrowDown: [0, -1] };

const camera = { x: 0, y: 0, scale: 1 };
const activePointers = new Map(); // the last event of each, by pointer id
let wasDragged = false;

const getCanvas = () => document.querySelector(".canvas");
export const getTransform = () => `translate(${camera.x} ${camera.y}) scale(${camera.scale})`;
/** Returns whether text is too small to read. Nodes are then rendered as solid rectangles. */
export const isZoomedOut = () => camera.scale < MIN_TEXT_SCALE;
export const isDragEnd = (clickEvent) => wasDragged && clickEvent.detail > 0;

function updateCamera(changes) {
  Object.assign(camera, changes);
  getCanvas()?.querySelector(".graph-content").setAttribute("transform", getTransform());
  getCanvas()?.classList.toggle("zoomed-out", isZoomedOut());
}

const panBy = (deltaX, deltaY) => updateCamera({ x: camera.x + deltaX, y: camera.y + deltaY });

export function zoomToFit({ width, height }, minScale = MIN_SCALE) {
  const viewport = getCanvas()?.getBoundingClientRect();
  if (!viewport) return;
  const availableHeight = viewport.height - LEGEND_HEIGHT;
  const fittingScale = Math.min(1.1, (viewport.width - 2 * MARGIN) / width, (availableHeight - 2 * MARGIN) / height);
  const scale = Math.max(minScale, fittingScale);
  updateCamera({ scale, x: (viewport.width - width * scale) / 2, y: (availableHeight - height * scale) / 2 });
}

/** Zooms around `anchor`, which has client coordinates. The default is the center of the canvas. */
export function zoomBy(factor, anchor) {
  const viewport = getCanvas().getBoundingClientRect();
  const x = anchor ? anchor.clientX - viewport.left : viewport.width / 2;
  const y = anchor ? anchor.clientY - viewport.top : viewport.height / 2;
  const scale = Math.max(MIN_SCALE, Math.min(MAX_SCALE, camera.scale * factor));
  const ratio = scale / camera.scale;
  updateCamera({ scale, x: x - (x - camera.x) * ratio, y: y - (y - camera.y) * ratio });
}

export function panIntoView(element) {
  const { left, right, top, bottom } = element.getBoundingClientRect();
  const viewport = getCanvas().getBoundingClientRect();
  if (left < viewport.left || right > viewport.right || top < viewport.top || bottom > viewport.bottom) {
    panBy((viewport.left + viewport.right - left - right) / 2, (viewport.top + viewport.bottom - top - bottom) / 2);
  }
}

export const gestureHandlers = {
  onwheel(event) {
    event.preventDefault();
    const pixels = event.deltaY * (event.deltaMode ? 30 : 1);
    zoomBy(Math.exp(-pixels * (event.ctrlKey ? 0.01 : 0.002)), event); // a trackpad pinch sets ctrlKey
  },
  onpointerdown(event) {
    if (event.button === 0) activePointers.set(event.pointerId, event);
    wasDragged = false;
  },
  onkeydown(event) {
    const direction = PAN_DIRECTIONS[event.key];
    if (direction) panBy(direction[0] * PAN_STEP_PIXELS, direction[1] * PAN_STEP_PIXELS);
  },
};

const getDistance = (a, b) => Math.hypot(a.clientX - b.clientX, a.clientY - b.clientY);

addEventListener("pointermove", (event) => {
  const previous = activePointers.get(event.pointerId);
  if (!previous || (!wasDragged && getDistance(event, previous) < DRAG_THRESHOLD_PIXELS)) return;
  const otherPointer = [...activePointers.values()].find((pointer) => pointer !== previous);
  if (otherPointer) zoomBy(getDistance(event, otherPointer) / (getDistance(previous, otherPointer) || 1), otherPointer);
  else panBy(event.clientX - previous.clientX, event.clientY - previous.clientY);
  activePointers.set(event.pointerId, event);
  wasDragged = true;
});
for (const eventType of ["pointerup", "pointercancel"]) {
  addEventListener(eventType, (event) => activePointers.delete(event.pointerId));
}
