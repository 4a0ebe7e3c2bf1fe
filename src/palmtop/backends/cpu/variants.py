"""Compiles a model for every instruction set of an architecture, into one object file with one copy of the weights.

The native runtime takes the first variant whose features its processor has. If that one has `repacked_bytes`, the
runtime puts the address of that many zeroed bytes in `abi.REPACKED`, and calls `abi.REPACK` once before `abi.PREPARE`.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from llvmlite import ir

from palmtop.backends.cache import Section
from palmtop.backends.cpu import abi, machine, support
from palmtop.backends.cpu.codegen.linking import Linker
from palmtop.backends.cpu.codegen.program import Program
from palmtop.backends.cpu.codegen.repack import emit_repack
from palmtop.backends.cpu.compiler import details_of, manifest_of, prepare
from palmtop.backends.cpu.isa import ISAS, Isa, isas_of
from palmtop.backends.cpu.lang import Pointer, function
from palmtop.backends.cpu.layer_table import describe
from palmtop.backends.cpu.lowering import lower
from palmtop.backends.cpu.lowering.layers import format_of, rounds_its_input
from palmtop.backends.cpu.planner import Planner
from palmtop.backends.layer_table import LayerTable
from palmtop.backends.lowering.buffers import Buffer
from palmtop.backends.lowering.layout import ALIGNMENT
from palmtop.backends.lowering.weights import StoredWeight, WeightStore
from palmtop.backends.settings import Settings
from palmtop.backends.signature import Signature
from palmtop.graph import Graph, Node, ops
from palmtop.graph.dims import fixed
from palmtop.graph.garbage import gc_paused
from palmtop.hardware import Caches


class Variant(NamedTuple):
    """The model's code for one instruction set."""

    name: str
    features: tuple[str, ...]  # what the processor must have, in LLVM's names
    symbols: Mapping[str, str]  # the symbol of each entry point, by its name in `abi`
    context: abi.Context
    repacked_bytes: int
    details: Mapping[str, str]
    layer_table: LayerTable


class Variants(NamedTuple):
    code: bytes
    weights: Section
    variants: tuple[Variant, ...]  # fastest first
    manifest: Mapping[str, Any]


@gc_paused()
def compile_variants(graph: Graph, settings: Settings, triple: str, caches: Caches, prefix: str) -> Variants:
    """Every symbol starts with `prefix`. An instruction set that would add nothing to a slower one is left out."""
    architecture = triple.partition("-")[0]
    isas = isas_of({"arm64": "aarch64"}.get(architecture, architecture))
    graph = prepare(graph, settings, isas[-1])
    isas = [isa for isa in isas if not any(support.why_unsupported(isa, node) for node in graph.nodes)]
    shipped = lower(graph, Planner(ISAS[isas[0].architecture.export_isa], caches, widest=isas[-1])).weights

    linker = Linker(prefix)
    variants: list[Variant] = []
    for isa in distinct_isas(isas, graph):
        planner = Planner(isa, caches, widest=isas[-1])
        plan = lower(graph, planner)
        repacking = _Repacking(shipped, plan.weights)
        program = Program(graph, plan, isa, list(Signature.of(graph).limits), repacking.locations)
        function(program.module, abi.REPACK, partial(repacking.emit, program.module), pointers=1, exported=True)
        symbols = linker.add(program.module, isa, (abi.MEASURE, abi.PREPARE, abi.RUN, abi.WORK, abi.REPACK))
        if all(symbols != slower.symbols for slower in variants):
            variant = Variant(
                name=isa.name,
                features=tuple(sorted(isa.features)),
                symbols=symbols,
                context=program.words,
                repacked_bytes=repacking.size,
                details=details_of(graph, isa),
                layer_table=describe(plan, planner),
            )
            variants.append(variant)
    code = machine.emit_object(str(linker), isas[0].llvm_features, triple)
    return Variants(code, Section(shipped.size, shipped.write), tuple(reversed(variants)), manifest_of(graph, plan))


def distinct_isas(isas: Sequence[Isa], graph: Graph) -> list[Isa]:
    """Drop each instruction set that differs from an earlier one only in dot products that the model does not use."""
    products = [node for node in graph.nodes if isinstance(node.op, ops.WeightedLayer | ops.Attention)]
    works = (work for node in graph.nodes if isinstance(node.op, ops.Probe) for work in node.op.works)
    probed = {work.precision for work in works if isinstance(work, ops.Arithmetic)}
    if probed - {"fp32"}:
        return list(isas)
    first: dict[object, Isa] = {}
    for isa in isas:
        used = {format_of(node).on(isa).dot for node in products} | probed
        if "bf16" in isa.dots and any(map(rounds_its_input, products)):  # what they read is then stored in bf16
            used.add("bf16")
        first.setdefault((isa.lanes, *(isa.dots[name] for name in sorted(used))), isa)
    return list(first.values())


class _Repacking:
    """Where a variant finds each weight: among the shipped ones if their layout suits it, or else in its own copy."""

    def __init__(self, shipped: WeightStore, needed: WeightStore) -> None:
        self.locations: dict[Buffer, tuple[int, int]] = {}  # the context word with a base address, and an offset
        self.moves: list[tuple[StoredWeight, StoredWeight]] = []
        self.size = 0
        originals = defaultdict[Node | None, list[StoredWeight]](list)  # a constant may serve several layers
        for stored in shipped.stored:
            originals[stored.constant].append(stored)
        for stored in needed.stored:
            original = originals[stored.constant].pop(0)
            if original.panels == stored.panels:
                self.locations[stored.buffer] = abi.WEIGHTS, original.buffer.position
            else:
                self.locations[stored.buffer] = abi.REPACKED, self.size
                self.moves.append((original, stored))
                self.size += -(-fixed(stored.buffer.size) // ALIGNMENT) * ALIGNMENT

    def emit(self, module: ir.Module, context: Pointer) -> None:
        """Write the body of `abi.REPACK`, which copies each weight that needs it into the variant's layout."""
        numbers: dict[object, int] = {}  # equal layers share a function
        for original, stored in self.moves:
            assert original.panels and stored.panels
            layouts = original.panels, stored.panels
            name = f"repack_{numbers.setdefault(layouts, len(numbers))}"
            function(module, name, partial(emit_repack, *layouts), pointers=2)(
                Pointer.at(context[abi.WEIGHTS] + original.buffer.position),
                Pointer.at(context[abi.REPACKED] + self.locations[stored.buffer][1]),
            )
