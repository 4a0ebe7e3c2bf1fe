// The wasm backend's browser runtime, which calls generated code as cpu/abi.py describes. Memory holds, in order: the
// module's constants, the threads' stacks, the pool and context, the weights, the inputs and outputs, and the arena.

import { PalmtopError, indexError } from "../runtime/errors.js";
import { ARRAYS, bytesOf, count, roundUp } from "../runtime/tensors.js";
import { hasThreads, instructionSets } from "./features.js";
import { instantiate } from "./instance.js";

const MAX_PAGES = 1 << 16;
// Sizes in bytes.
const PAGE = 1 << 16;
const STACK = 1 << 16;
const WORD = 8;
const STAMP = 16;

const UNSHARED = 1; // see binary.py
const MAX_THREADS = 256;
const DEFAULT_THREADS = 4; // a page cannot tell fast cores from slow ones, and few phones have more fast ones
const NOT_ISOLATED =
  "Running on one thread. For more, serve the page with the headers Cross-Origin-Opener-Policy: same-origin and " +
  "Cross-Origin-Embedder-Policy: require-corp.";
const WORKER_NEEDS = "Serve the scripts from the page's own origin, with Cross-Origin-Embedder-Policy: require-corp.";

const cores = () => navigator.hardwareConcurrency ?? 1;

export async function capabilities() {
  const sets = await instructionSets();
  if (!sets.length) {
    const remedy = "Use Chrome 91, Firefox 114, Safari 16.4 or later.";
    throw new PalmtopError("unsupported", `This browser has no WebAssembly SIMD. ${remedy}`);
  }
  return { instruction_sets: sets, threads: hasThreads(), cores: cores() };
}

export async function create({ plan, options, files, warn }) {
  const sets = (await capabilities()).instruction_sets;
  const ceiling = options.instruction_set ?? sets.at(-1);
  if (!sets.includes(ceiling)) {
    throw new PalmtopError("unsupported", `This browser cannot run ${ceiling}. Use one of: ${sets.join(", ")}.`);
  }
  const variant = plan.modules.find(({ name }) => sets.slice(0, sets.indexOf(ceiling) + 1).includes(name));
  if (!variant) {
    const message = `The model was not compiled for ${ceiling}. Compile it with no instruction_set.`;
    throw new PalmtopError("unsupported", message);
  }
  const wanted = options.threads || Math.min(cores(), DEFAULT_THREADS);
  if (!Number.isInteger(wanted) || wanted < 1 || wanted > MAX_THREADS) {
    throw new PalmtopError("settings", `threads must be a whole number from 1 to ${MAX_THREADS}, not ${wanted}.`);
  }
  if (wanted > 1 && !hasThreads()) warn(NOT_ISOLATED);
  const runtime = new WasmRuntime(plan, variant, hasThreads() ? wanted : 1, files.size(plan.weights));
  try {
    await runtime.start(files, warn);
  } catch (error) {
    await runtime.dispose();
    throw error;
  }
  return runtime;
}

/** Phones refuse to reserve 4 GiB of addresses, so the memory's maximum is halved until the browser accepts it. */
function allocate(bytes, shared) {
  const initial = Math.ceil(bytes / PAGE);
  for (let maximum = MAX_PAGES; maximum >= initial; maximum >>= 1) {
    try {
      return new WebAssembly.Memory({ initial, maximum, shared });
    } catch {
      // Browsers differ in what they throw.
    }
  }
  throw new PalmtopError("device", "This browser has too little memory for the model. Use a lower precision.");
}

/** Assembles a module from the byte ranges that the variants share: see deduplication.py. */
async function download({ stretches }, files) {
  const names = [...new Set(stretches.map(([name]) => name))];
  const contents = await Promise.all(names.map((name) => files.bytes(name)));
  const parts = stretches.map(([name, start, end]) => contents[names.indexOf(name)].subarray(start, end));
  return new Uint8Array(await new Blob(parts).arrayBuffer());
}

class WasmRuntime {
  #workers = [];
  #symbols = null; // the symbols' values that the code is prepared for

  constructor(plan, variant, threads, weightBytes) {
    Object.assign(this, { plan, variant, threads, weightBytes, end: variant.data_bytes });
    const { words } = plan;
    this.stacks = this.#reserve(threads * STACK);
    this.pool = this.#reserve(WORD * (words.POOL_QUEUES + threads * words.LINE));
    this.alarm = this.#reserve(WORD);
    this.context = this.#reserve(WORD * variant.context.length);
    this.measured = this.#reserve(WORD * (plan.dimensions + 1));
    this.stamps = this.#reserve(STAMP * (plan.steps + 1));
    this.weights = this.#reserve(weightBytes);
    this.fixedEnd = this.end;
    this.memory = allocate(this.end, threads > 1);
  }

