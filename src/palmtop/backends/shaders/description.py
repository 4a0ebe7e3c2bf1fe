"""Describes a list of dispatches in the model's own terms, for the profiler and for `auto`."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from palmtop.backends.layer_table import LayerCost, LayerTable, bytes_read, unique_names
from palmtop.backends.lowering.arena import memory_use, plan_arena
from palmtop.backends.lowering.nodes import decompose_if_needed
from palmtop.backends.lowering.plan import Plan
from palmtop.backends.shaders import support
from palmtop.backends.shaders.kernels import product
from palmtop.backends.shaders.lowering.builder import ShaderStep, typical_sizes
from palmtop.backends.shaders.lowering.products import packing_for
from palmtop.backends.shaders.target import Target
from palmtop.graph import Dim, Graph, Node, Sizes, dims, ops

OPERATIONS, BYTES = 1e12, 4e10
"""A second, in round figures for a phone. They only rank the precisions of a layer, and are never reported."""


def describe(plan: Plan[ShaderStep]) -> LayerTable:
    """The timed steps are the upload, each dispatch, and the read-back."""
    names = unique_names(step.node for step in plan.steps)
    numbers = {node: number for number, node in enumerate(names, 1)}
    tensors, weight_bytes = memory_use(plan.steps, names)
    packings = {step.node: step.kernel.packing for step in plan.steps if isinstance(step.kernel, product.Layer)}

    def layer(node: Node) -> LayerCost:
        packing, is_layer = packings.get(node), isinstance(node.op, ops.WeightedLayer)
        precision = packing.precision.replace("quantised", "int8") if packing else "fp32"
        moved = bytes_read(node) + node.size * node.dtype.itemsize + (weight_bytes[node] if is_layer else 0)
        arithmetic = "int8" if packing and packing.dots else "fp32"
        return LayerCost(names[node], node.op.kind, precision, arithmetic, node.op.cost(node), moved)

    def transfer(name: str, nodes: Sequence[Node]) -> LayerCost:
        return LayerCost(name, "Transfer", "fp32", "fp32", 0, sum(x.size * x.dtype.itemsize for x in nodes))

    inputs, outputs = plan.graph.inputs, list(plan.graph.outputs.values())
    copies: list[list[Dim]] = [[x.size * x.dtype.itemsize] for x in (*inputs, *outputs)]
    return LayerTable(
        [transfer("(upload)", inputs), *map(layer, names), transfer("(read-back)", outputs)],
        [0, *(numbers[step.node] for step in plan.steps), len(names) + 1],
        [tensor._replace(first=tensor.first + 1, last=tensor.last + 1) for tensor in tensors],
        [*plan_arena(plan.steps).slots, *copies],
        plan.weights.size,
    )


def details(plan: Plan[ShaderStep], target: Target) -> dict[str, str]:
    found: Mapping[str, set[str]] = defaultdict(set)
    for step in plan.steps:
        if isinstance(step.kernel, product.Layer):
            packing = step.kernel.packing
            plain = packing.precision in ("fp32", "quantised")
            found["products"].add(
                packing.precision + ("" if plain else " in packed dots" if packing.dots else " weights")
            )
    tiles = "; ".join(f"{name} {tile}" for name, tile in target.tiles._asdict().items())
    typical = typical_sizes(plan.graph)
    usual = [step for step in plan.steps if any(dims.evaluate(size, typical) > 0 for size in step.only_if)]
    return {kind: ", ".join(sorted(texts)) for kind, texts in found.items()} | {
        "dispatches": str(len(usual)),
        "tiles": tiles,
    }


def estimate(graph: Graph, runs: Sequence[Sizes], target: Target) -> dict[Node, dict[str, float]]:
    def seconds(node: Node, precision: str, sizes: Sizes) -> float:
        operations = float(dims.evaluate(node.op.cost(node), sizes))
        if support.recipe("fp16", node) == "fp32":
            return operations / OPERATIONS
        packing = packing_for(graph, node, target, precision)
        return operations / OPERATIONS / (3 if packing.dots else 1) + packing.bytes / BYTES

    return {
        node: {
            precision: sum(seconds(node, precision, sizes) for sizes in runs) / len(runs)
            for precision in dict.fromkeys(support.recipe(asked, node) for asked in ("fp32", "fp16", "int8"))
        }
        for node in graph.nodes
        if isinstance(node.op, ops.WeightedLayer | ops.Attention) and decompose_if_needed(node) is None
    }
