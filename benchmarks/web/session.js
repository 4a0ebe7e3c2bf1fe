// One engine in a page. Both are timed alike: around the call that an app would make, until it has the first output.

let prepare = (inputs) => inputs; // into the engine's own tensors, before the clock starts
let run;

const memories = [];
WebAssembly.Memory = new Proxy(WebAssembly.Memory, {
  construct: (Memory, args) => memories[memories.push(new Memory(...args)) - 1],
});

/** WebAssembly's memory never shrinks, so this is its peak. */
export const memoryBytes = () => Math.max(0, ...memories.map(({ buffer }) => buffer.byteLength));

export async function openPalmtop(description, build) {
  const { openModel } = await import("./runtime/model.js");
  const model = await openModel(description, build);
  run = async (inputs) => (await model.run(inputs))[model.outputs[0].name];
}

export async function openPeer({ script, providers }, threads, sizes, disabledOptimizers) {
  const ort = await import(`./peer/${script}`);
  ort.env.wasm.numThreads = threads;
  const session = await ort.InferenceSession.create("model.onnx", {
    executionProviders: providers,
    freeDimensionOverrides: sizes,
    extra: { optimization: { disable_specified_optimizers: disabledOptimizers.join(";") } },
  });
  const tensor = ([name, { type, data, shape }]) => [name, new ort.Tensor(type, data, shape)];
  prepare = (inputs) => Object.fromEntries(Object.entries(inputs).map(tensor));
  run = async (inputs) => {
    const { type, dims, data } = (await session.run(inputs))[session.outputNames[0]];
    return { type, shape: dims, data };
  };
}

/** The seconds of each run. */
export async function repeat(inputs, leastRuns, leastSeconds) {
  const [prepared, samples, end] = [prepare(inputs), [], performance.now() + 1000 * leastSeconds];
  while (samples.length < leastRuns || performance.now() < end) {
    const start = performance.now();
    await run(prepared);
    samples.push((performance.now() - start) / 1000);
  }
  return samples;
}

export async function turn(inputs, warmSeconds, leastRuns, leastSeconds) {
  await repeat(inputs, 1, warmSeconds);
  return repeat(inputs, leastRuns, leastSeconds);
}

export async function outputs(batches) {
  const results = [];
  for (const inputs of batches) results.push(await run(prepare(inputs)));
  return results;
}
