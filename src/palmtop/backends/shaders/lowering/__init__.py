"""From a graph to a list of dispatches: which kernel computes each node, and where its result lies."""

from collections.abc import Callable, Mapping
from typing import Any

from palmtop.backends.lowering.buffers import View
from palmtop.backends.shaders.kernels.general import Pack
from palmtop.backends.shaders.lowering import general, products
from palmtop.backends.shaders.lowering.builder import Builder, collapsed
from palmtop.backends.shaders.target import Target
from palmtop.graph import Constant, Graph, Input, Node, Op, ops

LOWERINGS: Mapping[type[Op], Callable[[Builder, Node, Any], View]] = {
    **dict.fromkeys(ops.VIEWS, general.view),
    ops.Size: general.count,
    ops.Iota: general.count,
    ops.Pointwise: general.pointwise,
    ops.Concat: general.concat,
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


def lower(graph: Graph, target: Target) -> Builder:
    build = Builder(graph, target)
    for node in graph.nodes:
        build.node = node
        if not isinstance(node.op, Input | Constant):
            lowering = LOWERINGS[ops.Pointwise if isinstance(node.op, ops.Pointwise) else type(node.op)]
            build.views[node] = lowering(build, node, node.op)
    for node, output in build.outputs:
        build.node = node
        if node.dtype.itemsize < 4:
            build.run(Pack(node.dtype), *collapsed(output, build.view(node)))
        elif build.view(node) != output:
            build.copy(build.view(node), output)
    return build
