"""Graph in; object code and weights out."""

from palmtop.backends.backend import refuse_unsupported
from palmtop.backends.cache import Build, Section
from palmtop.backends.cpu import machine, support
from palmtop.backends.cpu.isa import Isa
from palmtop.backends.cpu.lowering import lower
from palmtop.backends.cpu.program import Program
from palmtop.backends.settings import Settings
from palmtop.backends.signature import Signature
from palmtop.errors import UnsupportedError
from palmtop.graph import Graph, ops, rewrite
from palmtop.hardware import Caches
from palmtop.passes.fuse import fuse
from palmtop.passes.precision import set_precision


def compile_graph(graph: Graph, settings: Settings, isa: Isa, caches: Caches, triple: str | None = None) -> Build:
    if settings.precision not in isa.dots:
        raise UnsupportedError(
            f"The cpu backend cannot run {settings.precision} with {isa.name} instructions. "
            f"Use one of: {', '.join(isa.dots)}."
        )
    attention = "bf16" if settings.precision != "fp32" and "bf16" in isa.dots else "fp32"
    graph = set_precision(rewrite(graph, support.decompose_if_needed), settings.precision, attention)
    refuse_unsupported("cpu", graph, support.refusal)
    details = {"instruction_set": isa.name, **_precisions_in_use(graph, settings.precision)}

    graph = graph if settings.no_fuse else fuse(graph)
    plan = lower(graph, isa, caches)
    program = Program(graph, plan, isa, list(Signature.of(graph).limits))
    code = machine.emit_object(str(program.module), isa.features, triple)
    manifest = {
        "details": details,
        "context": program.words,
        "outputs": [(output.dtype.name, output.rank) for output in graph.outputs.values()],
        "lookups": plan.lookups,
    }
    sections = {"code": Section(len(code), lambda write: write(memoryview(code)))}
    return Build(manifest, sections | {"weights": Section(plan.weights.size, plan.weights.write)})


def _precisions_in_use(graph: Graph, asked: str) -> dict[str, str]:
    used = {
        "products" if isinstance(node.op, ops.Linear) else "attention": node.op.precision
        for node in graph.nodes
        if isinstance(node.op, ops.Linear | ops.Attention)
    }
    if asked != "fp32" and asked not in used.values():
        raise UnsupportedError(
            f"{asked} applies to linear layers, and none was found in this model. "
            "Use fp32, or leave out --no-optimize if you gave it."
        )
    return used
