"""Movement, which is mostly a change of view, and the ops that run on the general kernels."""

from dataclasses import replace

from palmtop.backends.cpu.kernels import general as kernels
from palmtop.backends.cpu.kernels.probe import Probe
from palmtop.backends.cpu.layout import Layout, collapse
from palmtop.backends.cpu.lowering.builder import PlanBuilder
from palmtop.backends.cpu.plan import View
from palmtop.graph import Dim, Input, Node, ops
from palmtop.graph.ops.movement import with_axis


def reshape(build: PlanBuilder, node: Node, op: ops.Reshape) -> View:
    return build.reshaped(build.view(node.inputs[0]), op.shape)


def transpose(build: PlanBuilder, node: Node, op: ops.Transpose) -> View:
    x = build.view(node.inputs[0])
    return x.seen_as(x.layout.select(op.order))


def broadcast(build: PlanBuilder, node: Node, op: ops.Broadcast) -> View:
    return build.broadcast(node.inputs[0], op.shape)


def slice_(build: PlanBuilder, node: Node, op: ops.Slice) -> View:
    return build.view(node.inputs[0]).sliced(op.axis, op.start, op.length, op.step)


def size(build: PlanBuilder, node: Node, op: ops.Size) -> View:
    return build.run(kernels.Count(op.dim, 1), build.result(node))


def iota(build: PlanBuilder, node: Node, op: ops.Iota) -> View:
    return build.run(kernels.Count(0, op.length), build.result(node))


def pointwise(build: PlanBuilder, node: Node, op: ops.Pointwise) -> View:
    alone = ops.Formula((ops.Term(op, tuple(range(len(node.inputs))), node.dtype),))
    views = [build.result(node), *(build.broadcast(x, node.shape) for x in node.inputs)]
    kernel = kernels.Map(collapse([view.layout for view in views]), op if isinstance(op, ops.Formula) else alone)
    return build.run(kernel, *views, overwritable=views[1:])


def concat(build: PlanBuilder, node: Node, op: ops.Concat) -> View:
    result = build.result(node)
    start: Dim = 0
    for x in node.inputs:
        build.copy(build.view(x), result.sliced(op.axis, start, x.shape[op.axis]))
        start += x.shape[op.axis]
    return result


def gather(build: PlanBuilder, node: Node, op: ops.Gather) -> View:
    result, table, indices = build.result(node), *map(build.view, node.inputs)
    strides, index_strides = table.layout.strides, indices.layout.strides
    layouts = [
        result.layout,
        Layout(table.layout.dtype, node.shape, with_axis(strides, op.axis, *[0] * len(index_strides))),
        Layout(indices.layout.dtype, node.shape, with_axis((0,) * len(strides), op.axis, *index_strides)),
    ]
    build.plan.lookups.append((_input_name(node.inputs[1]), node.inputs[0].name or node.name))
    rows, number = table.layout.shape[op.axis], len(build.plan.lookups)
    return build.run(
        kernels.Gather(collapse(layouts), rows, strides[op.axis], op.wraps, number), result, table, indices
    )


def reduce(build: PlanBuilder, node: Node, op: ops.Reduce) -> View:
    result, x = build.result(node), build.view(node.inputs[0])
    layouts = collapse([result.layout, replace(x.layout, shape=node.shape)])
    return build.run(kernels.Reduce(layouts, op, *collapse([x.layout.select(sorted(op.axes))])), result, x)


def running_sum(build: PlanBuilder, node: Node, op: ops.CumSum) -> View:
    result, x = build.result(node), build.view(node.inputs[0])
    order = [*(other for other in range(node.rank) if other != op.axis), op.axis]
    return build.run(kernels.RunningSum((result.layout.select(order), x.layout.select(order))), result, x)


def probe(build: PlanBuilder, node: Node, op: ops.Probe) -> View:
    return build.run(Probe(op.works), build.result(node), build.with_dense_rows(build.view(node.inputs[0])))


def _input_name(indices: Node) -> str:
    """The input that these indices are, if they are one, so that an error can name it."""
    while isinstance(indices.op, (*ops.VIEWS, ops.Cast)):
        indices = indices.inputs[0]
    return indices.op.name if isinstance(indices.op, Input) else ""
