"""The WebGPU backend: the same shaders as the gpu backend's, which the browser runtime in `js` runs."""
