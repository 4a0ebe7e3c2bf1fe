/** The typed array for each of NumPy's type names. A float16 tensor is held as its bits. */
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

export const count = (shape) => shape.reduce((product, size) => product * size, 1);

export const roundUp = (size, step) => Math.ceil(size / step) * step;

export const bytesOf = (array) => new Uint8Array(array.buffer, array.byteOffset, array.byteLength);
