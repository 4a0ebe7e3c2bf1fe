"""Any Vulkan adapter, a software one included."""

from palmtop.backends.shaders.backend import ShaderBackend

BACKEND = ShaderBackend("vulkan", "webgpu", "Vulkan", "Install the Vulkan driver of your GPU, or use the cpu backend.")
offer, check, refusals, fingerprint = BACKEND.offer, BACKEND.check, BACKEND.refusals, BACKEND.fingerprint
build, load, estimate, probing, limits = BACKEND.build, BACKEND.load, BACKEND.estimate, BACKEND.probing, BACKEND.limits
