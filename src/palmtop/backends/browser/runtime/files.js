import { downloadError } from "./errors.js";

const ROOT = new URL("../", import.meta.url);

/** The files of one build. Only those that are asked for are downloaded, and none is held here. */
export class Files {
  #listing;
  #signal;
  #onProgress;
  #loaded = 0;
  #total;

  constructor({ backend, files }, { signal, onProgress }) {
    this.#listing = files;
    this.#signal = signal;
    this.#onProgress = () => onProgress?.({ backend, loaded: this.#loaded, total: this.#total });
    this.#total = Object.values(files).reduce((sum, { bytes }) => sum + bytes, 0);
  }

  size(name) {
    return this.#listing[name].bytes;
  }

  async bytes(name) {
    return this.into(name, new Uint8Array(this.size(name)));
  }

  async json(name) {
    return JSON.parse(new TextDecoder().decode(await this.bytes(name)));
  }

  async into(name, target) {
    let offset = 0;
    for await (const chunk of this.chunks(name)) {
      target.set(chunk, offset);
      offset += chunk.length;
    }
    return target;
  }

  async *chunks(name) {
    const url = new URL(this.#listing[name].path, ROOT);
    const fail = (reason, cause) => {
      this.#signal?.throwIfAborted();
      throw downloadError(url, reason, cause);
    };
    const cutOff = (error) => fail(error.message, error);
    const response = await fetch(url, { signal: this.#signal }).catch(cutOff);
    if (!response.ok) fail(`the server answered ${response.status}`);
    const reader = response.body.getReader();
    let left = this.size(name);
    try {
      for (let chunk; (chunk = (await reader.read().catch(cutOff)).value);) {
        if ((left -= chunk.length) < 0) break;
        this.#loaded += chunk.length;
        this.#onProgress();
        yield chunk;
      }
    } finally {
      reader.cancel().catch(() => {});
    }
    if (left) fail(`it is ${left < 0 ? "longer" : "shorter"} than the ${this.size(name)} bytes that were exported`);
  }

  /** Ends the progress at what was needed. The signal was for loading, and does not apply to a later download. */
  finish() {
    this.#total = this.#loaded;
    this.#onProgress();
    this.#signal = undefined;
    this.#onProgress = () => {};
  }
}
