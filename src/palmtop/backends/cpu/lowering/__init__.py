"""From a graph to a plan: which kernel computes each node, and where its result lies."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from palmtop.backends.cpu.lowering import bands, general, images, products
from palmtop.backends.cpu.lowering.builder import PlanBuilder
from palmtop.backends.cpu.plan import Plan
from palmtop.backends.cpu.planner import Planner
from palmtop.backends.lowering.buffers import View
from palmtop.graph import Constant, Graph, Input, Node, Op, ops

LOWERINGS: Mapping[type[Op], Callable[[PlanBuilder, Node, Any], View]] = {
    ops.Reshape: general.reshape,
    ops.Transpose: general.transpose,
    ops.Broadcast: general.broadcast,
    ops.Slice: general.slice_,
    ops.Size: general.size,
    ops.Iota: general.iota,
    ops.Pointwise: general.pointwise,
    ops.Concat: general.concat,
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


def lower(graph: Graph, planner: Planner) -> Plan:
    build = PlanBuilder(graph, planner, Plan())
    _lower_nodes(build, bands.find_runs(graph, planner))
    return build.plan


def _lower_nodes(build: PlanBuilder, runs: Sequence[Sequence[Node]] = ()) -> None:
    run_of = {node: run for run in runs for node in run}
    for node in build.graph.nodes:
        build.node = node
        if node in run_of:
            if node is run_of[node][-1]:
                build.views[node] = bands.lower_run(build, run_of[node], _lower_nodes)
        elif (layer := products.absorbing_linear(build, node)) and layer not in run_of:
            build.put_off.add(node)
        elif not isinstance(node.op, Input | Constant):
            lowering = LOWERINGS[ops.Pointwise if isinstance(node.op, ops.Pointwise) else type(node.op)]
            build.views[node] = lowering(build, node, node.op)
    for node, output in build.outputs:
        if build.view(node) != output:
            build.node = node
            build.copy(build.view(node), output)
