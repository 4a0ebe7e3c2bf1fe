/** By NumPy's names. A float16 array holds the bits. */
export const ARRAYS = {
  bool: Uint8Array,
  int8: Int8Array,
  uint8: Uint8Array,
  int16: Int16Array,
  uint16: Uint16Array,
  int32: Int32Array,
  uint32: Uint32Array,
  int64: BigInt64Array,
  uint64: BigUint64Array,
  float16: Uint16Array,
  float32: Float32Array,
  float64: Float64Array,
};

/** Of two sizes. `scale` multiplies in float32, by a factor in which 2 ** 32 stands for 1. */
export const FUNCTIONS = {
  add: (a, b) => a + b,
  mul: (a, b) => a * b,
  floordiv: (a, b) => (b ? Math.floor(a / b) : 0),
  mod: (a, b) => a - FUNCTIONS.floordiv(a, b) * b,
  min: Math.min,
  max: Math.max,
  scale: (size, factor) => Math.floor(Math.fround((Math.fround(size) * factor) / 2 ** 32)),
};

export const count = (shape) => shape.reduce(FUNCTIONS.mul, 1);

export const roundUp = (size, step) => Math.ceil(size / step) * step;

export const bytesOf = (array) => new Uint8Array(array.buffer, array.byteOffset, array.byteLength);

/** A symbolic size is a sum of terms [atoms, factor], and an atom is a symbol's name or [function, size, size]. */
export function evaluate(size, symbols) {
  const value = (atom) =>
    typeof atom === "string"
      ? symbols[atom]
      : FUNCTIONS[atom[0]](evaluate(atom[1], symbols), evaluate(atom[2], symbols));
  return size.reduce((sum, [atoms, factor]) => sum + factor * count(atoms.map(value)), 0);
}
