"""Any OpenCL device, a software one included."""

from palmtop.backends.shaders.backend import ShaderBackend

BACKEND = ShaderBackend("opencl", "opencl", "OpenCL", "Install the OpenCL driver of your GPU, or use the cpu backend.")
