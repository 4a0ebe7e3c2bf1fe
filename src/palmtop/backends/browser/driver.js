// What Python calls in a page to run a compiled model.

import { openModel } from "./runtime/model.js";

const models = new Map();
const named = (model, arrays) => Object.fromEntries(model.inputs.map(({ name }, i) => [name, arrays[i]]));

export async function load(key, description, build) {
  models.set(key, await openModel(description, build));
}

export async function run(key, arrays) {
  const model = models.get(key);
  const outputs = await model.run(named(model, arrays));
  return model.outputs.map(({ name }) => outputs[name]);
}

export function trace(key, arrays) {
  const model = models.get(key);
  return model.trace(named(model, arrays));
}

export const details = (key) => models.get(key).details();

export async function dispose(key) {
  const model = models.get(key);
  models.delete(key);
  await model?.dispose();
}