  async start(files, warn) {
    const { words, weights } = this.plan;
    const loading = files.into(weights, new Uint8Array(this.memory.buffer, this.weights, this.weightBytes));
    const [started, loaded] = await Promise.allSettled([this.#startThreads(files, warn), loading]);
    for (const { status, reason } of [started, loaded]) if (status === "rejected") throw reason;
    this.#put(this.context, words.THREADS, this.threads);
    this.#put(this.context, words.WEIGHTS, this.weights);
    this.code.repack(this.context);
  }

  async run(call) {
    const { words, lookups } = this.plan;
    if (this.#workers.length) {
      const alarm = new Int32Array(this.memory.buffer, this.alarm, 1);
      Atomics.add(alarm, 0, 1);
      Atomics.notify(alarm, 0);
    }
    if (this.#symbols !== String(call.symbols)) this.#resize(call);
    const { buffer } = this.memory;
    call.inputs.forEach(({ data }, i) => new Uint8Array(buffer).set(bytesOf(data), this.inputs[i]));
    this.code.run(this.context, this.pool);
    const [lookup, value, rows] = this.#words(this.context, words.FAULT, 3);
    if (lookup) throw indexError(...lookups[Number(lookup) - 1], value, Number(rows));
    return call.outputs.map(({ type, shape }, i) => new ARRAYS[type](buffer, this.outputs[i], count(shape)).slice());
  }

  async trace(call) {
    this.#put(this.pool, this.plan.words.POOL_STAMPS, this.stamps);
    try {
      await this.run(call);
    } finally {
      this.#put(this.pool, this.plan.words.POOL_STAMPS, 0);
    }
    const seconds = (step) => new Float64Array(this.memory.buffer, this.stamps + STAMP * step, 1)[0] / 1000;
    return Array.from({ length: this.plan.steps }, (_, i) => [seconds(i) - seconds(0), seconds(i + 1) - seconds(i)]);
  }

  details() {
    return { instruction_set: this.variant.name, threads: String(this.threads) };
  }

  bytes() {
    return this.memory?.buffer.byteLength ?? 0;
  }

  async dispose() {
    this.#stopWorkers();
    this.memory = this.code = null;
  }

  async #startThreads(files, warn) {
    const { memory, variant, threads, pool, alarm, plan: { words } } = this;
    const binary = await download(variant, files);
    if (threads === 1) binary[variant.memory_flags] = UNSHARED;
    const module = await WebAssembly.compile(binary);
    const setup = (thread) => ({ module, memory, table: variant.table, stack: this.stacks + (thread + 1) * STACK });
    const stamp = (address) => (new Float64Array(memory.buffer, address, 1)[0] = performance.now());
    this.code = await instantiate(setup(0), { stamp });
    this.code.attach(pool);
    const crowded = threads > cores();
    this.#put(pool, words.POOL_THREADS, threads);
    this.#put(pool, words.POOL_CROWDED, crowded);
    const start = (thread) => this.#startWorker({ ...setup(thread), thread, pool, alarm, crowded }).catch(String);
    const problem = (await Promise.all(Array.from({ length: threads - 1 }, (_, i) => start(i + 1)))).find(Boolean);
    if (!problem) return;
    this.#stopWorkers();
    this.threads = 1;
    this.#put(pool, words.POOL_THREADS, 1);
    warn(`Running on one thread, because a worker did not start (${problem}). ${WORKER_NEEDS}`);
  }

  #stopWorkers() {
    for (const worker of this.#workers.splice(0)) worker.terminate();
  }

  /** Resolves to null once the worker is ready, or else to what went wrong. */
  async #startWorker(setup) {
    const worker = new Worker(new URL("./worker.js", import.meta.url), { type: "module" });
    this.#workers.push(worker);
    worker.postMessage(setup);
    return new Promise((resolve) => {
      worker.onmessage = ({ data }) => resolve(data);
      worker.onerror = ({ message }) => resolve(message || "its script could not be loaded");
    });
  }

  #resize({ symbols, inputs, outputs }) {
    const { words, dimensions } = this.plan;
    this.#symbols = null;
    this.end = this.fixedEnd;
    symbols.forEach((size, i) => this.#put(this.context, words.SIZES + i, size));
    this.code.measure(this.context, this.measured);
    const arenaBytes = Number(this.#words(this.measured, dimensions, 1)[0]);
    const reserveTensor = ({ type, shape }) => this.#reserve(count(shape) * ARRAYS[type].BYTES_PER_ELEMENT);
    this.inputs = inputs.map(reserveTensor);
    this.outputs = outputs.map(reserveTensor);
    this.#put(this.context, words.ARENA, this.#reserve(arenaBytes));
    if (arenaBytes < 0 || !this.#grow(Math.ceil((this.end - this.bytes()) / PAGE))) {
      throw new PalmtopError("input", "There is not enough memory for inputs this large. Use a smaller batch.");
    }
    [...this.inputs, ...this.outputs].forEach((at, i) => this.#put(this.context, this.variant.context.inputs + i, at));
    this.code.prepare(this.context);
    this.#symbols = String(symbols);
  }

  /** Sizes are worked out in 64 bits and memory ends at 4 GiB, so no 32-bit address can wrap. */
  #grow(pages) {
    try {
      return pages <= 0 || this.memory.grow(pages) >= 0;
    } catch {
      return false;
    }
  }

  #reserve(bytes) {
    const start = this.end;
    this.end += roundUp(bytes, this.plan.alignment);
    return start;
  }

  #words(block, first, length) {
    return new BigInt64Array(this.memory.buffer, block + WORD * first, length);
  }

  #put(block, word, value) {
    this.#words(block, word, 1)[0] = BigInt(value);
  }
}
