// Keeps the example working offline: the scripts from the start, and a backend's data once it has been downloaded.

const PREFIX = `palmtop ${registration.scope} `;
const CACHE = `${PREFIX}@VERSION@`;
const SCRIPTS = @CACHED@;
const DATA_BYTES = @SIZES@;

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

/** A data file has its hash in its name, and so is never stale. A script is taken from the cache only offline. */
async function answer(event) {
  const { request } = event;
  const cache = await caches.open(CACHE);
  const bytes = DATA_BYTES[request.url.slice(registration.scope.length)];
  if (typeof bytes !== "number") {
    return fetch(request).catch(async () => (await cache.match(request, { ignoreSearch: true })) ?? Response.error());
  }
  const kept = await cache.match(request);
  if (kept) return kept;
  const response = await fetch(request);
  if (response.ok) event.waitUntil(cache.put(request, onlyIfWhole(response.clone(), bytes)).catch(console.warn));
  return response;
}

/** A file that was cut short, or a page sent in its place, would otherwise be kept for good. */
function onlyIfWhole(response, bytes) {
  const counter = new TransformStream({
    transform(chunk, onward) {
      bytes -= chunk.length;
      onward.enqueue(chunk);
    },
    flush() {
      if (bytes) throw new Error(`${response.url} is not the file that was exported.`);
    },
  });
  return new Response(response.body.pipeThrough(counter), response);
}
