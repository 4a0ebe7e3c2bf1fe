"""A new primitive op with one CPU kernel runs on the CPU and in wasm, and every other backend refuses it by name.

Nothing here touches a backend but the CPU's two tables of kernels.
"""

from dataclasses import dataclass

import numpy as np
import pytest
from op_cases import BATCH, Case, assert_matches

import palmtop
from palmtop.backends import onnx_writer
from palmtop.backends.backend import find_backend
from palmtop.backends.compilation import compile_graph
from palmtop.backends.coreml.package import write_package
from palmtop.backends.cpu.kernels.pointwise import ON_ANY_TYPE
from palmtop.backends.cpu.lowering import LOWERINGS
from palmtop.backends.native.platforms import PLATFORMS
from palmtop.backends.registry import backend_names
from palmtop.backends.settings import Settings
from palmtop.backends.shaders import compiler as shaders
from palmtop.backends.shaders.target import Target
from palmtop.errors import UnsupportedError
from palmtop.graph import Op, interpret, ops
from palmtop.importers import Imported
from palmtop.passes.fuse import fuse

softsign = ops.Elementwise("softsign", 1, "f", lambda x: x / (1 + np.abs(x)))


@dataclass(frozen=True)
class Reverse(Op):
    """Reverses the last axis. It has no decomposition."""

    def infer(self, x):
        return x.dtype, x.shape

    def evaluate(self, sizes, x):
        return x[..., ::-1]


def lower_reverse(build, node, op):
    backwards = ops.Slice(node.rank - 1, node.shape[-1] - 1, node.shape[-1], -1)
    return LOWERINGS[ops.Slice](build, node, backwards)


@pytest.fixture(autouse=True)
def _cpu_kernels(monkeypatch):
    monkeypatch.setitem(ON_ANY_TYPE, softsign, lambda x: x / (abs(x) + 1))
    monkeypatch.setitem(LOWERINGS, Reverse, lower_reverse)


MODELS = {
    "primitive": ("Reverse", lambda case, x: ops.exp(Reverse()(x, name="new"))),
    "pointwise": ("softsign", lambda case, x: ops.exp(softsign(x, name="new"))),
    "in a formula": ("softsign", lambda case, x: ops.exp(softsign(ops.neg(x)), name="new")),
    "in a reduction": ("softsign", lambda case, x: ops.Reduce(ops.add, (1,))(softsign(x), name="new")),
    "in an epilogue": (
        "softsign",
        lambda case, x: softsign(ops.Linear()(x, case.weight(4, 5), case.weight(4), name="new")),
    ),
}
OTHER_BACKENDS = [name for name in backend_names() if name not in ("cpu", "wasm", "litert")]  # LiteRT takes no graph


@pytest.fixture(params=MODELS)
def model(request):
    """The new op's name, a graph in which the node called "new" holds it, and inputs."""
    kind, build = MODELS[request.param]
    case = Case()
    graph = case.graph(lambda case: [build(case, case.input(BATCH, 5))])
    if request.param.startswith("in "):
        graph = fuse(graph)
        assert softsign not in {node.op for node in graph.nodes}
    return kind, graph, case.inputs((3, 1, 1))


@pytest.mark.parametrize("backend", ["cpu", pytest.param("wasm", marks=pytest.mark.slow)])
def test_it_runs_where_the_cpu_generator_does(model, backend, request):
    _, graph, inputs = model
    if backend == "wasm":
        request.getfixturevalue("browser")
    settings = Settings(backend, no_optimize=True)
    assert not find_backend(backend).unsupported_ops(graph, settings)
    with compile_graph(graph, settings) as compiled:
        assert_matches(compiled.run(inputs)["y0"], interpret(graph, inputs)["y0"])


@pytest.mark.parametrize("backend", OTHER_BACKENDS)
def test_every_other_backend_reports_the_callers_own_node(model, backend):
    kind, graph, _ = model
    (node,) = (node for node in graph.nodes if node.name == "new")
    assert find_backend(backend).unsupported_ops(graph, Settings(backend)) == {node: f"there is no kernel for {kind}"}


COMPILERS = {
    "shaders": lambda graph, path: shaders.compile_graph(graph, Settings("vulkan"), Target("wgsl")),
    "webgpu": lambda graph, path: find_backend("webgpu").build(graph, Settings("webgpu")),
    "webnn": lambda graph, path: find_backend("webnn").build(graph, Settings("webnn")),
    "nnapi": lambda graph, path: find_backend("nnapi").build_native(graph, Settings("nnapi"), PLATFORMS["android-x64"]),
    "coreml": lambda graph, path: write_package(graph, Settings("coreml"), path / "model.mlpackage"),
    "onnx": lambda graph, path: onnx_writer.to_onnx(graph),
    "onnxruntime": lambda graph, path: compile_graph(graph, Settings("onnxruntime")),
}


@pytest.mark.parametrize("compiler", COMPILERS)
def test_compiling_or_exporting_for_another_backend_is_an_error(model, compiler, tmp_path):
    kind, graph, _ = model
    with pytest.raises(UnsupportedError, match=f"at 'new': there is no kernel for {kind}"):
        COMPILERS[compiler](graph, tmp_path)


@pytest.mark.slow
def test_inspect_lists_it(monkeypatch):
    graph = Case().graph(lambda case: [softsign(case.input(2, 5), name="new")])
    monkeypatch.setattr("palmtop.importers.load", lambda model: Imported(graph, ()))
    listed = {support.backend: support.refusals for support in palmtop.inspect("model.onnx").support}
    assert listed.pop("cpu") == []
    del listed["litert"]
    assert {"vulkan", "nnapi", "coreml", "onnxruntime"} <= listed.keys()
    assert all(lines == ["softsign at 'new': there is no kernel for softsign"] for lines in listed.values())
