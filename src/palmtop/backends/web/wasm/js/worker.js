// A thread that helps with runs. It spins in generated code between calls, and sleeps here when calls stop.

import { instantiate } from "./instance.js";

const BRIEF_MILLISECONDS = 0.05;

onmessage = async ({ data }) => {
  // Each run increments the first word. The second never changes, so waiting on it is a short sleep.
  const alarm = new Int32Array(data.memory.buffer, data.alarm, 2);
  const relax = data.crowded ? () => Atomics.wait(alarm, 1, 0, BRIEF_MILLISECONDS) : undefined;
  try {
    const { work } = await instantiate(data, { relax });
    postMessage(null);
    for (let wakeCount = 0; ; work(data.pool, BigInt(data.thread))) {
      Atomics.wait(alarm, 0, wakeCount);
      wakeCount = Atomics.load(alarm, 0);
    }
  } catch (error) {
    postMessage(String(error));
  }
};
