export type Backend = @BACKENDS@;

export interface Tensor<Data> {
  type: string;
  shape: number[];
  /** Row by row. */
  data: Data;
}

type Value = number | bigint | boolean;
type Nested = Value | ArrayLike<Nested>;

/** Values are converted to the model's type if they fit, so plain numbers will do for int64. */
export type Input =
  | { data: ArrayLike<Value>; shape: readonly number[] }
  | { data: ArrayLike<Value>; dims: readonly number[] }
  | Nested;

export interface Inputs {
@INPUTS@
}

export interface Outputs {
@OUTPUTS@
}

export interface Progress {
  backend: Backend;
  /** Bytes. The last call has `loaded` equal to `total`. */
  loaded: number;
  total: number;
}

export interface LoadOptions {
  /** One, or several to try in turn. By default, all of `backends`. */
  backend?: Backend | "auto" | readonly Backend[];
  /** Refuse a backend that gives wrong answers on a built-in input. On by default. */
  check?: boolean;
  onProgress?(progress: Progress): void;
  signal?: AbortSignal;
  /** For wasm. More than one needs a cross-origin isolated page. */
  threads?: number;
  /** For wasm: the fastest set that it may use. */
  instruction_set?: "simd128" | "relaxed-simd" | "relaxed-simd-sdot" | "relaxed-simd-vnni";
  /** For webgpu and webnn. Loading fails if it is not there. */
  accelerator?: "cpu" | "gpu" | "npu";
  power?: "default" | "low-power" | "high-performance";
  /** For webnn: how many shapes keep their graph, from 1 to 16. Each holds a copy of the weights. */
  graphs?: number;
}

/** Times are in milliseconds, and null before the first run. The median and p95 are of the last 1024 runs. */
export interface Stats {
  runs: number;
  failures: number;
  lastMs: number | null;
  meanMs: number | null;
  minMs: number | null;
  medianMs: number | null;
  p95Ms: number | null;
  maxMs: number | null;
  /** A reset leaves these two as they are. The built-in check, if it is made, is the first run. */
  loadMs: number;
  firstRunMs: number | null;
  /** What the backend has allocated, or null if it cannot tell. */
  memoryBytes: number | null;
}

export interface Model {
  /** The one that was taken. */
  readonly backend: Backend;
  /** Those that were tried first, and why each was not. */
  readonly skipped: readonly { backend: Backend; kind: PalmtopError["kind"]; reason: string }[];
  readonly warnings: readonly string[];
  /** A string in a shape stands for a size that may vary. */
  readonly inputs: readonly { name: string; type: string; shape: (number | string)[]; default: number | null }[];
  readonly outputs: readonly { name: string; type: string }[];
  /** Calls take turns. Leave the inputs' arrays as they are until it resolves; the outputs are yours. */
  run(inputs: Inputs): Promise<Outputs>;
  /** What really runs: the adapter, the threads and so on. */
  details(): Record<string, string>;
  stats(): Stats;
  resetStats(): void;
  /** Frees its memory and workers, after the runs that were already asked for. */
  dispose(): Promise<void>;
}

export class PalmtopError extends Error {
  readonly kind: "input" | "settings" | "unsupported" | "download" | "device";
}

/** In the order that they are tried. */
export const backends: readonly Backend[];

export function load(options?: LoadOptions): Promise<Model>;

/** Inputs of the shapes that the model was exported with. */
export function exampleInputs(): Promise<Inputs>;

/** The addresses to cache so that this backend, or every one, loads offline. */
export function files(backend?: Backend): string[];
