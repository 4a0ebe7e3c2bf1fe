// Replays a plan of shaders. palmtop/backends/shaders/plan.py has the recipe.

import { PalmtopError, indexError } from "../runtime/errors.js";
import { ARRAYS, FUNCTIONS, bytesOf, count } from "../runtime/tensors.js";
import { describe, findAdapter, openDevice } from "./adapter.js";
import { upload } from "./weights.js";

const FAULT_BYTES = 20;
const LARGEST_SIZE = 2 ** 31 - 1;
const MOST_TIMED = 2048; // launches: a set holds 4096 queries

const roundUp = (size, step) => Math.ceil(size / step) * step;
const seconds = () => performance.now() / 1000;

export async function capabilities() {
  return describe(await findAdapter());
}

export async function create({ plan, options, files }) {
  const adapter = await findAdapter(options);
  const engine = new Engine(plan, await openDevice(adapter), describe(adapter));
  try {
    await engine.load(files);
  } catch (error) {
    engine.dispose();
    throw error;
  }
  return engine;
}

class Engine {
  buffers = [];

  constructor(plan, device, facts) {
    Object.assign(this, { plan, device, facts });
    device.lost.then(({ message }) => (this.lost = message || "no reason was given"));
  }

  load(files) {
    const { plan, device } = this;
    return this.guarded(async () => {
      this.uniform = this.allocate(plan.uniform_bytes, GPUBufferUsage.UNIFORM);
      const parts = plan.buffers.flatMap(({ bytes, weights }, number) => {
        if (!weights) return [];
        const buffer = (this.buffers[number] = this.allocate(plan.sizes[bytes][1]));
        return { buffer, offset: weights[0], length: weights[1] };
      });
      const compiling = Promise.all(plan.shaders.map((shader) => compile(device, shader)));
      [this.shaders] = await Promise.all([compiling, upload(device.queue, files.chunks("weights.bin"), parts)]);
    });
  }

  run(call) {
    return this.guarded(() => {
      this.write(call);
      this.device.queue.submit([this.ready ?? this.encode()]);
      const outputs = this.read(call);
      this.ready = this.encode(); // WebGPU cannot replay commands, so the next run's are made while the GPU is busy.
      return outputs;
    });
  }

  /** Dispatches are timed by the GPU. The upload and the read-back, which a plain run overlaps, are waited for. */
  trace(call) {
    const { device, plan } = this;
    if (!device.features.has("timestamp-query")) {
      throw new PalmtopError("unsupported", "This browser's GPU has no timestamp queries, so layers cannot be timed.");
    }
    return this.guarded(async () => {
      let start = seconds();
      this.write(call);
      await device.queue.onSubmittedWorkDone();
      const steps = [[0, seconds() - start], ...plan.dispatches.map(() => null)];
      let end = steps[0][1];
      for (let first = 0; first < this.launches.length; first += MOST_TIMED) {
        const [launches, origin] = [this.launches.slice(first, first + MOST_TIMED), end];
        for (const [i, [began, ended]] of (await this.time(launches)).entries()) {
          steps[1 + launches[i].number] = [origin + began, Math.max(ended - began, 0)];
          end = Math.max(end, origin + ended);
        }
      }
      start = seconds();
      device.queue.submit([this.encode([])]);
      await this.read(call);
      return [...steps, [end, seconds() - start]];
    });
  }

  details() {
    return { adapter: this.facts.adapter };
  }

  bytes() {
    return [...this.buffers, this.uniform, this.staging].reduce((sum, buffer) => sum + (buffer?.size ?? 0), 0);
  }

  dispose() {
    this.device.destroy();
  }

