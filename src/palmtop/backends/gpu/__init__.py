"""The best real GPU of this machine, through Metal, Vulkan or Direct3D."""

from palmtop.backends.shaders.backend import ShaderBackend

BACKEND = ShaderBackend("gpu", "webgpu", None, "Install the driver of your GPU, or use the cpu backend.")
