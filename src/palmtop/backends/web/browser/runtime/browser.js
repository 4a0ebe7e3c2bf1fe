/** This browser and its device. What it does not reveal is "". */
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
