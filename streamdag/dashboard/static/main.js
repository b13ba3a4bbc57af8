// The entry point. Renders the page whenever the route or the data changes.

import { pollResources, resetSubscriptions } from "./api.js";
import { h, patchChildren } from "./dom.js";
import { renderGraphPage } from "./graph.js";
import { handleKeyDown } from "./keyboard.js";
import { renderListPage } from "./list.js";
import { renderPipelinePage } from "./pipeline.js";
import { parseRoute, route } from "./route.js";
import { renderNavbar, updateTitleAndFavicon } from "./shell.js";

const PAGE_RENDERERS = new Map([
  ["graph", renderGraphPage],
  ["pipeline", renderPipelinePage],
]);
const scrollPositions = new Map();
const getPageKey = () => `${route.page} ${route.params.id ?? ""}`;

function renderApp() {
  resetSubscriptions();
  const renderPage = PAGE_RENDERERS.get(route.page) ?? renderListPage;
  const page = h("main", { "data-key": getPageKey() }, renderPage());
  patchChildren(document.getElementById("app"), [renderNavbar(), page]);
  updateTitleAndFavicon();
}

addEventListener("hashchange", () => {
  const previousPageKey = getPageKey();
  scrollPositions.set(previousPageKey, scrollY);
  parseRoute();
  renderApp();
  if (getPageKey() !== previousPageKey) scrollTo(0, scrollPositions.get(getPageKey()) ?? 0);
  pollResources();
});
addEventListener("render", renderApp);
addEventListener("resize", renderApp);
addEventListener("keydown", handleKeyDown);
history.scrollRestoration = "manual";
setInterval(pollResources, 250);
setInterval(renderApp, 20_000); // relative times change even when the data does not
parseRoute();
renderApp();
