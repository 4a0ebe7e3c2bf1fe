"""Any OpenCL device, a software one included."""

from palmtop.backends.shaders.backend import ShaderBackend

_it = ShaderBackend("opencl", "opencl", "OpenCL", "Install the OpenCL driver of your GPU, or use the cpu backend.")
offer, check, refusals, fingerprint, build = _it.offer, _it.check, _it.refusals, _it.fingerprint, _it.build
load, estimate, probing, limits = _it.load, _it.estimate, _it.probing, _it.limits
