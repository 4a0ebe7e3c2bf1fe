/** Describes this browser and its device. A field that it does not reveal is "". */
export async function identify() {
  const hints = ["architecture", "bitness", "fullVersionList", "model", "platformVersion"];
  const data = (await navigator.userAgentData?.getHighEntropyValues(hints).catch(() => null)) ?? {};
  const brands = (data.fullVersionList ?? []).filter(({ brand }) => !/not.a.brand/i.test(brand));
  const specific = brands.find(({ brand }) => brand !== "Chromium") ?? brands[0];
  const agent = navigator.userAgent;
  const named = ["Edg", "Firefox", "FxiOS", "CriOS", "Chrome", "Version"].map((x) => agent.match(`(${x})/([\\d.]+)`));
  const [, name = "an unknown browser", version = ""] = named.find(Boolean) ?? [];
  const fullName = { Edg: "Edge", FxiOS: "Firefox", CriOS: "Chrome", Version: "Safari" }[name] ?? name;
  const platform = data.platform ?? agent.match(/iPhone|iPad|Android|Mac OS X|Windows|Linux(?!; Android)/)?.[0] ?? "";
  return {
    browser: (specific ? `${specific.brand} ${specific.version}` : `${fullName} ${version}`).trim(),
    system: `${platform} ${data.platformVersion ?? ""}`.trim(),
    model: data.model || (agent.match(/iPhone|iPad/)?.[0] ?? ""),
    architecture: { x8664: "x86_64", arm64: "aarch64" }[data.architecture + data.bitness] ?? data.architecture ?? "",
    cpus: navigator.hardwareConcurrency ?? 1,
  };
}
