"""The best real GPU of this machine, through Metal, Vulkan or Direct3D."""

from palmtop.backends.shaders.backend import ShaderBackend

BACKEND = ShaderBackend("gpu", "webgpu", None, "Install the driver of your GPU, or use the cpu backend.")
offer, check, refusals, fingerprint = BACKEND.offer, BACKEND.check, BACKEND.refusals, BACKEND.fingerprint
build, load, estimate, probing, limits = BACKEND.build, BACKEND.load, BACKEND.estimate, BACKEND.probing, BACKEND.limits
