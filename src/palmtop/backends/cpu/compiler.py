"""Compiles a graph for one instruction set, into object code and packed weights."""

from functools import partial
from typing import Any

from palmtop.backends import layer_table
from palmtop.backends.cache import Build, Section
from palmtop.backends.cpu import machine, support
from palmtop.backends.cpu.codegen.program import Program
from palmtop.backends.cpu.formats import FORMATS
from palmtop.backends.cpu.isa import Isa
from palmtop.backends.cpu.layer_table import describe
from palmtop.backends.cpu.lowering import lower
from palmtop.backends.cpu.plan import CpuPlan
from palmtop.backends.cpu.planner import Planner
from palmtop.backends.lowering.fusion import fuse_for_kernels
from palmtop.backends.lowering.nodes import is_depthwise
from palmtop.backends.settings import Settings
from palmtop.backends.signature import Signature
from palmtop.errors import UnsupportedError
from palmtop.graph import FLOAT32, Graph, Node, ops
from palmtop.graph.garbage import gc_paused
from palmtop.passes.legalize import legalize
from palmtop.passes.precision import set_precisions


@gc_paused()
def compile_graph(graph: Graph, settings: Settings, planner: Planner, triple: str | None = None) -> Build:
    graph = prepare(graph, settings, planner.isa)
    plan = lower(graph, planner)
    program = Program(graph, plan, planner.isa, list(Signature.of(graph).limits))
    code = machine.emit_object(str(program.module), planner.isa.llvm_features, triple)
    manifest = {"details": details_of(graph, planner.isa), "context": program.words, **manifest_of(graph, plan)}
    sections = {
        "code": Section.of(code),
        layer_table.SECTION: describe(plan, planner).to_section(),
        "weights": Section(plan.weights.size, plan.weights.write),
    }
    return Build(manifest, sections)


def manifest_of(graph: Graph, plan: CpuPlan) -> dict[str, Any]:
    """Return the part of the manifest that is the same for every instruction set."""
    return {"outputs": [(output.dtype.name, output.rank) for output in graph.outputs.values()], "lookups": plan.lookups}


def details_of(graph: Graph, isa: Isa) -> dict[str, str]:
    """Return what a report shows about the build: its instruction set, and the precisions that really run."""
    used = _precisions_in_use(graph)
    if "bf16" not in isa.dots:  # in an export, which must run on every core
        used = {
            kind: "fp32" if kind == "attention" else precisions.replace("bf16", "bf16 multiplied in fp32")
            for kind, precisions in used.items()
        }
    return {"instruction_set": isa.name, **used}


def prepare(graph: Graph, settings: Settings, isa: Isa) -> Graph:
    """Legalize the graph, set its precisions and fuse it. With `auto`, each product already has its precision."""
    table = support.kernel_table(isa)
    graph = legalize(graph, table).require(settings.backend)
    asked = settings.precision
    if asked != "auto":
        if asked not in support.precisions(isa):
            raise UnsupportedError(
                f"The {settings.backend} backend cannot run {asked} with {isa.name} instructions. "
                f"Use one of: {', '.join(support.precisions(isa))}."
            )
        graph = set_precisions(graph, partial(recipe, isa, asked))
        if asked != "fp32" and not any(asked in used for used in _precisions_in_use(graph).values()):
            remedy = "Use fp32, or leave out --no-optimize." if settings.no_optimize else "Use fp32."
            raise UnsupportedError(
                f"{asked} applies to linear and convolution layers with float32 weights, and none was found in this "
                f"model. {remedy}"
            )
        graph = legalize(graph, table).require(settings.backend)  # a layer may be too deep for its new precision
    return graph if settings.no_fuse else fuse_for_kernels(graph)


def recipe(isa: Isa, asked: str, product: Node) -> str:
    """Return the precision that a product runs in when the user asks for `asked` for the whole model."""
    if isinstance(product.op, ops.Attention):
        return "bf16" if FORMATS[asked].dot != "fp32" and "bf16" in isa.dots else "fp32"
    # A depthwise layer has few weights, and no sum across channels for a dot product to shorten.
    return "fp32" if product.inputs[0].dtype != FLOAT32 or is_depthwise(product) else asked


def _precisions_in_use(graph: Graph) -> dict[str, str]:
    """Return the precisions of each kind of product in the graph, as text."""
    used: dict[str, set[str]] = {}
    for node in graph.nodes:
        if isinstance(node.op, ops.WeightedLayer | ops.Attention):
            if isinstance(node.op, ops.Attention):
                kind = "attention"
            else:
                kind = "depthwise" if is_depthwise(node) else "products"
            used.setdefault(kind, set()).add(node.op.precision if node.inputs[0].dtype == FLOAT32 else "quantised")
    return {kind: ", ".join(sorted(precisions)) for kind, precisions in used.items()}
