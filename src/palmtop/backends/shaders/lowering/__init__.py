"""From a graph to the GPU's plan: which kernel computes each node."""

from collections.abc import Mapping

from palmtop.backends.lowering import movement
from palmtop.backends.lowering.builder import Lowering
from palmtop.backends.lowering.plan import Plan
from palmtop.backends.shaders.lowering import general, products
from palmtop.backends.shaders.lowering.builder import ShaderBuilder, ShaderStep
from palmtop.backends.shaders.target import Target
from palmtop.graph import Graph, Op, ops

LOWERINGS: Mapping[type[Op], Lowering] = {
    **movement.LOWERINGS,
    ops.Size: general.count,
    ops.Iota: general.count,
    ops.Pointwise: general.pointwise,
    ops.Gather: general.gather,
    ops.Reduce: general.reduce,
    ops.ReduceFormula: general.reduce,
    ops.CumSum: general.running_sum,
    ops.Probe: general.probe,
    ops.LayerNorm: products.layer_norm,
    ops.MatMul: products.matmul,
    ops.Linear: products.layer,
    ops.Conv: products.layer,
    ops.Pool: products.pool,
    ops.Attention: products.attention,
}


def lower(graph: Graph, target: Target) -> Plan[ShaderStep]:
    return ShaderBuilder(graph, LOWERINGS, target).build_plan()
