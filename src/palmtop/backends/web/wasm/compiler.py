"""Graph in; a module for each instruction set out, over one copy of the weights."""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir

from palmtop.backends import layer_table
from palmtop.backends.cache import Section
from palmtop.backends.cpu import abi, machine
from palmtop.backends.cpu.codegen.program import Program
from palmtop.backends.cpu.compiler import details_of, prepare
from palmtop.backends.cpu.formats import FORMATS
from palmtop.backends.cpu.isa import wasm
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
from palmtop.backends.web.wasm import binary
from palmtop.backends.web.wasm.deduplication import deduplicate
from palmtop.errors import UnsupportedError
from palmtop.graph import FLOAT32, Array, Constant, Graph, Node, ops
from palmtop.graph.garbage import gc_paused
from palmtop.graph.graph import substitute, with_operands
from palmtop.hardware.processor import CACHE_PROFILES

TRIPLE = "wasm32-unknown-unknown"
CACHES = CACHE_PROFILES["android"]
"""A page cannot ask. Nor can it prefetch, so each further pass over the weights, for too small a guess, costs 7%."""
MAX_WEIGHT_BYTES = binary.MAX_PAGES * binary.PAGE - (64 << 20)
WEIGHTS = "weights.bin"
ATTACH = "palmtop_attach"
"""`void palmtop_attach(pool)` puts the host's two functions in the pool."""


class Compiled(NamedTuple):
    plan: dict[str, Any]  # for js/runtime.js
    details: dict[str, str]
    sections: dict[str, Section]


@gc_paused()
def compile_graph(graph: Graph, settings: Settings) -> Compiled:
    """For the instruction set that the settings name, or for each that adds something to a slower one."""
    named = dict(settings.options).get("instruction_set")
    graph = _without_denormals(prepare(graph, settings, wasm.SIMD128))
    isas = [isa for isa in wasm.ISAS if isa.name == named] or [wasm.SIMD128, *distinct_isas(wasm.ISAS[1:], graph)]
    planners = [Planner(isa, CACHES) for isa in isas]
    plans = [lower(graph, planner) for planner in planners]
    weights = plans[-1].weights  # see `_repack`
    if weights.size > MAX_WEIGHT_BYTES:
        raise UnsupportedError(
            f"The weights take {weights.size / 2**30:.1f} GiB, and WebAssembly has 4 GiB in all. Use a lower precision."
        )
    sections = {WEIGHTS: Section(weights.size, weights.write)}
    sections[layer_table.SECTION] = describe(plans[0], planners[0]).to_section()

    modules, codes = list[dict[str, Any]](), list[bytes]()
    for isa, plan in zip(isas, plans, strict=True):
        program = Program(graph, plan, isa, list(Signature.of(graph).limits))
        function(program.module, abi.REPACK, partial(_repack, weights, plan.weights), pointers=1, exported=True)
        facts = binary.link(machine.emit_object(_with_host(program.module), isa.llvm_features, TRIPLE))._asdict()
        codes.append(facts.pop("code"))
        modules.append({"name": isa.name, **facts, "context": program.words._asdict()})
    files, stretches = deduplicate(codes)
    sections |= {name: Section.of(content) for name, content in files.items()}
    details = details_of(graph, wasm.SIMD128)
    del details["instruction_set"]  # which the page chooses
    words = {name: value for name, value in vars(abi).items() if name.isupper() and isinstance(value, int)}
    plan_for_host = {
        "modules": [x | {"stretches": own} for x, own in zip(modules, stretches, strict=True)][::-1],  # fastest first
        "weights": WEIGHTS,
        "words": words,
        "alignment": ALIGNMENT,
        "steps": len(plans[0].steps),
        "dimensions": sum(output.rank for output in graph.outputs.values()),
        "lookups": plans[0].lookups,
    }
    return Compiled(plan_for_host, details, sections)


def _repack(shipped: WeightStore, needed: WeightStore, context: Pointer) -> None:
    """In place: weights differ only in the correction for unsigned activations, which signed ones must not have."""

    def clear(panels: Panels, start: Pointer) -> None:
        for panel in loop(0, panels.groups * panels.in_a_group):
            first_row = start.cast(UINT8) + panels.prefix_bytes + panel * panels.panel_bytes
            first_row.cast(INT32).store(const(0, INT32, panels.width))

    numbers: dict[Panels, int] = {}  # equal layers share a function
    for (buffer, _, old, _), (_, _, new, _) in zip(shipped.stored, needed.stored, strict=True):
        if old != new:
            assert old and old._replace(corrected=False) == new
            name = f"clear_{numbers.setdefault(old, len(numbers))}"
            start = Pointer.at(context[abi.WEIGHTS] + buffer.position)
            function(builder().module, name, partial(clear, old), pointers=1)(start)


def _with_host(module: ir.Module) -> str:
    """The module's text, with its entry points exported. Only the module can give an imported function an address."""

    def attach(pool: Pointer) -> None:
        for word, name, arguments in (abi.POOL_YIELD, "relax", 0), (abi.POOL_CLOCK, "stamp", 2):
            signature = ir.FunctionType(ir.VoidType(), [ir.IntType(64)] * arguments)
            pool[word] = Function(ir.Function(module, signature, name)).address

    function(module, ATTACH, attach, pointers=1, exported=True)
    for name in abi.MEASURE, abi.PREPARE, abi.RUN, abi.WORK, abi.REPACK, ATTACH:
        set.add(module.globals[name].attributes, f'"wasm-export-name"="{name.removeprefix("palmtop_")}"')
    return str(module)


def _without_denormals(graph: Graph) -> Graph:
    """WebAssembly cannot flush them, and many processors take a hundred cycles over each, so weights lose theirs."""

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
