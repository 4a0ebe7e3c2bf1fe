"""Any Vulkan adapter, a software one included."""

from palmtop.backends.shaders.backend import ShaderBackend

BACKEND = ShaderBackend("vulkan", "webgpu", "Vulkan", "Install the Vulkan driver of your GPU, or use the cpu backend.")
