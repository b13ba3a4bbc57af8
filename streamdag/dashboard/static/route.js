// Client-side routing. All view state is in the URL's fragment, so any view can be reloaded or shared.

export const route = { page: "", params: {} };

export function parseRoute() {
  const [, page, query] = location.hash.match(/^#?\/?([^?]*)\??(.*)$/s);
  Object.assign(route, { page, params: Object.fromEntries(new URLSearchParams(query)) });
}

export function buildUrl(page, params = {}) {
  const query = String(new URLSearchParams(Object.entries(params).filter(([, value]) => value)));
  return query ? `#/${page}?${query}` : `#/${page}`;
}

export const buildPipelineUrl = (id, params) => buildUrl("pipeline", { id, ...params });

/** Returns the current page's URL, with `changes` applied to its parameters. */
export const buildCurrentUrl = (changes) => buildUrl(route.page, { ...route.params, ...changes });

/** Updates the route's parameters without adding a history entry. */
export function updateParams(changes) {
  Object.assign(route.params, changes);
  requestRender();
  history.replaceState(null, "", buildCurrentUrl({}));
}

export const requestRender = () => dispatchEvent(new Event("render"));
