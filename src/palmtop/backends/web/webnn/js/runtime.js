// WebNN's browser runtime. A WebNN graph has fixed shapes, so the most recently used few are cached.

import { PalmtopError, indexError } from "../runtime/errors.js";
import { ARRAYS, count } from "../runtime/tensors.js";
import { ACCELERATORS, isPhone, openFirst, requireDevice } from "./device.js";
import { convert, replay, resolver } from "./replay.js";

export async function capabilities() {
  const tries = await Promise.allSettled(ACCELERATORS.map((accelerator) => openFirst([accelerator], "default")));
  const opened = tries.flatMap(({ value }) => value ?? []);
  if (!opened.length) throw tries.at(-1).reason;
  const limits = opened[0].context.opSupportLimits();
  opened.forEach(({ context }) => context.destroy());
  return { devices: [...new Set(opened.flatMap(({ devices }) => devices ?? "unknown"))], limits };
}

export async function create({ plan, options: given, files, warn }) {
  const options = { ...plan.defaults[isPhone() ? "phone" : "desktop"], ...given };
  for (const [name, allowed] of Object.entries({ ...plan.allowed, accelerator: ACCELERATORS })) {
    if (options[name] === undefined || allowed.includes(`${options[name]}`)) continue;
    throw new PalmtopError("settings", `${name} must be one of ${allowed.join(", ")}, not ${options[name]}.`);
  }
  const { context, devices } = await openFirst(options.accelerator ? [options.accelerator] : options.prefer, options.power);
  if (options.accelerator && !devices) warn(`This browser does not say whether WebNN really uses the ${options.accelerator}.`);
  try {
    return new WebNnRuntime(plan, options, context, devices, await files.bytes("weights.bin"));
  } catch (error) {
    context.destroy();
    throw error;
  }
}

class WebNnRuntime {
  graphs = new Map(); // the least recently used first
  built = 0;

  constructor(plan, options, context, devices, weights) {
    Object.assign(this, { plan, options, context, devices, weights });
    const limits = context.opSupportLimits();
    this.lacksInt64 = !plan.int64Parameters.every(([method, name]) => limits[method]?.[name].dataTypes.includes("int64"));
    context.lost.then(({ message }) => (this.lost = message || "no reason was given"));
  }

  async run(call) {
    if (this.lost) throw new PalmtopError("device", `WebNN lost its device (${this.lost}). Load the model again.`);
    const { plan, context } = this;
    const resolve = resolver(plan, call.symbols);
    for (const guard of plan.guards) if ("input" in guard) checkGuard(call.inputs[guard.input].data, guard, resolve);

    const { graph, inputs, results } = await this.graphFor(call);
    for (const [number, tensor] of Object.entries(inputs)) {
      const refuse = (value) => new PalmtopError("input", `An input holds ${value}, but this browser's WebNN has only int32.`);
      const { data } = call.inputs[plan.templates[plan.operands[number][0]].input];
      context.writeTensor(tensor, convert(data, tensor.dataType, refuse));
    }
    if (graph) context.dispatch(graph, inputs, results);
    const read = async ([number, tensor]) => [number, new ARRAYS[tensor.dataType](await context.readTensor(tensor))];
    const arrays = Object.fromEntries(await Promise.all(Object.entries(results).map(read)));

    for (const { operand, name } of plan.overflowFlags) {
      if (!arrays[operand]?.[0]) continue;
      throw new PalmtopError("input", `${name} reaches integers too large for this browser's WebNN, which has only int32. Use the wasm backend.`);
    }
    for (const guard of plan.guards) if ("operand" in guard) checkGuard(arrays[guard.operand] ?? [], guard, resolve);
    return plan.outputs.map((number, index) => {
      const Elements = ARRAYS[call.outputs[index].type];
      const array = arrays[number] ?? [];
      if (!(array instanceof Elements)) return Elements.from(array, BigInt);
      const isRepeated = plan.outputs.indexOf(number) < index; // two outputs must not share an array
      return isRepeated ? array.slice() : array;
    });
  }

  details() {
    return {
      device: this.devices?.join(", ") ?? "not told by this browser",
      power: this.options.power,
      graphs: `${this.graphs.size} of ${this.options.graphs} kept, ${this.built} built`,
      ...(this.lacksInt64 && { integers: "int32 stands in for int64" }),
    };
  }

  /** Counts the weights, which are kept for the next shape, and the tensors. The browser does not tell what its graphs hold. */
  bytes() {
    const tensors = [...this.graphs.values()].flatMap(tensorsOf);
    return tensors.reduce((sum, { dataType, shape }) => sum + count(shape) * ARRAYS[dataType].BYTES_PER_ELEMENT, this.weights.length);
  }

  dispose() {
    this.context.destroy();
  }

  async graphFor({ symbols }) {
    const key = symbols.join();
    const kept = this.graphs.get(key);
    this.graphs.delete(key);
    if (this.graphs.size >= this.options.graphs) {
      const [[oldest, entry]] = this.graphs;
      this.graphs.delete(oldest);
      destroy(entry);
    }
    return this.graphs.set(key, kept ?? (await this.build(symbols))).get(key);
  }

  async build(symbols) {
    const { context } = this;
    const builder = new MLGraphBuilder(context);
    const { inputs, results, named } = replay(builder, this.plan, this.weights, symbols, this.lacksInt64);
    const entry = { inputs: {}, results: {} };
    if (!results.size) return entry;
    try {
      entry.graph = await builder.build(named);
      this.built++;
      this.devices = entry.graph.devices;
      requireDevice(this.options.accelerator, this.devices);
      for (const [number, descriptor] of inputs) entry.inputs[number] = await context.createTensor({ ...descriptor, writable: true });
      for (const [number, descriptor] of results) entry.results[number] = await context.createTensor({ ...descriptor, readable: true });
    } catch (error) {
      destroy(entry);
      throw error;
    }
    return entry;
  }
}

const tensorsOf = ({ inputs, results }) => [...Object.values(inputs), ...Object.values(results)];

function destroy(entry) {
  for (const made of [entry.graph, ...tensorsOf(entry)]) made?.destroy();
}

/** Throws if a value is outside the guard's range. */
function checkGuard(values, guard, resolve) {
  const [min, end] = resolve([guard.min, guard.end]);
  const outside = values.find((value) => value < min || value >= end);
  if (outside === undefined) return;
  if (guard.table !== null) throw indexError(guard.name, guard.table, outside, end);
  const limit = values instanceof Float32Array ? `takes angles only up to ${end}` : "divides only int32";
  throw new PalmtopError("input", `${guard.name} meets ${outside}, but WebNN ${limit}. Use the wasm backend.`);
}
