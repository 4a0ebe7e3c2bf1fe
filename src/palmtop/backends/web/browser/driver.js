// What Python calls in a page to run and time a compiled model.

import { openModel } from "./runtime/model.js";
import { clockTick, timeRuns } from "./runtime/timing.js";

const models = new Map();
const named = (model, arrays) => Object.fromEntries(model.inputs.map(({ name }, i) => [name, arrays[i]]));

/** This browser's support for WebAssembly and WebGL. WebGPU and WebNN are probed by their own runtimes. */
export async function features() {
  const { instructionSets, hasThreads } = await import("./wasm/features.js");
  const sets = await instructionSets();
  const webgl = ["webgl2", "webgl"].map((kind) => new OffscreenCanvas(1, 1).getContext(kind)).find(Boolean);
  const renderer = webgl?.getExtension("WEBGL_debug_renderer_info")?.UNMASKED_RENDERER_WEBGL ?? webgl?.RENDERER;
  return {
    simd: sets.includes("simd128"),
    relaxedSimd: sets.includes("relaxed-simd"),
    threads: hasThreads(),
    webgl: webgl ? `${webgl.getParameter(webgl.VERSION).split(" (")[0]} on ${webgl.getParameter(renderer)}` : null,
  };
}

export async function load(key, signature, build) {
  models.set(key, await openModel(signature, build));
}

export async function run(key, arrays) {
  const model = models.get(key);
  const outputs = await model.run(named(model, arrays));
  return model.outputs.map(({ name }) => outputs[name]);
}

/** Runs the model `tries` times. Returns the outputs, and the seconds of the fastest run. */
export async function fastest(key, arrays, tries) {
  models.get(key).resetStats();
  let outputs;
  for (let i = 0; i < tries; i++) outputs = await run(key, arrays);
  return [outputs, Math.max(models.get(key).stats().minMs / 1000, clockTick())];
}

export function trace(key, arrays) {
  const model = models.get(key);
  return model.trace(named(model, arrays));
}

let batches, prefetched, schedule, notes;

/** Sets up the timed runs, and makes the first run. Returns the seconds of the load and of the first run. */
export async function beginJob(key, arrays, asked) {
  const model = models.get(key);
  const feeds = arrays.map((feed) => named(model, feed));
  schedule = asked;
  batches = timeRuns(model, feeds, asked);
  await model.run(feeds[0]);
  const { loadMs, firstRunMs } = model.stats();
  return [loadMs / 1000, firstRunMs / 1000];
}

/** The next batch of timings, or null. The page idles while Python reads its memory, unless it would miss a frame. */
export async function nextBatch(collectsGarbage) {
  const { value } = await (prefetched ?? batches.next());
  prefetched = schedule.period ? batches.next() : null;
  notes = value?.notes ?? notes;
  if (collectsGarbage) globalThis.gc?.();
  return value;
}

export function endJob(key) {
  const { memoryBytes } = models.get(key).stats();
  const held = memoryBytes === null ? {} : { allocated: `${(memoryBytes / 2 ** 20).toFixed(1)} MB` };
  return { ...details(key), ...held, ...notes };
}

export const details = (key) => models.get(key).details();

export async function dispose(key) {
  const model = models.get(key);
  models.delete(key);
  await model?.dispose();
}
