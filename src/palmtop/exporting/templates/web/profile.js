// Times the model in this browser, and makes a report that `palmtop report` and `palmtop compare` read.

import { exampleInputs, load } from "./index.js";
import { identify } from "./runtime/browser.js";
import { percentile } from "./runtime/statistics.js";
import { timeRuns } from "./runtime/timing.js";

const known = @REPORT@;

export async function profile({ iterations = 100, warmup = 10, onProgress, ...options } = {}) {
  const inputs = await exampleInputs();
  const onDownload = ({ backend, loaded, total }) => onProgress?.(`Loading on ${backend}`, loaded / total);
  const model = await load({ ...options, onProgress: onDownload });
  try {
    const timed = { starts: [], times: [] };
    await show(onProgress, "Warming up", 0);
    for await (const { starts, seconds, notes } of timeRuns(model, [inputs], { warmup, iterations })) {
      timed.starts.push(...starts.map((start) => 1000 * start));
      timed.times.push(...seconds.map((time) => 1000 * time));
      timed.notes = notes;
      await show(onProgress, `Timed ${timed.times.length} of ${iterations} runs`, timed.times.length / iterations);
    }
    const cause = (reason) => reason.split(/\. | \(/)[0];
    const skipped = model.skipped.map(({ backend, reason }) => `${backend} was skipped. ${cause(reason)}.`);
    return makeReport(model, await identify(), timed, warmup, [...model.warnings, ...skipped]);
  } finally {
    await model.dispose();
  }
}

/** Lets the page draw. */
function show(onProgress, stage, fraction) {
  onProgress?.(stage, fraction);
  return new Promise((resolve) => setTimeout(resolve));
}

function makeReport(model, device, { starts, times, notes }, warmup, recommendations) {
  const runs = times.length;
  const { loadMs, firstRunMs } = model.stats();
  const sorted = Float64Array.from(times).sort();
  const mean = times.reduce((sum, time) => sum + time) / runs;
  const squares = times.reduce((sum, time) => sum + (time - mean) ** 2, 0);
  const details = { ...model.details(), ...notes };
  return {
    ...known,
    created_at: new Date().toISOString(),
    config: {
      ...known.config,
      backend: model.backend,
      precision: known.precisions[model.backend],
      threads: parseInt(details.threads ?? 1),
      uses_threads: "threads" in details,
      num_iterations: runs,
      warmup_iterations: warmup,
    },
    precisions: undefined,
    measured_on: {
      ...known.measured_on,
      name: device.model || "an unnamed device",
      processor: `${device.cpus} ${device.architecture} cores`.replace("  ", " "), // A page is not told its name.
      architecture: device.architecture,
      usable_cpus: device.cpus,
      system: device.system,
      details: { browser: device.browser },
    },
    backend_details: details,
    avg_latency_ms: mean,
    stdev_latency_ms: runs > 1 ? Math.sqrt(squares / (runs - 1)) : null,
    min_latency_ms: sorted[0],
    median_latency_ms: percentile(sorted, 0.5),
    p90_latency_ms: percentile(sorted, 0.9),
    p95_latency_ms: percentile(sorted, 0.95),
    p99_latency_ms: percentile(sorted, 0.99),
    max_latency_ms: sorted[runs - 1],
    throughput_ops_per_sec: 1000 / mean,
    total_operations: runs,
    startup: {
      compile_ms: null,
      from_cache: true,
      load_ms: loadMs,
      first_run_ms: firstRunMs,
      process_start_to_first_result_ms: loadMs + firstRunMs,
    },
    recommendations,
    latencies_ms: times,
    starts_ms: starts,
  };
}
