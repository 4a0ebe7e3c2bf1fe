// Builds a plan's graph for one set of sizes. palmtop/backends/web/webnn/plan.py describes the plan.

import { PalmtopError } from "../runtime/errors.js";
import { evaluateSizes } from "../runtime/sizes.js";
import { ARRAYS, count } from "../runtime/tensors.js";

/** Puts sizes and sources in the place of their numbers. */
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
  const resolve = resolver(plan, symbols);
  const kinds = plan.forms.map(({ type, shape }) => ({ dataType: typeOf(type), shape: resolve(shape) }));
  const descriptors = plan.operands.map(([form]) => kinds[form]);
  const isFilled = (number) => count(descriptors[number].shape) > 0;
  const ends = [...plan.outputs, ...plan.guards.flatMap(({ operand }) => operand ?? [])].filter(isFilled);

  const [needed, ofNothing] = [new Set(ends), new Set()];
  for (let number = plan.operands.length; number--; ) {
    const [form, ...reads] = plan.operands[number];
    const { method } = plan.forms[form];
    if (!needed.has(number) || !method) continue;
    if (method !== "concat" && !reads.every(isFilled)) ofNothing.add(number);
    else reads.filter(isFilled).forEach((source) => needed.add(source));
  }

  const inputs = new Map();
  for (const [number, [place, ...rest]] of plan.operands.entries()) {
    if (!needed.has(number)) continue;
    const [form, descriptor] = [plan.forms[place], descriptors[number]];
    const { dataType, shape } = descriptor;
    try {
      if ("input" in form) {
        inputs.set(number, descriptor);
        operands[number] = builder.input(`${number}`, descriptor);
      } else if (ofNothing.has(number)) {
        operands[number] = builder.expand(builder.constant(dataType, form.ofNothing ?? 0), shape);
      } else if (form.method) {
        const given = resolve(form.arguments, rest.map((source) => operands[source]));
        operands[number] = builder[form.method](...given.map((x) => (x === "int64" ? typeOf(x) : x)));
      } else {
        const values = form.stored
          ? new ARRAYS[form.type](weights.buffer, weights.byteOffset + rest[0], count(shape))
          : counted(form.type, resolve(form.count), count(shape));
        operands[number] = builder.constant(descriptor, convert(values, dataType, (value) => new RangeError(`${value} is no int32`)));
      }
    } catch (error) {
      const what = `${form.method ?? "a tensor"}${form.label ? ` at ${form.label}` : ""}`;
      throw new PalmtopError("unsupported", `This browser's WebNN refuses ${what} (${error.message}). Use the wasm backend.`);
    }
  }
  const results = new Map(ends.map((number) => [number, descriptors[number]]));
  return { inputs, results, named: Object.fromEntries(ends.map((number) => [number, operands[number]])) };
}

function counted(type, start, length) {
  return ARRAYS[type].from({ length }, (_, i) => (type === "int64" ? BigInt(start + i) : start + i));
}
