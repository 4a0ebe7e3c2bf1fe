// The page's end of wire.py, which describes the format. An array is {type, shape, data}.

/** Returns the typed array class for the name of a NumPy dtype. */
const arrayOf = (type) => {
  const name = { bool: "uint8", float16: "uint16" }[type] ?? type;
  return globalThis[`${/int64/.test(name) ? "Big" : ""}${name[0].toUpperCase()}${name.slice(1)}Array`];
};

export function pack(message) {
  const arrays = [];
  let length = 0;
  const text = new TextEncoder().encode(
    JSON.stringify(message, (key, value) => {
      if (!ArrayBuffer.isView(value?.data)) return value;
      const { type, shape, data } = value;
      const $offset = length;
      arrays.push([$offset, new Uint8Array(data.buffer, data.byteOffset, data.byteLength)]);
      length += Math.ceil(data.byteLength / 8) * 8;
      return { type, shape, $offset };
    }),
  );
  const packed = new Uint8Array(8 + text.length + length);
  new Uint32Array(packed.buffer, 0, 2).set([text.length, length]);
  packed.set(text, 8);
  for (const [offset, bytes] of arrays) packed.set(bytes, 8 + text.length + offset);
  return packed;
}

/** Yields each message of a stream, until the stream ends. */
export async function* messages(stream) {
  const reader = stream.getReader();
  let rest = new Uint8Array();

  /** Reads exactly `length` bytes, or returns null if the stream ends first. */
  async function take(length) {
    const bytes = new Uint8Array(length);
    for (let filled = 0; filled < length;) {
      if (!rest.length) rest = (await reader.read()).value;
      if (!rest) return null;
      const part = rest.subarray(0, length - filled);
      bytes.set(part, filled);
      filled += part.length;
      rest = rest.subarray(part.length);
    }
    return bytes.buffer;
  }

  for (let head; (head = await take(8));) {
    const [textLength, arraysLength] = new Uint32Array(head);
    const text = new TextDecoder().decode(await take(textLength));
    const arrays = await take(arraysLength);
    yield JSON.parse(text, (key, value) => {
      if (value?.$offset === undefined) return value;
      const { type, shape, $offset } = value;
      return {
        type,
        shape,
        data: new (arrayOf(type))(
          arrays,
          $offset,
          shape.reduce((a, b) => a * b, 1),
        ),
      };
    });
  }
}
