"""From a graph to the CPU's plan: which kernel computes each node."""

from collections.abc import Mapping

from palmtop.backends.cpu.lowering import bands, general, images, products
from palmtop.backends.cpu.lowering.builder import CpuBuilder
from palmtop.backends.cpu.plan import CpuPlan
from palmtop.backends.cpu.planner import Planner
from palmtop.backends.lowering import movement
from palmtop.backends.lowering.builder import Lowering
from palmtop.graph import Graph, Op, ops

LOWERINGS: Mapping[type[Op], Lowering] = {
    **movement.LOWERINGS,
    ops.Size: general.size,
    ops.Iota: general.iota,
    ops.Pointwise: general.pointwise,
    ops.Gather: general.gather,
    ops.Reduce: general.reduce,
    ops.ReduceFormula: general.reduce,
    ops.CumSum: general.running_sum,
    ops.Probe: general.probe,
    ops.LayerNorm: products.layer_norm,
    ops.Softmax: products.softmax,
    ops.LogSoftmax: products.softmax,
    ops.MatMul: products.matmul,
    ops.Linear: products.linear,
    ops.Attention: products.attention,
    ops.Conv: images.convolution,
    ops.Pool: images.pool,
}


def lower(graph: Graph, planner: Planner) -> CpuPlan:
    chains = bands.find_chains(graph, planner)
    in_bands = {node for chain in chains for node in chain.nodes}
    prologues = [group for group in products.find_prologues(graph) if in_bands.isdisjoint(group.nodes)]
    return CpuBuilder(graph, LOWERINGS, planner).build_plan([*chains, *prologues])
