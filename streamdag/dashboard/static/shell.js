// The navigation bar, and the document's title and favicon, which show failures in a background tab.

import { connection, subscribe } from "./api.js";
import { getPipelineState } from "./components.js";
import { h } from "./dom.js";
import { splitPath } from "./format.js";
import { renderIcon } from "./icons.js";
import { buildUrl, route } from "./route.js";

const root = document.documentElement;
root.dataset.theme = localStorage.getItem("streamdag-theme") ?? "";

function toggleTheme() {
  const systemTheme = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const nextTheme = (root.dataset.theme || systemTheme) === "dark" ? "light" : "dark";
  root.dataset.theme = nextTheme === systemTheme ? "" : nextTheme;
  localStorage.setItem("streamdag-theme", root.dataset.theme);
}

const getProject = () => subscribe("project", {}, { once: true }).value ?? {};

const renderPageLink = (page, label, isCurrent) =>
  h("a", { href: buildUrl(page), "aria-current": isCurrent && "page" }, label);

export function renderNavbar() {
  const { name, instance, restricted, version } = getProject();
  const isGraphPage = route.page === "graph";
  return h(
    "header.navbar",
    h(
      "a.brand",
      { href: buildUrl(""), title: version && `streamdag ${version}` },
      h("img", { src: "static/icon.svg", alt: "streamdag", width: 24, height: 24 }),
      h("span", name),
    ),
    instance && instance !== "default" && h("span.tag", { title: "The instance" }, instance),
    h("nav", renderPageLink("", "Pipelines", !isGraphPage), renderPageLink("graph", "Graph", isGraphPage)),
    restricted &&
      h(
        "span.tag.restricted",
        { title: "Without a password, rows, logs and errors are not shown." },
        renderIcon("lock"),
        h("span", "States only"),
      ),
    h(
      "span.connection",
      { role: "status", class: connection.isLost ? "danger" : "success" },
      h("span", connection.isLost ? "Reconnecting…" : "Live"),
    ),
    h(
      "button.icon-button",
      { onclick: toggleTheme, title: "Toggle theme", "aria-label": "Toggle theme" },
      renderIcon("theme"),
    ),
  );
}

export function updateTitleAndFavicon() {
  const states = (subscribe("pipelines").value ?? []).map(getPipelineState);
  const countState = (state) => states.filter((other) => other === state).length;
  const counts = ["failed", "invalid", "running"].filter(countState).map((state) => `${countState(state)} ${state}`);
  const pipelineName = route.page === "pipeline" && splitPath(route.params.id ?? "").name;
  document.title = [pipelineName, counts.join(", "), getProject().name, "streamdag"].filter(Boolean).join(" · ");
  const favicon = document.querySelector("link[rel=icon]");
  const faviconUrl = countState("failed") || countState("invalid") ? "static/icon-alarm.svg" : "static/icon.svg";
  if (favicon.getAttribute("href") !== faviconUrl) favicon.setAttribute("href", faviconUrl);
}
