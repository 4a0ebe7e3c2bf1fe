import { PalmtopError } from "../runtime/errors.js";

/** `accelerator` is "gpu" to refuse a software adapter, and "cpu" to ask for one. */
export async function findAdapter({ accelerator, power } = {}) {
  const refuse = (reason) => {
    throw new PalmtopError("unsupported", `${reason} Use the wasm backend.`);
  };
  if (accelerator && !["gpu", "cpu"].includes(accelerator)) refuse(`WebGPU cannot run on an '${accelerator}'.`);
  if (!navigator.gpu) {
    refuse(isSecureContext ? "This browser has no WebGPU." : "WebGPU needs a page from https or localhost.");
  }
  const powerPreference = power && power !== "default" ? power : undefined;
  const preferences = { powerPreference, forceFallbackAdapter: accelerator === "cpu" };
  const adapter = await navigator.gpu.requestAdapter(preferences);
  if (!adapter) refuse(`This browser has WebGPU, but no ${accelerator === "cpu" ? "software " : ""}adapter for it.`);
  const { software, adapter: title } = describe(adapter);
  if (software && accelerator === "gpu") refuse(`This browser has no GPU, only ${title}.`);
  return adapter;
}

export function describe(adapter) {
  const { vendor, architecture, description, isFallbackAdapter } = adapter.info ?? {};
  const name = description || [vendor, architecture].filter(Boolean).join(" ") || "an unnamed adapter";
  const software = Boolean(isFallbackAdapter ?? adapter.isFallbackAdapter) || /swiftshader|llvmpipe/i.test(name);
  return {
    adapter: software ? `${name}, a software adapter that runs on the CPU` : name,
    software,
    largestBuffer: Math.min(adapter.limits.maxStorageBufferBindingSize, adapter.limits.maxBufferSize),
    features: [...adapter.features].filter((name) => /^(shader-f16|subgroups|timestamp-query)$/.test(name)).sort(),
  };
}

export function openDevice(adapter) {
  const { maxStorageBufferBindingSize, maxBufferSize } = adapter.limits;
  return adapter.requestDevice({
    requiredFeatures: adapter.features.has("timestamp-query") ? ["timestamp-query"] : [],
    requiredLimits: { maxStorageBufferBindingSize, maxBufferSize },
  });
}
