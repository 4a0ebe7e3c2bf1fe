// What this browser's WebAssembly can do, found by trying it.

const [GET, CONSTANT, END, VECTOR] = [0x20, 0x41, 0x0b, 0xfd];
const [SPLAT_BYTE, FIRST_LANE, RELAXED_DOT] = [[VECTOR, 0x0f], [VECTOR, 0x1b, 0], [VECTOR, 0x93, 0x02]];

/** A module that exports one function, f(i32, i32) -> i32. */
function moduleOf(...instructions) {
  const body = [0, ...instructions.flat(), END];
  const [types, functions, exports] = [[1, 1, 0x60, 2, 0x7f, 0x7f, 1, 0x7f], [3, 1, 0], [7, 1, 1, 0x66, 0, 0]];
  const sections = [types, functions, exports, [10, 1, body.length, ...body]];
  const header = [0, 0x61, 0x73, 0x6d, 1, 0, 0, 0];
  return Uint8Array.from([...header, ...sections.flatMap(([id, ...content]) => [id, content.length, ...content])]);
}

/** The names of the instruction sets that work here, slowest first, as in isa/wasm.py. */
export async function instructionSets() {
  if (!globalThis.WebAssembly?.validate(moduleOf(GET, 0, SPLAT_BYTE, FIRST_LANE))) return [];
  const dot = moduleOf(GET, 0, SPLAT_BYTE, GET, 1, SPLAT_BYTE, CONSTANT, 0, SPLAT_BYTE, RELAXED_DOT, FIRST_LANE);
  if (!WebAssembly.validate(dot)) return ["simd128"];
  const { f } = (await WebAssembly.instantiate(dot)).instance.exports;
  const isExact = (largest) => [127, -127].every((x) => f(x, largest) === 4 * x * largest);
  const dots = isExact(-127) ? ["relaxed-simd-sdot"] : isExact(255) ? ["relaxed-simd-vnni"] : [];
  return ["simd128", "relaxed-simd", ...dots];
}

export const hasThreads = () => globalThis.crossOriginIsolated === true;
