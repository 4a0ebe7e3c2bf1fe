"""Lowerings of the ops that run on the general kernels: pointwise ops, Gather, reductions and counting."""

from collections.abc import Sequence
from dataclasses import replace

from palmtop.backends.cpu.kernels import strided as kernels
from palmtop.backends.cpu.kernels.probe import Probe
from palmtop.backends.cpu.kernels.reduce import Reduce
from palmtop.backends.cpu.lowering.builder import CpuBuilder
from palmtop.backends.lowering.buffers import View, collapse_views
from palmtop.backends.lowering.layout import Layout, collapse
from palmtop.backends.lowering.movement import gather_operands
from palmtop.backends.lowering.nodes import as_formula
from palmtop.graph import Node, dims, ops

MIN_STREAMED = 16 << 20
"""A result is written past the caches only if it has more bytes than this, and than the last level of cache."""
MIN_PARTS = 16
"""A long reduction with fewer results than this is split into parts, so that every thread has work."""
MIN_PART_ROWS = 256
"""The fewest rows in such a part, so that writing its totals takes little of its time."""


def size(build: CpuBuilder, node: Node, op: ops.Size) -> View:
    return build.run(kernels.Arange(op.dim, 1), build.result(node))


def iota(build: CpuBuilder, node: Node, op: ops.Iota) -> View:
    return build.run(kernels.Arange(0, op.length), build.result(node))


def pointwise(build: CpuBuilder, node: Node, op: ops.Pointwise) -> View:
    views = [build.result(node), *(build.broadcast(x, node.shape) for x in node.inputs)]
    streams_from = (
        max(build.planner.caches.l3, MIN_STREAMED) if build.isa.architecture.needs_nontemporal_stores else None
    )
    kernel = kernels.Map(collapse([view.layout for view in views]), as_formula(node), streams_from)
    return build.run(kernel, *views, overwritable=views[1:])


def gather(build: CpuBuilder, node: Node, op: ops.Gather) -> View:
    result = build.result(node)
    table, indices = map(build.view, node.inputs)
    layouts = collapse([view.layout for view in (result, *gather_operands(node, table, indices))])
    fault = build.add_lookup(node) + 1  # zero means that every index was in range
    kernel = kernels.Gather(layouts, table.layout.shape[op.axis], table.layout.strides[op.axis], op.wraps, fault)
    return build.run(kernel, result, table, indices)


def reduce(build: CpuBuilder, node: Node, op: ops.Reduce | ops.ReduceFormula) -> View:
    fused = op if isinstance(op, ops.ReduceFormula) else ops.ReduceFormula(op)
    result, shape = build.result(node), fused.unreduced_shape(node.inputs)
    views = [build.view(x).broadcast(shape) for x in node.inputs]
    # Each operand is split into two layouts: one along the axes that are kept, and one along those that are reduced.
    target, *kept = collapse_views(result, *(x.with_layout(replace(x.layout, shape=node.shape)) for x in views))
    reduced = collapse([x.layout.select(sorted(fused.reduce.axes)) for x in views])

    is_fixed = all(isinstance(dim, int) and dim for dim in shape)
    can_split = is_fixed and target.layout.rows == 1 and not fused.uses_position
    part_rows = _rows_per_part(dims.fixed(node.size), kept, reduced) if can_split else None
    if part_rows is None:
        return build.run(Reduce((target.layout, *(x.layout for x in kept)), fused, reduced), result, *views)
    totals = _reduce_in_parts(build, fused, kept, reduced, part_rows)
    along_parts, along_results = totals.layout.select([0]), totals.layout.select([1])
    second_stage = Reduce((target.layout, along_results), ops.ReduceFormula(fused.reduce), (along_parts,))
    return build.run(second_stage, result, totals)


def _rows_per_part(results: int, kept: Sequence[View], reduced: Sequence[Layout]) -> int | None:
    """Return the length of a part along the outermost reduced axis, or None if one stage is better.

    Parts pay if there are few results to share among the threads. They also pay if the reduced axis is outermost in
    memory, where threads that took a few results each would all stride through the whole tensor.
    """
    length = dims.fixed(reduced[0].shape[0])
    row_size = dims.fixed(dims.product(reduced[0].shape[1:]))
    is_outermost = results > 1 and not all(
        dims.at_most(layout.strides[0], x.layout.strides[-1]) or x.layout.strides[-1] == 0
        for layout, x in zip(reduced, kept, strict=True)
    )
    if is_outermost:
        rows = max(kernels.GRAIN_SIZE // (row_size * results), MIN_PART_ROWS)
    elif results < MIN_PARTS:
        rows = -(-kernels.GRAIN_SIZE // row_size)
    else:
        return None
    return rows if length >= MIN_PARTS * rows else None


def _reduce_in_parts(
    build: CpuBuilder, op: ops.ReduceFormula, kept: Sequence[View], reduced: Sequence[Layout], rows: int
) -> View:
    """Reduce each `rows` of the outermost reduced axis, and then any left over. Return a row of totals for each."""
    length, *inner = reduced[0].shape
    whole_parts, left_over = divmod(dims.fixed(length), rows)
    shape = (whole_parts + bool(left_over), kept[0].layout.shape[-1])
    totals = build.temporary(build.node.dtype, shape)
    part_starts = [
        x.with_layout(Layout(x.layout.dtype, shape, (rows * layout.strides[0], *x.layout.strides)))
        for x, layout in zip(kept, reduced, strict=True)
    ]

    def reduce_parts(first: int, count: int, part_length: int) -> None:
        views = [x.sliced(0, first, count) for x in (totals, *part_starts)]
        shortened = tuple(replace(layout, shape=(part_length, *inner)) for layout in reduced)
        build.run(Reduce(collapse([x.layout for x in views]), op, shortened), *views)

    reduce_parts(0, whole_parts, rows)
    if left_over:
        reduce_parts(whole_parts, 1, left_over)
    return totals


def running_sum(build: CpuBuilder, node: Node, op: ops.CumSum) -> View:
    result, x = build.result(node), build.view(node.inputs[0])
    order = [*(other for other in range(node.rank) if other != op.axis), op.axis]
    return build.run(kernels.CumSum((result.layout.select(order), x.layout.select(order))), result, x)


def probe(build: CpuBuilder, node: Node, op: ops.Probe) -> View:
    return build.run(Probe(op.works), build.result(node), build.with_dense_rows(build.view(node.inputs[0])))
