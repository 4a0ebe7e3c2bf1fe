"""Lazy reshapes, for writing a graph to an API that takes tensors of only so many axes.

An operand is a node whose op is a call of that API. It holds a tensor's elements in row-major order, in whatever shape
the call gave. Each reader asks for the shape that it needs, so a reshape costs nothing until it is read, and a tensor
with too many axes never has to exist. That is why the methods below take `shape`, which is the shape of the tensor that
the operand `x` stands for.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from itertools import groupby

from palmtop.graph import Node, Shape, dims, ops
from palmtop.graph.ops.movement import with_axis


def merge_broadcast_axes(max_rank: int, whole: Shape, *parts: Shape) -> list[Shape]:
    """Return a shape and those that broadcast to it, with neighbouring axes merged if there are over `max_rank`.

    Two axes can merge if every part either has both or repeats along both. So the result may still have too many.
    """
    if len(whole) <= max_rank:
        return [whole, *parts]
    shapes = [_padded(shape, len(whole)) for shape in (whole, *parts)]
    axes = (axis for axis, dim in enumerate(whole) if dim != 1)
    runs = [list(run) for _, run in groupby(axes, lambda axis: [shape[axis] == 1 for shape in shapes])]
    return [tuple(dims.product(shape[axis] for axis in run) for run in runs) for shape in shapes]


def _padded(shape: Shape, rank: int) -> Shape:
    return (1,) * (rank - len(shape)) + tuple(shape)


class LazyOperands(ABC):
    """Moves and reduces elements within a rank limit. A subclass emits the API's own call for each simple case."""

    max_rank: int

    @abstractmethod
    def is_reshape(self, x: Node) -> bool: ...

    @abstractmethod
    def emit_reshape(self, x: Node, shape: Shape) -> Node:
        """A constant needs no call, since it can be declared in the new shape."""

    @abstractmethod
    def emit_transpose(self, x: Node, order: tuple[int, ...]) -> Node: ...

    @abstractmethod
    def emit_broadcast(self, x: Node, shape: Shape, target: Shape) -> Node:
        """`shape` may have fewer axes than `target`, and `x` has not been reshaped to it yet."""

    @abstractmethod
    def emit_slice(self, x: Node, op: ops.Slice) -> Node: ...

    @abstractmethod
    def emit_concat(self, parts: Sequence[Node], axis: int, result: Shape) -> Node: ...

    @abstractmethod
    def emit_gather(self, table: Node, axis: int, indices: Node, result: Shape) -> Node: ...

    def operand_shape(self, shape: Shape) -> Shape:
        """Return the shape of an operand that holds a whole tensor of this shape."""
        return shape

    def around_axis(self, shape: Shape, axis: int) -> tuple[Shape, int]:
        """Return a view of the shape that is within the rank limit and keeps this axis, and the axis's new index."""
        if len(shape) <= self.max_rank:
            return shape, axis
        return (dims.product(shape[:axis]), shape[axis], dims.product(shape[axis + 1 :])), 1

    def reshape(self, x: Node, shape: Shape) -> Node:
        shape = self.operand_shape(shape)
        while x.shape != shape and self.is_reshape(x):
            x = x.inputs[0]
        return x if x.shape == shape else self.emit_reshape(x, shape)

    def transpose(self, x: Node, shape: Shape, order: tuple[int, ...]) -> Node:
        """With too many axes, each in turn is moved to the back, which takes a view of only three."""
        moved = [axis for axis in order if shape[axis] != 1]
        if moved == sorted(moved):
            return x
        if len(shape) <= self.max_rank:
            return self.emit_transpose(self.reshape(x, shape), order)
        axes = list(range(len(shape)))
        for axis in order:
            view, _ = self.around_axis(tuple(shape[other] for other in axes), axes.index(axis))
            x = self.transpose(x, view, (0, 2, 1))
            axes.remove(axis)
            axes.append(axis)
        return x

    def broadcast(self, x: Node, shape: Shape, target: Shape) -> Node:
        """With too many axes, the tensor is repeated along one at a time."""
        current = _padded(shape, len(target))
        if len(target) > self.max_rank:
            for axis, length in enumerate(target):
                view, view_axis = self.around_axis(current, axis)
                x = self.broadcast(x, view, with_axis(view, view_axis, length))
                current = with_axis(current, axis, length)
        elif current != target:
            x = self.emit_broadcast(x, shape, target)
        return self.reshape(x, target)

    def slice(self, x: Node, shape: Shape, op: ops.Slice) -> Node:
        view, axis = self.around_axis(shape, op.axis)
        return self.emit_slice(self.reshape(x, view), ops.Slice(axis, op.start, op.length, op.step))

    def concat(self, node: Node, parts: Sequence[Node]) -> Node:
        """`parts` hold the operands of `node`, which is a Concat."""
        assert isinstance(node.op, ops.Concat)
        views = [self.around_axis(x.shape, node.op.axis)[0] for x in node.inputs]
        result, axis = self.around_axis(node.shape, node.op.axis)
        return self.emit_concat(list(map(self.reshape, parts, views)), axis, result)

    def gather(self, table: Node, shape: Shape, axis: int, indices: Node) -> Node:
        """`indices` must have a single axis."""
        view, axis = self.around_axis(shape, axis)
        return self.emit_gather(self.reshape(table, view), axis, indices, with_axis(view, axis, indices.size))

    def reduce(
        self, x: Node, shape: Shape, result: Shape, emit: Callable[[Node, tuple[int, ...], Shape], Node]
    ) -> Node:
        """Reduce the axes in which `result` differs from `shape`, by calling `emit(operand, axes, result's shape)`."""
        shape, result = merge_broadcast_axes(self.max_rank, shape, result)
        axes = tuple(axis for axis, dim in enumerate(shape) if dim != result[axis])
        if axes and len(shape) <= self.max_rank:
            return emit(self.reshape(x, shape), axes, result)
        for axis in axes:
            view, view_axis = self.around_axis(shape, axis)
            x = self.reduce(x, view, with_axis(view, view_axis, 1), emit)
            shape = with_axis(shape, axis, 1)
        return x
