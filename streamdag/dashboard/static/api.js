// The API client and its cache. A view subscribes to resources while it renders, and those are then polled.

import { requestRender } from "./route.js";

const POLL_INTERVAL_SECONDS = 1.5;
const BACKGROUND_POLL_INTERVAL_SECONDS = 30;
const MAX_CACHE_SIZE = 40;
const GATEWAY_ERRORS = [502, 504];

const cache = new Map();
const subscriptions = new Set();
export const connection = { isLost: false };

/** Returns a resource: {value, error}, with neither set before the first response. With `once`, it is not polled. */
export function subscribe(path, params = {}, { once = false } = {}) {
  const url = `${location.origin}${location.pathname}api/${path}?${new URLSearchParams(params)}`;
  if (!cache.has(url)) {
    cache.set(url, { url, once, requestedAt: 0 });
    fetchResource(cache.get(url));
  }
  subscriptions.add(cache.get(url));
  return cache.get(url);
}

/** Evicts unused resources from a full cache, and clears the subscriptions. Call it before each render. */
export function resetSubscriptions() {
  for (const [url, resource] of cache) {
    if (cache.size > MAX_CACHE_SIZE && !subscriptions.has(resource)) cache.delete(url);
  }
  subscriptions.clear();
}

export function pollResources() {
  const intervalSeconds = document.hidden ? BACKGROUND_POLL_INTERVAL_SECONDS : POLL_INTERVAL_SECONDS;
  for (const resource of subscriptions) {
    const isFinal = resource.once && (resource.value || resource.error);
    const isDue = performance.now() - resource.requestedAt > intervalSeconds * 1000;
    if (isDue && !isFinal && !resource.isLoading) fetchResource(resource);
  }
}

export async function fetchResource(resource) {
  Object.assign(resource, { isLoading: true, requestedAt: performance.now() });
  const getSnapshot = () => [resource.etag, resource.error, connection.isLost].join();
  const previousSnapshot = getSnapshot();
  try {
    const response = await fetch(resource.url, { headers: resource.etag ? { "If-None-Match": resource.etag } : {} });
    if (response.ok) {
      Object.assign(resource, { value: await response.json(), etag: response.headers.get("ETag"), error: null });
    } else if (GATEWAY_ERRORS.includes(response.status)) {
      throw new Error(`A proxy returned HTTP ${response.status}.`);
    } else if (response.status !== 304) {
      const { error } = await response.json().catch(() => ({ error: `The server returned HTTP ${response.status}.` }));
      Object.assign(resource, { value: null, etag: null, error, isForbidden: response.status === 403 });
    }
    connection.isLost = false;
  } catch {
    connection.isLost = true; // the cached value stays visible
  }
  resource.isLoading = false;
  if (getSnapshot() !== previousSnapshot) requestRender();
}
