"""Movement, which is mostly a change of view, and the ops that run on the general kernels."""

from dataclasses import replace
from functools import partial

from palmtop.backends.lookups import lookup_names
from palmtop.backends.lowering.buffers import View
from palmtop.backends.lowering.layout import Layout, collapse
from palmtop.backends.shaders.kernels import general as kernels
from palmtop.backends.shaders.kernels.probe import Probe
from palmtop.backends.shaders.lowering.builder import Builder, collapsed, temporary
from palmtop.graph import FLOAT32, Array, Dim, Node, dims, ops
from palmtop.graph.ops.movement import with_axis


def view(build: Builder, node: Node, op: ops.Reshape | ops.Transpose | ops.Broadcast | ops.Slice) -> View:
    x = build.view(node.inputs[0])
    match op:
        case ops.Reshape():
            return build.reshaped(x, op.shape)
        case ops.Transpose():
            return x.seen_as(x.layout.select(op.order))
        case ops.Broadcast():
            return x.seen_as(x.layout.broadcast(op.shape))
    return x.sliced(op.axis, op.start, op.length, op.step)


def count(build: Builder, node: Node, op: ops.Size | ops.Iota) -> View:
    result = build.result(node)
    build.run(kernels.Count(op.dim if isinstance(op, ops.Size) else 0), *collapsed(result))
    return result


def pointwise(build: Builder, node: Node, op: ops.Pointwise) -> View:
    formula = (
        op if isinstance(op, ops.Formula) else ops.Formula((ops.Term(op, (*range(len(node.inputs)),), node.dtype),))
    )
    result = build.result(node)
    build.run(kernels.Map(formula), *collapsed(result, *(build.broadcast(x, node.shape) for x in node.inputs)))
    return result


def concat(build: Builder, node: Node, op: ops.Concat) -> View:
    result = build.result(node)
    for i, x in enumerate(node.inputs):
        start = sum(earlier.shape[op.axis] for earlier in node.inputs[:i])
        build.copy(build.view(x), result.sliced(op.axis, start, x.shape[op.axis]))
    return result


def gather(build: Builder, node: Node, op: ops.Gather) -> View:
    result, (source, given) = build.result(node), node.inputs
    indices = build.view(given)
    spread = Layout(given.dtype, node.shape, with_axis((0,) * source.rank, op.axis, *indices.layout.strides))
    build.lookups.append(lookup_names(node))
    for first, table in _parts(build, source, op.axis):
        strides, held = table.layout.strides, table.layout.shape[op.axis]
        rest = Layout(table.layout.dtype, node.shape, with_axis(strides, op.axis, *[0] * given.rank))
        kernel = kernels.Gather(source.shape[op.axis], strides[op.axis], op.wraps, len(build.lookups) - 1, first, held)
        target, *operands = collapsed(result, table.seen_as(rest), indices.seen_as(spread))
        build.run(kernel, target, build.fault, *operands)
    return result


def _parts(build: Builder, table: Node, axis: int) -> list[tuple[int, View]]:
    """The table in pieces that a shader can bind, each with its first row."""
    size, most = table.size * table.dtype.itemsize, build.target.largest_binding
    if not table.is_constant or dims.fixed(size) <= most:
        return [(0, build.view(table))]
    rows = dims.fixed(table.shape[axis])
    step = max(most // (dims.fixed(size) // rows), 1)

    def piece(first: int) -> Array:
        return table.load()[(*[slice(None)] * axis, slice(first, first + step))]

    shapes = {first: with_axis(table.shape, axis, min(step, rows - first)) for first in range(0, rows, step)}
    return [(first, build.constant(table.dtype, shape, partial(piece, first))) for first, shape in shapes.items()]


def reduce(build: Builder, node: Node, op: ops.Reduce | ops.ReduceFormula) -> View:
    fused = op if isinstance(op, ops.ReduceFormula) else ops.ReduceFormula(op)
    result, views = build.result(node), [build.broadcast(x, fused.unreduced_shape(node.inputs)) for x in node.inputs]
    folded = collapse([x.layout.select(sorted(fused.reduce.axes)) for x in views])
    target, *sources = collapsed(result, *(x.seen_as(replace(x.layout, shape=node.shape)) for x in views))
    shape, count = target.layout.shape, dims.product(folded[0].shape)
    excess = count - kernels.CHUNK
    build.run(kernels.Reduce(fused, node.dtype, folded), target, *sources, only_if=[1 - excess])

    chunks = dims.ceil_div(count, kernels.CHUNK)
    partials = temporary(node.dtype, (chunks, *shape))
    repeated = (x.seen_as(x.layout.broadcast((chunks, *shape))) for x in sources)
    build.run(kernels.Reduce(fused, node.dtype, folded, in_chunks=True), partials, *repeated, only_if=[excess])
    first_chunk = partials.seen_as(partials.layout.select(range(1, 1 + len(shape))))
    second_stage = kernels.Reduce(ops.ReduceFormula(fused.reduce), node.dtype, (partials.layout.select([0]),))
    build.run(second_stage, target, first_chunk, only_if=[excess])
    return result


def running_sum(build: Builder, node: Node, op: ops.CumSum) -> View:
    result, order = build.result(node), sorted(range(node.rank), key=lambda axis: axis == op.axis)
    views = (x.seen_as(x.layout.select(order)) for x in (result, build.view(node.inputs[0])))
    build.run(kernels.RunningSum(node.dtype), *views)
    return result


def probe(build: Builder, node: Node, op: ops.Probe) -> View:
    result, able = build.result(node), ("fp32", "int8") if build.target.packed_dots else ("fp32",)
    for number, work in enumerate(op.works):
        floats: Dim = work.working_set // 4 if isinstance(work, ops.Traffic) else 4
        kernel = Probe(work if isinstance(work, ops.Traffic) or work.precision in able else None, number)
        build.run(kernel, result, temporary(FLOAT32, (floats,)), build.view(node.inputs[0]))
    return result
