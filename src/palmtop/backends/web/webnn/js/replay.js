// Builds a plan's graph for one set of sizes. palmtop/backends/web/webnn/plan.py describes the plan.

import { PalmtopError } from "../runtime/errors.js";
import { evaluateSizes } from "../runtime/sizes.js";
import { ARRAYS, count } from "../runtime/tensors.js";

/** Returns a function that replaces each `{size}` and `{source}` in a value of the plan by what it stands for. */
export function resolver(plan, symbols) {
  const sizes = evaluateSizes(plan.sizes, symbols);
  const resolve = (value, sources) => {
    if (typeof value !== "object") return value;
    if (Array.isArray(value)) return value.map((item) => resolve(item, sources)).filter((item) => item !== undefined); // concat drops empty operands
    if ("size" in value) return sizes[value.size];
    if ("source" in value) return sources[value.source];
    return Object.fromEntries(Object.entries(value).map(([name, item]) => [name, resolve(item, sources)]));
  };
  return resolve;
}

/** Converts integers to another type. `refuse` makes the error for one that does not fit. */
export function convert(data, type, refuse) {
  if (data instanceof ARRAYS[type]) return data;
  const converted = new ARRAYS[type](data.length);
  for (let i = 0; i < data.length; i++) {
    converted[i] = Number(data[i]);
    if (converted[i] != data[i]) throw refuse(data[i]);
  }
  return converted;
}

/**
 * Makes the plan's calls on an MLGraphBuilder. With `lacksInt64`, int32 stands in and the overflow flags are computed.
 * Returns the descriptors of the graph's `inputs` and `results`, by operand number, and the results' operands as `named`.
 * Empty results are left out.
 */
export function replay(builder, plan, weights, symbols, lacksInt64) {
  const typeOf = (type) => (lacksInt64 && type === "int64" ? "int32" : type);
  const operands = [];
  const resolve = resolver(plan, symbols);
  const templateDescriptors = plan.templates.map(({ type, shape }) => ({ dataType: typeOf(type), shape: resolve(shape) }));
  const descriptors = plan.operands.map(([template]) => templateDescriptors[template]);
  const hasElements = (number) => count(descriptors[number].shape) > 0;
  const checks = lacksInt64 ? [...plan.guards, ...plan.overflowFlags] : plan.guards;
  const resultNumbers = [...plan.outputs, ...checks.flatMap(({ operand }) => operand ?? [])].filter(hasElements);

  // Walk back from the results. WebNN has no empty tensors, so an operand that reads one becomes a constant.
  const needed = new Set(resultNumbers);
  const readsEmpty = new Set();
  for (let number = plan.operands.length; number--; ) {
    const [template, ...reads] = plan.operands[number];
    const { method } = plan.templates[template];
    if (!needed.has(number) || !method) continue;
    if (method !== "concat" && !reads.every(hasElements)) readsEmpty.add(number);
    else reads.filter(hasElements).forEach((source) => needed.add(source));
  }

  const inputs = new Map();
  for (const [number, [templateIndex, ...rest]] of plan.operands.entries()) {
    if (!needed.has(number)) continue;
    const template = plan.templates[templateIndex];
    const descriptor = descriptors[number];
    const { dataType, shape } = descriptor;
    try {
      if ("input" in template) {
        inputs.set(number, descriptor);
        operands[number] = builder.input(`${number}`, descriptor);
      } else if (readsEmpty.has(number)) {
        operands[number] = builder.expand(builder.constant(dataType, template.ifEmpty ?? 0), shape);
      } else if (template.method) {
        const given = resolve(template.arguments, rest.map((source) => operands[source]));
        operands[number] = builder[template.method](...given.map((x) => (x === "int64" ? typeOf(x) : x)));
      } else {
        const values = template.stored
          ? new ARRAYS[template.type](weights.buffer, weights.byteOffset + rest[0], count(shape))
          : countFrom(template.type, resolve(template.count), count(shape));
        operands[number] = builder.constant(descriptor, convert(values, dataType, (value) => new RangeError(`${value} is no int32`)));
      }
    } catch (error) {
      const what = `${template.method ?? "a tensor"}${template.label ? ` at ${template.label}` : ""}`;
      throw new PalmtopError("unsupported", `This browser's WebNN refuses ${what} (${error.message}). Use the wasm backend.`);
    }
  }
  const results = new Map(resultNumbers.map((number) => [number, descriptors[number]]));
  return { inputs, results, named: Object.fromEntries(resultNumbers.map((number) => [number, operands[number]])) };
}

function countFrom(type, start, length) {
  return ARRAYS[type].from({ length }, (_, i) => (type === "int64" ? BigInt(start + i) : start + i));
}
