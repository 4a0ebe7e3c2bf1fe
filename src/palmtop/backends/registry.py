"""Every backend's name, and where it is. A backend is imported only when it is asked for."""

from typing import NamedTuple


class Entry(NamedTuple):
    location: str  # a module, or `module:object`
    native: str | None = None  # the package that links it into a C library, if it can be
    in_browser: bool = False


BACKENDS = {
    "cpu": Entry("palmtop.backends.cpu", native="palmtop.backends.cpu.native"),
    "coreml": Entry("palmtop.backends.coreml"),
    "gpu": Entry("palmtop.backends.shaders.backend:GPU"),
    "litert": Entry("palmtop.backends.external.litert"),
    "metal": Entry("palmtop.backends.shaders.backend:METAL"),
    "nnapi": Entry("palmtop.backends.nnapi", native="palmtop.backends.nnapi.native"),
    "onnxruntime": Entry("palmtop.backends.external.onnxruntime"),
    "opencl": Entry("palmtop.backends.shaders.backend:OPENCL", native="palmtop.backends.shaders.native"),
    "openvino": Entry("palmtop.backends.external.openvino"),
    "vulkan": Entry("palmtop.backends.shaders.backend:VULKAN"),
    "wasm": Entry("palmtop.backends.web.wasm", in_browser=True),
    "webgpu": Entry("palmtop.backends.web.webgpu", in_browser=True),
    "webnn": Entry("palmtop.backends.web.webnn", in_browser=True),
}
"""The default comes first."""
