"""The best real GPU of this machine, through Metal, Vulkan or Direct3D."""

from palmtop.backends.shaders.backend import ShaderBackend

_it = ShaderBackend("gpu", "webgpu", None, "Install the driver of your GPU, or use the cpu backend.")
offer, check, refusals, fingerprint, build = _it.offer, _it.check, _it.refusals, _it.fingerprint, _it.build
load, estimate, probing, limits = _it.load, _it.estimate, _it.probing, _it.limits
