"""Apple's GPUs."""

from palmtop.backends.shaders.backend import ShaderBackend

BACKEND = ShaderBackend("metal", "webgpu", "Metal", "Metal runs on a Mac. Elsewhere, use the gpu backend.")
offer, check, refusals, fingerprint = BACKEND.offer, BACKEND.check, BACKEND.refusals, BACKEND.fingerprint
build, load, estimate, probing, limits = BACKEND.build, BACKEND.load, BACKEND.estimate, BACKEND.probing, BACKEND.limits
