"""The graph as ops that WebNN has, and the nodes for which there are none."""

from palmtop.backends.web.webnn.extremes import guard_extremes
from palmtop.graph import BOOL, Graph, Node, ops, rewrite, substitute
from palmtop.passes.fold import folding_rules
from palmtop.passes.legalize import idioms
from palmtop.passes.legalize.conventional import unfused
from palmtop.passes.legalize.halves import spell_attention
from palmtop.passes.legalize.ranks import merge_axes
from palmtop.passes.legalize.scalars import guard_division, keep_nan, multiply_and_sum, spell_scalars, widen

TYPES = ("float32", "float16", "int64", "int32", "uint32", "int8", "uint8")


def prepare(graph: Graph, precision: str) -> Graph:
    def attention(node: Node) -> Node | None:
        return spell_attention(node, in_half=precision == "fp16") if isinstance(node.op, ops.Attention) else None

    graph = idioms.name_idioms(substitute(unfused(graph), keep_nan))
    graph = substitute(graph, guard_extremes)
    return rewrite(graph, attention, _spell_out, spell_scalars, widen, guard_division, merge_axes, *folding_rules())


def refusal(node: Node) -> str | None:
    if lacking := [x.dtype for x in (node, *node.inputs) if x.dtype != BOOL and x.dtype.name not in TYPES]:
        return f"WebNN has no arithmetic in {lacking[0]}"
    if node.dtype != BOOL and isinstance(node.op, ops.Elementwise) and node.op.name.startswith("bit_"):
        return "WebNN has no bitwise ops on integers"
    return None


def _spell_out(node: Node) -> Node | None:
    op, inputs = node.op, node.inputs
    match op:
        case ops.Gelu(approximate=True):
            return op.decompose(*inputs)
        case idioms.silu:
            return ops.mul(inputs[0], idioms.sigmoid(inputs[0]))
        case ops.absolute if node.dtype.kind != "f":
            return ops.maximum(inputs[0], ops.neg(inputs[0])) if node.dtype.kind == "i" else inputs[0]
        case ops.Pool(window=window) if node.dtype.kind != "f" or any(slide.dilation > 1 for slide in window):
            return op.decompose(*inputs)
        case ops.WeightedLayer() if inputs[1].size == 0:
            return ops.Broadcast(node.shape)(inputs[2])
        case ops.MatMul() if node.dtype.kind != "f":
            return multiply_and_sum(node)
    return None
