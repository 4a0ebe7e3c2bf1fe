"""Any Vulkan adapter, a software one included."""

from palmtop.backends.shaders.backend import ShaderBackend

_it = ShaderBackend("vulkan", "webgpu", "Vulkan", "Install the Vulkan driver of your GPU, or use the cpu backend.")
offer, check, refusals, fingerprint, build = _it.offer, _it.check, _it.refusals, _it.fingerprint, _it.build
load, estimate, probing, limits = _it.load, _it.estimate, _it.probing, _it.limits
