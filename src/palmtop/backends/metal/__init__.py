"""Apple's GPUs."""

from palmtop.backends.shaders.backend import ShaderBackend

BACKEND = ShaderBackend("metal", "webgpu", "Metal", "Metal runs on a Mac. Elsewhere, use the gpu backend.")
