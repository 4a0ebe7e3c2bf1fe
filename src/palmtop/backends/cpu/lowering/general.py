"""Movement, which is mostly a change of view, and the ops that run on the general kernels."""

from collections.abc import Sequence
from dataclasses import replace

from palmtop.backends.cpu.kernels import strided as kernels
from palmtop.backends.cpu.kernels.probe import Probe
from palmtop.backends.cpu.kernels.reduce import Reduce
from palmtop.backends.cpu.lowering.builder import PlanBuilder, temporary
from palmtop.backends.lookups import lookup_names
from palmtop.backends.lowering.buffers import View
from palmtop.backends.lowering.layout import Layout, collapse
from palmtop.graph import Node, dims, ops
from palmtop.graph.ops.movement import with_axis

MIN_STREAMED = 16 << 20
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
    return build.run(kernels.Arange(op.dim, 1), build.result(node))


def iota(build: PlanBuilder, node: Node, op: ops.Iota) -> View:
    return build.run(kernels.Arange(0, op.length), build.result(node))


def pointwise(build: PlanBuilder, node: Node, op: ops.Pointwise) -> View:
    alone = ops.Formula((ops.Term(op, tuple(range(len(node.inputs))), node.dtype),))
    views = [build.result(node), *(build.broadcast(x, node.shape) for x in node.inputs)]
    formula, caches = op if isinstance(op, ops.Formula) else alone, build.planner.caches
    streams_from = max(caches.l3, MIN_STREAMED) if build.isa.architecture.needs_nontemporal_stores else None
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
    build.plan.lookups.append(lookup_names(node))
    rows, number = table.layout.shape[op.axis], len(build.plan.lookups)
    return build.run(
        kernels.Gather(collapse(layouts), rows, strides[op.axis], op.wraps, number), result, table, indices
    )


def reduce(build: PlanBuilder, node: Node, op: ops.Reduce | ops.ReduceFormula) -> View:
    fused = op if isinstance(op, ops.ReduceFormula) else ops.ReduceFormula(op)
    result, shape = build.result(node), fused.unreduced_shape(node.inputs)
    views = [x.seen_as(x.layout.broadcast(shape)) for x in map(build.view, node.inputs)]
    kept, *sources = collapse([result.layout, *(replace(x.layout, shape=node.shape) for x in views)])
    folded = collapse([x.layout.select(sorted(fused.reduce.axes)) for x in views])
    if all(isinstance(dim, int) and dim for dim in shape) and kept.rows == 1 and not fused.uses_position:
        results, length, rest = map(dims.fixed, (node.size, folded[0].shape[0], dims.product(folded[0].shape[1:])))
        pairs = zip(folded, sources, strict=True)
        is_outermost = results > 1 and not all(
            dims.at_most(x.strides[0], y.strides[-1]) or y.strides[-1] == 0 for x, y in pairs
        )
        rows = (
            max(kernels.GRAIN_SIZE // (rest * results), FEWEST_ROWS) if is_outermost else -(-kernels.GRAIN_SIZE // rest)
        )
        if (is_outermost or results < FEWEST_PARTS) and length >= FEWEST_PARTS * rows:
            starts = [x.seen_as(source) for x, source in zip(views, sources, strict=True)]
            partial = _fold_in_parts(build, fused, starts, folded, rows)
            across, down = partial.layout.select([1]), partial.layout.select([0])
            return build.run(Reduce((kept, across), ops.ReduceFormula(fused.reduce), (down,)), result, partial)
    return build.run(Reduce((kept, *sources), fused, folded), result, *views)


def _fold_in_parts(
    build: PlanBuilder, op: ops.ReduceFormula, sources: Sequence[View], folded: Sequence[Layout], rows: int
) -> View:
    """Folds each `rows` of the outermost reduced axis, and then those left over. Each part gives a row of totals."""
    results, (length, *inner) = sources[0].layout.shape[-1], folded[0].shape
    whole, rest = divmod(dims.fixed(length), rows)
    partial = temporary(Layout.dense(build.node.dtype, (whole + bool(rest), results)))
    all_starts = [
        x.seen_as(Layout(x.layout.dtype, partial.layout.shape, (rows * layout.strides[0], *x.layout.strides)))
        for x, layout in zip(sources, folded, strict=True)
    ]

    def fold(first: int, parts: int, size: int) -> None:
        views = [x.sliced(0, first, parts) for x in (partial, *all_starts)]
        shortened = tuple(replace(layout, shape=(size, *inner)) for layout in folded)
        build.run(Reduce(collapse([x.layout for x in views]), op, shortened), *views)

    fold(0, whole, rows)
    if rest:
        fold(whole, 1, rest)
    return partial


def running_sum(build: PlanBuilder, node: Node, op: ops.CumSum) -> View:
    result, x = build.result(node), build.view(node.inputs[0])
    order = [*(other for other in range(node.rank) if other != op.axis), op.axis]
    return build.run(kernels.CumSum((result.layout.select(order), x.layout.select(order))), result, x)


def probe(build: PlanBuilder, node: Node, op: ops.Probe) -> View:
    return build.run(Probe(op.works), build.result(node), build.with_dense_rows(build.view(node.inputs[0])))
