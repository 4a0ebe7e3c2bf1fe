// Loads an export on the first of its backends that works in this browser.

import { PalmtopError } from "./errors.js";
import { Files } from "./files.js";
import { openModel } from "./model.js";
import { ARRAYS, count } from "./tensors.js";

/** The allowed relative error. Rounding alone gives a millionth, but it can flip a quantised value. */
const FP32_TOLERANCE = 0.05;

export async function loadExport(exported, { backend, check = true, ...given } = {}) {
  const options = Object.fromEntries(Object.entries(given).filter(([, value]) => value !== undefined));
  const names = exported.builds.map((build) => build.backend);
  const wanted = backend === undefined || backend === "auto" ? names : [backend].flat();
  if (!wanted.length || !wanted.every((name) => names.includes(name))) {
    throw new PalmtopError("settings", `This export has no backend '${backend}'. Use one of: ${names.join(", ")}.`);
  }
  const canFallBack = wanted.length > 1;
  const skipped = [];
  for (const name of wanted) {
    const build = exported.builds[names.indexOf(name)];
    try {
      const asked = { ...(canFallBack ? build.whenChosen : {}), ...options };
      const model = await openModel(exported.signature, build, asked);
      if (check) await checkAnswers(model, exported, build.precision === "fp32", options.signal);
      return Object.assign(model, { skipped });
    } catch (error) {
      if (!canFallBack || options.signal?.aborted) throw error;
      skipped.push({ backend: name, kind: error.kind, reason: error.message });
    }
  }
  const reasons = skipped.map(({ backend, reason }) => `\n${backend}: ${reason}`).join("");
  const kind = ["download", "device", "settings"].find((x) => skipped.some(({ kind }) => kind === x)) ?? "unsupported";
  throw new PalmtopError(kind, `No backend of this export works here.${reasons}`);
}

/** Downloads inputs of the shapes that the model was exported with, and a sample of their fp32 outputs. */
export async function readExample(exported, signal) {
  const { inputs, outputs } = await new Files({ files: exported.files }, { signal }).json("example.json");
  const tensors = inputs.map(({ name, type, shape, values }) => {
    const cast = type.endsWith("int64") ? BigInt : Number;
    const data = ARRAYS[type].from({ length: count(shape) }, (_, i) => cast(values[i % values.length]));
    return [name, { type, shape, data }];
  });
  return { inputs: Object.fromEntries(tensors), outputs };
}

/** Runs the built-in check, and disposes of the model if it fails. */
async function checkAnswers(model, exported, isExact, signal) {
  try {
    const example = await readExample(exported, signal);
    const outputs = await model.run(example.inputs);
    for (const { name, positions, values, tolerance } of example.outputs) {
      const errors = positions.map((position, i) => Number(outputs[name].data[position]) - values[i]);
      const error = Math.hypot(...errors) / (Math.hypot(...values) + 1e-4);
      if (error <= (isExact ? FP32_TOLERANCE : tolerance)) continue;
      const off = Number.isFinite(error) ? `off by ${Math.round(100 * error)}%` : "not finite";
      const cause = `The ${model.backend} backend gives wrong answers here: ${name} is ${off} on the built-in check.`;
      throw new PalmtopError("device", `${cause} Use another backend.`);
    }
    signal?.throwIfAborted();
    model.resetStats();
  } catch (error) {
    await model.dispose();
    throw error;
  }
}
