"""Estimates how long each product takes on a GPU in each precision. `auto` needs only their ranking."""

from collections.abc import Sequence

from palmtop.backends.lowering.nodes import decompose_if_needed
from palmtop.backends.shaders import support
from palmtop.backends.shaders.lowering.products import packing_for
from palmtop.backends.shaders.target import Target
from palmtop.graph import Graph, Node, Sizes, dims, ops

# Round figures for a phone. They are never reported.
OPERATIONS_PER_SECOND = 1e12
BYTES_PER_SECOND = 4e10
PACKED_DOT_SPEEDUP = 3


def estimate(graph: Graph, runs: Sequence[Sizes], target: Target) -> dict[Node, dict[str, float]]:
    """Return each product's mean seconds over `runs`, in each precision that it could be given."""

    def seconds(node: Node, precision: str, sizes: Sizes) -> float:
        arithmetic = float(dims.evaluate(node.op.cost(node), sizes)) / OPERATIONS_PER_SECOND
        is_always_fp32 = support.recipe("fp16", node) == "fp32"
        if is_always_fp32:
            return arithmetic
        packing = packing_for(graph, node, target, precision)
        return arithmetic / (PACKED_DOT_SPEEDUP if packing.dots else 1) + packing.bytes / BYTES_PER_SECOND

    return {
        node: {
            precision: sum(seconds(node, precision, sizes) for sizes in runs) / len(runs)
            for precision in dict.fromkeys(support.recipe(asked, node) for asked in ("fp32", "fp16", "int8"))
        }
        for node in graph.nodes
        if isinstance(node.op, ops.WeightedLayer | ops.Attention) and decompose_if_needed(node) is None
    }
