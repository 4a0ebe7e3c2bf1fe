// A loaded model: it checks inputs, queues calls and keeps statistics, on top of one backend's browser runtime.
//
// A browser runtime is the module BACKEND/runtime.js, which exports two functions:
//   capabilities()                          facts about this browser, or an "unsupported" error
//   create({plan, options, files, warn})    an object with these methods, of which no two run at once:
//     run(call)      a new typed array for each output; `bind` in signature.js makes the call
//     trace(call)    [start, seconds] for each step, or null for one that was not needed (optional)
//     details()      texts that say what really ran
//     bytes()        the memory that it holds (optional)
//     dispose()

import { PalmtopError, downloadError } from "./errors.js";
import { Files } from "./files.js";
import { bind } from "./signature.js";
import { Statistics } from "./statistics.js";

export async function openModel(signature, build, { onProgress, signal, ...options } = {}) {
  const start = performance.now();
  const files = new Files(build, { onProgress, signal });
  const warnings = [];
  const warn = (text) => {
    if (warnings.includes(text)) return;
    warnings.push(text);
    console.warn(`palmtop: ${text}`);
  };
  let runtime;
  try {
    const url = new URL(`../${build.backend}/runtime.js`, import.meta.url);
    const { create } = await import(url).catch((error) => {
      if (!(error instanceof TypeError)) throw error;
      throw downloadError(url, "it, or a script that it imports, did not load", error);
    });
    const plan = await files.json("plan.json");
    runtime = await create({ plan, options: { ...build.options, ...options }, files, warn });
    signal?.throwIfAborted();
    files.finish();
  } catch (error) {
    await runtime?.dispose();
    throw signal?.aborted ? signal.reason : toPalmtopError(build.backend, error);
  }
  return new Model(signature, build, runtime, warnings, performance.now() - start);
}

class Model {
  #signature;
  #details;
  #runtime;
  #loadMs;
  #firstRunMs = null;
  #statistics = new Statistics();
  #queue = Promise.resolve();
  #disposal;

  constructor(signature, build, runtime, warnings, loadMs) {
    this.backend = build.backend;
    this.inputs = signature.inputs.map(({ rows, ...input }) => input);
    this.outputs = signature.outputs.map(({ name, type }) => ({ name, type }));
    this.warnings = warnings;
    this.#signature = signature;
    this.#details = build.details;
    this.#runtime = runtime;
    this.#loadMs = loadMs;
  }

  async run(inputs) {
    try {
      const begun = performance.now();
      const call = bind(this.#signature, inputs);
      const binding = performance.now() - begun;
      return await this.#enqueue(async () => {
        const start = performance.now();
        const arrays = await this.#runtime.run(call);
        const ms = binding + performance.now() - start;
        this.#statistics.add(ms);
        this.#firstRunMs ??= ms;
        return Object.fromEntries(this.outputs.map(({ name }, i) => [name, { ...call.outputs[i], data: arrays[i] }]));
      });
    } catch (error) {
      this.#statistics.failures++;
      throw error;
    }
  }

  async trace(inputs) {
    const call = bind(this.#signature, inputs);
    return this.#enqueue(() => {
      if (this.#runtime.trace) return this.#runtime.trace(call);
      throw new PalmtopError("unsupported", `The ${this.backend} backend has no timers for its layers.`);
    });
  }

  details() {
    const warning = this.warnings.length ? { warning: this.warnings.join(" ") } : {};
    return { ...this.#details, ...this.#runtime?.details(), ...warning };
  }

  stats() {
    const start = { loadMs: this.#loadMs, firstRunMs: this.#firstRunMs };
    return { ...this.#statistics.summary(), ...start, memoryBytes: this.#runtime?.bytes?.() ?? null };
  }

  resetStats() {
    this.#statistics = new Statistics();
  }

  /** Runs that were already asked for finish first. */
  dispose() {
    return (this.#disposal ??= this.#enqueue(() => {
      const runtime = this.#runtime;
      this.#runtime = null;
      return runtime.dispose();
    }));
  }

  #enqueue(work) {
    if (this.#disposal) throw new PalmtopError("settings", "This model was disposed of. Load it again to run it.");
    const result = this.#queue.then(work).catch((error) => Promise.reject(toPalmtopError(this.backend, error)));
    const forget = () => {};
    this.#queue = result.then(forget, forget);
    return result;
  }
}

function toPalmtopError(backend, error) {
  if (error instanceof PalmtopError) return error;
  const remedy = /memory|allocat/i.test(error) ? "Use smaller inputs or a lower precision." : "Try another backend.";
  return new PalmtopError("device", `The ${backend} backend failed (${error}). ${remedy}`, { cause: error });
}
