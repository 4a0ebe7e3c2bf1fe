import { Checksum } from "./checksum.js";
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

  into(name, target) {
    return this.stream(name, async (chunks) => {
      let offset = 0;
      for await (const chunk of chunks) {
        target.set(chunk, offset);
        offset += chunk.length;
      }
      return target;
    });
  }

  /** Gives `consume` the file's chunks. If they prove damaged, it is called once more, with chunks from the server. */
  async stream(name, consume) {
    const url = new URL(this.#listing[name].path, ROOT);
    try {
      return await consume(this.#chunks(name, url, "default"));
    } catch (error) {
      if (!error.damaged) throw error;
      await evict(url);
      return consume(this.#chunks(name, url, "reload"));
    }
  }

  async *#chunks(name, url, cache) {
    const { bytes, checksum } = this.#listing[name];
    const fail = (reason, cause) => {
      this.#signal?.throwIfAborted();
      throw downloadError(url, reason, cause);
    };
    const cutOff = (error) => fail(error.message, error);
    const response = await fetch(url, { cache, signal: this.#signal }).catch(cutOff);
    if (!response.ok) fail(`the server answered ${response.status}`);
    const reader = response.body.getReader();
    const received = checksum === undefined ? null : new Checksum(); // Only an export's files have one.
    let length = 0;
    try {
      for (let chunk; (chunk = (await reader.read().catch(cutOff)).value);) {
        length += chunk.length;
        this.#loaded += chunk.length;
        if (length > bytes) break;
        received?.add(chunk);
        this.#onProgress();
        yield chunk;
      }
    } finally {
      reader.cancel().catch(() => {});
    }
    if (length === bytes && received?.value() === checksum) return;
    this.#loaded -= length;
    const wrongLength = `it is ${length > bytes ? "longer" : "shorter"} than the ${bytes} bytes that were exported`;
    const reason = length === bytes ? "its contents are not those that were exported" : wrongLength;
    throw Object.assign(downloadError(url, reason), { damaged: true });
  }

  /** Reports the progress as complete. The abort signal was for loading, so later downloads ignore it. */
  finish() {
    this.#total = this.#loaded;
    this.#onProgress();
    this.#signal = undefined;
    this.#onProgress = () => {};
  }
}

/** Removes a damaged file from the caches, where an app's service worker may have kept it. */
async function evict(url) {
  try {
    for (const name of await caches.keys()) await (await caches.open(name)).delete(url);
  } catch {
    // A page from plain http has no caches, and a sandboxed frame may not open them.
  }
}
