"""Other views of a tensor's shape, for an engine that takes only so many axes."""

from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

from palmtop.graph import Shape, dims


class AxisLimit(NamedTuple):
    most: int

    def around(self, shape: Shape, axis: int) -> tuple[Shape, int]:
        """A shape that the engine takes and that keeps this axis, and where the axis is in it."""
        if len(shape) <= self.most:
            return shape, axis
        return (dims.product(shape[:axis]), shape[axis], dims.product(shape[axis + 1 :])), 1

    def merged(self, whole: Shape, *parts: Shape) -> list[Shape]:
        """A shape and those that broadcast to it. With too many axes, neighbours that repeat alike become one."""
        if len(whole) <= self.most:
            return [whole, *parts]
        shapes = [(*[1] * (len(whole) - len(shape)), *shape) for shape in (whole, *parts)]
        axes = (axis for axis, dim in enumerate(whole) if dim != 1)
        runs = [list(run) for _, run in groupby(axes, lambda axis: [shape[axis] == 1 for shape in shapes])]
        return [tuple(dims.product(shape[axis] for axis in run) for run in runs) for shape in shapes]

    def moves(self, shape: Shape, order: tuple[int, ...]) -> Iterator[Shape]:
        """A transpose of too many axes, as views of three whose last two change places: each moves one to the back."""
        axes = list(range(len(shape)))
        for axis in order:
            yield self.around(tuple(shape[other] for other in axes), axes.index(axis))[0]
            axes = [*(other for other in axes if other != axis), axis]
