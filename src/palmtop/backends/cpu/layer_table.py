"""Describes a plan in the model's own terms, for the profiler."""

from palmtop.backends.cpu.formats import format_named
from palmtop.backends.cpu.lowering.squares import winograd_square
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
    """Layers that run band by band count as one, named after the first and the last."""
    run = [step.node]
    while len(run) < len({inner.node for inner in step.body}):
        run.insert(0, run[0].inputs[0])
    if len(run) > 1 and run[0].name:
        name = f"{run[0].name} to {name}"
    precision = next((x for x in map(_precision, run) if x != "fp32"), "fp32")
    packed = dims.fixed(weight_bytes) if any(isinstance(node.op, ops.WeightedLayer) for node in run) else 0
    return LayerCost(
        name=name,
        kind="+".join(node.op.kind for node in run),
        precision=precision,
        arithmetic=format_named(precision).on(planner.isa).dot,
        operations=sum(_operations(node, planner) for node in run),
        bytes=bytes_read(run[0]) + step.node.size * step.node.dtype.itemsize + packed,
        weight_bytes=packed,
    )


def _precision(node: Node) -> str:
    if not isinstance(node.op, ops.WeightedLayer | ops.Attention):
        return "fp32"
    return node.op.precision if node.inputs[0].dtype.kind == "f" else "int8"


def _operations(node: Node, planner: Planner) -> Dim:
    square = winograd_square(node, planner)
    return node.op.cost(node) * square.points // square.direct_multiplies if square else node.op.cost(node)
