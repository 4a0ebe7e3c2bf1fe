// The controls of index.html.

import { backends } from "./index.js";
import { profile } from "./profile.js";

const $ = (selector) => document.querySelector(selector);
const element = (tag, textContent) => Object.assign(document.createElement(tag), { textContent });
const ms = (time) => (time >= 1000 ? `${(time / 1000).toFixed(2)} s` : `${time.toPrecision(3)} ms`);
const form = $("form");

form.backend.append(...(backends.length > 1 ? ["auto", ...backends] : backends).map((name) => new Option(name)));
navigator.serviceWorker?.register("service-worker.js").catch(console.warn);

form.onsubmit = async (event) => {
  event.preventDefault();
  $("button").disabled = $("section").hidden = true;
  $("progress").hidden = false;
  $("#problem").textContent = "";
  const awake = navigator.wakeLock?.request().catch(() => null);
  try {
    show(await profile({ backend: form.backend.value, iterations: form.runs.valueAsNumber, onProgress: tell }));
  } catch (error) {
    $("#problem").textContent = error.message;
  }
  $("#status").textContent = "";
  $("button").disabled = false;
  $("progress").hidden = true;
  (await awake)?.release();
};

function tell(stage, fraction) {
  $("#status").textContent = stage;
  $("progress").value = fraction;
}

function show(report) {
  const { config, measured_on: machine, startup, backend_details: details } = report;
  $("#answer b").textContent = ms(report.avg_latency_ms);
  $("#answer span").textContent = `a run with ${config.backend}, in ${machine.details.browser}`;
  const shapes = Object.entries(config.input_shapes[0]).map(([name, shape]) => `${name} ${shape.join("×")}`);
  const facts = {
    Median: `${ms(report.median_latency_ms)}, p95 ${ms(report.p95_latency_ms)}`,
    Range: `${ms(report.min_latency_ms)} to ${ms(report.max_latency_ms)} in ${report.total_operations} runs`,
    Start: `load ${ms(startup.load_ms)}, first run ${ms(startup.first_run_ms)}`,
    Inputs: shapes.join(", "),
    Threads: config.uses_threads && config.threads,
    "Runs on": details.adapter ?? details.device,
    Clock: details.clock,
    Tab: details.tab,
  };
  const known = Object.entries(facts).filter(([, text]) => text);
  $("dl").replaceChildren(...known.flatMap(([name, text]) => [element("dt", name), element("dd", text)]));
  $("#notes").textContent = report.recommendations.join("\n\n");
  URL.revokeObjectURL($("a").href);
  $("a").href = URL.createObjectURL(new Blob([JSON.stringify(report, null, 2)], { type: "application/json" }));
  $("section").hidden = false;
}
