"""Builds the layer table of a CPU plan, which tells the profiler what each step computes and what it costs."""

from palmtop.backends.cpu.formats import format_named
from palmtop.backends.cpu.lowering.winograd import chosen_tile
from palmtop.backends.cpu.plan import CpuPlan, CpuStep
from palmtop.backends.cpu.planner import Planner
from palmtop.backends.layer_table import THREADS, LayerCost, LayerTable, bytes_read, unique_names
from palmtop.backends.lowering.arena import memory_use, plan_arena
from palmtop.graph import Dim, Node, dims, ops


def describe(plan: CpuPlan, planner: Planner) -> LayerTable:
    names = unique_names(step.node for step in plan.steps)
    numbers = {node: number for number, node in enumerate(names)}
    tensors, weight_bytes = memory_use(plan.steps, names)
    last_steps = {step.node: step for step in plan.steps}
    scratch = list(dict.fromkeys(step.kernel.scratch_bytes * THREADS for step in plan.steps))
    return LayerTable(
        [_layer(name, last_steps[node], weight_bytes[node], planner) for node, name in names.items()],
        [numbers[step.node] for step in plan.steps],
        tensors,
        [*plan_arena(plan.steps).slots, scratch],
        plan.weights.size,
    )


def _layer(name: str, step: CpuStep, weight_bytes: Dim, planner: Planner) -> LayerCost:
    """Describe a layer from its last step. A chain that runs band by band counts as one, named after its two ends."""
    chain = [step.node]
    while len(chain) < len({inner.node for inner in step.body}):
        chain.insert(0, chain[0].inputs[0])
    if len(chain) > 1 and chain[0].name:
        name = f"{chain[0].name} to {name}"
    precision = next((x for x in map(_precision, chain) if x != "fp32"), "fp32")
    packed = dims.fixed(weight_bytes) if any(isinstance(node.op, ops.WeightedLayer) for node in chain) else 0
    return LayerCost(
        name=name,
        kind="+".join(node.op.kind for node in chain),
        precision=precision,
        arithmetic=format_named(precision).on(planner.isa).dot,
        operations=sum(_operations(node, planner) for node in chain),
        bytes=bytes_read(chain[0]) + step.node.size * step.node.dtype.itemsize + packed,
        weight_bytes=packed,
    )


def _precision(node: Node) -> str:
    if not isinstance(node.op, ops.WeightedLayer | ops.Attention):
        return "fp32"
    return node.op.precision if node.inputs[0].dtype.kind == "f" else "int8"


def _operations(node: Node, planner: Planner) -> Dim:
    tile = chosen_tile(node, planner)
    return node.op.cost(node) * tile.points // tile.direct_multiplies if tile else node.op.cost(node)
