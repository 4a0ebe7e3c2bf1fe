"""`--target linux-x64` and `linux-arm64`: a shared library, its header and its weights."""

from pathlib import Path

from palmtop.backends.native.c_literals import c_list, c_string
from palmtop.backends.native.platforms import PLATFORMS
from palmtop.backends.registry import NATIVE_BACKENDS, exists_on
from palmtop.exporting import library
from palmtop.exporting.description import c_type
from palmtop.exporting.targets import Exported, ExportRequest
from palmtop.exporting.targets.bundle import Bundle
from palmtop.exporting.targets.native import example_inputs, interface, runnable
from palmtop.graph import Array

BACKENDS = tuple(name for name in NATIVE_BACKENDS if exists_on("linux", name))


def export(request: ExportRequest, folder: Path) -> Exported:
    bundle = Bundle(request, folder)
    platform = PLATFORMS[request.target]
    parts = library.build_parts(request.graph, request.settings, platform, bundle.path("@NAME@.weights"))
    linked = library.link(parts, platform, folder, request.name)
    inputs = example_inputs(request, parts)
    bundle.words |= {
        "ARCHITECTURE": platform.architecture,
        "INTERFACE": interface(request, parts),
        "INPUTS": "\n".join(f"        {_tensor(name, array)}," for name, array in inputs.items()) or "        {0},",
        "INPUT_COUNT": str(len(inputs)),
        "OUTPUT_COUNT": str(len(request.graph.outputs)),
    }
    bundle.write("@NAME@.h", library.public_header(request.name))
    bundle.fill({"linux/example.c": "example.c", "linux/README.md": "README.md"})
    return runnable(linked, parts)


def _tensor(name: str, array: Array) -> str:
    data = f"calloc({array.size}, {array.itemsize})"
    return c_list([c_string(name), c_type(array.dtype), array.ndim, c_list(array.shape), data, array.nbytes])