  /** WebGPU reports a failure only to those who ask, and otherwise gives zeros. */
  async guarded(work) {
    const { device } = this;
    const kinds = ["validation", "internal", "out-of-memory"];
    kinds.forEach((kind) => device.pushErrorScope(kind));
    const working = (async () => work())();
    if (!this.shaders) await working.catch(() => {}); // Loading goes on making calls, and a run makes them at once.
    const asking = Promise.all(kinds.map(() => device.popErrorScope().catch(() => null)));
    const [[outcome], [memory, ...others]] = await Promise.all([Promise.allSettled([working]), asking]);
    const unexplained = outcome.reason && !(outcome.reason instanceof PalmtopError);
    if (unexplained) await Promise.race([device.lost, new Promise((resolve) => setTimeout(resolve, 100))]);
    if (this.lost) {
      throw new PalmtopError(
        "device",
        `The GPU was lost (${this.lost}). Load the model again, or use the wasm backend.`,
      );
    }
    const error = memory ?? others.find(Boolean);
    if (error) {
      this.forgetSizes();
      const remedy = memory ? "Use a smaller batch or a lower precision." : "Use the wasm backend.";
      throw new PalmtopError(
        "device",
        `The GPU ${memory ? "is out of memory" : "failed"} (${error.message}). ${remedy}`,
      );
    }
    return working;
  }

  allocate(size, usage = GPUBufferUsage.STORAGE | GPUBufferUsage.COPY_SRC) {
    return this.device.createBuffer({ size, usage: usage | GPUBufferUsage.COPY_DST });
  }

  /** After a failure any buffer may be one that was never made. */
  forgetSizes() {
    for (const [number, { weights }] of this.plan.buffers.entries()) {
      if (weights) continue;
      this.buffers[number]?.destroy();
      this.buffers[number] = null;
    }
    this.staging?.destroy();
    this.key = this.staging = null;
  }

  resize(call) {
    const { plan, device } = this;
    const sizes = [];
    for (const [kind, a, b] of plan.sizes) {
      sizes.push(kind === "number" ? a : kind === "symbol" ? call.sizes[a] : FUNCTIONS[kind](sizes[a], sizes[b]));
    }
    const [needed, uniform] = [plan.buffers.map(({ bytes }) => sizes[bytes]), plan.uniform.map((i) => sizes[i])];
    const lengths = [
      FAULT_BYTES,
      ...call.outputs.map(({ type, shape }) => count(shape) * ARRAYS[type].BYTES_PER_ELEMENT),
    ];
    const readBytes = lengths.reduce((sum, length) => sum + roundUp(length, 8), 0);
    const [largest, most] = [Math.max(...needed, readBytes), Math.min(this.facts.largestBuffer, LARGEST_SIZE)];
    if (largest > most || uniform.some((size) => Math.abs(size) > LARGEST_SIZE)) {
      throw new PalmtopError(
        "input",
        `These inputs are too large for this GPU: they need a buffer of ${Math.floor(largest / 2 ** 20)} MiB, ` +
          `and it allows ${most >> 20} MiB and ${LARGEST_SIZE} elements. Use a smaller batch.`,
      );
    }
    for (const [number, size] of needed.entries()) {
      if (size <= (this.buffers[number]?.size ?? 0)) continue;
      this.buffers[number]?.destroy();
      this.buffers[number] = this.allocate(size);
      this.bindings = null;
    }
    if (readBytes > (this.staging?.size ?? 0)) {
      this.staging?.destroy();
      this.staging = this.allocate(readBytes, GPUBufferUsage.MAP_READ);
    }
    this.bindings ??= plan.dispatches.map(({ shader, buffers }) => {
      const bound = [this.uniform, ...buffers.map((number) => this.buffers[number])];
      const entries = bound.map((buffer, binding) => ({ binding, resource: { buffer } }));
      return device.createBindGroup({ layout: this.shaders[shader].layout, entries });
    });
    device.queue.writeBuffer(this.uniform, 0, Int32Array.from(uniform));
    this.launches = plan.dispatches
      .map(({ shader, groups }, number) => ({ number, ...this.shaders[shader], groups: groups.map((i) => sizes[i]) }))
      .filter(({ groups }) => !groups.includes(0));
    this.readBytes = 0;
    this.reads = [plan.fault, ...plan.outputs.map(({ buffer }) => buffer)].map((number, i) => {
      const offset = this.readBytes;
      this.readBytes += roundUp(lengths[i], 8);
      return { buffer: this.buffers[number], offset, length: lengths[i] };
    });
    [this.key, this.ready] = [call.sizes.join(), null];
  }

