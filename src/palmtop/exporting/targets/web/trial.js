// What trial.py calls in a page.

const models = new Map();

/** Takes the backend that an app would get here, and says how each of the others does on the built-in check. */
export async function open(root) {
  const { load, backends } = await import(`./${root}/index.js`);
  const model = await load();
  models.set(root, model);
  if (backends.length === 1) return {};
  const verdicts = Object.fromEntries(model.skipped.map(({ backend, reason }) => [backend, `skipped here: ${reason}`]));
  verdicts[model.backend] = "taken here, and checked";
  for (const backend of backends.filter((name) => !(name in verdicts))) {
    verdicts[backend] = await load({ backend }).then(
      (other) => other.dispose().then(() => "passes the built-in check here"),
      (error) => `fails here: ${error.message}`,
    );
  }
  return verdicts;
}

export const run = (root, inputs) => models.get(root).run(inputs);

export async function close(root) {
  await models.get(root)?.dispose();
  models.delete(root);
}
