// The webgpu backend's browser runtime. It replays a plan of shaders, as palmtop/backends/shaders/plan.py describes.

import { PalmtopError, indexError } from "../runtime/errors.js";
import { ARRAYS, bytesOf, count, roundUp } from "../runtime/tensors.js";
import { describe, findAdapter, openDevice } from "./adapter.js";
import { FAULT_BYTES, slice } from "./slices.js";
import { upload } from "./weights.js";

const MAX_TIMED = 2048; // launches per query set, which holds 4096 timestamps
const LOOP_FAULT = 2;

const seconds = () => performance.now() / 1000;

export async function capabilities() {
  return describe(await findAdapter());
}

export async function create({ plan, options, files }) {
  const adapter = await findAdapter(options);
  const runtime = new WebGpuRuntime(plan, await openDevice(adapter), describe(adapter));
  try {
    await runtime.load(files);
  } catch (error) {
    runtime.dispose();
    throw error;
  }
  return runtime;
}

class WebGpuRuntime {
  buffers = [];

  constructor(plan, device, adapterInfo) {
    Object.assign(this, { plan, device, adapterInfo });
    device.lost.then(({ message }) => (this.lost = message || "no reason was given"));
  }

  load(files) {
    const { plan, device } = this;
    return this.withErrorScopes(async () => {
      this.uniform = this.allocate(plan.uniform_bytes, GPUBufferUsage.UNIFORM);
      const parts = plan.buffers.flatMap(({ bytes, weights }, number) => {
        if (!weights) return [];
        const buffer = (this.buffers[number] = this.allocate(plan.sizes[bytes][1]));
        return { buffer, offset: weights[0], length: weights[1] };
      });
      const compiling = Promise.all(plan.shaders.map((shader) => compile(device, shader)));
      const uploading = files.stream("weights.bin", (chunks) => upload(device.queue, chunks, parts));
      [this.shaders] = await Promise.all([compiling, uploading]);
    });
  }

  run(call) {
    return this.eachSlice(call, (read) => {
      this.device.queue.submit([this.nextCommands ?? this.encode()]);
      const reading = read();
      // WebGPU cannot replay commands, so the next run's are encoded while the GPU is busy.
      this.nextCommands = this.encode();
      return reading;
    });
  }

  /** Dispatches are timed by the GPU. The upload and the read-back, which a plain run overlaps, are waited for. */
  async trace(call) {
    const { device, plan } = this;
    if (!device.features.has("timestamp-query")) {
      throw new PalmtopError("unsupported", "This browser's GPU has no timestamp queries, so layers cannot be timed.");
    }
    const steps = Array(plan.dispatches.length + 2).fill(null);
    const add = (step, ...time) => (steps[step] = time.map((x, i) => x + (steps[step]?.[i] ?? 0))); // over the slices
    let start = seconds();
    await this.eachSlice(call, async (read) => {
      await device.queue.onSubmittedWorkDone();
      let end = seconds() - start;
      add(0, 0, end);
      for (let first = 0; first < this.launches.length; first += MAX_TIMED) {
        const launches = this.launches.slice(first, first + MAX_TIMED);
        const origin = end;
        for (const [i, [began, ended]] of (await this.time(launches)).entries()) {
          add(1 + launches[i].number, origin + began, Math.max(ended - began, 0));
          end = Math.max(end, origin + ended);
        }
      }
      start = seconds();
      device.queue.submit([this.encode([])]);
      await read();
      add(steps.length - 1, end, seconds() - start);
      start = seconds();
    });
    return steps;
  }

  /** Writes each slice's inputs, and gives `work` a way to read its outputs. */
  async eachSlice(call, work) {
    if (call.symbols.join() !== this.sizesKey) await this.withErrorScopes(() => this.resize(call));
    const outputs = call.outputs.map(({ type, shape }) => new ARRAYS[type](count(shape)));
    for (const row of this.firstRows) {
      await this.withErrorScopes(() => {
        this.write(call.inputs, row);
        return work(() => this.read(outputs, row));
      });
    }
    return outputs;
  }

