"""Compiles a graph to one WebAssembly module for each instruction set. The modules share one copy of the weights."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from llvmlite import ir

from palmtop.backends import layer_table
from palmtop.backends.cache import Build, Section
from palmtop.backends.cpu import abi, machine
from palmtop.backends.cpu.codegen.program import Program
from palmtop.backends.cpu.compiler import details_of, prepare
from palmtop.backends.cpu.formats import FORMATS
from palmtop.backends.cpu.isa import Isa, wasm
from palmtop.backends.cpu.lang import INT32, UINT8, Function, Pointer, builder, const, function, loop
from palmtop.backends.cpu.layer_table import describe
from palmtop.backends.cpu.lowering import lower
from palmtop.backends.cpu.lowering.layers import format_of
from palmtop.backends.cpu.planner import Planner
from palmtop.backends.cpu.variants import distinct_isas
from palmtop.backends.lowering.layout import ALIGNMENT
from palmtop.backends.lowering.panels import Panels
from palmtop.backends.lowering.weights import WeightStore
from palmtop.backends.settings import Settings
from palmtop.backends.signature import Signature
from palmtop.backends.web.browser.backend import browser_build
from palmtop.backends.web.wasm import binary
from palmtop.backends.web.wasm.deduplication import deduplicate
from palmtop.errors import UnsupportedError
from palmtop.graph import FLOAT32, Array, Constant, Graph, Node, ops
from palmtop.graph.garbage import gc_paused
from palmtop.graph.graph import substitute, with_operands
from palmtop.hardware.processor import CACHE_PROFILES

TRIPLE = "wasm32-unknown-unknown"
CACHES = CACHE_PROFILES["android"]
"""A page cannot ask for the cache sizes, so kernels are tiled for a phone's. A smaller guess would be costly:
WebAssembly cannot prefetch, so each extra pass over the weights adds 7% to the time."""
MAX_WEIGHT_BYTES = binary.MAX_PAGES * binary.PAGE - (64 << 20)  # leaves some of the 4 GiB for the arena and stacks
WEIGHTS = "weights.bin"
ATTACH = "palmtop_attach"
"""`void palmtop_attach(pool)` stores the addresses of the imports `relax` and `stamp` in the thread pool."""


@gc_paused()
def compile_graph(graph: Graph, settings: Settings) -> Build:
    graph = _without_denormals(prepare(graph, settings, wasm.SIMD128))
    isas = _instruction_sets(graph, settings)
    planners = [Planner(isa, CACHES) for isa in isas]
    plans = [lower(graph, planner) for planner in planners]
    weights = plans[-1].weights  # The fastest module's are shipped, and the others adapt them: see `_repack`.
    if weights.size > MAX_WEIGHT_BYTES:
        raise UnsupportedError(
            f"The weights take {weights.size / 2**30:.1f} GiB, and WebAssembly has 4 GiB in all. Use a lower precision."
        )
    sections = {WEIGHTS: Section(weights.size, weights.write)}
    sections[layer_table.SECTION] = describe(plans[0], planners[0]).to_section()

    codes: list[bytes] = []
    modules: list[dict[str, Any]] = []
    for isa, plan in zip(isas, plans, strict=True):
        program = Program(graph, plan, isa, list(Signature.of(graph).limits))
        function(program.module, abi.REPACK, partial(_repack, weights, plan.weights), pointers=1, exported=True)
        linked = binary.link(machine.emit_object(_with_exports(program.module), isa.llvm_features, TRIPLE))
        codes.append(linked.code)
        modules.append(
            {
                "name": isa.name,
                "memory_flags": linked.memory_flags,
                "table": linked.table,
                "data_bytes": linked.data_bytes,
                "context": program.words._asdict(),
            }
        )
    files, ranges = deduplicate(codes)
    for module, its_ranges in zip(modules, ranges, strict=True):
        module["stretches"] = its_ranges
    sections |= {name: Section.of(content) for name, content in files.items()}

    details = details_of(graph, wasm.SIMD128)
    del details["instruction_set"]  # The page chooses one, and reports it.
    words = {name: value for name, value in vars(abi).items() if name.isupper() and isinstance(value, int)}
    runtime_plan = {  # for js/runtime.js
        "modules": modules[::-1],  # fastest first
        "weights": WEIGHTS,
        "words": words,
        "alignment": ALIGNMENT,
        "steps": len(plans[0].steps),
        "dimensions": sum(output.rank for output in graph.outputs.values()),
        "lookups": plans[0].lookups,
    }
    return browser_build(runtime_plan, details, sections)


def _instruction_sets(graph: Graph, settings: Settings) -> list[Isa]:
    """The one that the settings name, or else each that gives this graph something over a slower one, slowest first."""
    named = dict(settings.options).get("instruction_set")
    return [isa for isa in wasm.ISAS if isa.name == named] or [wasm.SIMD128, *distinct_isas(wasm.ISAS[1:], graph)]


def _repack(shipped: WeightStore, needed: WeightStore, context: Pointer) -> None:
    """Emit the code that turns the shipped weights into those that this module needs, in place.

    They differ in one way only. A kernel that multiplies unsigned activations starts each sum from a correction that
    is stored in the panel's first row. A kernel that multiplies signed ones needs zeros there.
    """

    def clear(panels: Panels, start: Pointer) -> None:
        for panel in loop(0, panels.groups * panels.panels_per_group):
            first_row = start.cast(UINT8) + panels.prefix_bytes + panel * panels.panel_bytes
            first_row.cast(INT32).store(const(0, INT32, panels.width))

    numbers: dict[Panels, int] = {}  # Layers with the same layout share a function.
    for weight, wanted in zip(shipped.stored, needed.stored, strict=True):
        panels = weight.panels
        if panels != wanted.panels:
            assert panels and panels._replace(corrected=False) == wanted.panels
            name = f"clear_{numbers.setdefault(panels, len(numbers))}"
            start = Pointer.at(context[abi.WEIGHTS] + weight.buffer.position)
            function(builder().module, name, partial(clear, panels), pointers=1)(start)


def _with_exports(module: ir.Module) -> str:
    """Export the module's entry points, add `ATTACH`, and return its LLVM text.

    `ATTACH` is needed because only the module itself can take the address of a function that it imports.
    """

    def attach(pool: Pointer) -> None:
        for word, name, arguments in (abi.POOL_YIELD, "relax", 0), (abi.POOL_CLOCK, "stamp", 2):
            signature = ir.FunctionType(ir.VoidType(), [ir.IntType(64)] * arguments)
            pool[word] = Function(ir.Function(module, signature, name)).address

    function(module, ATTACH, attach, pointers=1, exported=True)
    for name in abi.MEASURE, abi.PREPARE, abi.RUN, abi.WORK, abi.REPACK, ATTACH:
        # llvmlite's own `add` refuses the attributes that it does not know.
        set.add(module.globals[name].attributes, f'"wasm-export-name"="{name.removeprefix("palmtop_")}"')
    return str(module)


def _without_denormals(graph: Graph) -> Graph:
    """Flush the denormals in fp32 weights to zero.

    WebAssembly has no flush-to-zero mode, and many processors take a hundred cycles over each denormal.
    """

    def flushed(weight: Node) -> Node:
        def read() -> Array:
            values = weight.load()
            return np.asarray(values * (np.abs(values) >= np.finfo(FLOAT32).tiny))

        assert isinstance(weight.op, Constant)
        return replace(weight.op, read=read)(name=weight.name)

    layers = (node for node in graph.nodes if isinstance(node.op, ops.WeightedLayer))
    weights = {layer.inputs[1] for layer in layers if format_of(layer) == FORMATS["fp32"]}
    weights = {node for node in weights if node.is_constant and node.dtype == FLOAT32}
    return substitute(graph, lambda old, new: flushed(old) if old in weights else with_operands(old, new))
