// Builds a plan's graph for one set of sizes. palmtop/backends/webnn/plan.py describes the plan.

import { PalmtopError } from "../runtime/errors.js";
import { ARRAYS, count, evaluate } from "../runtime/tensors.js";

/** Puts sizes and operands in the place of their numbers. */
export function resolver(plan, symbols, operands = []) {
  const sizes = plan.sizes.map((size) => evaluate(size, symbols));
  const resolve = (value) => {
    if (typeof value !== "object") return value;
    if (Array.isArray(value)) return value.map(resolve).filter((item) => item !== undefined); // concat drops empty operands
    if ("size" in value) return sizes[value.size];
    if ("operand" in value) return operands[value.operand];
    return Object.fromEntries(Object.entries(value).map(([name, item]) => [name, resolve(item)]));
  };
  return resolve;
}

/** Whole numbers in another type. `refuse` makes the error for one that does not fit. */
export function convert(data, type, refuse) {
  if (data instanceof ARRAYS[type]) return data;
  const converted = new ARRAYS[type](data.length);
  for (let i = 0; i < data.length; i++) {
    converted[i] = Number(data[i]);
    if (converted[i] != data[i]) throw refuse(data[i]);
  }
  return converted;
}

/** `inputs` and `results` describe the graph's ends, by their operands' numbers. Empty results are left out. */
export function replay(builder, plan, weights, symbols, typeOf) {
  const operands = [];
  const resolve = resolver(plan, symbols, operands);
  const kinds = plan.kinds.map(({ type, shape }) => ({ dataType: typeOf(type), shape: resolve(shape) }));
  const descriptors = plan.operands.map(({ kind }) => kinds[kind]);
  const isFilled = (number) => count(descriptors[number].shape) > 0;
  const ends = [...plan.outputs, ...plan.guards.flatMap(({ operand }) => operand ?? [])].filter(isFilled);

  const [needed, ofNothing] = [new Set(ends), new Set()];
  for (let number = plan.operands.length; number--; ) {
    if (!needed.has(number)) continue;
    const { method, arguments: given } = plan.operands[number];
    const reads = operandsIn(given);
    if (method !== "concat" && !reads.every(isFilled)) ofNothing.add(number);
    else reads.filter(isFilled).forEach((source) => needed.add(source));
  }

  const inputs = new Map();
  for (const [number, operand] of plan.operands.entries()) {
    if (!needed.has(number)) continue;
    const descriptor = descriptors[number];
    const { dataType, shape } = descriptor;
    try {
      if ("input" in operand) {
        inputs.set(number, descriptor);
        operands[number] = builder.input(`${number}`, descriptor);
      } else if (ofNothing.has(number)) {
        operands[number] = builder.expand(builder.constant(dataType, operand.ofNothing ?? 0), shape);
      } else if (operand.method) {
        operands[number] = builder[operand.method](...resolve(operand.arguments).map((x) => (x === "int64" ? typeOf(x) : x)));
      } else {
        const values = constant(operand, plan.kinds[operand.kind].type, count(shape), weights, resolve);
        operands[number] = builder.constant(descriptor, convert(values, dataType, (value) => new RangeError(`${value} is no int32`)));
      }
    } catch (error) {
      const what = `${operand.method ?? "a tensor"}${operand.label ? ` at ${operand.label}` : ""}`;
      throw new PalmtopError("unsupported", `This browser's WebNN refuses ${what} (${error.message}). Use the wasm backend.`);
    }
  }
  const results = new Map(ends.map((number) => [number, descriptors[number]]));
  return { inputs, results, named: Object.fromEntries(ends.map((number) => [number, operands[number]])) };
}

function operandsIn(value) {
  if (typeof value !== "object") return [];
  return "operand" in value ? [value.operand] : Object.values(value).flatMap(operandsIn);
}

function constant(operand, type, length, weights, resolve) {
  const Elements = ARRAYS[type];
  if ("offset" in operand) return new Elements(weights.buffer, weights.byteOffset + operand.offset, length);
  const [start, element] = [resolve(operand.count), Elements === BigInt64Array ? BigInt : Number];
  return Elements.from({ length }, (_, i) => element(start + i));
}
