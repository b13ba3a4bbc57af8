// SVG icons. Each status variant has its own shape, so that color is not the only indicator.

import { svg } from "./dom.js";

const CIRCLE = "M8 1.75a6.25 6.25 0 1 0 0 12.5a6.25 6.25 0 1 0 0-12.5";
const ICON_PATHS = {
  success: `${CIRCLE}M5.4 8.2l1.8 1.8l3.4-3.7`,
  danger: `${CIRCLE}M5.9 5.9l4.2 4.2M10.1 5.9l-4.2 4.2`,
  warning: `${CIRCLE}M8 4.8V8l2.1 1.4`,
  blocked: `${CIRCLE}M6.5 5.8v4.4M9.5 5.8v4.4`,
  invalid: "M8 2.2l6.3 11.1H1.7zM8 6.6v2.9M8 11.4v.1",
  running: "M8 1.75a6.25 6.25 0 1 1-6.25 6.25",
  neutral: `${CIRCLE}M5.6 8h4.8`,
  source: "M3 4c0-2.7 10-2.7 10 0s-10 2.7-10 0v8c0 2.7 10 2.7 10 0V4M3 8c0 2.7 10 2.7 10 0",
  search: "M7 2.5a4.5 4.5 0 1 0 0 9a4.5 4.5 0 1 0 0-9M10.4 10.4l3.4 3.4",
  lock: "M3.5 7.5h9v6h-9zM5.5 7.5V5a2.5 2.5 0 0 1 5 0v2.5",
  theme: "M13.5 9.6A5.8 5.8 0 1 1 6.4 2.5a4.9 4.9 0 0 0 7.1 7.1z",
  plus: "M8 3.5v9M3.5 8h9",
  minus: "M3.5 8h9",
  fit: "M2.5 6V2.5H6M10 2.5h3.5V6M13.5 10v3.5H10M6 13.5H2.5V10",
  close: "M4 4l8 8M12 4l-8 8",
};

export const renderIcon = (name, attributes = {}) =>
  svg(
    "svg.icon",
    { viewBox: "0 0 16 16", width: 16, height: 16, "aria-hidden": "true", ...attributes },
    svg("path", { d: ICON_PATHS[name], class: name === "running" && "spinner" }),
  );
