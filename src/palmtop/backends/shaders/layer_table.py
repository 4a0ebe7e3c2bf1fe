"""Builds the layer table of a GPU plan, which tells the profiler what each dispatch computes and what it costs."""

from collections.abc import Sequence

from palmtop.backends.layer_table import LayerCost, LayerTable, bytes_read, unique_names
from palmtop.backends.lowering.arena import memory_use, plan_arena
from palmtop.backends.lowering.plan import Plan
from palmtop.backends.shaders.kernels import product
from palmtop.backends.shaders.kernels.weights import Packing
from palmtop.backends.shaders.lowering.builder import ShaderStep, typical_sizes
from palmtop.backends.shaders.target import Target
from palmtop.graph import Dim, Node, dims, ops


def describe(plan: Plan[ShaderStep]) -> LayerTable:
    """The timed steps are the upload, each dispatch, and the read-back."""
    names = unique_names(step.node for step in plan.steps)
    numbers = {node: number for number, node in enumerate(names, 1)}
    tensors, weight_bytes = memory_use(plan.steps, names)
    packings = {step.node: step.kernel.packing for step in plan.steps if isinstance(step.kernel, product.LayerProduct)}

    def layer(node: Node) -> LayerCost:
        packing = packings.get(node)
        is_layer = isinstance(node.op, ops.WeightedLayer)
        precision = packing.precision.replace("quantised", "int8") if packing else "fp32"
        moved = bytes_read(node) + node.size * node.dtype.itemsize + (weight_bytes[node] if is_layer else 0)
        arithmetic = "int8" if packing and packing.dots else "fp32"
        return LayerCost(names[node], node.op.kind, precision, arithmetic, node.op.cost(node), moved)

    def transfer(name: str, nodes: Sequence[Node]) -> LayerCost:
        return LayerCost(name, "Transfer", "fp32", "fp32", 0, sum(x.size * x.dtype.itemsize for x in nodes))

    inputs, outputs = plan.graph.inputs, list(plan.graph.outputs.values())
    transfer_buffers: list[list[Dim]] = [[x.size * x.dtype.itemsize] for x in (*inputs, *outputs)]
    return LayerTable(
        [transfer("(upload)", inputs), *map(layer, names), transfer("(read-back)", outputs)],
        [0, *(numbers[step.node] for step in plan.steps), len(names) + 1],
        [tensor._replace(first=tensor.first + 1, last=tensor.last + 1) for tensor in tensors],
        [*plan_arena(plan.steps).slots, *transfer_buffers],
        plan.weights.size,
    )


def details(plan: Plan[ShaderStep], target: Target) -> dict[str, str]:
    """Return what a report shows about the build: how its layers multiply, its usual dispatches, and its tiles."""
    products = {_in_words(step.kernel.packing) for step in plan.steps if isinstance(step.kernel, product.LayerProduct)}
    typical = typical_sizes(plan.graph)
    usual_steps = [step for step in plan.steps if any(dims.evaluate(size, typical) > 0 for size in step.only_if)]
    return {
        **({"products": ", ".join(sorted(products))} if products else {}),
        "dispatches": str(len(usual_steps)),
        "tiles": "; ".join(f"{name} {tile}" for name, tile in target.tiles._asdict().items()),
    }


def _in_words(packing: Packing) -> str:
    if packing.precision in ("fp32", "quantised"):
        return packing.precision
    return f"{packing.precision} in packed dots" if packing.dots else f"{packing.precision} weights"
