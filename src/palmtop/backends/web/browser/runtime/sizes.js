// The evaluator of stored sizes, for the signature and for the backends' plans. palmtop/size_steps.py defines them.

const floordiv = (a, b) => (b ? Math.floor(a / b) : 0);

const FUNCTIONS = {
  add: (a, b) => a + b,
  mul: (a, b) => a * b,
  floordiv,
  mod: (a, b) => a - floordiv(a, b) * b,
  min: Math.min,
  max: Math.max,
  scale: (size, factor) => Math.floor(Math.fround((Math.fround(size) * factor) / 2 ** 32)),
};

/** Returns the value of each step. Adding 0 turns JavaScript's -0 into 0. */
export function evaluateSizes(steps, symbols) {
  const results = [];
  for (const [kind, a, b] of steps) {
    if (kind === "number") results.push(a);
    else if (kind === "symbol") results.push(symbols[a]);
    else results.push(FUNCTIONS[kind](results[a], results[b]) + 0);
  }
  return results;
}
