// Keyboard shortcuts. They only focus and click elements of the page.
// j and k move between elements with `data-navigable`, and also click one whose value is "activate".

import { buildUrl, route } from "./route.js";

function moveFocus(offset, selector = "[data-navigable]") {
  const elements = [...document.querySelectorAll(selector)];
  let currentIndex = elements.indexOf(document.activeElement);
  if (currentIndex < 0) currentIndex = elements.findIndex((element) => element.hasAttribute("aria-current"));
  const target = elements[Math.max(0, Math.min(elements.length - 1, currentIndex + offset))];
  target?.focus();
  if (target?.dataset.navigable === "activate") target.click();
}

function handleSearchBoxKey(event) {
  if (event.key === "Escape") event.target.blur();
  if (event.key === "ArrowDown" || event.key === "Enter") {
    event.preventDefault();
    moveFocus(1, "[data-navigable]:not(.dimmed)"); // the graph also shows the neighbors of each match, dimmed
  }
}

const SHORTCUTS = {
  "/": () => document.querySelector("input[type=search]")?.select(),
  j: () => moveFocus(1),
  k: () => moveFocus(-1),
  p: () => location.assign(buildUrl("")),
  g: () => location.assign(buildUrl("graph", route.page === "pipeline" ? { focus: route.params.id } : {})),
};

export function handleKeyDown(event) {
  if (event.ctrlKey || event.metaKey || event.altKey || event.defaultPrevented) return;
  if (event.target.matches("input")) return handleSearchBoxKey(event);
  const controls = [...document.querySelectorAll("[data-shortcut]")];
  const control = controls.find((element) => element.dataset.shortcut === event.key);
  const action = control ? () => control.click() : SHORTCUTS[event.key];
  if (!action) return;
  event.preventDefault();
  action();
}
