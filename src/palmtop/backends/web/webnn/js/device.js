// Finds a device that is really there. Chromium accepts "gpu" and "npu" without the hardware, and then uses the CPU.

import { PalmtopError } from "../runtime/errors.js";

export const ACCELERATORS = ["gpu", "npu", "cpu"];

/** Returns a context, and the devices that it ran a small convolution on. Only Chromium reports those. */
async function open(accelerator, powerPreference) {
  if (!navigator.ml) {
    throw new PalmtopError(
      "unsupported",
      "This browser has no WebNN. Use Chrome or Edge with chrome://flags/#web-machine-learning-neural-network " +
        "enabled, on https or localhost, or use the wasm backend.",
    );
  }
  let context;
  try {
    // The specification has `accelerated`, and Chromium reads only `deviceType`.
    context = await navigator.ml.createContext({ deviceType: accelerator, accelerated: accelerator !== "cpu", powerPreference });
    const builder = new MLGraphBuilder(context);
    const image = { dataType: "float32", shape: [1, 1, 1, 1] };
    const y = builder.conv2d(builder.input("x", image), builder.constant(image, Float32Array.of(2)));
    const graph = await builder.build({ y });
    const devices = graph.devices && [...graph.devices];
    graph.destroy();
    return { context, devices };
  } catch (error) {
    context?.destroy();
    const what = accelerator ? `on the ${accelerator.toUpperCase()}` : "at all";
    const remedy = "Use another --accelerator, Google's own build of Chrome, or the wasm backend.";
    throw new PalmtopError("unsupported", `This browser's WebNN does not start ${what} (${error.message}). ${remedy}`);
  }
}

export function requireDevice(accelerator, devices) {
  if (!accelerator || !devices || devices.includes(accelerator)) return;
  const asked = accelerator.toUpperCase();
  const given = devices.join(" and ").toUpperCase();
  throw new PalmtopError(
    "unsupported",
    `WebNN has no ${asked} for this model in this browser, and would run it on the ${given}. Use --accelerator ${devices[0]}.`,
  );
}

/** Opens the first of the accelerators that is really there. If none is listed, the browser chooses. */
export async function openFirst(accelerators, power) {
  let failure;
  for (const accelerator of accelerators.length ? accelerators : [undefined]) {
    let opened;
    try {
      opened = await open(accelerator, power);
      requireDevice(accelerator, opened.devices);
      return opened;
    } catch (error) {
      opened?.context.destroy();
      failure = error;
    }
  }
  throw failure;
}

export const isPhone = () => navigator.userAgentData?.mobile || /Android|iPhone|iPad/.test(navigator.userAgent);