  details() {
    return { adapter: this.adapterInfo.adapter };
  }

  bytes() {
    return [...this.buffers, this.uniform, this.staging].reduce((sum, buffer) => sum + (buffer?.size ?? 0), 0);
  }

  dispose() {
    this.device.destroy();
  }

  /** Does `work` and throws any GPU error that it caused. Without error scopes, WebGPU would just give zeros. */
  async withErrorScopes(work) {
    const { device } = this;
    const kinds = ["validation", "internal", "out-of-memory"];
    kinds.forEach((kind) => device.pushErrorScope(kind));
    const working = (async () => work())();
    // Loading makes GPU calls until it ends, so the scopes must stay open. A run makes all its calls at once.
    if (!this.shaders) await working.catch(() => {});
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

  /** Drops every buffer but the weights', because after a failure any of them may be invalid. */
  forgetSizes() {
    for (const [number, { weights }] of this.plan.buffers.entries()) {
      if (weights) continue;
      this.buffers[number]?.destroy();
      this.buffers[number] = null;
    }
    this.staging?.destroy();
    this.sizesKey = this.staging = null;
  }

  resize(call) {
    const { plan, device } = this;
    this.sizesKey = null;
    Object.assign(this, slice(plan, call.symbols, this.adapterInfo.largestBuffer));
    const { sizes, readBytes } = this;
    for (const [number, size] of plan.buffers.map(({ bytes }) => sizes[bytes]).entries()) {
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
    device.queue.writeBuffer(this.uniform, 0, Int32Array.from(plan.uniform, (i) => sizes[i]));
    this.launches = plan.dispatches
      .map(({ shader, groups }, number) => ({ number, ...this.shaders[shader], groups: groups.map((i) => sizes[i]) }))
      .filter(({ groups }) => !groups.includes(0));
    this.sizesKey = call.symbols.join();
    this.nextCommands = null;
  }

  /** The bytes of a caller's array that belong to the slice which starts at `row`. */
  sliceBytes(port, array, row) {
    const start = row * this.sizes[port.row_bytes];
    return bytesOf(array).subarray(start, start + this.sizes[port.bytes]);
  }

  write(inputs, row) {
    const { plan, device } = this;
    device.queue.writeBuffer(this.buffers[plan.fault], 0, new Uint8Array(FAULT_BYTES));
    for (const [i, port] of plan.inputs.entries()) {
      const bytes = this.sliceBytes(port, inputs[i].data, row);
      const words = bytes.length % 4 ? new Uint8Array(roundUp(bytes.length, 4)) : bytes;
      if (words !== bytes) words.set(bytes);
      if (words.length) device.queue.writeBuffer(this.buffers[port.buffer], 0, words);
    }
  }

  encode(launches = this.launches) {
    const encoder = this.device.createCommandEncoder();
    this.encodePass(encoder, launches);
    for (const { buffer, offset, length } of this.reads) {
      if (length) encoder.copyBufferToBuffer(this.buffers[buffer], 0, this.staging, offset, roundUp(length, 4));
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

  async read(outputs, row) {
    await this.staging.mapAsync(GPUMapMode.READ, 0, this.readBytes);
    try {
      const mapped = this.staging.getMappedRange(0, this.readBytes);
      const fault = new DataView(mapped);
      if (fault.getUint32(0, true) === LOOP_FAULT) {
        throw new PalmtopError(
          "input",
          "These inputs are too large for this GPU: a layer needs a long loop, which its driver would end early. " +
            "Use smaller ones, a newer driver, or the wasm backend.",
        );
      }
      if (fault.getUint32(0, true)) {
        const [indices, table] = this.plan.lookups[fault.getUint32(4, true)];
        throw indexError(indices, table, fault.getBigInt64(8, true), fault.getUint32(16, true));
      }
      for (const [i, { offset, length }] of this.reads.slice(1).entries()) {
        this.sliceBytes(this.plan.outputs[i], outputs[i], row).set(new Uint8Array(mapped, offset, length));
      }
    } finally {
      this.staging.unmap();
    }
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

/** The layout is explicit because a shader need not use every buffer that it is given. */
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
