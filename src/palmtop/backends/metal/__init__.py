"""Apple's GPUs."""

from palmtop.backends.shaders.backend import ShaderBackend

_it = ShaderBackend("metal", "webgpu", "Metal", "Metal runs on a Mac. Elsewhere, use the gpu backend.")
offer, check, refusals, fingerprint, build = _it.offer, _it.check, _it.refusals, _it.fingerprint, _it.build
load, estimate, probing, limits = _it.load, _it.estimate, _it.probing, _it.limits
