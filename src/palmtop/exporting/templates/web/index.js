// A model compiled by palmtop. See README.md, and index.d.ts for the types.

import { loadExport, readExample } from "./runtime/choice.js";

export { PalmtopError } from "./runtime/errors.js";

const exported = @EXPORTED@;

export const backends = exported.builds.map(({ backend }) => backend);

export const load = (options) => loadExport(exported, options);

export const exampleInputs = async () => (await readExample(exported)).inputs;

export function files(backend) {
  const builds = exported.builds.filter((build) => backend === undefined || build.backend === backend);
  const data = [exported, ...builds].flatMap(({ files }) => Object.values(files).map(({ path }) => path));
  return [...exported.scripts, ...data].map((path) => new URL(path, import.meta.url).href);
}
