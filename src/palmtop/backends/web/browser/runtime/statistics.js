const RECENT = 1024;

/** The times of a model's runs, in constant memory. The median and p95 are of the most recent. */
export class Statistics {
  #recent = new Float64Array(RECENT);
  #runs = 0;
  #sum = 0;
  #min = Infinity;
  #max = 0;
  failures = 0;

  add(ms) {
    this.#recent[this.#runs++ % RECENT] = ms;
    this.#sum += ms;
    this.#min = Math.min(this.#min, ms);
    this.#max = Math.max(this.#max, ms);
  }

  summary() {
    const runs = this.#runs;
    const sorted = this.#recent.slice(0, runs).sort();
    const times = {
      lastMs: this.#recent[(runs - 1) % RECENT],
      meanMs: this.#sum / runs,
      minMs: this.#min,
      medianMs: percentile(sorted, 0.5),
      p95Ms: percentile(sorted, 0.95),
      maxMs: this.#max,
    };
    const known = Object.entries(times).map(([name, ms]) => [name, runs ? ms : null]);
    return { runs, failures: this.failures, ...Object.fromEntries(known) };
  }
}

export function percentile(sorted, fraction) {
  const position = (sorted.length - 1) * fraction;
  const [below, above] = [sorted[Math.floor(position)], sorted[Math.ceil(position)]];
  return below + (above - below) * (position % 1);
}
