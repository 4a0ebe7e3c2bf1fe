"""Simplifies comparisons and gathers whose integer operands are affine functions of the position.

Exporters build masks and position embeddings by comparing ranges and gathering with them. A `Ramp` describes such a
tensor by an offset and a stride for each axis. That decides many comparisons at compile time, and shows many gathers to
be slices.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from palmtop.graph import BOOL, INT64, Dim, Node, Shape, constant, dims, ops
from palmtop.graph.node import broadcast_shapes
from palmtop.graph.ops.movement import with_axis
from palmtop.passes.matching import broadcast_to, matching_axes, reshaped

MAX_DEPTH = 10
"""How deep an expression is analysed. The limit bounds the cost for each node."""
MAX_MAGNITUDE = 2**31
"""Larger constants are not analysed. They are sentinels such as INT64_MAX, and arithmetic on them may wrap around."""


@dataclass(frozen=True)
class Ramp:
    """The tensor whose element at `index` is `offset + sum(index * strides)`."""

    shape: Shape
    offset: Dim
    strides: Shape

    def broadcast(self, shape: Shape) -> Ramp:
        strides = [0 if dim == 1 else stride for dim, stride in zip(self.shape, self.strides, strict=True)]
        return Ramp(shape, self.offset, (*[0] * (len(shape) - len(strides)), *strides))

    def __add__(self, other: Ramp) -> Ramp:
        shape = broadcast_shapes(self.shape, other.shape)
        pairs = zip(self.broadcast(shape).strides, other.broadcast(shape).strides, strict=True)
        return Ramp(shape, self.offset + other.offset, tuple(ours + theirs for ours, theirs in pairs))

    def __mul__(self, factor: Dim) -> Ramp:
        return Ramp(self.shape, self.offset * factor, tuple(stride * factor for stride in self.strides))

    @property
    def varying_axes(self) -> list[int]:
        return [axis for axis, stride in enumerate(self.strides) if stride != 0 and self.shape[axis] != 1]

    def is_at_least(self, lowest: int) -> bool:
        """Whether every element is certain to be at least `lowest`, at every size."""
        decreases = (dims.minimum(self.strides[axis], 0) * (self.shape[axis] - 1) for axis in self.varying_axes)
        return dims.at_most(lowest, self.offset + sum(decreases))


def as_ramp(node: Node, depth: int = MAX_DEPTH) -> Ramp | None:
    """Describe an int64 node as a `Ramp`, or return None if it is not known to be one."""
    if node.dtype != INT64 or not depth:
        return None
    match node.op:
        case ops.Iota():
            return Ramp(node.shape, 0, (1,))
        case ops.Size(dim):
            return Ramp((), dim, ())
        case ops.Reshape() | ops.Broadcast() | ops.Slice():
            inner = as_ramp(node.inputs[0], depth - 1)
            return inner and _ramp_of_view(inner, node)
        case ops.add | ops.sub | ops.mul:
            left = as_ramp(node.inputs[0], depth - 1)
            right = left and as_ramp(node.inputs[1], depth - 1)
            return _ramp_of_arithmetic(left, right, node) if left and right else None
    return _constant_ramp(node) if node.is_constant else None


def _ramp_of_view(ramp: Ramp, node: Node) -> Ramp | None:
    match node.op:
        case ops.Broadcast(shape):
            return ramp.broadcast(shape)
        case ops.Slice(axis, start, _, step):
            stride = ramp.strides[axis]
            return Ramp(node.shape, ramp.offset + start * stride, with_axis(ramp.strides, axis, stride * step))
    if (sources := matching_axes(ramp.shape, node.shape)) is None:
        return None
    strides = tuple(ramp.strides[sources[axis]] if axis in sources else 0 for axis in range(node.rank))
    return Ramp(node.shape, ramp.offset, strides)


def _ramp_of_arithmetic(left: Ramp, right: Ramp, node: Node) -> Ramp | None:
    if node.op != ops.mul:
        return left + right * (1 if node.op == ops.add else -1)
    for ramp, factor in ((left, right), (right, left)):
        if not factor.varying_axes:
            return ramp.broadcast(node.shape) * factor.offset
    return None


def _constant_ramp(node: Node) -> Ramp | None:
    values = node.load()
    if not values.size or values.min() < -MAX_MAGNITUDE or values.max() > MAX_MAGNITUDE:
        return None
    steps = [np.diff(values, axis=axis) for axis in range(node.rank)]
    strides = tuple(int(step.flat[0]) if step.size else 0 for step in steps)
    is_evenly_spaced = all((step == stride).all() for step, stride in zip(steps, strides, strict=True))
    return Ramp(node.shape, int(values.flat[0]), strides) if is_evenly_spaced else None


def fold_comparison(node: Node) -> Node | None:
    """Replace by a constant a comparison that has one result for every element at every size, such as `iota >= 0`."""
    if node.op not in (ops.less, ops.less_equal):
        return None
    left, right = map(as_ramp, node.inputs)
    if not left or not right:
        return None
    margin = right + left * -1
    min_margin = 1 if node.op == ops.less else 0
    holds = margin.is_at_least(min_margin)
    if holds or (margin * -1).is_at_least(1 - min_margin):
        return broadcast_to(constant(holds, BOOL), node.shape)
    return None


def gather_as_slice(node: Node) -> Node | None:
    """Replace a gather by a slice, if it reads consecutive rows that are certain to be inside the table."""
    if not isinstance(node.op, ops.Gather):
        return None
    table, indices = node.inputs
    ramp = as_ramp(indices)
    if not ramp:
        return None
    axis = node.op.axis
    varying = ramp.varying_axes
    count: Dim = 1
    for index_axis in reversed(varying):
        if ramp.strides[index_axis] != count:
            return None
        count *= ramp.shape[index_axis]
    rows = table.shape[axis]
    start = ramp.offset + rows if node.op.wraps and dims.at_most(ramp.offset + count, 0) else ramp.offset
    if not (dims.at_most(0, start) and dims.at_most(start + count, rows)):
        return None
    distinct = (dim if index_axis in varying else 1 for index_axis, dim in enumerate(ramp.shape))
    taken = ops.Slice(axis, start, count)(table, name=node.name)
    return broadcast_to(reshaped(taken, with_axis(table.shape, axis, *distinct)), node.shape)


RULES = (fold_comparison, gather_as_slice)
