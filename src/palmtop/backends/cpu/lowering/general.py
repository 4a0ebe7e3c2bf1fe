"""Movement, which is mostly a change of view, and the ops that run on the general kernels."""

from dataclasses import replace

from palmtop.backends.cpu.kernels import general as kernels
from palmtop.backends.cpu.kernels.probe import Probe
from palmtop.backends.cpu.kernels.reduce import Reduce
from palmtop.backends.cpu.lowering.builder import PlanBuilder, temporary
from palmtop.backends.lowering.buffers import View
from palmtop.backends.lowering.layout import Layout, collapse
from palmtop.backends.lowering.nodes import input_name
from palmtop.graph import Node, dims, ops
from palmtop.graph.ops.movement import with_axis

LEAST_STREAMED = 16 << 20
"""Bytes, where the last cache is smaller or of unknown size."""
FEWEST_PARTS = 16
"""A long reduction is done in two stages if its results alone do not give each thread its own stretch of memory."""
FEWEST_ROWS = 256
"""In such a part, so that writing its totals counts for little."""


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
    formula, caches = op if isinstance(op, ops.Formula) else alone, build.planner.caches
    streams_from = max(caches.l3, LEAST_STREAMED) if build.isa.architecture.streams_on_request else None
    kernel = kernels.Map(collapse([view.layout for view in views]), formula, streams_from)
    return build.run(kernel, *views, overwritable=views[1:])


def concat(build: PlanBuilder, node: Node, op: ops.Concat) -> View:
    result, parts = build.parts(node)
    for x, part in zip(node.inputs, parts, strict=True):
        if build.view(x) != part:
            build.copy(build.view(x), part)
    return result


def gather(build: PlanBuilder, node: Node, op: ops.Gather) -> View:
    result, table, indices = build.result(node), *map(build.view, node.inputs)
    strides, index_strides = table.layout.strides, indices.layout.strides
    layouts = [
        result.layout,
        Layout(table.layout.dtype, node.shape, with_axis(strides, op.axis, *[0] * len(index_strides))),
        Layout(indices.layout.dtype, node.shape, with_axis((0,) * len(strides), op.axis, *index_strides)),
    ]
    build.plan.lookups.append((input_name(node.inputs[1]), node.inputs[0].name or node.name))
    rows, number = table.layout.shape[op.axis], len(build.plan.lookups)
    return build.run(
        kernels.Gather(collapse(layouts), rows, strides[op.axis], op.wraps, number), result, table, indices
    )


def reduce(build: PlanBuilder, node: Node, op: ops.Reduce) -> View:
    result, x = build.result(node), build.view(node.inputs[0])
    kept, source = collapse([result.layout, replace(x.layout, shape=node.shape)])
    (folded,) = collapse([x.layout.select(sorted(op.axes))])
    if all(isinstance(dim, int) and dim for dim in x.layout.shape) and source.rows == 1:
        results, length, rest = map(dims.fixed, (node.size, folded.shape[0], dims.product(folded.shape[1:])))
        is_outermost = not dims.at_most(folded.strides[0], source.strides[-1]) and results > 1
        rows = max(kernels.GRAIN // (rest * results), FEWEST_ROWS) if is_outermost else -(-kernels.GRAIN // rest)
        if (is_outermost or results < FEWEST_PARTS) and length >= FEWEST_PARTS * rows:
            x, source, folded = _fold_in_parts(build, op, x, source, folded, rows)
    return build.run(Reduce((kept, source), op, folded), result, x)


def _fold_in_parts(
    build: PlanBuilder, op: ops.Reduce, x: View, source: Layout, folded: Layout, rows: int
) -> tuple[View, Layout, Layout]:
    """Folds each `rows` of the outermost reduced axis, and then those left over. Gives what remains to be folded."""
    results, (length, *inner), stride = source.shape[-1], folded.shape, folded.strides[0]
    whole, rest = divmod(dims.fixed(length), rows)
    partial = temporary(Layout.dense(source.dtype, (whole + bool(rest), results)))
    all_starts = x.seen_as(Layout(source.dtype, partial.layout.shape, (rows * stride, *source.strides)))

    def fold(first: int, parts: int, size: int) -> None:
        target, starts = partial.sliced(0, first, parts), all_starts.sliced(0, first, parts)
        kernel = Reduce(collapse([target.layout, starts.layout]), op, replace(folded, shape=(size, *inner)))
        build.run(kernel, target, starts)

    fold(0, whole, rows)
    if rest:
        fold(whole, 1, rest)
    return partial, partial.layout.select([1]), partial.layout.select([0])


def running_sum(build: PlanBuilder, node: Node, op: ops.CumSum) -> View:
    result, x = build.result(node), build.view(node.inputs[0])
    order = [*(other for other in range(node.rank) if other != op.axis), op.axis]
    return build.run(kernels.RunningSum((result.layout.select(order), x.layout.select(order))), result, x)


def probe(build: PlanBuilder, node: Node, op: ops.Probe) -> View:
    return build.run(Probe(op.works), build.result(node), build.with_dense_rows(build.view(node.inputs[0])))
