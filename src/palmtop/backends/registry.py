"""The list of backends: each one's name, where its class is, and what is known of it without importing it.

This module imports no backend, so that `--help` and checking a name stay fast. `backend.find_backend` imports one.
"""

from typing import NamedTuple


class BackendEntry(NamedTuple):
    location: str  # the subclass of `Backend`, as `module:Class`
    platform: str | None = None  # android, ios or web, if the backend exists only there
    has_native_runtime: bool = False  # it has `build_native`, so it can be exported and can run on a `--device`
    is_external: bool = False  # it hands the model to a third-party engine, so `-b auto` and `tune` never pick it


BACKENDS = {
    "cpu": BackendEntry("palmtop.backends.cpu.backend:CpuBackend", has_native_runtime=True),
    "coreml": BackendEntry("palmtop.backends.coreml.backend:CoreMlBackend", platform="ios"),
    "gpu": BackendEntry("palmtop.backends.shaders.backend:GpuBackend"),
    "litert": BackendEntry("palmtop.backends.external.litert.backend:LiteRtBackend", is_external=True),
    "metal": BackendEntry("palmtop.backends.shaders.backend:MetalBackend", platform="ios"),
    "nnapi": BackendEntry("palmtop.backends.nnapi.backend:NnapiBackend", platform="android", has_native_runtime=True),
    "onnxruntime": BackendEntry("palmtop.backends.external.onnxruntime.backend:OnnxRuntimeBackend", is_external=True),
    "opencl": BackendEntry("palmtop.backends.shaders.backend:OpenClBackend", has_native_runtime=True),
    "openvino": BackendEntry("palmtop.backends.external.openvino.backend:OpenVinoBackend", is_external=True),
    "vulkan": BackendEntry("palmtop.backends.shaders.backend:VulkanBackend"),
    "wasm": BackendEntry("palmtop.backends.web.wasm.backend:WasmBackend", platform="web"),
    "webgpu": BackendEntry("palmtop.backends.web.webgpu.backend:WebGpuBackend", platform="web"),
    "webnn": BackendEntry("palmtop.backends.web.webnn.backend:WebNnBackend", platform="web"),
}
"""The keys are what `-b` takes. The default backend comes first."""

BROWSER_BACKENDS = tuple(name for name, entry in BACKENDS.items() if entry.platform == "web")
NATIVE_BACKENDS = tuple(name for name, entry in BACKENDS.items() if entry.has_native_runtime)
PLATFORM_ACCELERATORS = {"android": ("opencl", "nnapi"), "ios": ("coreml",), "web": ("webgpu", "webnn")}
"""The backends that a profile's advice suggests for each platform, in order, when it cannot try them itself.

This is a choice, and does not follow from `BackendEntry.platform`: opencl exists elsewhere too, and wasm is a CPU.
"""


def backend_names() -> list[str]:
    """The name of every backend, with the default first."""
    return list(BACKENDS)


def is_external(name: str) -> bool:
    """Whether the backend hands the model to a third-party engine. `name` may be `auto`, which does not."""
    return name != "auto" and BACKENDS[name].is_external


def exists_on(platform: str, name: str) -> bool:
    """Whether `-p platform` allows `-b name`. The generic platform allows every backend, and `auto` is on them all."""
    return name == "auto" or platform == "generic" or BACKENDS[name].platform in (None, platform)
