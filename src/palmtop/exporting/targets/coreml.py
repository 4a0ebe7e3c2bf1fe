"""`--target coreml`: an .mlpackage for Xcode."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from pathlib import Path

from palmtop.backends import cache
from palmtop.backends.backend import find_backend
from palmtop.backends.coreml.backend import compile_package
from palmtop.backends.coreml.library import outer_type
from palmtop.backends.coreml.package import Package, write_package
from palmtop.backends.signature import Signature
from palmtop.errors import UnsupportedError
from palmtop.exporting.targets import Exported, ExportRequest
from palmtop.exporting.targets.bundle import Bundle
from palmtop.graph import Array, DType, Shape

BACKENDS = ("coreml",)

_SWIFT_UNITS = {None: "all", "cpu": "cpuOnly", "gpu": "cpuAndGPU", "npu": "cpuAndNeuralEngine"}


def export(request: ExportRequest, folder: Path) -> Exported:
    graph = request.graph
    settings = request.settings
    bundle = Bundle(request, folder)
    path = bundle.path("@CLASS@.mlpackage")
    signature = Signature.of(graph)
    package = write_package(graph, settings, path, {name: array.shape for name, array in request.example.items()})
    bundle.words |= {
        "INTERFACE": "\n".join(f"    {line}" for line in _interface(request, package)),
        "INPUTS": "\n".join(_swift_inputs(signature, package)) or "        :",
        "NEEDS": package.details["needs"],
        "UNITS": _SWIFT_UNITS[settings.accelerator],
    }
    bundle.fill({"coreml/README.md": "README.md", "coreml/Example.swift": "Example.swift"})

    def run(feeds: Sequence[Mapping[str, Array]]) -> list[dict[str, Array]]:
        artifact = cache.store(None, compile_package(graph, settings, package), {})
        with closing(find_backend("coreml").load(artifact, settings)) as model:
            return [dict(zip(graph.outputs, model.run(*signature.bind(feed)), strict=True)) for feed in feeds]

    try:
        find_backend("coreml").capabilities()
    except UnsupportedError:
        return Exported(None, "Core ML could not be run here: it needs a Mac", package.details)
    if settings.options:
        return Exported(None, "--option limits its sizes, and the check needs inputs of every size", package.details)
    return Exported(run, "Core ML on this Mac", package.details)


def _interface(request: ExportRequest, package: Package) -> Iterator[str]:
    """The lines of the README that list the package's inputs, outputs and sizes, under Core ML's names for them."""

    def tensor(name: str, original: str, dtype: DType, shape: Shape) -> str:
        sizes = json.dumps(", ".join(map(str, shape or (1,))))[1:-1]
        renamed = f", the model's {json.dumps(original)}" if original != name else ""
        return f"{name}: {outer_type(dtype)} [{sizes}]{renamed}"

    yield f"model  {json.dumps(request.title)}, {request.settings.precision}"
    for (original, name), node in zip(package.inputs.items(), request.graph.inputs, strict=True):
        yield f"input  {tensor(name, original, node.dtype, node.shape)}"
    for original, node in request.graph.outputs.items():
        yield f"output {tensor(package.outputs[original], original, node.dtype, node.shape)}"
    for name, (low, high, usual) in package.ranges.items():
        yield f"size   {json.dumps(name)}: {low} to {high}, prepared for {usual}"
    for name, dim in request.graph.requirements.items():
        yield f"size   {json.dumps(name)} must equal {json.dumps(str(dim))}"


def _swift_inputs(signature: Signature, package: Package) -> Iterator[str]:
    for spec in signature.inputs:
        shape = [dim if isinstance(dim, int) else package.ranges[dim].usual for dim in spec.shape] or [1]
        scalar = "Float" if spec.dtype.kind == "f" else "Int32"
        array = f"MLShapedArray<{scalar}>(repeating: {spec.default or 0}, shape: {shape})"
        yield f'        "{package.inputs[spec.name]}": MLMultiArray({array}),'
