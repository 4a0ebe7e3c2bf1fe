import { PalmtopError } from "../runtime/errors.js";
import { evaluateSizes } from "../runtime/sizes.js";
import { roundUp } from "../runtime/tensors.js";

export const FAULT_BYTES = 20;
const MAX_SIZE = 2 ** 31 - 1;

/** Halves the batch until it fits. Returns a slice's sizes, what to read back from it, and each slice's first row. */
export function slice(plan, symbols, largestBuffer) {
  const whole = symbols[plan.batch] || 1;
  const maxBytes = Math.min(largestBuffer, MAX_SIZE);
  for (let rows = whole; ; rows = Math.ceil(rows / 2)) {
    const sizes = evaluateSizes(plan.sizes, symbols.map((size, i) => (i === plan.batch ? Math.min(size, rows) : size)));
    const reads = [{ buffer: plan.fault, offset: 0, length: FAULT_BYTES }];
    const end = () => reads.at(-1).offset + roundUp(reads.at(-1).length, 8);
    for (const { buffer, bytes } of plan.outputs) reads.push({ buffer, offset: end(), length: sizes[bytes] });
    const needed = Math.max(end(), ...plan.buffers.map(({ bytes }) => sizes[bytes]));
    if (needed <= maxBytes && plan.uniform.every((i) => Math.abs(sizes[i]) <= MAX_SIZE)) {
      const firstRows = Array.from({ length: Math.ceil(whole / rows) }, (_, i) => Math.min(i * rows, whole - rows));
      return { sizes, reads, readBytes: end(), firstRows };
    }
    if (rows > 1) continue;
    throw new PalmtopError(
      "input",
      `These inputs are too large for this GPU: ${plan.batch === null ? "they need" : "one row of the batch needs"} ` +
        `a buffer of ${Math.floor(needed / 2 ** 20)} MiB, ` +
        `and it allows ${maxBytes >> 20} MiB and ${MAX_SIZE} elements. ` +
        "Use smaller ones, or the wasm backend.",
    );
  }
}
