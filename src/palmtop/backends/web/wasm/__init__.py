"""The WebAssembly backend: code from the CPU's generator, which the browser runtime in `js` runs."""
