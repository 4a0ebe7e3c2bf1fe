// The checks that stand between a caller's arrays and an engine.

import { PalmtopError } from "./errors.js";
import { evaluateSizes } from "./sizes.js";
import { ARRAYS, count } from "./tensors.js";

const refuse = (message) => {
  throw new PalmtopError("input", message);
};
const isList = (value) => Array.isArray(value) || (ArrayBuffer.isView(value) && "length" in value);
const isSymbol = (dim) => typeof dim === "string";
const spell = (shape) => `[${shape.join(", ")}]`;
const describe = (spec) => `${spec.name} (${spec.type}, ${spell(spec.shape)})`;
const expected = (model) => `The model takes: ${model.inputs.map(describe).join(", ") || "no inputs"}.`;

/** The call that an engine gets. */
export function bind(model, given) {
  if (typeof given !== "object" || given === null || isList(given)) {
    refuse(`Give the inputs as an object of tensors by name. ${expected(model)}`);
  }
  const symbols = Object.create(null);
  const tensors = new Map();
  for (const [name, value] of Object.entries(given)) {
    const spec = model.inputs.find((input) => input.name === name);
    if (!spec) refuse(`The model has no input called '${name}'. ${expected(model)}`);
    if (value === undefined) continue;
    const { shape, data } = read(spec, value);
    matchShape(model, spec, shape, symbols);
    tensors.set(name, { type: spec.type, shape, data: convert(spec, data) });
  }
  const inputs = model.inputs.map((spec) => tensors.get(spec.name) ?? byDefault(model, spec, symbols));
  const symbolValues = model.symbols.map(({ name }) => symbols[name]);
  const sizes = evaluateSizes(model.sizes, symbolValues);
  for (const { symbol, size, rule, is_formula } of model.requirements) {
    if (sizes[size] === symbols[symbol]) continue;
    const wanted = is_formula ? `${rule}, which is ${sizes[size]}` : rule;
    refuse(`The inputs have a ${symbol} of ${symbols[symbol]}, but the model takes ${wanted}. Pad or crop them.`);
  }
  const outputs = model.outputs.map(({ name, type, shape }) => {
    if (shape.some((size) => sizes[size] < 0)) refuse(`The inputs are too small to give ${name}.`);
    return { type, shape: shape.map((size) => sizes[size]) };
  });
  return { inputs, symbols: symbolValues, outputs };
}

/** From {data, shape}, from {data, dims} as other libraries have it, or from nested arrays. */
function read(spec, value) {
  if (typeof value !== "object" || isList(value)) return flatten(spec, value);
  const [data, shape] = [value?.data, value?.shape ?? value?.dims];
  if (!isList(data) || !Array.isArray(shape) || !shape.every((size) => Number.isInteger(size) && size >= 0)) {
    refuse(`Give ${describe(spec)} as {data, shape} or as nested arrays.`);
  }
  if (data.length !== count(shape)) {
    refuse(`${spec.name} has ${data.length} values, but its shape ${spell(shape)} holds ${count(shape)}.`);
  }
  return { shape: [...shape], data };
}

function flatten(spec, nested) {
  const shape = [];
  let level = [nested];
  while (isList(level[0])) {
    const { length } = level[0];
    if (!level.every((row) => isList(row) && row.length === length)) {
      refuse(`${spec.name} is not an array with rows of one length.`);
    }
    shape.push(length);
    level = level.flatMap((row) => Array.from(row));
  }
  return { shape, data: level };
}

/** Checks an input's shape, and adds the symbols that it is the first to give to `symbols`. */
function matchShape(model, spec, shape, symbols) {
  const refuseShape = () => refuse(`${spec.name} has shape ${spell(shape)}, but the model takes ${describe(spec)}.`);
  if (shape.length !== spec.shape.length) refuseShape();
  for (const [axis, dim] of spec.shape.entries()) {
    const size = shape[axis];
    if (!isSymbol(dim)) {
      if (dim !== size) refuseShape();
      continue;
    }
    const refuseSize = (problem) => refuse(`${spec.name} has a ${dim} of ${size}, but ${problem}.`);
    const { min, max } = model.symbols.find(({ name }) => name === dim);
    symbols[dim] ??= size;
    if (symbols[dim] !== size) refuseSize(`it is already ${symbols[dim]}. Make them equal`);
    if (size < min) refuseSize(`the model takes at least ${min}`);
    if (max !== null && size > max) refuseSize(`the model takes at most ${max}. Truncate or split the input`);
  }
}

/** A value is never wrapped, and only floats are rounded. */
function convert({ name, type }, values) {
  if (values instanceof ARRAYS[type] && type !== "bool") return values;
  if (type === "float16") refuse(`${name} is float16. Give its bits in a Uint16Array.`);
  const whole = !type.startsWith("float");
  if (whole && values.length && values.constructor.name.startsWith("Float")) {
    refuse(`${name} is a ${values.constructor.name}, but the model takes ${type}. Convert it.`);
  }
  const converted = new ARRAYS[type](values.length);
  const cast = type.endsWith("int64") ? BigInt : Number;
  for (let i = 0; i < values.length; i++) {
    const value = values[i];
    const exact = typeof value === "bigint" || typeof value === "boolean" || Number.isSafeInteger(value);
    const usable = exact || (!whole && typeof value === "number");
    if (usable) converted[i] = cast(value);
    if (!usable || (whole && converted[i] != value) || (type === "bool" && value > 1)) {
      const shown = typeof value === "string" ? `the text '${value}'` : value;
      refuse(`${name} holds ${shown}, which does not fit the model's ${type}.`);
    }
  }
  return converted;
}

function byDefault(model, spec, symbols) {
  const shape = spec.shape.map((dim) => (isSymbol(dim) ? symbols[dim] : dim));
  if (spec.default === null || shape.includes(undefined)) {
    refuse(`The input ${spec.name} is missing. ${expected(model)}`);
  }
  const [value] = convert(spec, [spec.default]);
  return { type: spec.type, shape, data: new ARRAYS[spec.type](count(shape)).fill(value) };
}
