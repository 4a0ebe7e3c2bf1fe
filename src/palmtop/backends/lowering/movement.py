"""Lowerings of the ops that only move data. They need no kernel but a copy, so every backend uses these."""

from collections.abc import Mapping
from typing import Any

from palmtop.backends.lowering.buffers import View
from palmtop.backends.lowering.builder import Lowering, PlanBuilder
from palmtop.backends.lowering.layout import Layout
from palmtop.graph import Node, Op, ops
from palmtop.graph.ops.movement import with_axis


def reshape(build: PlanBuilder[Any], node: Node, op: ops.Reshape) -> View:
    return build.reshaped(build.view(node.inputs[0]), op.shape)


def transpose(build: PlanBuilder[Any], node: Node, op: ops.Transpose) -> View:
    return build.view(node.inputs[0]).transposed(op.order)


def broadcast(build: PlanBuilder[Any], node: Node, op: ops.Broadcast) -> View:
    return build.broadcast(node.inputs[0], op.shape)


def slice_(build: PlanBuilder[Any], node: Node, op: ops.Slice) -> View:
    return build.view(node.inputs[0]).sliced(op.axis, op.start, op.length, op.step)


def concat(build: PlanBuilder[Any], node: Node, op: ops.Concat) -> View:
    whole, parts = build.concat_views(node)
    for operand, part in zip(node.inputs, parts, strict=True):
        build.place(operand, part)
    return whole


LOWERINGS: Mapping[type[Op], Lowering] = {
    ops.Reshape: reshape,
    ops.Transpose: transpose,
    ops.Broadcast: broadcast,
    ops.Slice: slice_,
    ops.Concat: concat,
}


def gather_operands(gather: Node, table: View, indices: View) -> tuple[View, View]:
    """Return a Gather's table and indices in the shape of its result, so that one loop nest steps through all three.

    The table stays still along the axes that come from the indices, and the indices along those of the table.
    """
    assert isinstance(gather.op, ops.Gather)
    axis = gather.op.axis
    still_table, still_indices = (0,) * len(indices.layout.shape), (0,) * len(table.layout.shape)
    table_strides = with_axis(table.layout.strides, axis, *still_table)
    index_strides = with_axis(still_indices, axis, *indices.layout.strides)
    return (
        table.with_layout(Layout(table.layout.dtype, gather.shape, table_strides)),
        indices.with_layout(Layout(gather.inputs[1].dtype, gather.shape, index_strides)),
    )
