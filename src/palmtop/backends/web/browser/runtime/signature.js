// Checks a call against the model's signature, as `Signature.bind` in palmtop/backends/signature.py does.

import { PalmtopError } from "./errors.js";
import { evaluateSizes } from "./sizes.js";
import { ARRAYS, count } from "./tensors.js";

const refuse = (message) => {
  throw new PalmtopError("input", message);
};
const isList = (value) => Array.isArray(value) || (ArrayBuffer.isView(value) && "length" in value);
const isSymbol = (dim) => typeof dim === "string";
const formatShape = (shape) => `[${shape.join(", ")}]`;
const describe = (spec) => `${spec.name} (${spec.type}, ${formatShape(spec.shape)})`;
const expected = (signature) => `The model takes: ${signature.inputs.map(describe).join(", ") || "no inputs"}.`;

/** Returns the call for a runtime: the inputs in order, the symbols' values, and each output's type and shape. */
export function bind(signature, given) {
  if (typeof given !== "object" || given === null || isList(given)) {
    refuse(`Give the inputs as an object of tensors by name. ${expected(signature)}`);
  }
  const symbols = Object.create(null);
  const tensors = new Map();
  for (const [name, value] of Object.entries(given)) {
    const spec = signature.inputs.find((input) => input.name === name);
    if (!spec) refuse(`The model has no input called '${name}'. ${expected(signature)}`);
    if (value === undefined) continue;
    const { shape, data } = read(spec, value);
    matchShape(signature, spec, shape, symbols);
    tensors.set(name, { type: spec.type, shape, data: convert(spec, data) });
  }
  const inputs = signature.inputs.map((spec) => tensors.get(spec.name) ?? defaultTensor(signature, spec, symbols));
  const symbolValues = signature.symbols.map(({ name }) => symbols[name]);
  const sizes = evaluateSizes(signature.sizes, symbolValues);
  for (const { symbol, size, rule, is_formula } of signature.requirements) {
    if (sizes[size] === symbols[symbol]) continue;
    const wanted = is_formula ? `${rule}, which is ${sizes[size]}` : rule;
    refuse(`The inputs have a ${symbol} of ${symbols[symbol]}, but the model takes ${wanted}. Pad or crop them.`);
  }
  const outputs = signature.outputs.map(({ name, type, shape }) => {
    if (shape.some((size) => sizes[size] < 0)) refuse(`The inputs are too small to give ${name}.`);
    return { type, shape: shape.map((size) => sizes[size]) };
  });
  return { inputs, symbols: symbolValues, outputs };
}

/** Reads a tensor given as {data, shape}, as {data, dims} like other libraries', or as nested arrays. */
function read(spec, value) {
  if (typeof value !== "object" || isList(value)) return flatten(spec, value);
  const [data, shape] = [value?.data, value?.shape ?? value?.dims];
  if (!isList(data) || !Array.isArray(shape) || !shape.every((size) => Number.isInteger(size) && size >= 0)) {
    refuse(`Give ${describe(spec)} as {data, shape} or as nested arrays.`);
  }
  if (data.length !== count(shape)) {
    refuse(`${spec.name} has ${data.length} values, but its shape ${formatShape(shape)} holds ${count(shape)}.`);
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
function matchShape(signature, spec, shape, symbols) {
  const refuseShape = () =>
    refuse(`${spec.name} has shape ${formatShape(shape)}, but the model takes ${describe(spec)}.`);
  if (shape.length !== spec.shape.length) refuseShape();
  for (const [axis, dim] of spec.shape.entries()) {
    const size = shape[axis];
    if (!isSymbol(dim)) {
      if (dim !== size) refuseShape();
      continue;
    }
    const refuseSize = (problem) => refuse(`${spec.name} has a ${dim} of ${size}, but ${problem}.`);
    const { min, max } = signature.symbols.find(({ name }) => name === dim);
    symbols[dim] ??= size;
    if (symbols[dim] !== size) refuseSize(`it is already ${symbols[dim]}. Make them equal`);
    if (size < min) refuseSize(`the model takes at least ${min}`);
    if (max !== null && size > max) refuseSize(`the model takes at most ${max}. Truncate or split the input`);
  }
}

/** Converts values to the input's type. Floats may be rounded, but an integer never changes. */
function convert({ name, type }, values) {
  if (values instanceof ARRAYS[type] && type !== "bool") return values;
  if (type === "float16") refuse(`${name} is float16. Give its bits in a Uint16Array.`);
  const isInteger = !type.startsWith("float");
  if (isInteger && values.length && values.constructor.name.startsWith("Float")) {
    refuse(`${name} is a ${values.constructor.name}, but the model takes ${type}. Convert it.`);
  }
  const converted = new ARRAYS[type](values.length);
  const cast = type.endsWith("int64") ? BigInt : Number;
  for (let i = 0; i < values.length; i++) {
    const value = values[i];
    const exact = typeof value === "bigint" || typeof value === "boolean" || Number.isSafeInteger(value);
    const usable = exact || (!isInteger && typeof value === "number");
    if (usable) converted[i] = cast(value);
    if (!usable || (isInteger && converted[i] != value) || (type === "bool" && value > 1)) {
      const shown = typeof value === "string" ? `the text '${value}'` : value;
      refuse(`${name} holds ${shown}, which does not fit the model's ${type}.`);
    }
  }
  return converted;
}

function defaultTensor(signature, spec, symbols) {
  const shape = spec.shape.map((dim) => (isSymbol(dim) ? symbols[dim] : dim));
  if (spec.default === null || shape.includes(undefined)) {
    refuse(`The input ${spec.name} is missing. ${expected(signature)}`);
  }
  const [value] = convert(spec, [spec.default]);
  return { type: spec.type, shape, data: new ARRAYS[spec.type](count(shape)).fill(value) };
}
