"""Lowerings of the ops that run on the general kernels: pointwise ops, Gather, reductions and counting."""

from dataclasses import replace
from functools import partial

from palmtop.backends.lowering.buffers import View, collapse_views
from palmtop.backends.lowering.layout import collapse
from palmtop.backends.lowering.movement import gather_operands
from palmtop.backends.lowering.nodes import as_formula
from palmtop.backends.shaders.kernels import general as kernels
from palmtop.backends.shaders.kernels.probe import Probe
from palmtop.backends.shaders.lowering.builder import FAULT, ShaderBuilder
from palmtop.graph import FLOAT32, Array, Dim, Node, dims, ops
from palmtop.graph.ops.movement import with_axis


def count(build: ShaderBuilder, node: Node, op: ops.Size | ops.Iota) -> View:
    result = build.result(node)
    build.run(kernels.Arange(op.dim if isinstance(op, ops.Size) else 0), *collapse_views(result))
    return result


def pointwise(build: ShaderBuilder, node: Node, op: ops.Pointwise) -> View:
    result = build.result(node)
    operands = [build.broadcast(x, node.shape) for x in node.inputs]
    build.run(kernels.Map(as_formula(node)), *collapse_views(result, *operands))
    return result


def gather(build: ShaderBuilder, node: Node, op: ops.Gather) -> View:
    table = node.inputs[0]
    result, indices = build.result(node), build.view(node.inputs[1])
    lookup = build.add_lookup(node)
    for first_row, part in _bindable_parts(build, table, op.axis):
        kernel = kernels.Gather(
            rows=table.shape[op.axis],
            row_stride=part.layout.strides[op.axis],
            wraps=op.wraps,
            lookup=lookup,
            first_row=first_row,
            part_rows=part.layout.shape[op.axis],
        )
        target, *operands = collapse_views(result, *gather_operands(node, part, indices))
        build.run(kernel, target, FAULT, *operands, result_count=2)
    return result


def _bindable_parts(build: ShaderBuilder, table: Node, axis: int) -> list[tuple[int, View]]:
    """Cut a table into parts that are small enough for a shader to bind. Return each with its first row."""
    table_bytes = table.size * table.dtype.itemsize
    if not table.is_constant or dims.fixed(table_bytes) <= build.target.max_binding_bytes:
        return [(0, build.view(table))]
    rows = dims.fixed(table.shape[axis])
    part_rows = max(build.target.max_binding_bytes // (dims.fixed(table_bytes) // rows), 1)

    def load_part(first: int) -> Array:
        return table.load()[(*[slice(None)] * axis, slice(first, first + part_rows))]

    parts = []
    for first in range(0, rows, part_rows):
        shape = with_axis(table.shape, axis, min(part_rows, rows - first))
        parts.append((first, build.constant(table.dtype, shape, partial(load_part, first))))
    return parts


def reduce(build: ShaderBuilder, node: Node, op: ops.Reduce | ops.ReduceFormula) -> View:
    """Add both a one-stage and a two-stage reduction. The input sizes decide which of them runs."""
    fused = op if isinstance(op, ops.ReduceFormula) else ops.ReduceFormula(op)
    result = build.result(node)
    views = [build.broadcast(x, fused.unreduced_shape(node.inputs)) for x in node.inputs]
    # Each operand is split into two layouts: one along the axes that are kept, and one along those that are reduced.
    target, *kept = collapse_views(result, *(x.with_layout(replace(x.layout, shape=node.shape)) for x in views))
    reduced = collapse([x.layout.select(sorted(fused.reduce.axes)) for x in views])
    count = dims.product(reduced[0].shape)
    excess = count - kernels.CHUNK
    build.run(kernels.Reduce(fused, node.dtype, reduced), target, *kept, only_if=[1 - excess])

    shape = (dims.ceil_div(count, kernels.CHUNK), *target.layout.shape)
    totals = build.temporary(node.dtype, shape)  # one for each chunk
    first_stage = kernels.Reduce(fused, node.dtype, reduced, in_chunks=True)
    build.run(first_stage, totals, *(x.broadcast(shape) for x in kept), only_if=[excess])
    first_chunk = totals.with_layout(totals.layout.select(range(1, len(shape))))
    second_stage = kernels.Reduce(ops.ReduceFormula(fused.reduce), node.dtype, (totals.layout.select([0]),))
    build.run(second_stage, target, first_chunk, only_if=[excess])
    return result


def running_sum(build: ShaderBuilder, node: Node, op: ops.CumSum) -> View:
    result, x = build.result(node), build.view(node.inputs[0])
    order = [*(other for other in range(node.rank) if other != op.axis), op.axis]
    build.run(kernels.CumSum(node.dtype), result.transposed(order), x.transposed(order))
    return result


def probe(build: ShaderBuilder, node: Node, op: ops.Probe) -> View:
    result = build.result(node)
    precisions = ("fp32", "int8") if build.target.packed_dots else ("fp32",)
    for number, work in enumerate(op.works):
        is_possible = isinstance(work, ops.Traffic) or work.precision in precisions
        floats: Dim = work.working_set // 4 if isinstance(work, ops.Traffic) else 4
        memory = build.temporary(FLOAT32, (floats,))
        kernel = Probe(work if is_possible else None, number)
        build.run(kernel, result, memory, build.view(node.inputs[0]), result_count=2)
    return result
