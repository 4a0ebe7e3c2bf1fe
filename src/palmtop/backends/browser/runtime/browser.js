// What this browser is, and what it has.

/** What it does not reveal is "". */
export async function identify() {
  const hints = ["architecture", "bitness", "fullVersionList", "model", "platformVersion"];
  const told = (await navigator.userAgentData?.getHighEntropyValues(hints).catch(() => null)) ?? {};
  const brands = (told.fullVersionList ?? []).filter(({ brand }) => !/not.a.brand/i.test(brand));
  const own = brands.find(({ brand }) => brand !== "Chromium") ?? brands[0];
  const agent = navigator.userAgent;
  const named = ["Edg", "Firefox", "FxiOS", "CriOS", "Chrome", "Version"].map((x) => agent.match(`(${x})/([\\d.]+)`));
  const [, name = "an unknown browser", version = ""] = named.find(Boolean) ?? [];
  const spelled = { Edg: "Edge", FxiOS: "Firefox", CriOS: "Chrome", Version: "Safari" }[name] ?? name;
  const platform = told.platform ?? agent.match(/iPhone|iPad|Android|Mac OS X|Windows|Linux(?!; Android)/)?.[0] ?? "";
  return {
    browser: (own ? `${own.brand} ${own.version}` : `${spelled} ${version}`).trim(),
    system: `${platform} ${told.platformVersion ?? ""}`.trim(),
    model: told.model || (agent.match(/iPhone|iPad/)?.[0] ?? ""),
    architecture: { x8664: "x86_64", arm64: "aarch64" }[told.architecture + told.bitness] ?? told.architecture ?? "",
    cpus: navigator.hardwareConcurrency ?? 1,
  };
}

/** Of WebAssembly and WebGL. WebGPU and WebNN are for their engines to try. */
export function features() {
  const splat = [0x41, 0, 0xfd, 0x0f];
  const webgl = ["webgl2", "webgl"].map((kind) => new OffscreenCanvas(1, 1).getContext(kind)).find(Boolean);
  const renderer = webgl?.getExtension("WEBGL_debug_renderer_info")?.UNMASKED_RENDERER_WEBGL ?? webgl?.RENDERER;
  return {
    simd: validates(splat),
    relaxedSimd: validates([...splat, ...splat, 0xfd, 0x80, 0x02]), // i8x16.relaxed_swizzle
    threads: Boolean(globalThis.crossOriginIsolated),
    webgl: webgl ? `${webgl.getParameter(webgl.VERSION).split(" (")[0]} on ${webgl.getParameter(renderer)}` : null,
  };
}

/** Whether a module compiles whose one function gives a vector by these instructions. */
function validates(code) {
  const [header, types, functions] = [
    [0, 0x61, 0x73, 0x6d, 1, 0, 0, 0],
    [1, 5, 1, 0x60, 0, 1, 0x7b],
    [3, 2, 1, 0],
  ];
  const bodies = [10, code.length + 4, 1, code.length + 2, 0, ...code, 0x0b];
  return Boolean(globalThis.WebAssembly?.validate(Uint8Array.of(...header, ...types, ...functions, ...bodies)));
}