  write(call) {
    const { plan, device } = this;
    if (call.sizes.join() !== this.key) this.resize(call);
    device.queue.writeBuffer(this.buffers[plan.fault], 0, new Uint8Array(FAULT_BYTES));
    for (const [i, { data }] of call.inputs.entries()) {
      let bytes = bytesOf(data);
      if (bytes.length % 4) (bytes = new Uint8Array(roundUp(bytes.length, 4))).set(bytesOf(data));
      if (bytes.length) device.queue.writeBuffer(this.buffers[plan.inputs[i]], 0, bytes);
    }
  }

  encode(launches = this.launches) {
    const encoder = this.device.createCommandEncoder();
    this.encodePass(encoder, launches);
    for (const { buffer, offset, length } of this.reads) {
      if (length) encoder.copyBufferToBuffer(buffer, 0, this.staging, offset, roundUp(length, 4));
    }
    return encoder.finish();
  }

  encodePass(encoder, launches, timestampWrites) {
    const pass = encoder.beginComputePass({ timestampWrites });
    for (const { number, pipeline, groups } of launches) {
      pass.setPipeline(pipeline);
      pass.setBindGroup(0, this.bindings[number]);
      pass.dispatchWorkgroups(groups[0], groups[1]);
    }
    pass.end();
  }

  async read(call) {
    await this.staging.mapAsync(GPUMapMode.READ, 0, this.readBytes);
    let copies;
    try {
      const mapped = this.staging.getMappedRange(0, this.readBytes);
      copies = this.reads.map(({ offset, length }) => mapped.slice(offset, offset + length));
    } finally {
      this.staging.unmap();
    }
    const fault = new DataView(copies.shift());
    if (fault.getUint32(0, true)) {
      const [indices, table] = this.plan.lookups[fault.getUint32(4, true)];
      throw indexError(indices, table, fault.getBigInt64(8, true), fault.getUint32(16, true));
    }
    return call.outputs.map(({ type }, i) => new ARRAYS[type](copies[i]));
  }

  /** When each launch began and ended, in seconds from the first. */
  async time(launches) {
    const { device } = this;
    const querySet = device.createQuerySet({ type: "timestamp", count: 2 * launches.length });
    const resolved = this.allocate(8 * querySet.count, GPUBufferUsage.QUERY_RESOLVE | GPUBufferUsage.COPY_SRC);
    const readable = this.allocate(resolved.size, GPUBufferUsage.MAP_READ);
    try {
      const encoder = device.createCommandEncoder();
      for (const [i, launch] of launches.entries()) {
        this.encodePass(encoder, [launch], {
          querySet,
          beginningOfPassWriteIndex: 2 * i,
          endOfPassWriteIndex: 2 * i + 1,
        });
      }
      encoder.resolveQuerySet(querySet, 0, querySet.count, resolved, 0);
      encoder.copyBufferToBuffer(resolved, 0, readable, 0, resolved.size);
      device.queue.submit([encoder.finish()]);
      await readable.mapAsync(GPUMapMode.READ);
      const stamps = new BigInt64Array(readable.getMappedRange());
      return launches.map((_, i) => [0, 1].map((end) => Number(stamps[2 * i + end] - stamps[0]) / 1e9));
    } finally {
      for (const made of [querySet, resolved, readable]) made.destroy();
    }
  }
}

/** The layout is spelled out because a shader need not use every buffer that it is given. */
async function compile(device, { name, source, writes }) {
  const types = ["uniform", ...writes.map((written) => (written ? "storage" : "read-only-storage"))];
  const entries = types.map((type, binding) => ({ binding, visibility: GPUShaderStage.COMPUTE, buffer: { type } }));
  const layout = device.createBindGroupLayout({ entries });
  const pipeline = await device.createComputePipelineAsync({
    layout: device.createPipelineLayout({ bindGroupLayouts: [layout] }),
    compute: { module: device.createShaderModule({ code: source }), entryPoint: name },
  });
  return { pipeline, layout };
}
