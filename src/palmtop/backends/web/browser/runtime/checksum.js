const [P1, P2, P3, P4, P5] = [0x9e3779b1, 0x85ebca77, 0xc2b2ae3d, 0x27d4eb2f, 0x165667b1];
const STRIPE = 16;
const { imul } = Math;

const rotate = (x, bits) => (x << bits) | (x >>> (32 - bits));
const round = (lane, word) => imul(rotate(lane + imul(word, P2), 13), P1);

/** XXH32 with a seed of 0. The browser's own digests need https, and the whole file in memory at once. */
export class Checksum {
  #lanes = Int32Array.of(P1 + P2, P2, 0, -P1);
  #rest = new Uint8Array(STRIPE); // the bytes of an unfinished stripe
  #length = 0;

  add(bytes) {
    const held = this.#length % STRIPE;
    const head = bytes.subarray(0, (STRIPE - held) % STRIPE);
    this.#rest.set(head, held);
    if (held + head.length === STRIPE) this.#mix(this.#rest);
    const end = bytes.length - ((bytes.length - head.length) % STRIPE);
    this.#mix(bytes.subarray(head.length, end));
    this.#rest.set(bytes.subarray(end));
    this.#length += bytes.length;
  }

  value() {
    const [a, b, c, d] = this.#lanes;
    const merged = this.#length < STRIPE ? P5 : rotate(a, 1) + rotate(b, 7) + rotate(c, 12) + rotate(d, 18);
    const rest = new DataView(this.#rest.buffer, 0, this.#length % STRIPE);
    let hash = merged + this.#length;
    let i = 0;
    for (; i + 4 <= rest.byteLength; i += 4) hash = imul(rotate(hash + imul(rest.getInt32(i, true), P3), 17), P4);
    for (; i < rest.byteLength; i++) hash = imul(rotate(hash + imul(rest.getUint8(i), P5), 11), P1);
    hash = imul(hash ^ (hash >>> 15), P2);
    hash = imul(hash ^ (hash >>> 13), P3);
    return (hash ^ (hash >>> 16)) >>> 0;
  }

  #mix(stripes) {
    const words = new DataView(stripes.buffer, stripes.byteOffset, stripes.length);
    let [a, b, c, d] = this.#lanes;
    for (let i = 0; i < stripes.length; i += STRIPE) {
      a = round(a, words.getInt32(i, true));
      b = round(b, words.getInt32(i + 4, true));
      c = round(c, words.getInt32(i + 8, true));
      d = round(d, words.getInt32(i + 12, true));
    }
    this.#lanes.set([a, b, c, d]);
  }
}
