// Keeps the example working offline: the scripts from the start, and a backend's data once it has been downloaded.

const PREFIX = `palmtop ${registration.scope} `;
const CACHE = `${PREFIX}@VERSION@`;
const SCRIPTS = @CACHED@;
const DATA = @DATA@;

addEventListener("install", (event) => {
  const fresh = SCRIPTS.map((path) => new Request(path, { cache: "no-cache" }));
  event.waitUntil(caches.open(CACHE).then((cache) => cache.addAll(fresh)).then(() => skipWaiting()));
});

addEventListener("activate", (event) => event.waitUntil(takeOver()));

addEventListener("fetch", (event) => {
  const { method, url } = event.request;
  if (method === "GET" && url.startsWith(registration.scope)) event.respondWith(answer(event));
});

async function takeOver() {
  const older = (await caches.keys()).filter((name) => name.startsWith(PREFIX) && name !== CACHE);
  await Promise.all([...older.map((name) => caches.delete(name)), clients.claim()]);
}

/**
 * A script is taken from the cache only offline. A data file has its hash in its name, and so is never stale.
 * `load` checks it, and asks for a reload if it is damaged.
 */
async function answer(event) {
  const { request } = event;
  const cache = await caches.open(CACHE);
  if (!DATA.includes(request.url.slice(registration.scope.length))) {
    return fetch(request).catch(async () => (await cache.match(request, { ignoreSearch: true })) ?? Response.error());
  }
  const kept = request.cache !== "reload" && (await cache.match(request));
  if (kept) return kept;
  const response = await fetch(request);
  if (response.ok) event.waitUntil(cache.put(request, response.clone()).catch(console.warn));
  return response;
}
