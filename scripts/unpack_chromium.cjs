// Unpacks npm's @sparticuz/chromium, a Chromium that is built with WebNN, in the folder that it was installed into.
const { execFileSync } = require("node:child_process");
const fs = require("node:fs");
const path = require("node:path");
const zlib = require("node:zlib");

const folder = process.argv[2];
const read = (name) => zlib.brotliDecompressSync(fs.readFileSync(path.join(folder, "node_modules/@sparticuz/chromium/bin", name)));

// WebNN lives in the GPU process, which does not start without a driver.
execFileSync("tar", ["-xf", "-", "-C", folder], { input: read("swiftshader.tar.br") });
fs.writeFileSync(path.join(folder, "chromium.part"), read("chromium.br"), { mode: 0o755 });
fs.renameSync(path.join(folder, "chromium.part"), path.join(folder, "chromium"));
